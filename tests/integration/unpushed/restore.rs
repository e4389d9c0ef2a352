//! Restoring a fresh clone from a bundle.

use std::{fs, io};

use vitrine::unpushed::restore_clone;

use super::{
    fixture::{Checkpoint, Fixture, create_limits, create_runner, create_runner_for_upstream},
    scenarios::create_legacy_bundle,
};
use crate::{
    harness::read_file_stamps,
    support::{Upstream, assert_contains},
};

#[test]
fn restore_reproduces_state() {
    for script in [
        "git checkout -qb agent/x; commit_file one; git push -qu origin agent/x; commit_file two; git branch -qD main",
        "git checkout -qb agent/x; git rm -qr src; commit_file src; push_head; echo edit >README",
        "git checkout -q --detach; commit_file one; git tag -am annotated v1; git tag light; git notes add -m note",
        "git tag early; git tag -am early annotated; commit_file one",
        "git checkout -q --orphan new; echo x >file",
        "git branch -m main/x; git branch 'caf\u{e9}%41\"'; commit_file one",
        "echo 1 >README; git stash -qm first; echo 2 >README; echo new >new; git add README; git stash -qu",
        "echo staged >src/a; git add src/a; echo later >src/a; git rm -q --cached src/b; git mv README moved",
        "rm -r src README; ln -s target src; mkdir README; echo x >README/file; chmod +x README/file",
        "echo '*.txt text eol=crlf' >.gitattributes; printf 'a\\r\\n' >a.txt; git add -A; git commit -qm crlf",
    ] {
        let fixture = Fixture::from_script(script);
        let restored = fixture.restore_in_new_run(fixture.take_checkpoint().bundle());
        assert_eq!(restored.count_work(), fixture.count_work(), "{script}");
        assert_eq!(restored.read_state(), fixture.read_state(), "{script}");
    }
}

#[test]
fn restore_works_in_empty_repository() {
    let fixture = Fixture::start(create_runner_for_upstream(&Upstream::create_empty()));
    fixture.run_script("commit_file one; echo two >two");
    assert_eq!(fixture.restore_in_new_run(fixture.take_checkpoint().bundle()).read_state(), fixture.read_state());
}

#[test]
fn second_restore_changes_nothing() {
    let fixture = Fixture::from_script("commit_file one; echo edit >README");
    let checkpoint = fixture.take_checkpoint();
    let restored = fixture.restore_in_new_run(checkpoint.bundle());
    restored.run_script("echo later >README");

    let stamps_before = read_file_stamps(&restored.get_work_path());
    restore_clone(&restored.get_work_path(), checkpoint.bundle()).unwrap();
    assert_eq!(read_file_stamps(&restored.get_work_path()), stamps_before);
}

#[test]
fn interrupted_restore_can_be_repeated() {
    let fixture = Fixture::from_script(
        "git checkout -qb side; commit_file one; echo 1 >README; git stash -q; rm -r src; echo x >src; git add one src",
    );
    let checkpoint = fixture.take_checkpoint();
    // A directory at each of these paths makes the restore fail at a different step.
    for path in ["vitrine/index.tmp", "refs/heads/side", "logs/refs/stash", "vitrine/restored"] {
        let restored = Fixture::start(create_runner_for_upstream(&fixture.runner.app_upstream));
        let blocking_directory = restored.get_work_path().join(".git").join(path);
        fs::create_dir_all(&blocking_directory).unwrap();
        restore_clone(&restored.get_work_path(), checkpoint.bundle()).unwrap_err();

        fs::remove_dir(blocking_directory).unwrap();
        restore_clone(&restored.get_work_path(), checkpoint.bundle()).unwrap();
        assert_eq!(restored.read_state(), fixture.read_state(), "{path}");
    }
}

#[test]
fn work_not_restored_in_place_is_in_next_bundle() {
    let fixture = Fixture::from_script(
        "git checkout -q --detach; commit_file left-behind; git checkout -q main
        git worktree add -q --detach build/tree; echo linked >build/tree/linked",
    );
    let first = fixture.restore_in_new_run(fixture.take_checkpoint().bundle());
    first.run_script("git worktree add -q --detach build/tree; echo again >build/tree/again");
    let second = first.restore_in_new_run(first.take_checkpoint().bundle());

    let clone = second.fetch_checkpoint(&second.take_checkpoint());
    assert_contains(&clone.run_git(&["log", "-p", "--glob=refs/vitrine"]), &["+left-behind", "+linked", "+again"]);
}

#[test]
fn squashed_history_is_restored_on_its_branch() {
    let fixture = Fixture::from_script(
        "git checkout -qb side; write_random large 200000; git add large; commit_file small; echo edit >README",
    );
    let restored = fixture.restore_in_new_run(Checkpoint::new(fixture.scan(), create_limits(100_000)).bundle());
    assert_eq!(restored.run_script("git status --short --branch; git show HEAD:small"), "## side\n M README\nsmall");
}

#[test]
fn restore_accepts_bundle_of_version_0_2_0() {
    let fixture = Fixture::start(create_runner());
    let restored = fixture.restore_in_new_run(&create_legacy_bundle(&fixture));
    assert_eq!(restored.read_state(), fixture.read_state());
}

#[test]
fn restore_reports_missing_prerequisite_and_changes_nothing() {
    let fixture = Fixture::from_script("commit_file one; push_head; commit_file two");
    let checkpoint = fixture.take_checkpoint();
    fixture.runner.app_upstream.run_git(&["branch", "-D", "agent/x"]);
    let fresh = Fixture::start(create_runner_for_upstream(&fixture.runner.app_upstream));

    let stamps_before = read_file_stamps(&fresh.get_work_path());
    let error = restore_clone(&fresh.get_work_path(), checkpoint.bundle()).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::NotFound);
    assert_contains(&error.to_string(), &[&fixture.run_script("git rev-parse HEAD~")]);
    assert_eq!(read_file_stamps(&fresh.get_work_path()), stamps_before);
}

#[test]
fn restore_rejects_truncated_bundle() {
    let fixture = Fixture::from_script("commit_file one");
    let checkpoint = fixture.take_checkpoint();
    let fresh = Fixture::start(create_runner_for_upstream(&fixture.runner.app_upstream));
    for length in (0..checkpoint.bundle().len() - 20).step_by(37) {
        let error = restore_clone(&fresh.get_work_path(), &checkpoint.bundle()[..length]).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData, "{length}: {error}");
    }
}
