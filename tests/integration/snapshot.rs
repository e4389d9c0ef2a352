//! Building, unpacking and updating snapshots. `git ls-tree` provides the expected result.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use rand::{SeedableRng, rngs::StdRng};
use vitrine::{
    error::{Failure, Reason},
    snapshot::{OmittedPaths, SnapshotLimits, SnapshotUpdate, StreamKind, WriteMode, unpack},
    util::fs::remove_all,
};

use crate::{
    fixtures::{commit_edge_case_tree, commit_random_changes, write_blob, write_raw_tree},
    harness::{FileStamps, SnapshotFixture, read_file_stamps},
    support::{Upstream, assert_contains, generate_random_bytes},
};

struct UnpackedSnapshot {
    directory: PathBuf,
    omitted_paths: OmittedPaths,
}

/// Unpacks the full stream of `commit` into a new directory called `name`.
fn unpack_commit(fixture: &SnapshotFixture, name: &str, commit: &str, write_mode: WriteMode) -> UnpackedSnapshot {
    let directory = fixture.create_empty_dir(name);
    let stream = fixture.build_full_stream(commit).unwrap();
    let result = unpack(&mut &stream[..], &directory, write_mode).unwrap();
    UnpackedSnapshot { directory, omitted_paths: result.omitted_paths }
}

/// Commits `tree`, and returns the failure of building its stream.
#[track_caller]
fn expect_tree_rejected(fixture: &SnapshotFixture, tree: &str) -> Failure {
    fixture.build_full_stream(&fixture.upstream.commit_tree(tree)).unwrap_err()
}

/// Writes a tree with one regular file.
fn write_valid_tree(upstream: &Upstream) -> String {
    write_raw_tree(upstream, &[("100644", b"config", &write_blob(upstream, b"x"))])
}

#[test]
fn snapshot_of_edge_case_entries_matches_commit() {
    let fixture = SnapshotFixture::new();
    let commit = commit_edge_case_tree(&fixture.upstream);

    let snapshot = unpack_commit(&fixture, "snapshot", &commit, WriteMode::OwnerWritable);

    fixture.upstream.assert_snapshot(&commit, &snapshot.directory);
    assert_eq!(snapshot.omitted_paths.submodules, BTreeSet::from(["vendor/module".into()]));
    assert_eq!(snapshot.omitted_paths.lfs_pointers, BTreeSet::from(["model.bin".into()]));
}

#[test]
fn blob_over_in_memory_limit_is_streamed_completely() {
    let fixture = SnapshotFixture::new();
    let commit =
        fixture.upstream.begin_commit().with_file("huge", generate_random_bytes(3, 1 << 20).repeat(33)).commit();

    let snapshot = unpack_commit(&fixture, "snapshot", &commit, WriteMode::OwnerWritable);

    fixture.upstream.assert_snapshot(&commit, &snapshot.directory);
}

#[test]
fn read_only_snapshot_has_no_write_permission() {
    let fixture = SnapshotFixture::new();
    let commit = fixture.upstream.commit_files(&[("a/b/c", "c")]);

    let snapshot = unpack_commit(&fixture, "snapshot", &commit, WriteMode::ReadOnly);

    for path in ["", "a", "a/b", "a/b/c"] {
        let mode = fs::metadata(snapshot.directory.join(path)).unwrap().permissions().mode();
        assert_eq!(mode & 0o222, 0, "{path}");
    }
}

#[test]
fn read_only_snapshot_is_removable_without_following_symlinks() {
    let fixture = SnapshotFixture::new();
    let outside = fixture.create_empty_dir("outside");
    fs::write(outside.join("kept"), "kept").unwrap();
    let link_target = outside.to_str().unwrap();
    let commit = fixture.upstream.begin_commit().with_file("a/b/c", "c").with_symlink("a/link", link_target).commit();
    let snapshot = unpack_commit(&fixture, "snapshot", &commit, WriteMode::ReadOnly);

    remove_all(&snapshot.directory).unwrap();

    assert!(!snapshot.directory.exists());
    assert!(outside.join("kept").exists());
}

/// Counts the files and symlinks that git reports as added or modified between two commits.
fn count_written_files(upstream: &Upstream, old_commit: &str, new_commit: &str) -> usize {
    const REMOVED_MODE: &str = "000000";
    const SUBMODULE_MODE: &str = "160000";

    let raw_diff = upstream.run_git(&["diff-tree", "-r", "--no-renames", old_commit, new_commit]);
    let new_modes = raw_diff.lines().map(|line| line.split(' ').nth(1).unwrap());
    new_modes.filter(|mode| ![REMOVED_MODE, SUBMODULE_MODE].contains(mode)).count()
}

