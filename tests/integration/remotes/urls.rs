//! Which URLs the relay serves, and how git treats all other URLs in a Run.

use std::{fs, net::TcpListener, os::fd::OwnedFd, thread};

use serde_json::json;

use crate::{
    harness::{CommandOutput, HostRunner, RunningRun},
    support::{
        Auth, GitServer, LOOPBACK, LfsStore, LfsUser, OldestGit, Upstream, assert_contains, assert_not_contains,
        build_git_command,
    },
};

/// Forms of the URL of `acme/lib`. `$SERVER` is the address and port of its HTTP server.
const LIB_URLS: [&str; 18] = [
    "http://$SERVER/acme/lib",
    "http://$SERVER/acme/lib.git/",
    "https://$SERVER/acme/lib.git",
    "http://someone@$SERVER/acme/lib.git",
    "http://oauth2:unset@$SERVER/acme/lib.git",
    "http://$SERVER/Acme/LIB.git",
    "http://$SERVER/%61cme//../lib",
    "git://127.0.0.1/acme/lib.git",
    "ssh://git@127.0.0.1/acme/lib.git",
    "ssh://someone@127.0.0.1:22/acme/lib",
    "ssh://git@127.0.0.1:2222/acme/lib",
    "git+ssh://git@127.0.0.1/acme/lib.git",
    "ssh+git://git@127.0.0.1/acme/lib.git",
    "127.0.0.1:acme/lib",
    "git@127.0.0.1:/acme/lib.git",
    "git@127.0.0.1:ACME/lib.git",
    "org-123@127.0.0.1:acme/lib.git",
    "[git@127.0.0.1:22]:acme/lib.git",
];

/// The private Repo `app` imports `lib` with its history. Both are below `acme/` on one HTTP server.
struct UrlFixture {
    runner: HostRunner,
    server: GitServer,
    app: Upstream,
    lib: Upstream,
}

impl UrlFixture {
    fn start() -> Self {
        let server = GitServer::start_http(LOOPBACK);
        server.update_config(|config| config.auth = Auth::basic("bot", "token"));

        let mut runner = HostRunner::new();
        runner.write_secret_manifest("git", json!({"username": "bot", "password": "token"}));
        runner.env.extend([
            ("SERVER", server.address().to_string()),
            ("OUT", runner.get_path("out").display().to_string()),
            ("GIT_CONFIG_GLOBAL", runner.get_path("gitconfig").display().to_string()),
            ("GIT_SSH_COMMAND", "false".into()),
        ]);

        let app = register_repo(&runner, &server, "app", "acme/app");
        let lib = register_repo(&runner, &server, "lib", "acme/lib");
        runner.grant_import_with_history("app", "lib");

        Self { runner, server, app, lib }
    }

    /// `$SERVER` in `config` is replaced with the server's address.
    fn write_user_config(&self, config: &str) {
        let config = config.replace("$SERVER", &self.server.address().to_string());
        fs::write(self.runner.get_path("gitconfig"), config).unwrap();
    }
}

/// Creates the repository at `path` with one commit, and registers it as the Repo `name`.
fn register_repo(runner: &HostRunner, server: &GitServer, name: &str, path: &str) -> Upstream {
    let url = server.get_repo_url(path);
    let push = json!({"branches": ["agent/*"]});
    runner.write_repo_manifest(
        name,
        json!({"url": url, "secretRef": {"name": "git"}, "insecureHTTP": true, "push": push}),
    );

    let upstream = server.get_or_create_repo(path);
    upstream.commit_files(&[("README", path)]);
    upstream
}

/// Returns a server that needs no credential, and the URL of its one repository.
fn start_public_server() -> (GitServer, String) {
    let server = GitServer::start_http(LOOPBACK);
    server.get_or_create_repo("public").commit_files(&[("README", "public")]);

    let url = server.get_repo_url("public");
    (server, url)
}

fn list_remote_head(run: &RunningRun, url: &str) -> CommandOutput {
    run.run_shell(&format!("head=$(git ls-remote \"{url}\" HEAD); echo $head | cut -d' ' -f1"))
}

#[track_caller]
fn assert_all_urls_are_relayed(fixture: &UrlFixture) {
    let run = fixture.runner.start_run();

    for url in LIB_URLS {
        let output = list_remote_head(&run, url);
        assert_eq!(output.stdout, fixture.lib.get_head_commit(), "{url}: {}", output.stderr);
    }
}

#[test]
fn every_url_of_import_is_relayed() {
    assert_all_urls_are_relayed(&UrlFixture::start());
}

#[test]
fn every_url_of_import_is_relayed_with_oldest_git() {
    let oldest_git = OldestGit::locate();
    let mut fixture = UrlFixture::start();
    fixture.runner.env.push(("PATH", oldest_git.prepend_to_path(&std::env::var("PATH").unwrap())));

    assert_all_urls_are_relayed(&fixture);
}

