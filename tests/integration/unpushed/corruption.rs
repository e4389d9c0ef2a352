//! If part of a git directory is corrupt, the bundle still has all other work.

use vitrine::unpushed::Bundle;

use super::{
    fixture::{Checkpoint, Fixture},
    scenarios::CORRUPTION_SETUP_SCRIPT,
};
use crate::support::assert_contains;

#[test]
fn corrupt_blob_is_reported_and_other_work_is_kept() {
    for script in [
        "corrupt HEAD:first",
        "rm -f $(get_path HEAD:first)",
        "cp -f $(get_path HEAD:src/second) $(get_path HEAD:first)",
    ] {
        let fixture =
            Fixture::from_script(&format!("{CORRUPTION_SETUP_SCRIPT} sleep 0.02; git status >/dev/null; {script}"));
        let checkpoint = fixture.take_checkpoint();
        let clone = fixture.fetch_checkpoint(&checkpoint);
        assert_contains(&clone.list_changed_files().join(" "), &["README", "src/second"]);
        assert_eq!(clone.read_file("other/side:on-side"), "on-side");
        assert_contains(&checkpoint.join_left_out(), &["`first`", "damaged"]);
        assert!(checkpoint.summary.tracked_left_out);
    }
}

#[test]
fn corrupt_commit_tree_ref_or_index_is_reported_and_all_files_are_kept() {
    for script in [
        "corrupt HEAD",
        "corrupt HEAD~",
        "corrupt HEAD:src",
        "corrupt HEAD^{tree}",
        ": >.git/HEAD",
        ": >.git/refs/heads/main",
        "echo garbage >.git/index",
        "echo 1111111111111111111111111111111111111111 >.git/refs/heads/broken",
    ] {
        let fixture = Fixture::from_script(&format!("{CORRUPTION_SETUP_SCRIPT}{script}"));
        let checkpoint = fixture.take_checkpoint();
        let clone = fixture.fetch_checkpoint(&checkpoint);
        assert_eq!(clone.list_changed_files(), ["README", "first", "src/second"], "{script}");
        assert_eq!(clone.read_file("other/side:on-side"), "on-side", "{script}");
        assert_ne!(checkpoint.summary.unread.len() + checkpoint.summary.left_out.len(), 0, "{script}");
    }
}

fn list_embedded_bundles(checkpoint: &Checkpoint) -> Vec<String> {
    let repositories = Bundle::parse(checkpoint.bundle()).unwrap().manifest.unwrap().repositories;
    repositories.iter().map(|repository| repository.bundle.0.to_string()).collect()
}

#[test]
fn intact_clone_embeds_no_previous_checkpoint() {
    let fixture = Fixture::from_script(CORRUPTION_SETUP_SCRIPT);
    let previous = fixture.take_checkpoint();
    fixture.run_script("commit_file third; git worktree add -q ../outside");
    assert_eq!(list_embedded_bundles(&fixture.take_next_checkpoint(&previous)), [""; 0]);
}

#[test]
fn checkpoints_with_same_corruption_embed_same_previous_checkpoint() {
    let fixture = Fixture::from_script(CORRUPTION_SETUP_SCRIPT);
    let intact = fixture.take_checkpoint();
    fixture.run_script("rm -f .git/objects/$(git rev-parse side:on-side | sed 's|..|&/|')");
    let first = fixture.take_next_checkpoint(&intact);
    fixture.run_script("commit_file third");
    let second = fixture.take_next_checkpoint(&first);

    assert_eq!(list_embedded_bundles(&first).len(), 1);
    assert_eq!(list_embedded_bundles(&second), list_embedded_bundles(&first));
}

#[test]
fn restored_clone_keeps_embedded_checkpoint_after_other_work_is_pushed() {
    let fixture = Fixture::from_script(CORRUPTION_SETUP_SCRIPT);
    let intact = fixture.take_checkpoint();
    fixture.run_script(": >.git/refs/heads/side");
    let corrupted = fixture.take_next_checkpoint(&intact);

    let restored = fixture.restore_in_new_run(corrupted.bundle());
    restored.run_script("git commit -qam rest; push_head");
    assert_eq!(list_embedded_bundles(&restored.take_checkpoint()), list_embedded_bundles(&corrupted));
}

#[test]
fn stale_work_tree_entry_is_ignored() {
    for script in [
        "mkdir -p .git/worktrees/stale",
        "mkdir .git/worktrees; touch .git/worktrees/stale",
        "git worktree add -q tree; rm -r tree",
        "git worktree add -q tree; rm -r tree .git/worktrees/tree/HEAD",
        "git worktree add -q tree; rm -r tree .git/worktrees/tree/gitdir",
    ] {
        assert_eq!(Fixture::from_script(&format!("{script}; commit_file one")).count_work(), [1, 0, 0], "{script}");
    }
}

#[test]
fn commit_and_index_of_deleted_work_tree_are_kept() {
    let fixture = Fixture::from_script(
        "git worktree add -q --detach tree; cd tree; commit_file one; echo two >two; git add two; cd ..; rm -r tree",
    );
    assert_eq!(fixture.fetch_checkpoint(&fixture.take_checkpoint()).list_changed_files(), ["one", "two"]);
}