/// Counts the files and symlinks in `directory` that are new or have a different inode than in `old_stamps`.
fn count_replaced_files(directory: &Path, old_stamps: &FileStamps) -> usize {
    read_file_stamps(directory)
        .into_iter()
        .filter(|(path, stamp)| old_stamps.get(path).is_none_or(|old_stamp| old_stamp.inode != stamp.inode))
        .filter(|(path, _)| !directory.join(path).symlink_metadata().unwrap().is_dir())
        .count()
}

/// Updates one snapshot through 15 random commits. Every third update uses a full stream.
fn assert_random_updates_match_fresh_snapshots(seed: u64, write_mode: WriteMode) {
    let fixture = SnapshotFixture::new();
    let mut rng = StdRng::seed_from_u64(seed);
    let mut old_commit = commit_random_changes(&fixture.upstream, &mut rng);
    let UnpackedSnapshot { directory, mut omitted_paths } =
        unpack_commit(&fixture, "snapshot", &old_commit, write_mode);

    for step in 0..15 {
        let label = format!("seed {seed}, step {step}");
        let new_commit = commit_random_changes(&fixture.upstream, &mut rng);
        let old_stamps = read_file_stamps(&directory);

        let is_full_stream = step % 3 == 2;
        let stream = if is_full_stream {
            fixture.build_full_stream(&new_commit).unwrap()
        } else {
            fixture.build_update_stream(&old_commit, &new_commit).unwrap()
        };
        let staging_dir = fixture.create_empty_dir("staging");
        let update = SnapshotUpdate { staging_dir, snapshot_dir: directory.clone() };
        let stream_kind = if is_full_stream { StreamKind::FullSnapshot } else { StreamKind::Diff };
        omitted_paths = update.stage(&mut &stream[..], stream_kind, &omitted_paths).unwrap().omitted_paths;

        // Recovery after a crash applies the update again, so `apply` must be idempotent.
        for _ in 0..2 {
            update.apply(write_mode).unwrap();
            assert_eq!(fixture.upstream.list_differences(&new_commit, &directory), [""; 0], "{label}");
        }

        let fresh_snapshot = unpack_commit(&fixture, "fresh", &new_commit, WriteMode::OwnerWritable);
        assert_eq!(omitted_paths, fresh_snapshot.omitted_paths, "{label}");

        // The update must replace only the changed files, and never the root directory.
        let expected_count = count_written_files(&fixture.upstream, &old_commit, &new_commit);
        assert_eq!(count_replaced_files(&directory, &old_stamps), expected_count, "{label}");
        let root = Path::new("");
        assert_eq!(read_file_stamps(&directory)[root].inode, old_stamps[root].inode, "{label}");

        old_commit = new_commit;
    }
    remove_all(&directory).unwrap();
}

#[test]
fn updated_snapshot_equals_fresh_snapshot_after_random_commits() {
    for seed in 0..12 {
        let write_mode = if seed % 2 == 0 { WriteMode::OwnerWritable } else { WriteMode::ReadOnly };
        assert_random_updates_match_fresh_snapshots(seed, write_mode);
    }
}

#[test]
fn small_change_produces_small_stream_and_few_cache_files() {
    let fixture = SnapshotFixture::new();
    let mut builder = fixture.upstream.begin_commit();
    for index in 0..2000 {
        builder = builder.with_file(format!("d{}/f{index}", index % 40), generate_random_bytes(index, 4000));
    }
    let old_commit = builder.commit();
    let new_commit = fixture.upstream.commit_files(&[("d7/f7", "changed"), ("d9/added", "added")]);
    let count_cache_entries = || read_file_stamps(&fixture.get_cache_dir()).len();

    assert!(fixture.build_full_stream(&old_commit).unwrap().len() > 8_000_000);
    let old_entry_count = count_cache_entries();
    assert!(old_entry_count > 20, "the first commit created only {old_entry_count} cache entries");

    assert!(fixture.build_update_stream(&old_commit, &new_commit).unwrap().len() < 200);

    let snapshot = unpack_commit(&fixture, "snapshot", &new_commit, WriteMode::OwnerWritable);
    fixture.upstream.assert_snapshot(&new_commit, &snapshot.directory);
    let added_entry_count = count_cache_entries() - old_entry_count;
    assert!(added_entry_count < 10, "the second commit added {added_entry_count} cache entries");
}