#[test]
fn url_of_other_repository_is_not_relayed() {
    let fixture = UrlFixture::start();
    let (other_server, _) = start_public_server();
    let run = fixture.runner.start_run();

    for url in [
        "http://someone@$SERVER/acme/lib-2.git",
        "http://$SERVER/acme/li.git",
        "http://$SERVER/acme/lib/sub.git",
        "git@127.0.0.1:other/lib.git",
        &other_server.get_repo_url("acme/lib"),
    ] {
        assert_not_contains(&list_remote_head(&run, url).expect_failure(), &["import add"]);
    }
}

#[test]
fn public_repository_whose_path_differs_only_in_case_is_not_relayed() {
    let fixture = UrlFixture::start();
    fixture.server.update_config(|config| config.auth = Auth::Anonymous);
    let other_commit = fixture.server.get_or_create_repo("acme/Lib").commit_files(&[("README", "other")]);

    let output = list_remote_head(&fixture.runner.start_run(), "http://$SERVER/acme/Lib.git");

    assert_eq!(output.expect_success(), other_commit);
}

#[test]
fn push_to_url_with_other_user_is_relayed() {
    let fixture = UrlFixture::start();

    fixture.runner.run_workload("git push -q http://ci:unset@$SERVER/acme/app HEAD:agent/x").expect_success();

    assert_eq!(fixture.app.resolve_revision("agent/x"), Some(fixture.app.get_head_commit()));
}

#[test]
fn submodule_url_with_unusual_ssh_user_is_relayed() {
    let fixture = UrlFixture::start();
    let gitmodules = "[submodule \"lib\"]\npath = lib\nurl = code@127.0.0.1:acme/lib.git\n";
    fixture.app.begin_commit().with_file(".gitmodules", gitmodules).with_submodule("lib").commit();

    let output = fixture.runner.run_workload("git submodule -q update --init --remote; cat lib/README");

    assert_eq!(output.expect_success(), "acme/lib");
}

#[test]
fn push_is_relayed_despite_push_instead_of_rule_for_ssh() {
    let fixture = UrlFixture::start();
    fixture.write_user_config("[url \"git@127.0.0.1:\"]\npushInsteadOf = http://$SERVER/\n");

    let script = "git push -q origin HEAD:agent/origin
        git push -q http://$SERVER/acme/app.git HEAD:agent/url
        git clone -q http://$SERVER/acme/app.git $OUT; git -C $OUT push -q origin HEAD:agent/clone";
    fixture.runner.run_workload(script).expect_success();

    for branch in ["agent/origin", "agent/url", "agent/clone"] {
        assert_eq!(fixture.app.resolve_revision(branch), Some(fixture.app.get_head_commit()), "{branch}");
    }
}

#[test]
fn push_is_refused_if_push_instead_of_rule_names_other_repository() {
    let fixture = UrlFixture::start();
    fixture.write_user_config("[url \"http://$SERVER/fork/\"]\npushInsteadOf = http://$SERVER/acme/\n");

    let output = fixture.runner.run_workload("git push origin HEAD:agent/x").expect_failure();

    assert_contains(&output, &["names another repository"]);
    assert_eq!(fixture.app.resolve_revision("agent/x"), None);
}

#[test]
fn url_is_relayed_despite_instead_of_rules() {
    let fixture = UrlFixture::start();
    fixture.write_user_config(
        "[url \"git@127.0.0.1:\"]\ninsteadOf = http://$SERVER/\n\
         [url \"https://\"]\ninsteadOf = git://\n\
         [url \"http://$SERVER/acme/\"]\ninsteadOf = acme:\n",
    );
    let run = fixture.runner.start_run();

    for url in ["http://$SERVER/acme/lib.git", "git://127.0.0.1/acme/lib.git", "acme:lib"] {
        assert_eq!(list_remote_head(&run, url).expect_success(), fixture.lib.get_head_commit(), "{url}");
    }
}

#[test]
fn instead_of_rule_applies_to_external_url_that_starts_like_import() {
    let fixture = UrlFixture::start();
    let (mirror, _) = start_public_server();
    let commit = mirror.get_or_create_repo("acme/lib-2").commit_files(&[("README", "mirrored")]);
    fixture.write_user_config(&format!("[url \"{}/\"]\ninsteadOf = http://$SERVER/\n", mirror.get_origin()));

    let output = list_remote_head(&fixture.runner.start_run(), "http://$SERVER/acme/lib-2.git");

    assert_eq!(output.expect_success(), commit);
}

