//! Which work a bundle contains when the total exceeds the size limit.

use std::fs;

use vitrine::unpushed::PackLimits;

use super::fixture::{Checkpoint, Fixture, create_limits, create_runner};
use crate::support::{assert_contains, generate_random_bytes};

/// The number of left-out files that a summary names before it says `and N more`.
const NAMED_FILE_COUNT: usize = 3;

#[test]
fn large_file_in_first_commit_is_only_omitted_file() {
    let fixture = Fixture::from_script(
        "write_random large 5000000; git add large; commit_file first; commit_file second; echo edit >README",
    );
    let checkpoint = fixture.take_checkpoint();
    assert_eq!(fixture.fetch_checkpoint(&checkpoint).list_changed_files(), ["README", "first", "second"]);
    assert_contains(&checkpoint.join_left_out(), &["`large`", &fixture.run_script("git rev-parse --short=12 HEAD")]);
    assert!(checkpoint.summary.tracked_left_out);
}

#[test]
fn commits_before_large_one_keep_their_ids() {
    let fixture =
        Fixture::from_script("commit_file first; write_random large 200000; git add large; commit_file second");
    let clone = fixture.fetch_checkpoint(&Checkpoint::new(fixture.scan(), create_limits(100_000)));
    assert_eq!(clone.run_git(&["rev-parse", "refs/vitrine/work~"]), fixture.run_script("git rev-parse HEAD~"));
}

#[test]
fn smaller_edit_has_priority_over_large_committed_file() {
    let fixture =
        Fixture::from_script("write_random large 90000; git add large; commit_file small; write_random README 20000");
    let clone = fixture.fetch_checkpoint(&Checkpoint::new(fixture.scan(), create_limits(100_000)));
    assert_eq!(clone.list_changed_files(), ["README", "small"]);
}

#[test]
fn large_file_does_not_displace_other_branches_or_stashed_files() {
    let fixture = Fixture::from_script(
        "git checkout -qb side; commit_file on-side; git checkout -q main; write_random large 200000; git add large
        commit_file small; echo stashed >README; echo untracked >new; write_random other 200000; git stash -qu",
    );
    let clone = fixture.fetch_checkpoint(&Checkpoint::new(fixture.scan(), create_limits(100_000)));
    let objects = ["work:small", "other/side:on-side", "other/stash-0:README", "other/stash-0-untracked:new"];
    assert_eq!(objects.map(|object| clone.read_file(object)), ["small", "on-side", "stashed", "untracked"]);
}

#[test]
fn edited_file_has_priority_over_smaller_build_output() {
    let fixture = Fixture::from_script(
        "write_random src/a 50000; mkdir out; for n in $(seq 100); do write_random out/$n 1000; done",
    );
    let checkpoint = Checkpoint::new(fixture.scan(), create_limits(100_000));
    let files = fixture.fetch_checkpoint(&checkpoint).list_changed_files();
    assert!(files.contains(&"src/a".into()) && files.len() > 40, "{files:?}");

    let left_out_count = 101 - files.len();
    assert_contains(
        &checkpoint.join_left_out(),
        &["`out/", &format!("and {} more", left_out_count - NAMED_FILE_COUNT)],
    );
    assert!(!checkpoint.summary.tracked_left_out);
}

#[test]
fn untracked_limit_bounds_only_untracked_files() {
    let fixture = Fixture::from_script("write_random src/a 50000; write_random small 1000; write_random large 20000");
    for (untracked_bytes, expected) in [(10_000, &["small", "src/a"][..]), (0, &["src/a"])] {
        let checkpoint = Checkpoint::new(fixture.scan(), PackLimits { total_bytes: 100_000, untracked_bytes });
        assert_eq!(fixture.fetch_checkpoint(&checkpoint).list_changed_files(), expected);
    }
}

#[test]
fn file_too_large_to_read_is_reported() {
    let checkpoint = Fixture::from_script("truncate -s 1G huge; echo x >small").take_checkpoint();
    assert_eq!(checkpoint.summary.left_out, ["`huge` (over the size limit)"]);
}

#[test]
fn edit_or_copy_of_large_remote_file_fits() {
    let runner = create_runner();
    runner.app_upstream.begin_commit().with_file("large", generate_random_bytes(1, 400_000)).commit();
    let fixture = Fixture::start(runner);
    fixture.run_script("cp large copy; echo more >>large; git add -A; git commit -qm edit; echo again >>large");
    let checkpoint = Checkpoint::new(fixture.scan(), create_limits(10_000));
    assert_eq!(checkpoint.join_left_out(), "");
    assert_eq!(fixture.fetch_checkpoint(&checkpoint).list_changed_files(), ["copy", "large"]);
}

#[test]
fn commit_is_kept_with_50000_untracked_files() {
    let fixture = Fixture::from_script("commit_file one; mkdir out");
    for (index, content) in generate_random_bytes(1, 600 * 50_100).chunks(600).enumerate() {
        fs::write(fixture.get_work_path().join(format!("out/{index}")), content).unwrap();
    }
    let checkpoint = fixture.take_checkpoint();
    let clone = fixture.fetch_checkpoint(&checkpoint);
    assert_eq!(clone.run_git(&["rev-parse", "refs/vitrine/work~"]), fixture.run_script("git rev-parse HEAD"));

    let kept_count = clone.list_changed_files().len() - 1;
    assert!(kept_count > 6000, "{kept_count}");
    let left_out_count = 50_100 - kept_count;
    assert_contains(&checkpoint.join_left_out(), &[&format!("and {} more", left_out_count - NAMED_FILE_COUNT)]);
    assert_eq!(checkpoint.summary.untracked_files, 50_100);
    assert!(!checkpoint.summary.tracked_left_out);
}

#[test]
fn repeated_pack_obeys_each_limit_and_replaces_left_out() {
    let fixture =
        Fixture::from_script("commit_file one; git tag -am tag v1; write_random src/a 3000; write_random new 3000");
    let mut result = fixture.scan();
    for total_bytes in (0..8000).step_by(400) {
        match result.pack(create_limits(total_bytes)) {
            Some(work_bundle) => assert!(work_bundle.bundle.len() <= total_bytes),
            None => assert!(result.summary.tracked_left_out, "{total_bytes}"),
        }
    }

    assert!(result.pack(PackLimits::default()).is_some());
    assert_eq!(result.summary.left_out, [""; 0]);
    assert!(!result.summary.tracked_left_out);
}

#[test]
fn many_refs_to_remote_commit_do_not_displace_work() {
    let fixture = Fixture::from_script(
        r#"seq -f "$(git rev-parse HEAD) refs/pull/%05g/head" 20000 >>.git/packed-refs
        sed -i /^#/d .git/packed-refs; commit_file one"#,
    );
    let checkpoint = Checkpoint::new(fixture.scan(), create_limits(100_000));
    assert_eq!(fixture.fetch_checkpoint(&checkpoint).list_changed_files(), ["one"]);
}
