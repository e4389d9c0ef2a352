//! Scenarios for `vitrine pr checks`, with commit statuses from an external CI system.

use serde_json::json;

use crate::{
    forge::fixture::{ForgeRun, assert_fields, list_check_states, open_member_pull_request},
    support::{CheckOutcome, Forge, assert_contains},
};

fn pr_checks_without_checks_succeeds_with_empty_list(forge: &dyn Forge) {
    let pull_request = open_member_pull_request(forge);

    let checks = ForgeRun::start(forge).get_checks(&pull_request.number.to_string(), 0);

    assert_fields(&checks, json!({"commit": pull_request.head_commit, "checks": [], "unreadable": []}));
}

fn pr_checks_exits_1_until_failed_check_passes(forge: &dyn Forge) {
    let run = ForgeRun::start(forge);
    let number = run.create_pull_request();
    let commit = run.get_head_commit();
    forge.set_commit_status(&commit, "lint", CheckOutcome::Passed);
    forge.set_commit_status(&commit, "slow", CheckOutcome::Pending);
    forge.set_commit_status(&commit, "unit", CheckOutcome::Failed);

    assert_eq!(list_check_states(&run.get_failing_checks(number)), ["lint passed", "slow pending", "unit failed"]);
    let output = run.run_shell("vitrine pr checks");
    assert_eq!(output.exit_code, 1, "{}", output.stderr);
    assert_contains(&output.stdout, &["lint", "slow", "unit"]);

    forge.set_commit_status(&commit, "slow", CheckOutcome::Passed);
    forge.set_commit_status(&commit, "unit", CheckOutcome::Passed);
    assert_eq!(list_check_states(&run.run_vitrine_json("pr checks")), ["lint passed", "slow passed", "unit passed"]);
}

fn pr_checks_exits_8_while_check_is_pending(forge: &dyn Forge) {
    let pull_request = open_member_pull_request(forge);
    forge.set_commit_status(&pull_request.head_commit, "unit", CheckOutcome::Pending);
    let run = ForgeRun::start(forge);

    for flags in ["", "--watch --timeout 0"] {
        assert_eq!(
            list_check_states(&run.get_checks(&format!("{} {flags}", pull_request.number), 8)),
            ["unit pending"]
        );
    }
}

test_on_each_forge!(
    pr_checks_without_checks_succeeds_with_empty_list,
    pr_checks_exits_1_until_failed_check_passes,
    pr_checks_exits_8_while_check_is_pending,
);
