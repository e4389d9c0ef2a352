//! Vitrine limits its own requests, to avoid a server's connection limit, rate limit and account lockout.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::{
    harness::{HostRunner, PrivateApp},
    support::{
        Auth, GitServer, LOOPBACK, SshKey, Sshd, StubResponse, StubTrigger, assert_contains, assert_not_contains,
    },
};

/// The HTTP statuses with which servers report a rate limit.
const RATE_LIMIT_STATUSES: [u16; 2] = [429, 403];

/// Answers the next request with `http_status` and the header `Retry-After: <seconds>`.
fn rate_limit_next_request(server: &GitServer, http_status: u16, seconds: &'static str) {
    let response = StubResponse::new(http_status, StubTrigger::Always).with_header("retry-after", seconds);
    server.update_config(|config| config.stub_response = Some(response.with_single_use()));
}

#[test]
fn many_imports_from_one_sshd_stay_below_default_max_startups() {
    let runner = HostRunner::new();
    let sshd = Sshd::start(LOOPBACK);
    let key = SshKey::generate("");
    sshd.authorize_key(&key);
    sshd.get_or_create_repo("lib").commit_files(&[("a", "1")]);

    for index in 0..30 {
        let name = format!("lib-{index}");
        // The comment line makes each identity different, so that only the per-host limit restricts the connections.
        let identity = format!("{}\n# {name}", key.private_key);
        let secret = json!({"identity": identity, "known_hosts": sshd.get_known_hosts()});
        runner.write_private_repo(&name, &sshd.get_repo_url("lib"), secret);
        runner.grant_import("app", &name);
    }

    assert_eq!(runner.run_workload("cat ../imports/*/a").expect_success(), "1".repeat(30));
    assert_not_contains(&sshd.read_log(), &["MaxStartups"]);
}

#[test]
fn short_retry_after_delays_retry() {
    for http_status in RATE_LIMIT_STATUSES {
        let app = PrivateApp::start();
        let run = app.runner.start_run();
        rate_limit_next_request(&app.server, http_status, "2");

        let start_time = Instant::now();
        run.run_shell("git fetch").expect_success();

        let last_request_time = app.server.list_requests().last().unwrap().received_at;
        assert!(last_request_time >= start_time + Duration::from_secs(2));
    }
}

#[test]
fn long_retry_after_fails_later_operations_without_request() {
    for http_status in RATE_LIMIT_STATUSES {
        let app = PrivateApp::start();
        let run = app.runner.start_run();
        rate_limit_next_request(&app.server, http_status, "3600");

        let output = run.run_shell("git fetch").expect_failure();
        assert_contains(&output, &["is rate limiting requests until", &http_status.to_string()]);

        let request_count = app.server.list_requests().len();
        for script in ["git fetch", "git commit -q --allow-empty -m x; git push origin HEAD:refs/heads/agent/x"] {
            assert_contains(&run.run_shell(script).expect_failure(), &["is rate limiting requests"]);
        }
        assert_eq!(app.server.list_requests().len(), request_count);
    }
}

#[test]
fn rejected_credential_is_not_retried_until_secret_changes() {
    let app = PrivateApp::start();
    let run = app.runner.start_run();
    app.server.update_config(|config| config.auth = Auth::basic("bot", "rotated"));

    let request_count = app.server.list_requests().len();
    for _ in 0..5 {
        assert_contains(&run.run_shell("git fetch").expect_failure(), &["rejected Secret app-git"]);
    }
    assert_eq!(app.server.list_requests().len(), request_count + 1);

    app.runner.write_secret_manifest("app-git", app.build_secret("rotated"));
    run.run_shell("git fetch").expect_success();
}
