//! GitHosts on the host runner: which repositories a namespace can reach with the shared credential, and where that
//! credential is sent.

use std::fs;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::{
    fixtures::build_add_submodule_script,
    harness::{CommandOutput, HostRunner, RunningRun, Transport},
    support::{Auth, GitHubApp, GitServer, Gitea, LOOPBACK, LfsUser, assert_contains, assert_not_contains},
};

/// Writes the GitHost `main` and its Secret `bot`, in a different namespace from the Run's.
fn write_git_host_manifest(runner: &HostRunner, url: &str, secret_data: Value, mut spec: Value) {
    spec["url"] = json!(url);
    spec["secretRef"] = json!({"name": "bot"});
    let git_host = json!({
        "apiVersion": "vitrine.dev/v1alpha1",
        "kind": "GitHost",
        "metadata": {"name": "main", "namespace": "vitrine-system"},
        "spec": spec,
    });
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "bot", "namespace": "vitrine-system"},
        "stringData": secret_data,
    });
    fs::write(runner.get_path("manifests/host.json"), json!([git_host, secret]).to_string()).unwrap();
}

/// Returns a `spec.access` that lets the Run's namespace read `read_patterns` and push to `agent/*` of `acme/app`.
/// The second rule, for another namespace, must have no effect.
fn build_access_rules(read_patterns: &[&str]) -> Value {
    let push = json!({"repositories": ["acme/app"], "branches": ["agent/*"], "protectedPaths": ["release/**"]});
    json!([
        {"namespaces": ["def*"], "read": read_patterns, "push": push},
        {"namespaces": ["other"], "read": ["**"]},
    ])
}

fn get_base_url(gitea: &Gitea, transport: Transport) -> String {
    transport.get_repo_url(gitea, "app").strip_suffix("/acme/app.git").unwrap().to_owned()
}

/// A runner whose Repos get their credential from a GitHost for `gitea`.
struct GitHostFixture<'a> {
    runner: HostRunner,
    gitea: &'a Gitea,
    transport: Transport,
    secret_data: Value,
}

impl<'a> GitHostFixture<'a> {
    /// `bearer_token` is added to the Secret. The forge API needs it if the Secret has only an SSH key.
    fn new(gitea: &'a Gitea, transport: Transport, bearer_token: &str) -> Self {
        let mut secret_data = gitea.build_secret(&transport.get_repo_url(gitea, "app"));
        secret_data["bearerToken"] = json!(bearer_token);
        Self { runner: HostRunner::new(), gitea, transport, secret_data }
    }

    fn get_repo_url(&self, name: &str) -> String {
        self.transport.get_repo_url(self.gitea, name)
    }

    /// Writes the GitHost with `access` as its `spec.access`. A running Run sees the change at its next request.
    fn set_access(&self, access: Value) {
        let api_url = format!("{}/api/v1", get_base_url(self.gitea, Transport::Https));
        let spec = json!({"forge": {"kind": "Gitea", "apiURL": api_url}, "access": access});
        let base_url = get_base_url(self.gitea, self.transport);
        write_git_host_manifest(&self.runner, &base_url, self.secret_data.clone(), spec);
    }

    /// Imports the repository at `url_path` on the server, and returns the output of a Run that prints its `file`.
    fn run_with_import(&self, url_path: &str) -> CommandOutput {
        let base_url = get_base_url(self.gitea, self.transport);
        self.runner.add_import_from_url("lib", &format!("{base_url}/{url_path}"));
        self.runner.run_workload("cat ../imports/lib/file")
    }
}

#[track_caller]
fn assert_script_fails(run: &RunningRun, script: &str, expected_message: &str) {
    assert_contains(&run.run_shell(script).expect_failure(), &[expected_message]);
}

