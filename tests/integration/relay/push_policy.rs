//! The relay enforces the Repo's `spec.push` and the Run's `--push` and `--read-only` flags.

use serde_json::json;

use crate::{
    harness::{HostRunner, PrivateApp},
    support::{assert_contains, assert_not_contains},
};

#[test]
fn push_violating_policy_is_refused_with_reason_and_changes_no_refs() {
    let app = PrivateApp::start();
    app.upstream.begin_commit().with_branch("agent/old").with_file("a", "a").commit();
    let original_refs = app.upstream.run_git(&["for-each-ref"]);
    let run = app.runner.start_run();
    run.run_shell("git commit -q --allow-empty -m local; git tag agent/tag").expect_success();

    for (arguments, expected_message) in [
        ("HEAD:main", "only to agent/*"),
        ("HEAD:refs/heads/agentx", "only to agent/*"),
        (":agent/old", "may not delete"),
        ("--tags", "not tags"),
        ("HEAD:refs/for/agent/x", "not tags"),
        ("--force HEAD:agent/old", "spec.push.force"),
        ("HEAD:refs/heads/agent/new HEAD:main", "another ref was refused"),
        ("-o merge_request.create HEAD:refs/heads/agent/new", "does not support push options"),
    ] {
        let output = run.run_shell(&format!("git push origin {arguments}")).expect_failure();

        assert_contains(&output, &[expected_message]);
        assert_eq!(app.upstream.run_git(&["for-each-ref"]), original_refs, "{arguments}");
    }
}

#[test]
fn push_to_forbidden_branch_is_refused_before_pack_is_read() {
    let mut app = PrivateApp::start();
    app.runner.add_flag("--max-fetch-bytes=1Mi");
    let run = app.runner.start_run();
    run.run_shell("head -c 30000000 /dev/urandom >large; git add .; git commit -qm large").expect_success();

    let output = run.run_shell("git push origin HEAD").expect_failure();

    assert_contains(&output, &["[remote rejected]", "only to agent/*"]);
    assert_not_contains(&output, &["over the limit"]);
}

#[test]
fn fast_forward_over_remote_only_commits_is_not_force_push() {
    let app = PrivateApp::start();
    app.upstream.run_git(&["branch", "agent/behind"]);
    let run = app.runner.start_run();
    app.upstream.commit_files(&[("a", "1")]);
    let head_commit = app.upstream.commit_files(&[("a", "2")]);

    run.run_shell("git fetch -q; git push -q origin origin/main:agent/behind").expect_success();

    assert_eq!(app.upstream.resolve_revision("agent/behind"), Some(head_commit));
}

#[test]
fn push_without_push_policy_is_refused() {
    let output = HostRunner::new().run_workload("git push origin HEAD:refs/heads/agent/new").expect_failure();

    assert_contains(&output, &["may not push", "spec.push.branches"]);
}

/// Returns a runner whose Repo allows force-pushes to `agent/*`. The branch `agent/old` is one commit ahead of `main`.
fn create_runner_with_force_policy() -> HostRunner {
    let runner = HostRunner::new();
    runner.app_upstream.begin_commit().with_branch("agent/old").with_file("a", "a").commit();

    let push = json!({"branches": ["agent/*"], "force": true});
    runner.write_repo_manifest("app", json!({"url": runner.app_upstream.path(), "push": push}));
    runner
}

#[test]
fn force_policy_allows_history_rewrite() {
    let runner = create_runner_with_force_policy();

    runner.run_workload("git push -q --force-with-lease origin HEAD:agent/old").expect_success();

    assert_eq!(runner.app_upstream.resolve_revision("agent/old"), Some(runner.app_upstream.get_head_commit()));
}

#[test]
fn force_policy_does_not_allow_branch_deletion() {
    let runner = create_runner_with_force_policy();

    assert_contains(&runner.run_workload("git push origin :agent/old").expect_failure(), &["may not delete"]);
}

#[test]
fn push_flag_can_narrow_but_not_widen_push_policy() {
    let mut app = PrivateApp::start();
    app.runner.add_flag("--push=agent/mine");
    app.runner.add_flag("--push=main");
    let run = app.runner.start_run();
    run.run_shell("git commit -q --allow-empty -m x").expect_success();
    let push_to = |branch: &str| run.run_shell(&format!("git push origin HEAD:refs/heads/{branch}"));

    assert_contains(&run.read_file("AGENTS.md"), &["branches that match `agent/mine`."]);
    assert_contains(&push_to("agent/other").expect_failure(), &["this Run may push only to agent/mine"]);
    assert_contains(&push_to("main").expect_failure(), &["only to agent/*"]);
    push_to("agent/mine").expect_success();
    assert_eq!(app.upstream.resolve_revision("agent/other"), None);
}

#[test]
fn read_only_run_cannot_push() {
    let mut app = PrivateApp::start();
    app.runner.add_flag("--read-only");

    let output = app.runner.run_workload("git push origin HEAD:refs/heads/agent/x").expect_failure();

    assert_contains(&output, &["read-only"]);
    assert_eq!(app.upstream.resolve_revision("agent/x"), None);
}

#[test]
fn run_state_has_only_cause_for_which_run_cannot_push() {
    for (flag, expected_message) in [
        ("--read-only", "this Run may not push: it was made read-only"),
        (
            "--push=main",
            "this Run may not push: its own spec.push.branches has only main, and Runs of its Repo may push only to agent/*",
        ),
    ] {
        let mut runner = create_runner_with_force_policy();
        runner.add_flag(flag);

        let state = runner.start_run().read_run_state();

        assert_eq!(state["work"]["pushRefusal"]["message"], expected_message);
        assert_eq!(state["work"]["pushRefusal"]["origin"], "Config");
    }
}
