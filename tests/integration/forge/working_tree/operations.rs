//! Unfinished git operations and conflicts.

use super::fixture::{CREATE_ALL, Fixture};

/// Gives `side` and `main` conflicting changes to `README`, and then runs `script` on `main`.
fn start_with_diverged_branches(script: &str) -> Fixture {
    Fixture::from_script(&format!(
        "git switch -qc side; commit_file README theirs; git switch -q main; commit_file README ours; {script}"
    ))
}

#[test]
fn operation_with_conflict_is_refused() {
    for (script, command) in [
        ("git merge side", "merge"),
        ("git rebase side", "rebase"),
        ("git cherry-pick side", "cherry-pick"),
        ("git revert side", "revert"),
        ("git format-patch -1 --stdout side | git am --3way", "am"),
    ] {
        let fixture = start_with_diverged_branches(&format!("{script} || true"));
        fixture.assert_refused(CREATE_ALL, &[&format!("`git {command} --abort`"), "`README`", "origin Workload"]);
    }
}

#[test]
fn paused_rebase_is_refused_without_all_flag() {
    let fixture = Fixture::from_script("commit_file one; commit_file two; git rebase --exec false origin/main || true");
    fixture.assert_refused("vitrine pr create --fill", &["`git rebase` is in progress"]);
}

#[test]
fn bisect_is_refused() {
    let script = "for name in a b c; do commit_file $name; done; git bisect start HEAD origin/main";
    Fixture::from_script(script).assert_refused(CREATE_ALL, &["git bisect reset"]);
}

#[test]
fn stash_conflict_is_refused() {
    let script = "echo stashed >README; git stash -q; commit_file README ours; git stash pop || true";
    Fixture::from_script(script).assert_refused(CREATE_ALL, &["unresolved conflicts in `README`"]);
}

#[test]
fn file_added_with_conflict_markers_is_refused() {
    let fixture = start_with_diverged_branches("git merge side || git add README");
    fixture.assert_refused(CREATE_ALL, &["conflict markers in `README`"]);
}

#[test]
fn resolved_merge_is_committed_with_both_parents() {
    let fixture = start_with_diverged_branches("git merge side || echo resolved >README; git add README");

    fixture.run_script(CREATE_ALL);

    assert_eq!(fixture.run_script("git rev-parse origin/agent/run^2"), fixture.run_script("git rev-parse side"));
}

#[test]
fn index_lock_of_other_process_is_respected() {
    Fixture::from_script("echo edit >README; touch .git/index.lock").assert_refused(CREATE_ALL, &["index.lock"]);
}
