//! GitHub App credentials, against a mock of GitHub: the scope, reuse and renewal of installation tokens.

use std::sync::Arc;

use serde_json::{Value, json};

use super::fixture::{HttpsRemote, assert_fetch_and_push_succeed, run_expecting_refusal};
use crate::{
    harness::{CommandOutput, HostRunner},
    support::{Auth, GitHubApp, GitServer, LOOPBACK, LfsStore, NewTokenRejection, Upstream, assert_contains},
};

const PUSH_SCRIPT: &str = "git commit -q --allow-empty -m x; git push origin HEAD:refs/heads/agent/x";

/// A runner whose Repo `app` is `acme/app`, and whose Secret identifies the App's installation by its owner.
struct GitHubAppFixture {
    runner: HostRunner,
    github_app: Arc<GitHubApp>,
    upstream: Upstream,
    server: GitServer,
    secret: Value,
}

impl GitHubAppFixture {
    fn start() -> Self {
        let github_app = GitHubApp::generate();
        let server = GitServer::start_https(LOOPBACK);
        server.update_config(|config| config.auth = Auth::GitHub(github_app.clone()));
        let upstream = server.get_or_create_repo("acme/app");
        upstream.commit_files(&[("README", "1")]);

        let secret = json!({
            "githubAppID": GitHubApp::ID,
            "githubAppInstallationOwner": GitHubApp::OWNER,
            "githubAppPrivateKey": github_app.private_key,
            "githubAppBaseURL": server.get_origin() + "/api/v3",
            "ca.crt": server.get_ca_pem(),
        });
        let runner = HostRunner::new();
        runner.write_private_repo("app", &server.get_repo_url("acme/app"), secret.clone());
        Self { runner, github_app, upstream, server, secret }
    }

    /// Pushes `agent/x`, merges a workflow change from the base branch, and returns the output of pushing that merge.
    fn push_merged_workflow_change(&self) -> CommandOutput {
        GitHubApp::install_workflow_permission_hook(&self.upstream);
        let run = self.runner.start_run();
        run.run_shell(PUSH_SCRIPT).expect_success();

        self.upstream.commit_files(&[(".github/workflows/ci.yaml", "on: push")]);
        run.run_shell(&format!("vitrine pull-base; {PUSH_SCRIPT}"))
    }
}

/// Uses Argo CD's key for the API URL. The installation ID ends with a newline, and the URL ends with a slash.
fn build_secret_with_installation_id(remote: &HttpsRemote, private_key: &str) -> Value {
    json!({
        "githubAppID": GitHubApp::ID,
        "githubAppInstallationID": format!("{}\n", GitHubApp::INSTALLATION_ID),
        "githubAppPrivateKey": private_key,
        "githubAppEnterpriseBaseUrl": remote.server.get_origin() + "/api/v3/",
        "ca.crt": remote.ca_pem,
    })
}

#[test]
fn tokens_are_reused_scoped_to_repository_and_writable_only_for_push() {
    let github_app = GitHubApp::generate();
    let remote = HttpsRemote::start(Auth::GitHub(github_app.clone()));
    let secret = build_secret_with_installation_id(&remote, &github_app.private_key);

    assert_fetch_and_push_succeed(&HostRunner::new(), &remote.upstream, &remote.url, secret);

    // Each of the two Repos gets one read token, and the push gets a write token.
    let tokens = github_app.list_tokens();
    assert_eq!(tokens.iter().map(|token| token.can_write_contents).collect::<Vec<_>>(), [false, false, true]);
    assert!(tokens.iter().all(|token| token.repositories == Some(vec!["app".into()])));
}

#[test]
fn revoked_or_expiring_token_is_renewed() {
    let fixture = GitHubAppFixture::start();
    let run = fixture.runner.start_run();

    fixture.github_app.revoke_tokens();
    *fixture.github_app.token_lifetime_seconds.lock() = 60;
    run.run_shell("git fetch").expect_success();
    let token_count = fixture.github_app.list_tokens().len();

    run.run_shell("git fetch").expect_success();
    assert_eq!(fixture.github_app.list_tokens().len(), token_count + 1, "a token that expires in 60 s was reused");
}

#[test]
fn push_fails_if_installation_has_only_read_permission() {
    let fixture = GitHubAppFixture::start();
    let run = fixture.runner.start_run();

    *fixture.github_app.contents_permission.lock() = "read";

    let output = run.run_shell("git push origin HEAD:refs/heads/agent/x").expect_failure();
    assert_contains(&output, &["GitHub gave no token"]);
}

#[test]
fn wrong_private_key_refuses_run() {
    let remote = HttpsRemote::start(Auth::GitHub(GitHubApp::generate()));
    let secret = build_secret_with_installation_id(&remote, &GitHubApp::generate().private_key);

    assert_contains(&run_expecting_refusal(&remote.url, secret), &["GitHub gave no token", "Infra"]);
}

/// GitHub can reject a new token for a few seconds, until the token has propagated.
#[test]
fn new_token_is_retried_after_initial_rejection() {
    let fixture = GitHubAppFixture::start();
    *fixture.github_app.new_token_rejection.lock() = Some(NewTokenRejection { min_age_seconds: 1, status: 403 });

    assert_eq!(fixture.runner.run_workload("cat README").expect_success(), "1");
    assert_eq!(fixture.github_app.list_tokens().len(), 1);
}

#[test]
fn each_request_of_fetch_and_push_is_retried_on_lagging_replica() {
    for http_status in [401, 404] {
        let fixture = GitHubAppFixture::start();
        *fixture.github_app.lagging_replica_status.lock() = Some(http_status);

        let run = fixture.runner.start_run();
        run.run_shell(PUSH_SCRIPT).expect_success();

        assert_eq!(fixture.upstream.resolve_revision("agent/x"), Some(run.get_head_commit()));
    }
}

#[test]
fn lfs_batch_request_is_retried_on_lagging_replica() {
    let fixture = GitHubAppFixture::start();
    let lfs_store = LfsStore::start(LOOPBACK);
    fixture.server.update_config(|config| config.lfs = Some(lfs_store.state.clone()));
    fixture.upstream.commit_files(&[(".gitattributes", "a filter=lfs"), ("a", &lfs_store.add_object(b"content"))]);

    let mut secret = fixture.secret.clone();
    secret["ca.crt"] = json!(fixture.server.get_ca_pem() + &lfs_store.ca_pem);
    let spec = json!({"url": fixture.server.get_repo_url("acme/app"), "secretRef": {"name": "app-git"}, "lfs": true});
    fixture.runner.write_secret_manifest("app-git", secret);
    fixture.runner.write_repo_manifest("app", spec);
    *fixture.github_app.lagging_replica_status.lock() = Some(403);

    assert_eq!(fixture.runner.run_workload("cat a").expect_success(), "content");
}

#[test]
fn push_of_workflow_change_succeeds_with_workflows_permission() {
    let fixture = GitHubAppFixture::start();
    *fixture.github_app.has_workflows_permission.lock() = true;

    fixture.push_merged_workflow_change().expect_success();
}

#[test]
fn push_of_workflow_change_without_workflows_permission_names_permission() {
    let fixture = GitHubAppFixture::start();
    *fixture.github_app.has_workflows_permission.lock() = false;

    let output = fixture.push_merged_workflow_change().expect_failure();

    assert_contains(&output, &["installation lacks the permission `workflows: write`"]);
}
