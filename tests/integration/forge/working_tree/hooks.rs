//! Hooks, and pushes that fail.

use super::fixture::{CREATE_ALL, Fixture};
use crate::support::{Forge, assert_contains};

#[test]
fn failed_commit_hook_shows_whole_output_and_keeps_staged_version() {
    let fixture = Fixture::from_script(
        "install_hook pre-commit 'seq 1000; echo complaint >&2; exit 1'
        echo staged >README; git add README; echo unstaged >README; touch new",
    );
    fixture.assert_refused(CREATE_ALL, &["1\n2\n", "\n1000\ncomplaint"]);
}

#[test]
fn failed_commit_hook_leaves_head_detached() {
    let fixture = Fixture::from_script("install_hook commit-msg false; git switch -q --detach; touch new");
    fixture.assert_refused(CREATE_ALL, &["nothing was committed"]);
}

#[test]
fn failed_push_hook_shows_both_streams() {
    let fixture = Fixture::from_script("install_hook pre-push 'echo first; echo second >&2; exit 1'; touch new");

    let output = fixture.run.run_shell(CREATE_ALL).expect_failure();

    assert_contains(&output, &["first\n", "second\n", "(PushFailed, origin Workload)"]);
}

#[test]
fn non_fast_forward_has_workload_origin_and_keeps_commit() {
    let fixture = Fixture::from_script("touch new");
    fixture.forge.commit_file("agent/run", "other", "other\n");

    let output = fixture.run.run_shell(CREATE_ALL).expect_failure();

    assert_contains(&output, &["not a fast-forward", "(PushFailed, origin Workload)"]);
    assert_eq!(fixture.run_script("git ls-tree --name-only HEAD new"), "new");
}

#[test]
fn change_to_protected_path_is_refused_and_stays_uncommitted() {
    Fixture::from_script("touch CODEOWNERS").assert_refused(CREATE_ALL, &["CODEOWNERS", "origin Workload"]);
}
