//! `vitrine pr checks` and `vitrine pr log`, with jobs of GitHub Actions and GitLab CI.

use std::thread;

use serde_json::json;

use super::fixture::{
    ForgeRun, ForgeRunBuilder, assert_fields, assert_missing_permission, list_check_states, open_member_pull_request,
    open_pull_request_with_failed_job, start_fake_forges,
};
use crate::support::{
    CheckOutcome, FakeForge, Forge, ForgeKind, LOOPBACK, assert_contains, assert_not_contains, wait_until,
};

#[test]
fn large_log_is_saved_to_file_and_redirect_has_no_credential() {
    let log = "a line of the log..\n".repeat(5_000_000) + "the test failed\n";

    for forge in start_fake_forges() {
        let pull_request = open_pull_request_with_failed_job(&forge, &log);
        let run = ForgeRunBuilder::new(&forge).with_pull_request(pull_request.number).start();

        let response = run.run_vitrine_json("pr log unit");

        assert_fields(&response, json!({"bytes": log.len()}));
        let saved_log = run.read_work_file(response["path"].as_str().unwrap());
        assert!(saved_log == log, "the saved file differs from the log");
        assert_eq!(run.run_shell("git status --porcelain").expect_success(), "");

        let log_tail = response["end"].as_str().unwrap();
        assert!(log_tail.len() < 100_000, "`end` has {} bytes", log_tail.len());
        assert!(log_tail.trim_end().ends_with("the test failed"), "{log_tail}");

        // Only GitHub redirects a log request to another host.
        let expected_headers = if forge.kind() == ForgeKind::GitHub { vec![None] } else { Vec::new() };
        assert_eq!(forge.list_log_authorization_headers(), expected_headers);
    }
}

#[test]
fn log_tail_is_printed_without_terminal_escapes() {
    for forge in start_fake_forges() {
        let log = "\u{1b}[0K\u{1b}[31;1mERROR\u{1b}[0m: the test failed\n";
        let pull_request = open_pull_request_with_failed_job(&forge, log);
        let run = ForgeRunBuilder::new(&forge).with_pull_request(pull_request.number).start();

        let stdout = run.run_shell("vitrine pr log unit").expect_success();

        assert_contains(&stdout, &["ERROR: the test failed"]);
        assert_not_contains(&stdout, &["\u{1b}", "[0K"]);
    }
}

#[test]
fn pr_log_of_unknown_job_fails_with_job_name() {
    for forge in start_fake_forges() {
        let pull_request = open_pull_request_with_failed_job(&forge, "");
        let run = ForgeRunBuilder::new(&forge).with_pull_request(pull_request.number).start();

        assert_contains(&run.run_shell("vitrine pr log absent").expect_failure(), &["absent"]);
    }
}

#[test]
fn pr_log_without_actions_permission_names_permission() {
    let forge = FakeForge::start_github(LOOPBACK);
    let pull_request = open_pull_request_with_failed_job(&forge, "the test failed\n");
    let run = ForgeRunBuilder::new(&forge)
        .with_secret(forge.create_github_secret_without(&["actions"]))
        .with_pull_request(pull_request.number)
        .start();

    assert_missing_permission(run.run_shell("vitrine pr log unit"), "actions: read");
}

#[test]
fn pr_checks_lists_each_job_once_with_external_statuses() {
    for forge in start_fake_forges() {
        let pull_request = open_pull_request_with_failed_job(&forge, "");
        forge.set_commit_status(&pull_request.head_commit, "lint", CheckOutcome::Passed);

        let checks = ForgeRun::start(&forge).get_failing_checks(pull_request.number);

        assert_eq!(list_check_states(&checks), ["lint passed", "unit failed"]);
    }
}

#[test]
fn pr_checks_falls_back_to_workflow_runs_without_checks_permission() {
    let forge = FakeForge::start_github(LOOPBACK);
    let pull_request = open_pull_request_with_failed_job(&forge, "the test failed\n");
    let run = ForgeRunBuilder::new(&forge)
        .with_secret(forge.create_github_secret_without(&["checks"]))
        .with_pull_request(pull_request.number)
        .start();

    let checks = run.get_failing_checks(pull_request.number);

    assert_eq!(list_check_states(&checks), ["unit failed"]);
    assert_contains(&checks["unreadable"].to_string(), &["checks: read"]);
    assert_contains(&run.run_shell("vitrine pr log unit").expect_success(), &["the test failed"]);
}

#[test]
fn pr_checks_watch_waits_for_pending_check() {
    let forge = FakeForge::start_github(LOOPBACK);
    let pull_request = open_member_pull_request(&forge);
    forge.set_commit_status(&pull_request.head_commit, "unit", CheckOutcome::Pending);
    let run = ForgeRunBuilder::new(&forge).with_pull_request(pull_request.number).start();
    let count_status_requests = || forge.list_requests().iter().filter(|request| request.contains("/status")).count();

    thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("a second status request", || count_status_requests() >= 2);
            forge.set_commit_status(&pull_request.head_commit, "unit", CheckOutcome::Failed);
        });
        assert_contains(&run.run_shell("vitrine pr checks --watch").expect_failure(), &["unit", "failed"]);
    });
}