#[test]
fn git_works_with_user_include_that_depends_on_remote_url() {
    let fixture = UrlFixture::start();
    fixture.write_user_config("[includeIf \"hasconfig:remote.*.url:https://example.com/**\"]\npath = other\n");

    fixture.runner.run_workload("git fetch -q http://$SERVER/acme/app.git main").expect_success();
}

#[test]
fn lfs_is_relayed_in_clone_of_url_with_other_user() {
    let mut fixture = UrlFixture::start();
    let lfs_store = LfsStore::start(LOOPBACK);
    let lfs_user = LfsUser::default();
    fixture.runner.env.extend(lfs_user.get_env_vars());
    fixture.server.update_config(|config| config.lfs = Some(lfs_store.state.clone()));
    fixture.lib.commit_files(&[(".gitattributes", "a filter=lfs"), ("a", &lfs_store.add_object(b"content"))]);
    let secret = json!({"username": "bot", "password": "token", "ca.crt": lfs_store.ca_pem});
    fixture.runner.write_secret_manifest("git", secret);

    let output = fixture.runner.run_workload("git clone -q http://ci:unset@$SERVER/acme/lib $OUT; cat $OUT/a");

    assert_eq!(output.expect_success(), "content");
}

#[test]
fn external_clone_displays_its_url_unchanged() {
    let (_server, url) = start_public_server();

    let output =
        HostRunner::new().run_workload(&format!("git clone -q {url} clone; git -C clone remote get-url origin"));

    assert_eq!(output.expect_success(), url);
}

#[test]
fn external_lfs_url_is_not_rewritten() {
    let mut runner = HostRunner::new();
    let lfs_user = LfsUser::default();
    runner.env.extend(lfs_user.get_env_vars());

    let output = runner.run_workload("git config lfs.url https://lfs.example.com/app; git lfs env");

    assert_contains(&output.expect_success(), &["Endpoint=https://lfs.example.com/app "]);
}

#[test]
fn external_git_protocol_url_is_fetched_directly() {
    let runner = HostRunner::new();
    let upstream = Upstream::create_empty();
    let commit = upstream.commit_files(&[("README", "public")]);
    let listener = TcpListener::bind((LOOPBACK, 0)).unwrap();
    let url = format!("git://{}{}", listener.local_addr().unwrap(), upstream.path().display());

    let mut daemon = build_git_command(upstream.path());
    daemon.args(["daemon", "--inetd", "--export-all"]);
    thread::spawn(move || {
        let connection = OwnedFd::from(listener.accept().unwrap().0);
        daemon.stdin(connection.try_clone().unwrap()).stdout(connection).spawn().unwrap().wait()
    });

    let output = runner.run_workload(&format!("git fetch -q {url} HEAD; git rev-parse FETCH_HEAD"));

    assert_eq!(output.expect_success(), commit);
}

#[test]
fn registered_repo_without_grant_is_refused_with_import_command() {
    let fixture = UrlFixture::start();
    register_repo(&fixture.runner, &fixture.server, "billing", "acme/billing");
    let run = fixture.runner.start_run();

    for url in ["http://$SERVER/acme/billing.git", "http://ci:unset@$SERVER/acme/billing", "git@127.0.0.1:acme/billing"]
    {
        let output = run.run_shell(&format!("git clone {url} $OUT")).expect_failure();

        assert_contains(&output, &["`vitrine import add app billing --history`"]);
        assert_not_contains(&output, &["Username", "Authentication"]);
    }
}

#[test]
fn registered_repo_whose_path_differs_from_import_only_in_case_is_refused() {
    let fixture = UrlFixture::start();
    register_repo(&fixture.runner, &fixture.server, "other", "acme/Lib");

    let output = list_remote_head(&fixture.runner.start_run(), "http://$SERVER/acme/Lib.git");

    assert_contains(&output.expect_failure(), &["import add app other"]);
}

#[test]
fn public_repo_without_grant_is_fetched_directly() {
    let runner = HostRunner::new();
    let (_server, url) = start_public_server();
    runner.write_repo_manifest("public", json!({"url": url}));

    assert_eq!(runner.run_workload(&format!("git clone -q {url} clone; cat clone/README")).expect_success(), "public");
}

#[test]
fn repo_of_other_namespace_is_not_disclosed() {
    let mut fixture = UrlFixture::start();
    fixture.runner.add_flag("--namespace=default");
    let url = fixture.server.get_repo_url("acme/billing");
    let metadata = json!({"name": "billing", "namespace": "other"});
    let repo =
        json!({"apiVersion": "vitrine.dev/v1alpha1", "kind": "Repo", "metadata": metadata, "spec": {"url": url}});
    fs::write(fixture.runner.get_path("manifests/other.json"), repo.to_string()).unwrap();

    assert_not_contains(&list_remote_head(&fixture.runner.start_run(), &url).expect_failure(), &["import add"]);
}
