//! Which commits count as unpushed, and the refs under which a bundle has them.

use super::fixture::{Fixture, create_runner, create_runner_for_upstream};
use crate::support::{Upstream, assert_contains, assert_not_contains, decode_output};

/// Each case is a script, and the expected numbers of commits, stashes and files.
#[track_caller]
fn assert_work_counts(cases: &[(&str, [i64; 3])]) {
    for (script, expected) in cases {
        assert_eq!(Fixture::from_script(script).count_work(), *expected, "{script}");
    }
}

#[test]
fn commit_counts_if_reachable_from_any_ref_stash_or_worktree() {
    assert_work_counts(&[
        ("commit_file one; commit_file two", [2, 0, 0]),
        ("git checkout -qb side; commit_file one; git checkout -q main", [1, 0, 0]),
        ("git checkout -q --detach; commit_file one", [1, 0, 0]),
        ("git checkout -q --detach; commit_file one; git checkout -q main", [1, 0, 0]),
        ("commit_file one; git tag -am tag v1; git reset -q --hard HEAD~; git gc -q", [1, 0, 0]),
        ("commit_file one; git update-ref refs/keep/it HEAD; git reset -q --hard HEAD~", [1, 0, 0]),
        ("git notes add -m note", [1, 0, 0]),
        ("git worktree add -q --detach build/tree; cd build/tree; commit_file one; echo two >two", [1, 0, 1]),
        ("git worktree add -q --detach tree; cd tree; commit_file one; git checkout -q HEAD~", [1, 0, 0]),
        ("echo 1 >>README; git stash -q; echo new >new; git stash -qu", [0, 2, 0]),
        ("export GIT_COMMITTER_DATE='2001-01-01 00:00 +0000'; commit_file one; commit_file two", [2, 0, 0]),
    ]);
}

#[test]
fn pushed_or_discarded_commit_does_not_count() {
    assert_work_counts(&[
        ("commit_file one; push_head", [0, 0, 0]),
        ("commit_file one; push_head; commit_file two", [1, 0, 0]),
        ("commit_file one; git branch early; commit_file two; push_head", [0, 0, 0]),
        ("commit_file one; git commit -q --amend -m better; push_head; git gc -q", [0, 0, 0]),
        ("commit_file one; push_head; git reflog expire --expire=now --all", [0, 0, 0]),
        ("commit_file one; git push -q vitrine::$(git config remote.origin.url) HEAD:refs/heads/agent/x", [0, 0, 0]),
        ("commit_file one; git reset -q --hard HEAD~", [0, 0, 0]),
        ("git worktree add -q tree", [0, 0, 0]),
    ]);
}

#[test]
fn commit_counts_when_only_tracking_ref_suggests_push() {
    assert_work_counts(&[
        ("commit_file one; git update-ref refs/remotes/origin/main HEAD", [1, 0, 0]),
        ("commit_file one; git fetch -q . HEAD:refs/remotes/origin/mine", [1, 0, 0]),
        ("commit_file one; git push -q origin HEAD:main || true", [1, 0, 0]),
    ]);
}

#[test]
fn commit_counts_after_push_to_local_path() {
    let create_target =
        "commit_file one; url=$(git config remote.origin.url); git init -q --bare .git/o; o=$PWD/.git/o";
    for script in [
        "git remote add other $o; git push -q other HEAD:x; git fetch -q other",
        "git remote set-url origin $o; push_head",
        "git remote set-url origin $o; push_head; git fetch -q; git remote set-url origin $url",
        "git remote set-url --push origin file://$o; push_head",
        "git remote remove origin; git remote add origin $o; push_head",
        "git remote remove origin; git remote add origin $o; push_head; git remote set-url origin $url",
    ] {
        assert_work_counts(&[(&format!("{create_target}; {script}"), [1, 0, 0])]);
    }
}

#[test]
fn commit_counts_again_after_force_push_removes_it_from_remote() {
    let script = "commit_file one; push_head; git branch old; git reset -q --hard HEAD~; commit_file two; push_head -f";
    assert_work_counts(&[(script, [1, 0, 0])]);
}

#[test]
fn commit_counts_after_remote_rejects_push() {
    let fixture = Fixture::start(create_runner());
    fixture.runner.app_upstream.install_hook("update", "exit 1");
    fixture.run_script("commit_file one; ! push_head");
    assert_eq!(fixture.count_work(), [1, 0, 0]);
}

#[test]
fn commit_counts_after_failed_fetch_of_its_id() {
    let script = "commit_file one; git init -q build/other
        ! git -C build/other fetch vitrine::$(git config remote.origin.url) $(git rev-parse HEAD)";
    assert_work_counts(&[(script, [1, 0, 0])]);
}

#[test]
fn fetched_commits_do_not_count() {
    let runner = create_runner();
    let app = runner.app_upstream.clone();
    let create_unreachable_tag = |tag: &str| {
        let commit = app.begin_commit().with_branch("temporary").with_file(tag, tag).commit();
        app.run_git(&["tag", "-am", tag, tag, &commit]);
        app.run_git(&["branch", "-D", "temporary"]);
    };
    create_unreachable_tag("early");
    app.begin_commit().with_branch("deleted").with_file("deleted", "").commit();
    let fixture = Fixture::start(runner);
    fixture.run_script("git branch -q deleted origin/deleted");

    create_unreachable_tag("late");
    app.run_git(&["branch", "-D", "deleted"]);
    let by_id = app.begin_commit().with_branch("other").with_file("by-id", "").commit();
    fixture.run_script(&format!("git fetch -q origin {by_id}; git branch by-id {by_id}"));
    app.run_git(&["branch", "-D", "other"]);
    app.commit_files(&[("README", "moved")]);
    fixture
        .run_script("git fetch -q --tags --prune; git pull -q; git checkout -q late; git checkout -q main; git gc -q");
    assert_eq!(fixture.count_work(), [0, 0, 0]);
}

#[test]
fn bundle_has_ref_for_each_branch_and_stash() {
    let fixture = Fixture::from_script(
        "git checkout -qb side; commit_file side; git checkout -q main; commit_file local
        echo stashed >README; git stash -q",
    );
    let clone = fixture.fetch_checkpoint(&fixture.take_checkpoint());
    assert_eq!(
        clone.run_git(&["rev-parse", "refs/vitrine/work", "refs/vitrine/other/side", "refs/vitrine/other/stash-0"]),
        fixture.run_script("git rev-parse HEAD side stash")
    );
}

#[test]
fn patch_excludes_merged_base() {
    let fixture = Fixture::from_script("commit_file local");
    let base_commit = fixture.runner.app_upstream.commit_files(&[("upstream", "upstream")]);
    fixture.run_script("vitrine pull-base");

    let checkpoint = fixture.take_checkpoint();
    let patch = decode_output(&checkpoint.decompress_patch());
    assert_contains(&patch, &["+local"]);
    assert_not_contains(&patch, &["upstream"]);
    assert_eq!(checkpoint.work_bundle.unwrap().base.unwrap().to_string(), base_commit);
}

#[test]
fn work_in_empty_repository_is_kept() {
    let fixture = Fixture::start(create_runner_for_upstream(&Upstream::create_empty()));
    assert_eq!(fixture.count_work(), [0, 0, 0]);
    fixture.run_script("echo first >first");

    let checkpoint = fixture.take_checkpoint();
    assert_eq!(fixture.fetch_checkpoint(&checkpoint).read_file("work:first"), "first");
    assert_eq!(checkpoint.work_bundle.unwrap().base, None);
}
