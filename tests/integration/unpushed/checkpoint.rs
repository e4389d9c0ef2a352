//! The fingerprints that decide whether a new checkpoint is needed, and the scan that reads only commits.

use vitrine::unpushed::PackLimits;

use super::{
    fixture::{Checkpoint, Fixture},
    scenarios::start_with_submodule,
};

const CREATE_WORK_SCRIPT: &str = "commit_file one; echo stashed >README; git stash -q; echo 1 >src/a; echo 1 >new";

fn take_commits_checkpoint(fixture: &Fixture, previous: &Checkpoint) -> Checkpoint {
    Checkpoint::new(fixture.scan_commits(Some(previous.bundle())), PackLimits::default())
}

#[test]
fn fingerprint_and_bundle_are_stable_while_work_is_unchanged() {
    let fixture = Fixture::from_script(CREATE_WORK_SCRIPT);
    let fingerprint = fixture.scan().fingerprint();
    let checkpoint = fixture.take_checkpoint();
    fixture.runner.app_upstream.commit_files(&[("remote", "")]);
    fixture.run_script("touch src/* new; echo 1 >x.log; git status; git fetch -q; git gc -q");
    assert_eq!(fixture.scan().fingerprint(), fingerprint);
    assert_eq!(fixture.take_checkpoint().bundle(), checkpoint.bundle());
}

#[test]
fn fingerprints_change_with_each_change_in_their_scope() {
    let fixture = Fixture::from_script(CREATE_WORK_SCRIPT);
    let mut previous = fixture.scan();
    for (script, changes_commits) in [
        ("echo 2 >src/a", false),
        ("echo 2 >new", false),
        ("chmod +x new", false),
        ("git add src/a", false),
        ("git init -q tool; cd tool; commit_file main.c", false),
        ("git commit -qm two", true),
        ("git checkout -qb side", true),
        ("git tag v1", true),
        ("git stash drop -q", true),
        ("git push -q origin HEAD~:refs/heads/agent/x", true),
    ] {
        fixture.run_script(script);
        let current = fixture.scan();
        assert_ne!(current.fingerprint(), previous.fingerprint(), "{script}");
        assert_eq!(current.commits_fingerprint() != previous.commits_fingerprint(), changes_commits, "{script}");
        assert_eq!(current.commits_fingerprint(), fixture.scan_commits(None).commits_fingerprint(), "{script}");
        previous = current;
    }
}

#[test]
fn fingerprint_without_work_ignores_head() {
    let fixture = Fixture::from_script("true");
    let fingerprint = fixture.scan().fingerprint();
    fixture.run_script("git checkout -qb side; commit_file one; push_head");
    assert_eq!(fixture.scan().fingerprint(), fingerprint);
}

#[test]
fn pack_on_another_thread_uses_content_from_time_of_scan() {
    let fixture = Fixture::from_script("echo scanned >new");
    let result = fixture.scan();
    fixture.run_script("echo later >new");
    let checkpoint = std::thread::spawn(|| Checkpoint::new(result, PackLimits::default())).join().unwrap();
    assert_eq!(fixture.fetch_checkpoint(&checkpoint).read_file("work:new"), "scanned");
}

#[test]
fn scan_commits_reads_no_work_tree() {
    let summary = Fixture::from_script(CREATE_WORK_SCRIPT).scan_commits(None).summary;
    assert_eq!([summary.commits, summary.stashes, summary.files], [1, 1, 0]);
}

#[test]
fn scan_commits_carries_previous_changes_as_extra_ref_after_head_moves() {
    let fixture = Fixture::from_script(CREATE_WORK_SCRIPT);
    let mut checkpoint = fixture.take_checkpoint();
    for script in ["git commit -q --amend -m amended", "commit_file two"] {
        fixture.run_script(script);
        checkpoint = take_commits_checkpoint(&fixture, &checkpoint);
        let clone = fixture.fetch_checkpoint(&checkpoint);
        assert_eq!(clone.run_git(&["rev-parse", "refs/vitrine/work"]), fixture.run_script("git rev-parse HEAD"));
        assert_eq!(clone.read_file("other/previous-uncommitted:src/a"), "1");
        assert_eq!(checkpoint.summary.files, 2);
        assert_eq!(checkpoint.summary.untracked_files, 1);
    }
}

#[test]
fn carried_changes_are_restored_in_place_if_head_is_unchanged() {
    let fixture = Fixture::from_script(&format!(
        "{CREATE_WORK_SCRIPT}; git add new; git init -q tool; cd tool; commit_file main.c"
    ));
    let previous = fixture.take_checkpoint();
    fixture.run_script("git tag v1");
    let restored = fixture.restore_in_new_run(take_commits_checkpoint(&fixture, &previous).bundle());
    assert_eq!(restored.read_state(), fixture.read_state());
}

#[test]
fn scan_commits_carries_previous_changes_of_submodule() {
    let fixture = start_with_submodule();
    fixture.run_script("echo edit >lib/file");
    let previous = fixture.take_checkpoint();
    fixture.run_script("cd lib; commit_file fix");
    let summary = take_commits_checkpoint(&fixture, &previous).summary;
    assert_eq!(summary.commits, 1);
    assert_eq!(summary.files, 1);
    assert_eq!(summary.left_out, [""; 0]);
    assert_eq!(summary.unread, [""; 0]);
}

#[test]
fn scan_commits_reports_invalid_previous_bundle_and_keeps_commits() {
    let fixture = Fixture::from_script(CREATE_WORK_SCRIPT);
    let checkpoint = Checkpoint::new(fixture.scan_commits(Some(b"not a bundle")), PackLimits::default());
    assert_eq!(checkpoint.summary.unread.len(), 1);
    assert_eq!(fixture.fetch_checkpoint(&checkpoint).list_changed_files(), ["one"]);
}
