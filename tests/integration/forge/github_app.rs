//! The forge commands with a GitHub App credential: the permissions of each installation token.

use std::sync::Arc;

use serde_json::json;

use super::fixture::{
    ForgeRun, ForgeRunBuilder, assert_fields, assert_missing_permission, collect_field, list_check_states,
    open_pull_request_with_failed_job,
};
use crate::support::{FakeForge, Forge, ForgeUser::Member, GitHubApp, LOOPBACK, assert_contains};

fn start_run_as_app(forge: &FakeForge, github_app: &Arc<GitHubApp>) -> ForgeRun {
    ForgeRunBuilder::new(forge).with_secret(forge.install_github_app(github_app)).start()
}

/// Asserts that every token is limited to the repository, and that none can both push and use the pull request API.
#[track_caller]
fn assert_tokens_are_narrowly_scoped(github_app: &GitHubApp) {
    for token in github_app.list_tokens() {
        assert_eq!(token.repositories, Some(vec!["app".to_owned()]));
        assert!(!(token.can_write_contents && token.permissions.contains_key("pull_requests")), "{token:#?}");
    }
}

#[test]
fn read_commands_use_only_read_tokens() {
    let forge = FakeForge::start_github(LOOPBACK);
    let github_app = GitHubApp::generate();
    let pull_request_number = open_pull_request_with_failed_job(&forge, "").number;
    let issue_number = forge.open_issue(Member, "It crashes", "");
    let run = start_run_as_app(&forge, &github_app);

    let issue = run.run_vitrine_json(&format!("issue view {issue_number}"));
    let details = run.run_vitrine_json(&format!("pr view {pull_request_number}"));
    let checks = run.get_failing_checks(pull_request_number);

    assert_fields(&issue, json!({"title": "It crashes"}));
    assert_fields(&details, json!({"number": pull_request_number}));
    assert_eq!(list_check_states(&checks), ["unit failed"]);
    for token in github_app.list_tokens() {
        assert!(token.permissions.values().all(|level| level != "write"), "{token:#?}");
    }
    assert_tokens_are_narrowly_scoped(&github_app);
}

#[test]
fn push_and_pull_request_api_use_separate_tokens() {
    let forge = FakeForge::start_github(LOOPBACK);
    let github_app = GitHubApp::generate();
    let run = start_run_as_app(&forge, &github_app);

    let number = run.create_pull_request();
    for expected_created in [true, false] {
        let response = run.run_vitrine_json("pr comment --body Done");
        assert_fields(&response, json!({"number": number, "created": expected_created}));
    }

    assert_tokens_are_narrowly_scoped(&github_app);
}

#[test]
fn pr_create_retries_while_new_token_is_rejected() {
    let forge = FakeForge::start_github(LOOPBACK);
    let github_app = GitHubApp::generate();
    let run = start_run_as_app(&forge, &github_app);
    *github_app.lagging_replica_status.lock() = Some(403);

    let number = run.create_pull_request();

    assert_eq!(forge.list_pull_requests()[0].number, number);
    assert!(forge.list_exchanges().iter().any(|exchange| exchange.status == 403));
}

#[test]
fn own_comment_is_shown_although_app_is_not_collaborator() {
    let forge = FakeForge::start_github(LOOPBACK);
    let run = start_run_as_app(&forge, &GitHubApp::generate());
    run.create_pull_request();

    run.run_vitrine_json("pr comment --body Done");

    assert_eq!(collect_field(&run.run_vitrine_json("pr view")["comments"], "body"), ["Done"]);
}

#[test]
fn missing_app_permission_fails_only_dependent_commands() {
    let forge = FakeForge::start_github(LOOPBACK);
    let github_app = GitHubApp::generate();
    github_app.permissions.lock().retain(|name, _| !["issues", "checks"].contains(name));
    let pull_request_number = open_pull_request_with_failed_job(&forge, "").number;
    let issue_number = forge.open_issue(Member, "It crashes", "");
    let run = start_run_as_app(&forge, &github_app);

    assert_missing_permission(run.run_shell(&format!("vitrine issue view {issue_number}")), "issues: read");

    let checks = run.get_failing_checks(pull_request_number);
    assert_eq!(list_check_states(&checks), ["unit failed"]);
    assert_contains(&checks["unreadable"].to_string(), &["checks: read"]);

    assert_eq!(run.create_pull_request(), forge.list_pull_requests()[1].number);
}
