//! `vitrine pr checks` when the jobs alone do not tell the result: superseded, blocked, lagging and nested runs.

use std::thread;

use serde_json::json;

use super::fixture::{
    ForgeRun, ForgeRunBuilder, assert_fields, list_check_states, open_member_pull_request, start_fake_forges,
};
use crate::support::{
    CheckOutcome::{Blocked, Failed, Passed, Pending},
    CiRun, FakeForge, Forge, LOOPBACK, assert_contains, wait_until,
};

/// A Run on a member's pull request, whose head commit has one CI run of the workflow `CI`.
struct CiFixture<'a> {
    run: ForgeRun,
    ci_run: CiRun<'a>,
    commit: String,
}

impl<'a> CiFixture<'a> {
    fn start(forge: &'a FakeForge) -> Self {
        let pull_request = open_member_pull_request(forge);
        let run = ForgeRunBuilder::new(forge).with_pull_request(pull_request.number).start();
        Self { run, ci_run: forge.start_ci_run(&pull_request.head_commit, "CI"), commit: pull_request.head_commit }
    }

    #[track_caller]
    fn list_states(&self, flags: &str, expected_exit_code: i32) -> Vec<String> {
        list_check_states(&self.run.get_checks(flags, expected_exit_code))
    }
}

#[test]
fn superseded_run_is_ignored() {
    for forge in start_fake_forges() {
        let fixture = CiFixture::start(&forge);
        fixture.ci_run.add_job("unit", Failed, "").add_job("removed", Failed, "");
        forge.start_ci_run(&fixture.commit, "CI").add_job("unit", Passed, "");

        assert_eq!(fixture.list_states("", 0), ["unit passed"]);
    }
}

#[test]
fn run_that_fails_without_jobs_is_failed_check() {
    for forge in start_fake_forges() {
        let fixture = CiFixture::start(&forge);
        fixture.ci_run.set_outcome(Failed);

        assert_fields(&fixture.run.get_checks("", 1)["checks"][0], json!({"state": "failed"}));
    }
}

#[test]
fn unfinished_run_is_pending_although_its_jobs_have_passed() {
    for forge in start_fake_forges() {
        let fixture = CiFixture::start(&forge);
        fixture.ci_run.add_job("unit", Passed, "").set_outcome(Pending);

        assert_fields(&fixture.run.get_checks("", 8)["checks"][0], json!({"state": "pending"}));
    }
}

#[test]
fn passed_checks_of_lagging_head_are_not_reported() {
    for forge in start_fake_forges() {
        let fixture = CiFixture::start(&forge);
        fixture.ci_run.add_job("unit", Passed, "");
        forge.freeze_pull_request_heads();
        let new_commit = forge.commit_file("agent/x", "more", "more\n");

        let checks = fixture.run.get_checks("", 8);

        assert_fields(&checks, json!({"commit": new_commit}));
        assert_eq!(list_check_states(&checks), ["push pending"]);
    }
}

#[test]
fn single_listing_after_push_waits_for_first_check() {
    let forge = FakeForge::start_github(LOOPBACK);
    let run = ForgeRun::start(&forge);
    run.create_pull_request();
    let commit = run.get_head_commit();

    thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("the first listing", || forge.list_requests().iter().any(|request| request.contains("/status")));
            forge.add_ci_job(&commit, "unit", Pending, String::new());
        });
        assert_eq!(list_check_states(&run.get_checks("", 8)), ["unit pending"]);
    });
}

#[test]
fn watch_continues_after_server_error() {
    for (forge, failing_path) in start_fake_forges().into_iter().zip(["/check-runs", "/jobs"]) {
        let fixture = CiFixture::start(&forge);
        fixture.ci_run.add_job("unit", Failed, "");
        forge.set_commit_status(&fixture.commit, "license", Passed);
        forge.fail_next_request(failing_path);

        assert_eq!(fixture.list_states("--watch", 1), ["license passed", "unit failed"]);
    }
}

#[test]
fn server_error_fails_single_listing() {
    for (forge, failing_path) in start_fake_forges().into_iter().zip(["/check-runs", "/jobs"]) {
        let fixture = CiFixture::start(&forge);
        forge.set_commit_status(&fixture.commit, "license", Passed);
        forge.fail_next_request(failing_path);

        assert_contains(&fixture.run.run_shell("vitrine pr checks").expect_exit_code(1), &["502"]);
    }
}

