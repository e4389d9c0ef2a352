//! Work in submodules and other nested repositories.

use super::{fixture::Fixture, scenarios::start_with_submodule};

#[test]
fn untouched_submodule_is_not_work() {
    assert_eq!(start_with_submodule().count_work(), [0, 0, 0]);
}

#[test]
fn submodule_commit_counts_wherever_its_gitlink_is() {
    for script in [
        "true",
        "git commit -qam bump; push_head",
        "git submodule -q update",
        "git submodule -q deinit -f lib",
        "git -C lib tag v1; git -C lib gc -q; git -C lib reset -q --hard HEAD~",
    ] {
        let fixture = start_with_submodule();
        fixture.run_script(&format!("(cd lib; commit_file fix); {script}"));
        assert_eq!(fixture.count_work(), [1, 0, 0], "{script}");
        assert_eq!(fixture.scan_commits(None).summary.commits, 1, "{script}");
    }
}

#[test]
fn submodule_work_survives_restore_and_next_checkpoint() {
    let fixture = start_with_submodule();
    fixture.run_script("(cd lib; commit_file fix; echo edit >file); git commit -qam bump; push_head");
    let first = fixture.restore_in_new_run(fixture.take_checkpoint().bundle());
    assert_eq!(first.count_work(), [1, 0, 1]);

    let second = first.restore_in_new_run(first.take_checkpoint().bundle());
    let saved_bundle = second.run_script("ls $PWD/.git/vitrine/saved/*.bundle");
    let script =
        format!("cd lib; git fetch -q {saved_bundle} refs/vitrine/work; git show FETCH_HEAD:fix FETCH_HEAD:file");
    assert_eq!(fixture.run_script(&script), "fix\nedit");
}

#[test]
fn nested_repository_is_restored_whether_untracked_or_pushed_as_gitlink() {
    for script in ["true", "git add tool; git commit -qm tool; push_head"] {
        let fixture = Fixture::from_script(&format!(
            "git init -q -b trunk tool; (cd tool; commit_file main.c; echo draft >draft); {script}"
        ));
        assert_eq!(fixture.count_work(), [1, 0, 1], "{script}");

        let restored = fixture.restore_in_new_run(fixture.take_checkpoint().bundle());
        let print_state_script = "cd tool; git log --format='%H %D'; git status --short";
        assert_eq!(restored.run_script(print_state_script), fixture.run_script(print_state_script));
        assert_eq!(restored.read_state(), fixture.read_state());
    }
}

#[test]
fn nested_clone_of_same_repo_counts_only_its_own_commits() {
    assert_eq!(Fixture::from_script("git clone -q . copy; cd copy; commit_file one").count_work(), [1, 0, 0]);
}

#[test]
fn files_below_gitlink_without_repository_are_kept() {
    let fixture = Fixture::from_script(
        "git init -q tool; (cd tool; commit_file main.c); git add tool; git commit -qm tool; push_head
        rm -rf tool/.git",
    );
    assert_eq!(fixture.fetch_checkpoint(&fixture.take_checkpoint()).read_file("work:tool/main.c"), "main.c");
}
