//! Fetching through the relay, which URLs the relay serves, and what the workload's git can see.

use std::fs;

use serde_json::json;

use crate::{
    harness::{HostRunner, PrivateApp},
    support::{LOOPBACK, SshKey, Sshd, Upstream, assert_contains, assert_not_contains},
};

#[test]
fn pull_gets_new_commits_branches_and_tags() {
    let app = PrivateApp::start();
    let run = app.runner.start_run();
    app.upstream.commit_files(&[("README", "2\n")]);
    let other_commit = app.upstream.begin_commit().with_branch("other").with_file("o", "o").commit();
    app.upstream.run_git(&["tag", "-a", "-m", "Two", "v2"]);

    run.run_shell("git pull -q").expect_success();

    assert_eq!(run.read_file("work/README"), "2\n");
    assert_eq!(run.run_shell("git rev-parse origin/other").expect_success(), other_commit);
    assert_eq!(run.run_shell("git tag").expect_success(), "v2");
}

#[test]
fn fetch_with_prune_removes_deleted_branch() {
    let app = PrivateApp::start();
    app.upstream.begin_commit().with_branch("other").with_file("o", "o").commit();
    let run = app.runner.start_run();

    app.upstream.run_git(&["branch", "-D", "other"]);

    assert_not_contains(&run.run_shell("git fetch -q --prune; git branch -r").expect_success(), &["other"]);
}

#[test]
fn origin_has_url_of_repo() {
    let app = PrivateApp::start();

    let origin_url = app.runner.run_workload("git remote get-url origin").expect_success();

    assert_eq!(origin_url, app.server.get_repo_url("app"));
}

/// The two searches must stay in one test, because the second has the token on its own command line.
#[test]
fn credential_is_in_no_environment_command_line_or_file_after_fetch_and_push() {
    let app = PrivateApp::start();
    let run = app.runner.start_run();
    app.upstream.commit_files(&[("README", "2\n")]);
    run.run_shell("git pull -q; git commit -q --allow-empty -m x; git push -q origin HEAD:refs/heads/agent/x")
        .expect_success();

    let process_data = run.run_shell("env; cat /proc/[0-9]*/cmdline 2>/dev/null | tr -cd '[:print:]' || true");
    assert_not_contains(&process_data.expect_success(), &[PrivateApp::TOKEN]);

    let cache_dir = app.runner.get_path("cache");
    let search_script = format!("cd ..; echo {} | grep -rlFf - . {} || true", PrivateApp::TOKEN, cache_dir.display());
    assert_eq!(run.run_shell(&search_script).expect_success(), "");
}

#[test]
fn remote_archive_is_refused() {
    let app = PrivateApp::start();

    let output = app.runner.run_workload("git archive --remote=origin HEAD").expect_failure();

    assert_contains(&output, &["only fetch and push"]);
}

/// Adds the import `lib`, which has the same server and Secret as `app`, and no history access. Returns its commit.
fn add_import_without_history(app: &PrivateApp) -> String {
    let spec = json!({"url": app.server.get_repo_url("lib"), "secretRef": {"name": "app-git"}});
    app.runner.write_repo_manifest("lib", spec);
    app.runner.grant_import("app", "lib");
    app.server.get_or_create_repo("lib").commit_files(&[("a", "1")])
}

#[test]
fn commit_of_import_cannot_be_fetched_from_origin() {
    let app = PrivateApp::start();
    let lib_commit = add_import_without_history(&app);

    let output = app.runner.run_workload(&format!("git fetch origin {lib_commit}")).expect_failure();

    assert_contains(&output, &["not our ref"]);
}

#[test]
fn url_of_import_without_history_is_refused_with_hint() {
    let app = PrivateApp::start();
    add_import_without_history(&app);
    let run = app.runner.start_run();

    run.run_shell(&format!("git remote set-url origin {}", app.server.get_repo_url("lib"))).expect_success();

    for script in ["git ls-remote origin", "git push origin HEAD:refs/heads/agent/x"] {
        assert_contains(&run.run_shell(script).expect_failure(), &["import add app lib --history"]);
    }
    assert_eq!(app.upstream.resolve_revision("agent/x"), None);
}