#[test]
fn watch_of_unchanged_checks_gets_not_modified_responses() {
    let forge = FakeForge::start_github(LOOPBACK);
    let fixture = CiFixture::start(&forge);
    fixture.ci_run.add_job("unit", Pending, "");
    let list_statuses = |route: &str| -> Vec<u16> {
        forge
            .list_exchanges()
            .iter()
            .filter(|exchange| exchange.uri.contains(route))
            .map(|exchange| exchange.status)
            .collect()
    };

    thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("the second poll to end", || list_statuses("/status").len() >= 2);
            fixture.ci_run.add_job("unit", Passed, "");
        });
        assert_eq!(fixture.list_states("--watch", 0), ["unit passed"]);
    });

    for route in ["/actions/runs", "/check-runs", "/status"] {
        assert_eq!(list_statuses(route)[..2], [200, 304], "{route}");
    }
}

#[test]
fn github_workflow_that_awaits_approval_ends_watch_as_pending() {
    let forge = FakeForge::start_github(LOOPBACK);
    let fixture = CiFixture::start(&forge);
    fixture.ci_run.set_outcome(Blocked);

    let checks = fixture.run.get_checks("--watch", 8);

    assert_fields(&checks["checks"][0], json!({"name": "CI", "state": "pending", "blocked": true}));
}

#[test]
fn github_merge_conflict_without_workflow_run_is_blocked_check() {
    let forge = FakeForge::start_github(LOOPBACK);
    let pull_request = open_member_pull_request(&forge);
    forge.set_merge_conflict(&pull_request.head_commit);
    let run = ForgeRunBuilder::new(&forge).with_flag("--ref=agent/x").start();

    assert_eq!(list_check_states(&run.get_checks("--watch", 8)), ["merge conflict pending"]);
}

#[test]
fn watch_that_times_out_just_after_opening_pull_request_exits_8() {
    let forge = FakeForge::start_github(LOOPBACK);
    let commit = forge.commit_file("agent/x", "fix", "fix\n");
    forge.add_ci_job(&commit, "unit", Passed, String::new());
    let run = ForgeRunBuilder::new(&forge).with_flag("--ref=agent/x").start();
    run.run_vitrine_json("pr create --title Fix");

    assert_eq!(list_check_states(&run.get_checks("--watch --timeout 0", 8)), ["unit passed"]);
}

#[test]
fn github_jobs_with_same_name_have_their_own_logs() {
    let forge = FakeForge::start_github(LOOPBACK);
    let fixture = CiFixture::start(&forge);
    fixture.ci_run.add_job("test", Failed, "log of CI\n");
    forge.start_ci_run(&fixture.commit, "Docs").add_job("test", Passed, "log of Docs\n");

    assert_eq!(fixture.list_states("", 1), ["CI / test (pull_request) failed", "Docs / test (pull_request) passed"]);
    assert_fields(&fixture.run.run_vitrine_json("pr log 'Docs / test (pull_request)'"), json!({"end": "log of Docs"}));
}

#[test]
fn github_log_of_unfinished_job_fails_with_its_url() {
    let forge = FakeForge::start_github(LOOPBACK);
    let fixture = CiFixture::start(&forge);
    fixture.ci_run.add_job("unit", Pending, "");

    assert_contains(&fixture.run.run_shell("vitrine pr log unit").expect_failure(), &["has not finished", "/job/"]);
}

#[test]
fn gitlab_pipeline_of_previous_commit_is_not_reported() {
    let forge = FakeForge::start_gitlab(LOOPBACK);
    let fixture = CiFixture::start(&forge);
    fixture.ci_run.add_job("unit", Passed, "");
    forge.commit_file("agent/x", "more", "more\n");

    assert_eq!(fixture.list_states("", 8), ["pipeline pending"]);
}

#[test]
fn gitlab_merged_results_pipeline_counts_only_for_its_head_commit() {
    let forge = FakeForge::start_gitlab(LOOPBACK);
    let fixture = CiFixture::start(&forge);
    fixture.ci_run.use_merged_result().add_job("unit", Passed, "");
    assert_eq!(fixture.list_states("", 0), ["unit passed"]);

    forge.commit_file("agent/x", "more", "more\n");
    assert_eq!(fixture.list_states("", 8), ["pipeline pending"]);
}

#[test]
fn gitlab_job_of_child_pipeline_fails_checks_and_has_log() {
    let forge = FakeForge::start_gitlab(LOOPBACK);
    let fixture = CiFixture::start(&forge);
    fixture.ci_run.trigger_child_pipeline("backend").add_job("unit", Failed, "the test failed\n");

    assert_eq!(fixture.list_states("", 1), ["backend / unit failed", "backend passed"]);
    assert_fields(&fixture.run.run_vitrine_json("pr log 'backend / unit'"), json!({"end": "the test failed"}));
}

#[test]
fn gitlab_blocking_manual_job_ends_watch_as_pending() {
    let forge = FakeForge::start_gitlab(LOOPBACK);
    let fixture = CiFixture::start(&forge);
    fixture.ci_run.add_job("approve", Blocked, "").add_job("deploy", Pending, "").set_outcome(Blocked);

    assert_eq!(fixture.list_states("--watch", 8), ["approve pending", "deploy pending"]);
}
