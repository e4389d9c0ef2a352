//! The state of an unfinished git operation, such as a merge or rebase, is kept, and the operation can be continued
//! after a restore.

use super::fixture::Fixture;
use crate::support::assert_contains;

/// Pushes `main`. Gives `side` a commit that conflicts with `main`, and a second commit that adds `pending`.
const SETUP_SCRIPT: &str = "git checkout -qb side; commit_file README theirs; commit_file pending pending-content
    git checkout -q main; commit_file README ours; push_head
";
const RESOLVE_CONFLICT_SCRIPT: &str = "echo resolved >README; git add README";

/// Runs `start_script`. Asserts that the bundle's refs reach `pending-content`, and that `finish_script` recovers that
/// content in a restored clone.
#[track_caller]
fn assert_kept_and_resumable(start_script: &str, finish_script: &str) {
    let fixture = Fixture::from_script(&format!("{SETUP_SCRIPT}{start_script}"));
    let checkpoint = fixture.take_checkpoint();
    let clone = fixture.fetch_checkpoint(&checkpoint);
    let history = clone.run_git(&["log", "-p", "-m", "--exclude=refs/vitrine/metadata", "--glob=refs/vitrine"]);
    assert_contains(&history, &["pending-content"]);

    let restored = fixture.restore_in_new_run(checkpoint.bundle());
    assert_eq!(restored.read_state(), fixture.read_state());
    assert_eq!(restored.count_work(), fixture.count_work());
    assert_contains(&restored.run_script(&format!("{finish_script}; cat pending README")), &["pending-content"]);
}

#[test]
fn merge_of_deleted_branch_is_kept() {
    assert_kept_and_resumable(
        "git merge -q -s ours --no-commit side; git branch -qD side",
        "git commit -qm merge; git checkout -q HEAD^2",
    );
}

#[test]
fn conflicted_merge_is_kept() {
    assert_kept_and_resumable(
        "! git merge -q side; git branch -qD side",
        &format!("{RESOLVE_CONFLICT_SCRIPT}; git merge --continue"),
    );
}

#[test]
fn rebase_of_detached_commits_is_kept() {
    for backend in ["--merge", "--apply"] {
        assert_kept_and_resumable(
            &format!("git checkout -q --detach side; git branch -qD side; ! git rebase -q {backend} main"),
            &format!("{RESOLVE_CONFLICT_SCRIPT}; git rebase --continue"),
        );
    }
}

#[test]
fn patches_of_stopped_am_are_kept() {
    assert_kept_and_resumable(
        "git format-patch --stdout main..side >.git/mail; git branch -qD side; ! git am -q <.git/mail",
        "git am --skip",
    );
}

#[test]
fn remaining_commits_of_cherry_pick_are_kept() {
    assert_kept_and_resumable(
        "! git cherry-pick main..side; git branch -qD side",
        &format!("{RESOLVE_CONFLICT_SCRIPT}; git cherry-pick --continue"),
    );
}

#[test]
fn commit_of_stopped_revert_is_kept() {
    assert_kept_and_resumable(
        "! git revert side~ side; git branch -qD side",
        "git checkout -q $(awk 'END { print $2 }' .git/sequencer/todo) -- pending",
    );
}

#[test]
fn detached_start_of_bisect_is_kept() {
    assert_kept_and_resumable(
        "git checkout -q --detach side; git branch -qD side; git bisect start main main~; : >.git/logs/HEAD",
        "git bisect reset",
    );
}

#[test]
fn autostash_is_kept() {
    for (start, finish) in [
        ("git rebase -q --autostash --merge side", "git rebase --abort"),
        ("git rebase -q --autostash --apply side", "git rebase --abort"),
        ("git merge -q --autostash side", "git merge --abort"),
    ] {
        assert_kept_and_resumable(
            &format!("git branch -f side side~; echo pending-content >pending; git add pending; ! {start}"),
            finish,
        );
    }
}

#[test]
fn staged_only_content_is_kept() {
    assert_kept_and_resumable(
        "git branch -qD side; echo pending-content >pending; git add pending; rm pending",
        "git checkout pending",
    );
}

#[test]
fn index_only_side_of_conflict_is_kept() {
    assert_kept_and_resumable(
        "git branch -qD side; touch pending; echo pending-content >README; git checkout -q --merge --detach main~
        echo overwritten >README",
        "git checkout --theirs README",
    );
}

#[test]
fn operation_on_pushed_commits_is_not_work() {
    let fixture = Fixture::from_script("commit_file one; commit_file two; push_head; git bisect start HEAD HEAD~2");
    assert_eq!(fixture.count_work(), [0, 0, 0]);
}
