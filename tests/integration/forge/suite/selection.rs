//! Scenarios in which one branch has pull requests into several base branches.

use serde_json::json;

use crate::{
    forge::fixture::{ForgeRun, ForgeRunBuilder, assert_fields, open_member_pull_request},
    support::Forge,
};

/// Starts a Run on `agent/x` whose base is `release`.
fn start_backport_run(forge: &dyn Forge) -> ForgeRun {
    forge.commit_file("release", "version", "1\n");
    ForgeRunBuilder::new(forge).with_flag("--ref=agent/x").with_flag("--base=release").start()
}

fn pr_create_leaves_pull_request_into_other_base_unchanged(forge: &dyn Forge) {
    open_member_pull_request(forge);
    let run = start_backport_run(forge);

    assert_fields(&run.run_vitrine_json("pr create --title Backport"), json!({"created": true}));

    let pull_requests = forge.list_pull_requests();
    let titles_by_base: Vec<_> = pull_requests.iter().map(|summary| (&*summary.base_branch, &*summary.title)).collect();
    assert_eq!(titles_by_base, [("main", "A change"), ("release", "Backport")]);
}

fn pr_view_selects_pull_request_into_base_of_run(forge: &dyn Forge) {
    open_member_pull_request(forge);
    let backport_run = start_backport_run(forge);
    forge.open_pull_request("agent/x", "release");
    let main_run = ForgeRunBuilder::new(forge).with_flag("--ref=agent/x").with_flag("--base=main").start();

    assert_fields(&backport_run.run_vitrine_json("pr view"), json!({"base": "release"}));
    assert_fields(&main_run.run_vitrine_json("pr view"), json!({"base": "main"}));
}

test_on_each_forge!(
    pr_create_leaves_pull_request_into_other_base_unchanged,
    pr_view_selects_pull_request_into_base_of_run,
);