#[test]
fn tree_with_path_traversal_git_directory_or_overlong_name_is_rejected() {
    let fixture = SnapshotFixture::new();
    let subtree = write_valid_tree(&fixture.upstream);
    let names: [&[u8]; 8] = [b"..", b".", b".git", b".GIT", ".g\u{200c}it".as_bytes(), b"a/b", b"/abs", &[b'n'; 256]];

    for name in names {
        let top_level_tree = write_raw_tree(&fixture.upstream, &[("40000", name, &subtree)]);
        let nested_tree = write_raw_tree(&fixture.upstream, &[("40000", b"nested", &top_level_tree)]);
        for tree in [nested_tree, top_level_tree] {
            assert_eq!(expect_tree_rejected(&fixture, &tree).reason, Reason::InvalidTree, "{name:?}");
        }
    }
}

#[test]
fn tree_with_duplicate_name_is_rejected() {
    let fixture = SnapshotFixture::new();
    let upstream = &fixture.upstream;
    let blob = write_blob(upstream, b"x");
    let link_target = write_blob(upstream, b"/tmp");
    let subtree = write_valid_tree(upstream);

    let two_files = write_raw_tree(upstream, &[("100644", b"a", &blob), ("100644", b"a", &link_target)]);
    // In git's sort order, `a.b` separates the symlink `a` from the directory `a`.
    let symlink_and_directory = write_raw_tree(
        upstream,
        &[("120000", b"a", &link_target), ("100644", b"a.b", &blob), ("40000", b"a", &subtree)],
    );

    for tree in [two_files, symlink_and_directory] {
        assert_contains(&expect_tree_rejected(&fixture, &tree).message, &["`a` twice"]);
    }
}

#[test]
fn tree_with_invalid_symlink_target_is_rejected() {
    let fixture = SnapshotFixture::new();

    for link_target in [&b""[..], b"nul\0", &[b'x'; 5000]] {
        let blob = write_blob(&fixture.upstream, link_target);
        let tree = write_raw_tree(&fixture.upstream, &[("120000", b"link", &blob)]);
        assert_eq!(expect_tree_rejected(&fixture, &tree).reason, Reason::InvalidTree);
    }
}

#[test]
fn tree_whose_mode_contradicts_object_type_is_rejected() {
    let fixture = SnapshotFixture::new();
    let blob = write_blob(&fixture.upstream, b"x");
    let subtree = write_valid_tree(&fixture.upstream);

    for (mode, object_id) in [("100644", subtree), ("40000", blob)] {
        let tree = write_raw_tree(&fixture.upstream, &[(mode, b"a", &object_id)]);
        assert_eq!(expect_tree_rejected(&fixture, &tree).reason, Reason::InvalidTree, "{mode}");
    }
}

#[test]
fn each_limit_is_enforced_at_boundary_and_named_in_error() {
    let exact_limits = SnapshotLimits { max_files: 4, max_bytes: 8, max_depth: 3 };

    for (lower_limits, expected_setting) in [
        (SnapshotLimits { max_files: 3, ..exact_limits }, "snapshotFiles"),
        (SnapshotLimits { max_bytes: 7, ..exact_limits }, "snapshotBytes"),
        (SnapshotLimits { max_depth: 2, ..exact_limits }, "snapshotDepth"),
    ] {
        let mut fixture = SnapshotFixture::new();
        let commit = fixture.upstream.commit_files(&[("a/b/c", "12345"), ("d", "678")]);

        fixture.limits = lower_limits;
        assert_contains(&fixture.build_full_stream(&commit).unwrap_err().message, &[expected_setting]);

        fixture.limits = exact_limits;
        fixture.build_full_stream(&commit).unwrap();

        // The stream is now cached, and the limit must still apply.
        fixture.limits = lower_limits;
        assert_contains(&fixture.build_full_stream(&commit).unwrap_err().message, &[expected_setting]);
    }
}

#[test]
fn tree_with_overlong_path_is_rejected() {
    let fixture = SnapshotFixture::new();
    let path = vec!["n".repeat(250); 15].join("/");
    let commit = fixture.upstream.commit_files(&[(&path, "")]);

    assert_contains(&fixture.build_full_stream(&commit).unwrap_err().message, &["bytes in a path"]);
}
