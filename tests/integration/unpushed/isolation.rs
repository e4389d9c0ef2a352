//! A scan runs concurrently with the workload. It must run no program, write no file, follow no symlink, and tolerate
//! concurrent changes.

use std::{
    fs,
    os::unix::fs::symlink,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::fixture::{Checkpoint, Fixture, PlainClone};
use crate::{
    harness::read_file_stamps,
    support::{assert_not_contains, build_git_command, run_with_stdin},
};

const OUTSIDE_CONTENT: &str = "content outside the clone";

fn create_outside_directory(fixture: &Fixture) -> PathBuf {
    let outside = fixture.runner.get_path("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("a"), OUTSIDE_CONTENT).unwrap();
    outside
}

#[track_caller]
fn assert_no_outside_content(clone: &PlainClone, checkpoint: &Checkpoint) {
    clone.fetch_bundle(checkpoint.bundle());
    let objects =
        run_with_stdin(build_git_command(clone.path()).args(["cat-file", "--batch-all-objects", "--batch"]), b"")
            .stdout;
    for text in [String::from_utf8_lossy(&objects).into_owned(), format!("{:?}", checkpoint.summary)] {
        assert_not_contains(&text, &[OUTSIDE_CONTENT]);
    }
}

#[test]
fn scan_runs_no_configured_program() {
    let fixture = Fixture::from_script(
        r#"commit_file one; command="touch $PWD/.git/ran"
        for key in core.fsmonitor filter.x.clean filter.x.process diff.x.textconv diff.external; do
            git config $key "$command"
        done
        for hook in post-index-change reference-transaction; do
            printf '#!/bin/sh\n%s\n' "$command" >.git/hooks/$hook; chmod +x .git/hooks/$hook
        done
        echo '* filter=x diff=x' >.gitattributes; echo edit >README"#,
    );
    assert_eq!(fixture.count_work(), [1, 0, 2]);
    assert!(!fixture.get_work_path().join(".git/ran").exists());
}

#[test]
fn scan_and_pack_write_nothing_to_clone() {
    let fixture = Fixture::from_script("commit_file one; echo x >README; git stash -q; touch src/a; echo x >new");
    let stamps_before = read_file_stamps(&fixture.get_work_path());
    assert_eq!(fixture.count_work(), [1, 1, 1]);
    assert_eq!(read_file_stamps(&fixture.get_work_path()), stamps_before);
}

#[test]
fn symlink_in_work_tree_is_kept_as_symlink() {
    let fixture = Fixture::from_script("rm -r src");
    let outside = create_outside_directory(&fixture);
    fixture.run_script(&format!("ln -s {0} src; ln -s {0}/a link", outside.display()));

    let checkpoint = fixture.take_checkpoint();
    let clone = PlainClone::new(&fixture.runner.app_upstream);
    assert_no_outside_content(&clone, &checkpoint);
    assert_eq!(clone.read_file("work:src"), outside.to_str().unwrap());
}

#[test]
fn symlinks_in_git_directory_are_not_followed() {
    let fixture = Fixture::from_script("commit_file one; mkdir .git/rebase-apply");
    let outside = create_outside_directory(&fixture);
    let paths = "rebase-apply/0001 MERGE_MSG objects/info/alternates refs/heads/link info/attributes";
    fixture.run_script(&format!("for path in {paths}; do ln -s {}/a .git/$path; done", outside.display()));
    assert_no_outside_content(&PlainClone::new(&fixture.runner.app_upstream), &fixture.take_checkpoint());
}

/// Calls `scan` repeatedly while another thread repeats `change`.
fn scan_during_changes(change: impl Fn() + Sync, scan: impl Fn() -> Checkpoint) -> Vec<Checkpoint> {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                change();
            }
        });

        // The other thread must be stopped even if `scan` panics, or the scope would never end.
        let checkpoints = catch_unwind(AssertUnwindSafe(|| (0..30).map(|_| scan()).collect()));
        is_done.store(true, Ordering::Relaxed);
        checkpoints.unwrap()
    })
}

#[test]
fn symlink_swapped_in_during_scan_is_not_followed() {
    let fixture = Fixture::from_script("commit_file one; echo edit >src/a; echo edit >README");
    let outside = create_outside_directory(&fixture);
    let work_dir = fixture.get_work_path();
    symlink(&outside, work_dir.join(".git/src")).unwrap();
    symlink(outside.join("a"), work_dir.join(".git/README")).unwrap();
    let swap_symlinks = || {
        for name in ["src", "README", "README", "src", "README"] {
            renameat_with(CWD, work_dir.join(name), CWD, work_dir.join(".git").join(name), RenameFlags::EXCHANGE)
                .unwrap();
        }
    };

    let clone = PlainClone::new(&fixture.runner.app_upstream);
    for checkpoint in scan_during_changes(swap_symlinks, || fixture.take_checkpoint()) {
        assert_no_outside_content(&clone, &checkpoint);
    }
}

#[test]
fn scan_keeps_commit_during_file_deletion_and_repack() {
    let fixture = Fixture::from_script("git checkout -qb side; commit_file one; git checkout -q main");
    let script =
        "mkdir -p out/deep; touch out/deep/a out/deep/b; git branch temporary/x; git commit -q --allow-empty -m x
        git gc -q; git branch -qD temporary/x; rm -r out";

    let clone = PlainClone::new(&fixture.runner.app_upstream);
    let run = &fixture.run;
    for checkpoint in scan_during_changes(|| _ = run.run_shell(script).expect_success(), || fixture.take_checkpoint()) {
        assert_eq!(checkpoint.summary.unread, [""; 0]);
        assert_eq!(checkpoint.summary.left_out, [""; 0]);

        clone.fetch_bundle(checkpoint.bundle());
        assert!(clone.run_git(&["log", "--format=%s", "--glob=refs/vitrine"]).lines().any(|subject| subject == "one"));
    }
}
