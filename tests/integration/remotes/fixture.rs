//! Assertions that a URL and a Secret are accepted or refused, and an HTTPS server to try them on.

use serde_json::Value;

use crate::{
    harness::HostRunner,
    support::{Auth, GitServer, LOOPBACK, Upstream, assert_not_contains},
};

pub const TOKEN: &str = "s3cret-t0ken";

/// An HTTPS server with the repository `app`, which has one commit.
pub struct HttpsRemote {
    pub server: GitServer,
    pub upstream: Upstream,
    pub url: String,
    pub ca_pem: String,
}

impl HttpsRemote {
    pub fn start(auth: Auth) -> Self {
        let server = GitServer::start_https(LOOPBACK);
        server.update_config(|config| config.auth = auth);

        let upstream = server.get_or_create_repo("app");
        upstream.commit_files(&[("README", "")]);
        Self { upstream, url: server.get_repo_url("app"), ca_pem: server.get_ca_pem(), server }
    }
}

/// Registers `url` as the Run's own Repo and as an import.
/// Asserts that a launch, a refresh, a merge and a push succeed.
#[track_caller]
pub fn assert_fetch_and_push_succeed(runner: &HostRunner, upstream: &Upstream, url: &str, secret: Value) {
    upstream.commit_files(&[("a", "original"), ("b", "unchanged")]);
    runner.write_private_repo("app", url, secret.clone());
    runner.write_private_repo("lib", url, secret);
    runner.grant_import("app", "lib");

    let run = runner.start_run();
    run.assert_import_is_current("lib", upstream);

    let new_commit = upstream.commit_files(&[("a", "changed")]);
    assert_eq!(run.run_pull_base()["base"]["to"], new_commit);
    run.assert_import_is_current("lib", upstream);

    let branch = format!("agent/{new_commit}");
    run.run_shell(&format!("git commit -q --allow-empty -m x; git push -q origin HEAD:refs/heads/{branch}"))
        .expect_success();
    assert_eq!(upstream.resolve_revision(&branch), Some(run.get_head_commit()));
}

/// Asserts that a Run on `url` with `secret` is refused, and that the error does not reveal `TOKEN`. Returns stderr.
#[track_caller]
pub fn run_expecting_refusal(url: &str, secret: Value) -> String {
    let runner = HostRunner::new();
    runner.write_private_repo("app", url, secret);

    let stderr = runner.run_expecting_refusal();
    assert_not_contains(&stderr, &[TOKEN]);
    stderr
}
