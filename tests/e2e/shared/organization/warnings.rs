//! What the operator tells a user whose Repos are configured with less access or fewer files than they expect.

use serde_json::json;

use crate::{
    harness::{GitHostGuard, Namespace},
    support::assert_contains,
};

#[test]
fn repo_add_warns_if_git_host_allows_no_push() {
    let ns = Namespace::new_shared();
    let _git_host = GitHostGuard::from_namespace_server(&ns, "--read app");
    ns.create_upstream("app");

    let output = ns.run_vitrine(&format!("repo add app {} --push agent/*", ns.git_server.get_repo_url("app")));

    assert_contains(&output.stderr, &["warning", "push.repositories"]);
    output.expect_success();
}

#[test]
fn run_is_told_of_missing_snapshot_path_and_missing_import() {
    let ns = Namespace::new_shared();
    let (_, [lib]) = ns.create_repo_with_imports("app", ["lib"]);
    lib.commit_files(&[("proto/a", "1")]);
    ns.apply_repo("lib", json!({"snapshot": {"paths": ["proto", "protos"]}}));
    ns.create_repo("billing");

    let run = ns.build_run("run", "app").start();

    assert_eq!(run.get_object()["status"]["imports"][0]["missingPaths"], json!(["protos"]));
    assert_contains(&ns.run_vitrine("status run").expect_success(), &["lacks `protos`"]);
    let output =
        run.try_run_shell(&format!("git ls-remote {}", ns.git_server.get_repo_url("billing"))).expect_failure();
    assert_contains(&output, &["vitrine import add app billing --history"]);
}
