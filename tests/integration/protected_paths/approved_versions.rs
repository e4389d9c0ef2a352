//! A push may contain the versions that the base has had since the Run's start, those of the branch, and their merges.

use super::fixture::*;
use crate::harness::{HostRunner, RunningRun};

/// Starts a Run that is one commit ahead of `agent/x`, on which a person has changed the workflow's first line.
fn start_run_on_top_of_workflow_change(runner: &HostRunner) -> RunningRun {
    commit_workflow_change(runner, "agent/x");

    let run = runner.start_run();
    run.run_shell(&format!("git merge -q --ff-only origin/agent/x; {}", build_edit_script("README"))).expect_success();
    run
}

#[test]
fn version_that_branch_already_has_is_accepted() {
    let runner = create_runner();

    start_run_on_top_of_workflow_change(&runner).run_shell(PUSH_SCRIPT).expect_success();
}

#[test]
fn version_of_start_branch_is_accepted_on_new_branch() {
    let mut runner = create_runner();
    commit_workflow_change(&runner, "feature");
    runner.add_flag("--ref=feature");
    runner.add_flag("--base=main");

    assert_push_succeeds(&runner.start_run(), &build_edit_script("README"));
}

#[test]
fn initial_version_is_accepted_after_base_changed_it() {
    let runner = create_runner();
    let run = runner.start_run();
    runner.app_upstream.commit_files(&[(WORKFLOW_PATH, "second\n")]);

    assert_push_succeeds(&run, &build_edit_script("README"));
}

#[test]
fn merged_version_of_base_is_accepted_after_base_changed_it_again() {
    let runner = create_runner();
    let run = runner.start_run();
    runner.app_upstream.commit_files(&[(WORKFLOW_PATH, "second\n")]);
    run.run_shell(&format!("{}; vitrine pull-base", build_edit_script("README"))).expect_success();

    runner.app_upstream.commit_files(&[(WORKFLOW_PATH, "third\n")]);

    run.run_shell(PUSH_SCRIPT).expect_success();
}

#[test]
fn version_of_new_default_branch_is_accepted() {
    let runner = create_runner();
    let run = runner.start_run();
    runner.app_upstream.rename_default_branch("trunk");
    runner.app_upstream.commit_files(&[(WORKFLOW_PATH, "second\n")]);

    assert_push_succeeds(&run, &format!("{}; vitrine pull-base", build_edit_script("README")));
}

#[test]
fn commit_that_copies_version_of_base_is_accepted() {
    let runner = create_runner();

    let script = "git checkout -q old; git checkout -q main -- .github CODEOWNERS; git commit -qm update";
    assert_push_succeeds(&runner.start_run(), script);
}

#[test]
fn repeated_clean_merges_of_protected_file_are_accepted() {
    let runner = create_runner();
    let run = start_run_on_top_of_workflow_change(&runner);

    // Both sides have changed the workflow, so each merged file equals neither parent's version.
    for content in ["a\nb\nc\nd\nE\n", "a\nb\nC\nd\nE\n"] {
        runner.app_upstream.commit_files(&[(WORKFLOW_PATH, content)]);
        run.run_pull_base();
    }
    runner.app_upstream.commit_files(&[(WORKFLOW_PATH, "replaced\n")]);
    run.run_shell(PUSH_SCRIPT).expect_success();

    assert_eq!(runner.app_upstream.run_git(&["show", &format!("agent/x:{WORKFLOW_PATH}")]), "A\nb\nC\nd\nE");
}

#[test]
fn merge_that_follows_rename_of_protected_file_is_accepted() {
    let runner = create_runner();
    let run = start_run_on_top_of_workflow_change(&runner);

    let commit = runner.app_upstream.begin_commit().with_removed_path(WORKFLOW_PATH);
    commit.with_file(".github/workflows/build.yml", "a\nb\nc\nd\ne\n").commit();

    assert_push_succeeds(&run, "vitrine pull-base");
}

#[test]
fn rebase_of_branch_with_workflow_change_is_accepted() {
    let runner = create_runner();
    let run = start_run_on_top_of_workflow_change(&runner);
    runner.app_upstream.commit_files(&[(WORKFLOW_PATH, "a\nb\nc\nd\nE\n")]);

    assert_push_succeeds(&run, "git pull -q --rebase origin main");
}

#[test]
fn merge_commit_with_own_change_to_protected_file_is_refused() {
    let runner = create_runner();
    let run = start_run_on_top_of_workflow_change(&runner);
    runner.app_upstream.commit_files(&[("other", "1\n")]);

    let script = format!("git fetch -q; git merge -q --no-commit origin/main; {}", build_edit_script(WORKFLOW_PATH));
    assert_push_is_refused(&run, &script, WORKFLOW_PATH);
}

#[test]
fn merge_with_conflict_markers_in_protected_file_is_refused() {
    let runner = create_runner();
    let run = start_run_on_top_of_workflow_change(&runner);
    runner.app_upstream.commit_files(&[(WORKFLOW_PATH, "conflict\nb\nc\nd\ne\n")]);

    // With commit ids as arguments, the markers equal those of the relay's own merge.
    let script = "git fetch -q; tree=$(git merge-tree $(git rev-parse HEAD origin/main) | head -1); \
                  git checkout -q $(git commit-tree -p HEAD -p origin/main -m merge $tree)";
    assert_push_is_refused(&run, script, WORKFLOW_PATH);
}
