//! Fetches and pushes through nginx with its default settings, which buffer responses and limit a request to 1 MB.

use std::{thread, time::Duration};

use serde_json::json;

use crate::{
    harness::HostRunner,
    support::{GitServer, LOOPBACK, Nginx, Upstream, assert_contains, generate_random_bytes},
};

/// Longer than the default of `--remote-timeout`.
const SERVER_DELAY: Duration = Duration::from_secs(40);

const PUSH_SCRIPT: &str = "git push -q origin HEAD:refs/heads/agent/x";

/// A runner whose Repo `app` is behind nginx, and allows pushes to `agent/*`.
struct NginxFixture {
    runner: HostRunner,
    upstream: Upstream,
    _nginx: Nginx,
    server: GitServer,
}

impl NginxFixture {
    fn start() -> Self {
        let server = GitServer::start_http(LOOPBACK);
        let nginx = Nginx::start(LOOPBACK, server.address());
        let upstream = server.get_or_create_repo("app");
        upstream.commit_files(&[("README", "1\n")]);

        let runner = HostRunner::new();
        runner.write_repo_manifest("app", json!({"url": nginx.get_repo_url("app"), "push": {"branches": ["agent/*"]}}));
        Self { runner, upstream, _nginx: nginx, server }
    }
}

/// The two scenarios run concurrently, because each one waits for `SERVER_DELAY`.
#[test]
fn slow_pack_or_hook_does_not_trigger_idle_timeout() {
    thread::scope(|scope| {
        scope.spawn(assert_fetch_waits_for_slow_pack);
        assert_push_waits_for_slow_hook();
    });
}

fn assert_fetch_waits_for_slow_pack() {
    let fixture = NginxFixture::start();
    fixture.server.update_config(|config| config.pack_delay = SERVER_DELAY);

    assert_eq!(fixture.runner.run_workload("cat README").expect_success(), "1");
}

fn assert_push_waits_for_slow_hook() {
    let fixture = NginxFixture::start();
    fixture.upstream.install_hook("pre-receive", &format!("sleep {}", SERVER_DELAY.as_secs()));
    let run = fixture.runner.start_run();

    run.run_shell(&format!("git commit -q --allow-empty -m x; {PUSH_SCRIPT}")).expect_success();

    assert_eq!(fixture.upstream.resolve_revision("agent/x"), Some(run.get_head_commit()));
}

#[test]
fn small_edits_to_large_file_are_pushed_as_deltas() {
    let fixture = NginxFixture::start();
    fixture.upstream.begin_commit().with_file("large", generate_random_bytes(1, 2_400_000)).commit();
    let run = fixture.runner.start_run();

    for _ in 0..3 {
        run.run_shell(&format!("echo line >>large; git commit -qam edit; {PUSH_SCRIPT}")).expect_success();
    }

    assert!(fixture.server.list_requests().iter().all(|request| request.body_bytes < 2000));
    fixture.upstream.run_git(&["fsck"]);
}

#[test]
fn push_over_request_size_limit_reports_http_413() {
    let fixture = NginxFixture::start();
    let run = fixture.runner.start_run();
    run.run_shell("head -c 2000000 /dev/urandom >large; git add large; git commit -qm large").expect_success();

    let output = run.run_shell("git push origin HEAD:refs/heads/agent/x").expect_failure();

    assert_contains(&output, &["413", "remote rejected"]);
}
