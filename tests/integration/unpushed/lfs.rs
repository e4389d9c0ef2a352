//! How a bundle stores the content of Git LFS files. The tests use the real git-lfs.

use super::{
    fixture::{Checkpoint, create_limits},
    scenarios::start_with_lfs,
};
use crate::support::{LfsUser, assert_contains};

#[test]
fn committed_staged_and_untracked_content_is_restored() {
    let lfs_user = LfsUser::default();
    let fixture = start_with_lfs(&lfs_user);
    fixture.run_script(
        "commit_file a.bin old; commit_file a.bin new; echo staged >b.bin; git add b.bin; echo untracked >c.bin",
    );
    let restored = fixture.restore_in_new_run(fixture.take_checkpoint().bundle());
    assert_eq!(restored.read_state(), fixture.read_state());
    assert_eq!(restored.run_script("git checkout -q HEAD~ -- a.bin; cat a.bin"), "old");
}

#[test]
fn committed_content_over_limit_is_reported() {
    let lfs_user = LfsUser::default();
    let fixture = start_with_lfs(&lfs_user);
    fixture.run_script("write_random large.bin 200000; git add large.bin; commit_file small.bin");

    let checkpoint = Checkpoint::new(fixture.scan(), create_limits(100_000));
    assert_eq!(checkpoint.summary.left_out, ["`large.bin` (over the size limit)"]);
    assert!(checkpoint.summary.tracked_left_out);
    assert_contains(&fixture.fetch_checkpoint(&checkpoint).run_git(&["log", "refs/vitrine/work"]), &["small.bin"]);
}

#[test]
fn renamed_remote_file_needs_no_content() {
    let lfs_user = LfsUser::default();
    let fixture = start_with_lfs(&lfs_user);
    fixture
        .run_script("printf remote >remote.bin; git add remote.bin; git mv remote.bin moved.bin; git commit -qm move");
    let clone = fixture.fetch_checkpoint(&fixture.take_checkpoint());
    assert_eq!(clone.run_git(&["ls-tree", "-r", "--name-only", "refs/vitrine/metadata"]), "manifest.json");
}

#[test]
fn content_missing_from_lfs_storage_is_read_from_work_tree() {
    let lfs_user = LfsUser::default();
    let fixture = start_with_lfs(&lfs_user);
    fixture.run_script("commit_file a.bin content; rm -r .git/lfs");
    assert_eq!(fixture.restore_in_new_run(fixture.take_checkpoint().bundle()).run_script("cat a.bin"), "content");
}

#[test]
fn content_only_in_other_lfs_storage_is_reported() {
    let lfs_user = LfsUser::default();
    let fixture = start_with_lfs(&lfs_user);
    fixture.run_script("git config lfs.storage other; commit_file a.bin; git rm -q a.bin; git commit -qm remove");
    assert_contains(&fixture.take_checkpoint().join_left_out(), &["`a.bin`"]);
}
