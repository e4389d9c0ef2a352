//! A Run's clone has exactly the objects that the remote's branches and tags reach, and the mirror maintains that
//! property without rewriting unchanged history.

use std::{collections::BTreeSet, fs, os::unix::fs::MetadataExt};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{
    fixtures::commit_on_pull_request_ref,
    harness::HostRunner,
    support::{Upstream, assert_contains, generate_random_bytes},
};

const LIST_OBJECTS_SCRIPT: &str =
    "git fsck --no-dangling; git cat-file --batch-all-objects --batch-check='%(objectname)'";
const BRANCHES_AND_TAGS: &str = "--branches --tags";

/// Returns the object id at the start of each line of `listing`.
fn parse_object_ids(listing: &str) -> BTreeSet<String> {
    listing.lines().map(|line| line[..40].to_owned()).collect()
}

/// `revisions` is a space-separated list of arguments for `git rev-list`.
fn list_reachable_objects(upstream: &Upstream, revisions: &str) -> BTreeSet<String> {
    let mut arguments = vec!["rev-list", "--objects"];
    arguments.extend(revisions.split(' '));
    parse_object_ids(&upstream.run_git(&arguments))
}

/// Starts a new Run, and compares the objects of its clone with the remote's. `label` is the failure message.
#[track_caller]
fn assert_clone_matches_remote(runner: &HostRunner, label: &str) {
    let expected = list_reachable_objects(&runner.app_upstream, BRANCHES_AND_TAGS);
    let actual = parse_object_ids(&runner.run_workload(LIST_OBJECTS_SCRIPT).expect_success());
    assert_eq!(actual, expected, "{label}");
}

struct RemovedObjects {
    commit: String,
    blob: String,
}

/// Commits a password, completes a Run so that the mirror has the commit, and then removes the commit from the remote.
fn mirror_and_remove_commit(runner: &HostRunner) -> RemovedObjects {
    let app = &runner.app_upstream;
    let parent_commit = app.get_head_commit();
    let commit = app.commit_files(&[("password", "hunter2")]);
    let blob = app.run_git(&["rev-parse", "HEAD:password"]);
    runner.run_workload("cat password").expect_success();

    app.run_git(&["update-ref", "HEAD", &parent_commit]);
    app.run_git(&["gc", "--quiet", "--prune=now"]);
    RemovedObjects { commit, blob }
}

#[test]
fn commit_removed_by_force_push_is_absent_from_later_clones() {
    let runner = HostRunner::new();

    mirror_and_remove_commit(&runner);

    assert_clone_matches_remote(&runner, "after the force-push");
}

#[test]
fn objects_removed_by_force_push_cannot_be_fetched_by_id() {
    let runner = HostRunner::new();
    let removed = mirror_and_remove_commit(&runner);

    let run = runner.start_run();

    for object_id in [removed.commit, removed.blob] {
        assert_contains(&run.run_shell(&format!("git fetch origin {object_id}")).expect_failure(), &["not our ref"]);
    }
}

#[test]
fn ref_flag_with_commit_removed_by_force_push_refuses_run() {
    let mut runner = HostRunner::new();
    let removed = mirror_and_remove_commit(&runner);
    // This Run fetches the force-push into the mirror.
    runner.run_workload("true").expect_success();

    runner.add_flag(&format!("--ref={}", removed.commit));

    assert_contains(&runner.run_expecting_refusal(), &["RefNotFound"]);
}

#[test]
fn pull_request_commit_used_by_one_run_is_absent_from_later_clones() {
    let mut runner = HostRunner::new();
    let commit = commit_on_pull_request_ref(&runner.app_upstream, 7, "a", "a");

    let fetched_commit = runner.run_workload("git fetch -q origin pull/7/head; git rev-parse FETCH_HEAD");
    assert_eq!(fetched_commit.expect_success(), commit);

    runner.add_flag(&format!("--ref={commit}"));
    assert_eq!(runner.run_workload("git fsck --no-dangling; cat a").expect_success(), "a");

    runner.flags.clear();
    assert_clone_matches_remote(&runner, "after other Runs used the pull request's commit");
}

#[test]
fn relay_clone_reuses_mirror_packs_only_if_objects_match_exactly() {
    let runner = HostRunner::new();
    let app = &runner.app_upstream;
    app.commit_files(&[("second", "2")]);
    app.begin_commit().with_branch("other").with_file("other", "other").commit();
    app.run_git(&["tag", "-a", "-m", "One", "v1"]);
    commit_on_pull_request_ref(app, 7, "proposed", "proposed");

    // The clone in `work/` has the mirror's own packs.
    let run = runner.start_run();
    let mirror_pack_names = run.run_shell("cd .git/objects/pack; ls *.pack").expect_success();

    for (flags, revisions) in [
        ("", BRANCHES_AND_TAGS),
        ("--bare", BRANCHES_AND_TAGS),
        ("--mirror", "--all"),
        ("--single-branch", "main v1"),
        ("--depth=1", "-1 main v1"),
    ] {
        let clone_directory = run.run_shell("mktemp -d -p .git").expect_success();
        run.run_shell(&format!("git clone -q {flags} vitrine::$(git remote get-url origin) {clone_directory}"))
            .expect_success();
        let run_in_clone = |script: &str| run.run_shell(&format!("cd {clone_directory}; {script}")).expect_success();

        let object_ids = parse_object_ids(&run_in_clone(LIST_OBJECTS_SCRIPT));
        assert_eq!(object_ids, list_reachable_objects(app, revisions), "{flags}");

        let pack_names = run_in_clone("ls $(git rev-parse --git-dir)/objects/pack");
        let has_mirror_packs = mirror_pack_names.lines().all(|name| pack_names.contains(name));
        assert_eq!(has_mirror_packs, revisions == BRANCHES_AND_TAGS, "{flags}");
    }
}

