//! A commit that the remote already has cannot bring its protected files to another branch.

use serde_json::json;

use super::fixture::*;
use crate::support::assert_contains;

/// Returns a script that checks out a new commit with the tree of `old`, and with `parents`.
fn build_old_tree_merge_script(parents: &str) -> String {
    format!("git checkout -q $(git commit-tree {parents} -m merge old^{{tree}})")
}

#[test]
fn merge_with_tree_of_old_commit_is_refused() {
    let runner = create_runner();
    let run = runner.start_run();

    for parents in ["-p main -p old", "-p old -p main", "-p main -p old~ -p old"] {
        assert_push_is_refused(&run, &build_old_tree_merge_script(parents), WORKFLOW_PATH);
    }
}

#[test]
fn merge_with_tree_of_old_commit_is_refused_even_if_later_undone() {
    let runner = create_runner();
    let merge_script = build_old_tree_merge_script("-p old -p main");

    let script = format!("{merge_script}; git checkout -q main -- .; git commit -qm restore");
    assert_push_is_refused(&runner.start_run(), &script, WORKFLOW_PATH);
}

#[test]
fn merge_that_only_deletes_codeowners_is_refused() {
    let runner = create_runner();

    let script =
        "git rm -q CODEOWNERS; git reset -q --hard $(git commit-tree -p main -p old -m merge $(git write-tree))";
    assert_push_is_refused(&runner.start_run(), script, "CODEOWNERS");
}

#[test]
fn merge_of_old_commit_that_keeps_base_files_succeeds() {
    let runner = create_runner();

    let script = format!("git checkout -q old; {}; git merge -q --no-edit main", build_edit_script("README"));
    assert_push_succeeds(&runner.start_run(), &script);
}

#[test]
fn new_branch_at_old_commit_is_refused() {
    let runner = create_runner();

    assert_push_is_refused(&runner.start_run(), "git checkout -q old", WORKFLOW_PATH);
}

#[test]
fn force_push_of_commit_on_top_of_old_commit_is_refused() {
    let runner = create_runner();
    runner.app_upstream.run_git(&["branch", "agent/x"]);

    let script = format!("git checkout -q old; {}", build_edit_script("README"));
    assert_push_is_refused(&runner.start_run(), &script, WORKFLOW_PATH);
}

#[test]
fn orphan_branch_without_protected_files_is_refused() {
    let runner = create_runner();

    let script = format!("git switch -q --orphan pages; {}", build_edit_script("index.html"));
    assert_push_is_refused(&runner.start_run(), &script, WORKFLOW_PATH);
}

#[test]
fn workflow_change_of_other_branch_is_refused() {
    let runner = create_runner();
    commit_workflow_change(&runner, "feature");

    assert_push_is_refused(&runner.start_run(), "git merge -q origin/feature", WORKFLOW_PATH);
}

#[test]
fn run_that_starts_at_old_tag_can_push_only_after_pull_base() {
    let mut runner = create_runner();
    runner.add_flag("--ref=old");
    let run = runner.start_run();

    assert_push_is_refused(&run, &build_edit_script("README"), WORKFLOW_PATH);
    assert_push_succeeds(&run, "vitrine pull-base");
}

#[test]
fn version_that_only_merged_branch_of_base_had_is_refused() {
    let runner = create_runner();
    let upstream = &runner.app_upstream;
    let run = runner.start_run();

    commit_workflow_change(&runner, "feature");
    let merge = upstream.run_git(&["commit-tree", "-p", "main", "-p", "feature", "-m", "merge", "main^{tree}"]);
    upstream.run_git(&["update-ref", "refs/heads/main", &merge]);

    assert_push_is_refused(&run, "git fetch -q; git checkout -q origin/main^2", WORKFLOW_PATH);
}

#[test]
fn edit_that_merge_moves_into_protected_path_is_refused() {
    let runner = create_runner();
    let upstream = &runner.app_upstream;
    let content = "1\n2\n3\n4\n5\n";
    upstream.commit_files(&[("draft.yml", content)]);
    let run = runner.start_run();
    assert_push_succeeds(&run, &build_edit_script("draft.yml"));

    let new_path = ".github/workflows/draft.yml";
    upstream.begin_commit().with_removed_path("draft.yml").with_file(new_path, content).commit();

    assert_push_is_refused(&run, "vitrine pull-base", new_path);
}

#[test]
fn push_to_base_cannot_restore_old_files() {
    let runner = create_runner();
    set_push_fields(&runner, json!({"branches": ["*"]}));

    let output = runner.run_workload("git push --force origin old:main").expect_failure();

    assert_contains(&output, &[WORKFLOW_PATH, "which is protected"]);
}