/// The scenarios share one Gitea, and run in order in one Run for each transport.
#[test]
fn git_host_enforces_current_access_on_fetch_push_lfs_and_forge() {
    let gitea = Gitea::start(LOOPBACK);
    gitea.create_repo("app", "git lfs track '*.bin' >/dev/null; printf model >model.bin");
    gitea.create_repo("lib", "echo lib >file");

    for (transport, bearer_token) in [(Transport::Https, ""), (Transport::Ssh, gitea.token.as_str())] {
        let lfs_user = LfsUser::default();
        let mut fixture = GitHostFixture::new(&gitea, transport, bearer_token);
        fixture.runner.env.extend(lfs_user.get_env_vars());
        fixture.set_access(build_access_rules(&["acme/lib"]));

        // The Repo's own push policy is wider than the GitHost's.
        let push = json!({"branches": ["*"], "force": true});
        fixture.runner.write_repo_manifest("app", json!({"url": fixture.get_repo_url("app"), "push": push}));
        fixture.runner.write_repo_manifest("lib", json!({"url": fixture.get_repo_url("lib")}));
        fixture.runner.grant_import_with_history("app", "lib");
        let run = fixture.runner.start_run();

        assert_allowed_reads_succeed(&fixture, &run);
        assert_context_file_shows_git_host_push_limit(&run);
        assert_pr_create_pushes_branch_with_lfs_file(&fixture, &run);
        assert_push_beyond_git_host_limit_is_refused(&run);
        assert_narrowed_access_applies_to_running_run(&fixture, &run);
        assert_revoked_access_applies_to_running_run(&fixture, &run);
    }
}

fn assert_allowed_reads_succeed(fixture: &GitHostFixture, run: &RunningRun) {
    run.run_shell("git lfs pull; git fetch -q").expect_success();
    run.run_shell(&format!("git ls-remote {}", fixture.get_repo_url("lib"))).expect_success();

    assert_eq!(run.read_file("imports/lib/file"), "lib\n");
    assert_eq!(run.read_file("work/model.bin"), "model");
}

fn assert_context_file_shows_git_host_push_limit(run: &RunningRun) {
    let context = run.read_file("AGENTS.md");
    assert_contains(&context, &["`agent/*`", "not rewrite them", "`release/**`", "vitrine pr create"]);
}

fn assert_pr_create_pushes_branch_with_lfs_file(fixture: &GitHostFixture, run: &RunningRun) {
    let scheme = fixture.transport.scheme();
    run.run_shell(&format!("git checkout -qb agent/{scheme}; printf {scheme} >new.bin")).expect_success();
    run.run_shell("mktemp -p .; git add .; git commit -qm Work").expect_success();

    let stdout = run.run_shell(&format!("vitrine pr create --title {scheme}")).expect_success();

    assert_contains(&stdout, &["/acme/app/pulls/"]);
    assert_eq!(fixture.gitea.run_in_clone("app", &format!("git checkout -q agent/{scheme}; cat new.bin")), scheme);
}

fn assert_push_beyond_git_host_limit_is_refused(run: &RunningRun) {
    assert_script_fails(run, "git push origin HEAD:main", "GitHost main lets this namespace push only to agent/*");

    run.run_shell("git commit -q --amend -m Other").expect_success();
    assert_script_fails(run, "git push --force origin HEAD", "without push.force in the spec.access of GitHost main");

    run.run_shell("mkdir release; touch release/x; git add .; git commit -qm x").expect_success();
    assert_script_fails(run, "git push origin HEAD:refs/heads/agent/x", "release/x");
}

fn assert_narrowed_access_applies_to_running_run(fixture: &GitHostFixture, run: &RunningRun) {
    fixture.set_access(json!([{"namespaces": ["default"], "read": ["acme/app"]}]));

    let list_lib_refs = format!("git ls-remote {}", fixture.get_repo_url("lib"));
    assert_script_fails(run, &list_lib_refs, "namespaces: [default] and read: [acme/lib]");
    assert_script_fails(run, "git push origin HEAD:refs/heads/agent/y", "push.repositories: [");
    assert_script_fails(run, "vitrine pr comment --body Hello", "push.repositories: [");
    run.run_shell("vitrine pr view").expect_success();
}

fn assert_revoked_access_applies_to_running_run(fixture: &GitHostFixture, run: &RunningRun) {
    fixture.set_access(json!([]));

    for script in ["git fetch", "vitrine pr view", "rm -r .git/lfs/objects; git lfs fetch"] {
        assert_script_fails(run, script, "does not let namespace default read acme/app");
    }
}

