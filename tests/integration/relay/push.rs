//! Pushes that the relay forwards, and how it reports the remote's response.

use crate::{
    harness::PrivateApp,
    support::{StubResponse, StubTrigger, assert_contains, assert_not_contains},
};

const PUSH_SCRIPT: &str = "git commit -q --allow-empty -m x; git push origin HEAD:refs/heads/agent/x";

/// Makes the server process each push and then respond with HTTP 504, as a reverse proxy does after a timeout.
fn drop_push_responses(app: &PrivateApp) {
    app.server.update_config(|config| config.stub_response = Some(StubResponse::new(504, StubTrigger::AfterPush)));
}

#[test]
fn pushes_create_and_update_branch_and_leave_no_unpushed_work() {
    let app = PrivateApp::start();
    let run = app.runner.start_run();
    app.upstream.commit_files(&[("README", "2\n")]);

    run.run_shell("git pull -q; git checkout -qb agent/x/y").expect_success();
    run.run_shell("head -c 20000000 /dev/urandom >large; git add .; git commit -qm one; git push -qu origin HEAD")
        .expect_success();
    // The second push has nothing to send.
    run.run_shell("echo more >>README; git commit -qam two; git push -q; git push -q").expect_success();

    assert_eq!(app.upstream.resolve_revision("agent/x/y"), Some(run.get_head_commit()));
    app.upstream.run_git(&["fsck"]);

    drop(run);
    assert!(!app.runner.get_run_dir().exists(), "the clone was retained although all commits were pushed");
}

#[test]
fn push_rejected_by_hook_shows_hook_output() {
    let app = PrivateApp::start();
    app.upstream.install_hook("pre-receive", "echo commits must be signed; exit 1");

    let output = app.runner.start_run().run_shell(PUSH_SCRIPT).expect_failure();

    assert_contains(&output, &["remote: commits must be signed", "pre-receive hook declined"]);
    assert_eq!(app.upstream.resolve_revision("agent/x"), None);
}

#[test]
fn push_with_read_only_credential_reports_http_403() {
    let app = PrivateApp::start();
    app.server.update_config(|config| config.is_read_only = true);

    let output = app.runner.start_run().run_shell(PUSH_SCRIPT).expect_failure();

    assert_contains(&output, &["rejected Secret app-git", "403"]);
    assert_eq!(app.upstream.resolve_revision("agent/x"), None);
}

#[test]
fn push_or_fetch_with_unreachable_remote_reports_connection_error() {
    let app = PrivateApp::start();
    let run = app.runner.start_run();

    app.server.stop_listening();

    for script in [PUSH_SCRIPT, "git fetch"] {
        assert_contains(&run.run_shell(script).expect_failure(), &["could not connect"]);
    }
    assert_eq!(app.upstream.resolve_revision("agent/x"), None);
}

#[test]
fn accepted_push_with_dropped_response_succeeds() {
    let app = PrivateApp::start();
    let run = app.runner.start_run();
    drop_push_responses(&app);

    let output = run.run_shell(&format!("{PUSH_SCRIPT} 2>&1")).expect_success();

    assert_contains(&output, &["504", "has applied the push", "[new branch]"]);
    assert_eq!(app.upstream.resolve_revision("agent/x"), Some(run.get_head_commit()));
}

#[test]
fn unapplied_push_with_dropped_response_is_not_reported_as_rejected() {
    let app = PrivateApp::start();
    app.upstream.run_git(&["branch", "agent/x"]);
    app.upstream.install_hook("pre-receive", "exit 1");
    let run = app.runner.start_run();
    drop_push_responses(&app);

    let output = run.run_shell(PUSH_SCRIPT).expect_failure();

    assert_contains(&output, &["may still apply the push"]);
    assert_not_contains(&output, &["rejected"]);
}

#[test]
fn credential_echoed_by_remote_in_two_writes_is_redacted() {
    let app = PrivateApp::start();
    let (token_start, token_end) = PrivateApp::TOKEN.split_at(5);
    let hook = format!("printf 'who is {token_start}'; sleep 0.2; echo '{token_end}?'; exit 1");
    app.upstream.install_hook("pre-receive", &hook);

    let output = app.runner.start_run().run_shell(PUSH_SCRIPT).expect_failure();

    assert_contains(&output, &["remote: who is (hidden)?"]);
}