/// The remote helper reads `run.json`, but the relay must authorize each request itself.
#[test]
fn editing_run_json_does_not_grant_history_access() {
    let app = PrivateApp::start();
    add_import_without_history(&app);
    let run = app.runner.start_run();
    run.run_shell(&format!("git remote set-url origin {}", app.server.get_repo_url("lib"))).expect_success();

    run.run_shell(r#"chmod u+w ../run.json; sed -i 's/"history": false/"history": true/' ../run.json"#)
        .expect_success();

    assert_contains(&run.run_shell("git ls-remote origin").expect_failure(), &["import add app lib --history"]);
}

#[test]
fn unregistered_url_with_same_prefix_bypasses_relay_and_gets_no_credential() {
    let app = PrivateApp::start();
    let run = app.runner.start_run();
    let earlier_request_count = app.server.list_requests().len();

    let similar_url = app.server.get_repo_url("app-2");
    run.run_shell(&format!("GIT_SSL_NO_VERIFY=1 git push {similar_url} HEAD:refs/heads/agent/x")).expect_failure();

    let requests = app.server.list_requests().split_off(earlier_request_count);
    assert!(!requests.is_empty());
    for request in requests {
        assert_eq!(request.repo, "app-2");
        assert_eq!(request.authorization, None);
    }
    assert_eq!(app.upstream.resolve_revision("agent/x"), None);
}

#[test]
fn unregistered_ssh_remote_uses_workload_ssh_command() {
    let runner = HostRunner::new();
    let sshd = Sshd::start(LOOPBACK);
    let key = SshKey::generate("");
    sshd.authorize_key(&key);
    let other_upstream = sshd.get_or_create_repo("other");

    let key_path = runner.get_path("key").display().to_string();
    fs::write(format!("{key_path}.hosts"), sshd.get_known_hosts()).unwrap();
    let script = format!(
        "(umask 077; echo '{private_key}' >{key_path})
        git config core.sshCommand 'ssh -F none -i {key_path} -o UserKnownHostsFile={key_path}.hosts'
        git remote set-url origin {url}
        git push -q origin HEAD:refs/heads/main",
        private_key = key.private_key,
        url = sshd.get_repo_url("other"),
    );

    runner.run_workload(&script).expect_success();

    assert_eq!(other_upstream.get_head_commit(), runner.app_upstream.get_head_commit());
}

#[test]
fn unregistered_ssh_remote_serves_commit_that_is_not_tip() {
    let runner = HostRunner::new();
    let other_upstream = Upstream::create_empty();
    let old_commit = other_upstream.commit_files(&[("file", "old")]);
    other_upstream.commit_files(&[("file", "new")]);

    // The SSH command runs its last argument, which is the server's command.
    let script = format!(
        r#"git init -q {clone}; cd {clone}
        export GIT_SSH_COMMAND='run() {{ shift $(($# - 1)); sh -c "$1"; }}; run'
        git fetch -q git@example.invalid:{path} {old_commit}
        git show FETCH_HEAD:file"#,
        clone = runner.get_path("clone").display(),
        path = other_upstream.path().display(),
    );

    assert_eq!(runner.run_workload(&script).expect_success(), "old");
}

#[test]
fn user_git_config_from_environment_is_preserved() {
    let mut runner = HostRunner::new();
    runner.env.extend([
        ("GIT_CONFIG_COUNT", "1".into()),
        ("GIT_CONFIG_KEY_0", "a.one".into()),
        ("GIT_CONFIG_VALUE_0", "1".into()),
        ("GIT_CONFIG_PARAMETERS", "'a.two=2'".into()),
    ]);

    let output = runner.run_workload("git config a.one; git config a.two; git config --get-all safe.directory");

    assert_eq!(output.expect_success(), format!("1\n2\n{}/work", runner.get_run_dir().display()));
}