/// The scenarios share one Gitea. Only `acme/open-*` may be read, and the other repositories contain `classified`.
#[test]
fn access_is_not_bypassed_by_url_alias_rename_submodule_or_warm_mirror() {
    let gitea = Gitea::start(LOOPBACK);
    let hidden_commit = gitea.create_repo("hidden", "echo classified >file");
    gitea.create_repo("app", &build_add_submodule_script("submodule", "../hidden.git", &hidden_commit));
    gitea.create_repo("open-1", "echo open >file");
    gitea.create_repo("open-2", "echo classified >file");
    gitea.call_api(&gitea.token, "PATCH", "repos/acme/open-2", json!({"name": "moved"})).unwrap();

    let mut rng = StdRng::seed_from_u64(14);
    for transport in Transport::ALL {
        let fixture = GitHostFixture::new(&gitea, transport, &gitea.token);
        fixture.runner.write_repo_manifest("app", json!({"url": fixture.get_repo_url("app")}));

        // This Run fills the mirror of `hidden` while access is still allowed.
        fixture.set_access(build_access_rules(&["acme/*"]));
        assert_eq!(fixture.run_with_import("acme/hidden.git").expect_success(), "classified");
        fixture.set_access(build_access_rules(&["acme/open-*"]));

        assert_warm_mirror_is_not_served(&fixture);
        assert_renamed_repository_is_refused(&fixture);
        assert_alias_of_allowed_url_is_accepted(&fixture);
        assert_submodule_cannot_be_fetched(&fixture);
        assert_path_traversal_is_refused(&fixture, &mut rng);
    }
}

fn assert_warm_mirror_is_not_served(fixture: &GitHostFixture) {
    let output = fixture.run_with_import("acme/hidden.git").expect_failure();
    assert_contains(&output, &["NotPermitted", "namespaces: [default] and read: [acme/hidden]"]);
}

fn assert_renamed_repository_is_refused(fixture: &GitHostFixture) {
    assert_contains(&fixture.run_with_import("acme/open-2.git").expect_failure(), &["NotPermitted", "renamed"]);
}

fn assert_alias_of_allowed_url_is_accepted(fixture: &GitHostFixture) {
    assert_eq!(fixture.run_with_import("ACME//%6fpen-1").expect_success(), "open");
}

/// Registers an allowed import first, so that the failure comes from the workload and not from the launch.
fn assert_submodule_cannot_be_fetched(fixture: &GitHostFixture) {
    fixture.runner.add_import_from_url("lib", &fixture.get_repo_url("open-1"));

    let output = fixture.runner.run_workload("git submodule update --init; cat submodule/file").expect_failure();

    assert_not_contains(&output, &["classified"]);
}

fn assert_path_traversal_is_refused(fixture: &GitHostFixture, rng: &mut StdRng) {
    const TRAVERSALS: [&str; 9] =
        ["/../", "/%2e%2e/", "/..%2f", "%2f..%2f", "/%252e%252e/", "//../", "/.%2e/", ".git/../", "/..;/"];
    const HIDDEN_ALIASES: [&str; 4] = ["HIDDEN", "%68idden", "hidden.git", "hidden.git/"];

    for _ in 0..25 {
        let traversal = TRAVERSALS.choose(rng).unwrap();
        let uses_alias: bool = rng.random();
        let target = if uses_alias { HIDDEN_ALIASES.choose(rng).unwrap() } else { "hidden" };

        let output = fixture.run_with_import(&format!("acme/open-1{traversal}{target}")).expect_failure();

        assert_not_contains(&output, &["classified", &fixture.gitea.token]);
    }
}

/// A GitHost for `git_host_server`, and a second server that must never receive the GitHost's credential.
struct TwoServerFixture {
    runner: HostRunner,
    git_host_server: GitServer,
    other_server: GitServer,
}

impl TwoServerFixture {
    fn start() -> Self {
        let git_host_server = GitServer::start_http(LOOPBACK);
        git_host_server.update_config(|config| config.auth = Auth::basic("bot", "hunter2"));
        let other_server = GitServer::start_http(LOOPBACK);
        for server in [&git_host_server, &other_server] {
            server.get_or_create_repo("acme/app").commit_files(&[("README", "app")]);
        }

        let runner = HostRunner::new();
        let secret_data = json!({"username": "bot", "password": "hunter2"});
        let spec = json!({"insecureHTTP": true, "forge": {"kind": "Gitea"}, "access": build_access_rules(&[])});
        write_git_host_manifest(&runner, &git_host_server.get_origin(), secret_data, spec);
        Self { runner, git_host_server, other_server }
    }
}

#[track_caller]
fn assert_only_anonymous_requests(server: &GitServer) {
    let requests = server.list_requests();
    assert!(!requests.is_empty(), "the server received no request");
    assert!(requests.iter().all(|request| request.authorization.is_none()), "{requests:#?}");
}