/// Rewrites, deletes, rewinds or extends a random branch, or moves or deletes a tag. `step` makes the content unique.
fn apply_random_ref_update(upstream: &Upstream, rng: &mut StdRng, step: usize) {
    let branch = ["main", "a", "b", "c"][rng.random_range(0..4)];
    let branch_ref = format!("refs/heads/{branch}");
    let tag = format!("tag-{branch}");
    let content = format!("{}{step}", "text\n".repeat(99));
    let builder = upstream.begin_commit().with_branch(branch).with_file(format!("f{}", step % 3), content);

    match rng.random_range(0..10) {
        0 => _ = builder.with_history_rewrite().commit(),
        1 if branch != "main" => _ = upstream.run_git(&["update-ref", "-d", &branch_ref]),
        2 => _ = upstream.run_git(&["tag", "-f", "-m", &step.to_string(), &tag]),
        3 => _ = upstream.run_git(&["update-ref", "-d", &format!("refs/tags/{tag}")]),
        4 => {
            if let Some(parent_commit) = upstream.resolve_revision(&format!("{branch}^")) {
                upstream.run_git(&["update-ref", &branch_ref, &parent_commit]);
            }
        }
        _ => _ = builder.commit(),
    }
}

#[test]
fn clone_has_exactly_reachable_objects_after_random_ref_updates() {
    for seed in 0..2 {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut runner = HostRunner::new();
        runner.add_flag("--maintenance-interval=0");

        for step in 0..40 {
            apply_random_ref_update(&runner.app_upstream, &mut rng, step);
            assert_clone_matches_remote(&runner, &format!("seed {seed}, step {step}"));
        }

        assert!(runner.list_cache_files(".pack").len() <= 13);
    }
}

/// Returns the inode number and the nanosecond part of the mtime of each mirror pack that is larger than 900 KB.
fn identify_large_packs(runner: &HostRunner) -> BTreeSet<(u64, i64)> {
    runner
        .list_cache_files(".pack")
        .into_iter()
        .map(|path| fs::metadata(path).unwrap())
        .filter(|metadata| metadata.len() > 900_000)
        .map(|metadata| (metadata.ino(), metadata.mtime_nsec()))
        .collect()
}

#[test]
fn gc_and_branch_deletion_do_not_rewrite_large_packs() {
    let mut runner = HostRunner::new();
    runner.add_flag("--maintenance-interval=0");
    let app = &runner.app_upstream;
    let lib = runner.create_import("lib");
    for upstream in [&lib, app] {
        upstream.begin_commit().with_file("large", generate_random_bytes(1, 1_000_000)).commit();
    }
    app.begin_commit().with_branch("deleted").with_file("a", "a").commit();

    runner.run_workload("true").expect_success();
    let original_packs = identify_large_packs(&runner);
    assert_eq!(original_packs.len(), 2);

    app.run_git(&["branch", "-D", "deleted"]);
    for round in 0..15 {
        for upstream in [&lib, app] {
            upstream.commit_files(&[("a", &round.to_string())]);
        }
        assert_eq!(runner.run_workload("cat a ../imports/lib/a").expect_success(), format!("{round}{round}"));
    }

    assert!(runner.list_cache_files(".pack").len() < 14);
    assert_eq!(identify_large_packs(&runner), original_packs);
}

#[test]
fn repack_or_index_pack_on_full_disk_leaves_mirror_unchanged() {
    let mut runner = HostRunner::new();
    let disk_full_marker = runner.get_path("disk-full");
    runner.install_git_wrapper(&format!(
        r#"case "$*" in *pack-objects*--quiet*|*index-pack*)
            if [ -e {} ]; then echo 'fatal: write error: No space left on device' >&2; exit 128; fi
        esac"#,
        disk_full_marker.display()
    ));

    // Thirteen fetches leave enough packs to trigger a repack.
    for round in 0..13 {
        runner.app_upstream.commit_files(&[("a", &round.to_string())]);
        runner.run_workload("true").expect_success();
    }
    let original_packs = runner.list_cache_files(".pack");

    // A failed repack does not affect the Run.
    fs::write(&disk_full_marker, "").unwrap();
    runner.add_flag("--maintenance-interval=0");
    runner.run_workload("true").expect_success();

    // A failed `index-pack` refuses the Run.
    runner.app_upstream.begin_commit().with_file("a", generate_random_bytes(1, 3_000_000)).commit();
    assert_contains(&runner.run_expecting_refusal(), &["No space left", "StorageFailed"]);
    assert_eq!(runner.list_cache_files(".pack"), original_packs);

    fs::remove_file(disk_full_marker).unwrap();
    assert_clone_matches_remote(&runner, "after disk space was freed");
    assert!(runner.list_cache_files(".pack").len() < original_packs.len());
}
