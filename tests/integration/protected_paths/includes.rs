//! The files that the CI configuration includes are protected by default. `policy::ci_includes` tests each syntax.

use serde_json::json;

use super::fixture::*;
use crate::{
    harness::{HostRunner, RunningRun},
    support::assert_contains,
};

fn create_runner_with_files(files: &[(&str, &str)]) -> HostRunner {
    let runner = create_runner();
    runner.app_upstream.commit_files(files);
    runner
}

/// Asserts that a commit on top of `main` that changes `path` is refused. Returns the push's output.
#[track_caller]
fn assert_edit_is_refused(run: &RunningRun, path: &str) -> String {
    assert_push_is_refused(run, &format!("git reset -q --hard origin/main; {}", build_edit_script(path)), path)
}

#[test]
fn nested_gitlab_include_is_refused_with_including_file() {
    let runner = create_runner_with_files(&[
        (".gitlab-ci.yml", "include: ci/*.yml"),
        ("ci/jobs.yml", "include: .gitlab-ci.yml\nchild:\n  trigger:\n    include: service/child.yml"),
        ("service/child.yml", ""),
    ]);

    let output = assert_edit_is_refused(&runner.start_run(), "service/child.yml");

    assert_contains(&output, &["ci/jobs.yml refers to it"]);
}

#[test]
fn new_file_that_matches_wildcard_include_is_refused() {
    let runner = create_runner_with_files(&[(".gitlab-ci.yml", "include: ci/**.yml")]);

    assert_edit_is_refused(&runner.start_run(), "ci/a/new.yml");
}

#[test]
fn sibling_of_included_file_is_accepted() {
    let runner = create_runner_with_files(&[(".gitlab-ci.yml", "include: ci/*.yml"), ("ci/jobs.yml", "")]);

    assert_push_succeeds(&runner.start_run(), &build_edit_script("ci/README.md"));
}

#[test]
fn file_of_nested_local_action_is_refused() {
    let runner = create_runner_with_files(&[
        (WORKFLOW_PATH, "jobs: {build: {steps: [{uses: ./tools/outer}]}}"),
        ("tools/outer/action.yaml", "runs: {using: composite, steps: [{uses: ./tools/inner}]}"),
        ("tools/inner/action.yml", "runs: {using: node24, main: index.js}"),
    ]);

    assert_edit_is_refused(&runner.start_run(), "tools/inner/library.js");
}

#[test]
fn include_behind_symlink_is_refused() {
    let runner = create_runner_with_files(&[("ci/main.yml", "include: ci/jobs.yml")]);
    runner.app_upstream.begin_commit().with_symlink(".gitlab-ci.yml", "ci/main.yml").commit();
    let run = runner.start_run();

    for path in ["ci/main.yml", "ci/jobs.yml"] {
        assert_edit_is_refused(&run, path);
    }
}

#[test]
fn symlink_loop_does_not_block_pushes() {
    let runner = create_runner();
    runner.app_upstream.begin_commit().with_symlink(".gitea", ".gitea/loop").commit();

    assert_push_succeeds(&runner.start_run(), &build_edit_script("README"));
}

#[test]
fn include_that_base_gained_during_run_is_refused() {
    let runner = create_runner();
    let run = runner.start_run();
    runner.app_upstream.commit_files(&[(".gitlab-ci.yml", "include: ci/jobs.yml")]);

    assert_edit_is_refused(&run, "ci/jobs.yml");
}

#[test]
fn include_that_base_lost_during_run_is_refused_while_branch_has_it() {
    let runner = create_runner_with_files(&[(".gitlab-ci.yml", "include: ci/jobs.yml")]);
    let run = runner.start_run();
    runner.app_upstream.commit_files(&[(".gitlab-ci.yml", "")]);

    assert_edit_is_refused(&run, "ci/jobs.yml");
}

#[test]
fn includes_are_not_followed_for_custom_protected_paths() {
    let runner = create_runner_with_files(&[(".gitlab-ci.yml", "include: ci/jobs.yml")]);
    set_push_fields(&runner, json!({"protectedPaths": [".gitlab-ci.yml"]}));

    assert_push_succeeds(&runner.start_run(), &build_edit_script("ci/jobs.yml"));
}

#[test]
fn oversized_ci_file_is_refused_with_limit() {
    let runner = create_runner_with_files(&[(".gitlab-ci.yml", &"#".repeat(3 << 20))]);

    let output = runner.run_workload(PUSH_SCRIPT).expect_failure();

    assert_contains(&output, &["LimitExceeded", ".gitlab-ci.yml", "push.protectedPaths"]);
}