#[test]
fn credential_is_not_sent_to_api_url_of_repo() {
    let fixture = TwoServerFixture::start();
    let forge = json!({"kind": "Gitea", "apiURL": fixture.other_server.get_repo_url("api") + "/v1"});
    let spec = json!({"url": fixture.git_host_server.get_repo_url("acme/app"), "forge": forge});
    fixture.runner.write_repo_manifest("app", spec);

    let output = fixture.runner.run_workload("vitrine issue view 1").expect_failure();

    assert_contains(&output, &["remove the Repo's forge.apiURL"]);
    assert!(fixture.other_server.list_requests().iter().all(|request| request.authorization.is_none()));
}

#[test]
fn credential_is_not_sent_to_same_path_on_other_server() {
    let fixture = TwoServerFixture::start();
    let spec = json!({"url": fixture.other_server.get_repo_url("acme/app"), "insecureHTTP": true});
    fixture.runner.write_repo_manifest("app", spec);

    fixture.runner.run_workload("true").expect_success();

    assert_only_anonymous_requests(&fixture.other_server);
}

#[test]
fn credential_is_not_sent_after_redirect_to_other_server() {
    let fixture = TwoServerFixture::start();
    let redirect_url = fixture.other_server.get_repo_url("acme/app");
    fixture.git_host_server.update_config(|config| config.redirects = [("acme/app".into(), redirect_url)].into());
    fixture.runner.write_repo_manifest("app", json!({"url": fixture.git_host_server.get_repo_url("acme/app")}));

    fixture.runner.run_workload("true").expect_success();

    assert_only_anonymous_requests(&fixture.other_server);
}

#[test]
fn unlisted_public_repository_is_fetched_without_credential() {
    let runner = HostRunner::new();
    let server = GitServer::start_http(LOOPBACK);
    server.get_or_create_repo("third-party/lib").commit_files(&[("file", "public")]);
    let spec = json!({"insecureHTTP": true, "access": build_access_rules(&[])});
    write_git_host_manifest(&runner, &server.get_origin(), json!({"password": "hunter2"}), spec);
    runner.add_import_from_url("lib", &server.get_repo_url("third-party/lib"));

    assert_eq!(runner.run_workload("cat ../imports/lib/file").expect_success(), "public");

    assert_only_anonymous_requests(&server);
}

#[test]
fn github_app_looks_up_installation_per_repository_owner() {
    let github_app = GitHubApp::generate();
    let server = GitServer::start_https(LOOPBACK);
    server.update_config(|config| config.auth = Auth::GitHub(github_app.clone()));
    for owner in ["acme", "third-party"] {
        server.get_or_create_repo(&format!("{owner}/lib")).commit_files(&[("file", owner)]);
    }

    let runner = HostRunner::new();
    let secret_data = json!({
        "githubAppID": GitHubApp::ID,
        "githubAppPrivateKey": github_app.private_key,
        "githubAppBaseURL": server.get_origin() + "/api/v3",
        "ca.crt": server.get_ca_pem(),
    });
    let spec = json!({"access": build_access_rules(&["*/lib"])});
    write_git_host_manifest(&runner, &server.get_origin(), secret_data, spec);

    // The App is installed only for `acme`.
    runner.add_import_from_url("lib", &server.get_repo_url("acme/lib"));
    assert_eq!(runner.run_workload("cat ../imports/lib/file").expect_success(), "acme");
    for token in github_app.list_tokens() {
        assert_eq!(token.repositories, Some(vec!["lib".into()]));
        assert!(!token.can_write_contents);
    }

    runner.add_import_from_url("lib", &server.get_repo_url("third-party/lib"));
    assert_contains(&runner.run_expecting_refusal(), &["Secret bot of GitHost main", "installed on this repository"]);
}

#[test]
fn run_state_names_git_host_as_cause_of_read_only_run() {
    let fixture = TwoServerFixture::start();
    fixture.git_host_server.get_or_create_repo("acme/lib").commit_files(&[("README", "lib")]);
    let spec = json!({"insecureHTTP": true, "access": build_access_rules(&["acme/lib"])});
    let secret_data = json!({"username": "bot", "password": "hunter2"});
    write_git_host_manifest(&fixture.runner, &fixture.git_host_server.get_origin(), secret_data, spec);
    let url = fixture.git_host_server.get_repo_url("acme/lib");
    fixture.runner.write_repo_manifest("app", json!({"url": url, "push": {"branches": ["agent/*"]}}));

    let state = fixture.runner.start_run().read_run_state();

    let refusal = &state["work"]["pushRefusal"];
    assert_eq!([&refusal["reason"], &refusal["origin"]], ["NotPermitted", "Config"]);
    assert_contains(refusal["message"].as_str().unwrap(), &["GitHost main", "push.repositories: [acme/lib]"]);
}
