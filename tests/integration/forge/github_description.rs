//! Vitrine's requests and the GitHub fake's responses, compared with GitHub's published API descriptions.

use super::fixture::{ForgeRun, ForgeRunBuilder, collect_field};
use crate::support::{CheckOutcome, FakeForge, Forge, ForgeUser::Member, LOOPBACK};

#[test]
fn exchanges_of_all_forge_commands_match_published_descriptions() {
    let forge = FakeForge::start_github(LOOPBACK);
    let issue_number = forge.open_issue(Member, "It crashes", "On start.");
    forge.comment_on_issue(issue_number, Member, "Still");
    let run = ForgeRun::start(&forge);
    let number = run.create_pull_request();
    forge.start_review_thread(number, Member, "fix", "Rename this");
    forge.request_changes(number);
    forge.add_ci_job(&run.get_head_commit(), "unit", CheckOutcome::Failed, "failed\n".into());
    forge.set_commit_status(&run.get_head_commit(), "lint", CheckOutcome::Passed);

    run.run_vitrine_json(&format!("issue view {issue_number}"));
    run.run_vitrine_json("pr create --title Renamed --body Text");
    let threads = run.run_vitrine_json("pr view")["threads"].take();
    run.run_vitrine_json(&format!("pr comment --body Done --reply-to {}", collect_field(&threads, "id")[0]));
    run.run_vitrine_json("pr comment --body Done");
    run.run_vitrine_json("pr log unit");
    let secret_without_checks = forge.create_github_secret_without(&["checks"]);
    ForgeRunBuilder::new(&forge).with_secret(secret_without_checks).start().get_failing_checks(number);
    // A missing issue makes Vitrine read the repository's settings.
    run.run_shell("vitrine issue view 99").expect_failure();

    let expected_operations = [
        "actions/download-job-logs-for-workflow-run",
        "actions/list-jobs-for-workflow-run",
        "actions/list-workflow-runs-for-repo",
        "checks/list-for-ref",
        "graphql",
        "issues/create-comment",
        "issues/get",
        "issues/list-comments",
        "pulls/create",
        "pulls/create-reply-for-review-comment",
        "pulls/get",
        "pulls/list",
        "pulls/list-review-comments",
        "pulls/list-reviews",
        "pulls/update",
        "repos/get",
        "repos/get-collaborator-permission-level",
        "repos/get-combined-status-for-ref",
    ];
    assert_eq!(forge.validate_github_exchanges(), expected_operations);
}
