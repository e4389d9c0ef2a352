//! The mirror cache: recovery from corruption and crashes, incremental fetches, repacking and eviction.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Stdio};

use serde_json::json;

use crate::{
    harness::HostRunner,
    support::{GitServer, LOOPBACK, PackMode, Upstream, generate_random_bytes, wait_until},
};

/// One path suffix for each type of file in the cache. The empty suffix matches all files.
const CACHE_FILE_SUFFIXES: [&str; 12] =
    [".pack", ".idx", ".crc", ".plan", "packed-refs", "HEAD", "shallow", "recent", "measures", "layers", ".tips", ""];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Corruption {
    Emptied,
    Truncated,
    BitsFlipped,
}

fn corrupt_file(path: &Path, corruption: Corruption) {
    let mut content = fs::read(path).unwrap();
    let middle = content.len() / 2;
    match corruption {
        Corruption::Emptied => content.clear(),
        Corruption::Truncated => content.truncate(middle),
        Corruption::BitsFlipped => content[middle..].iter_mut().take(8).for_each(|byte| *byte ^= 0x55),
    }

    fs::set_permissions(path, fs::Permissions::from_mode(0o644)).unwrap();
    fs::write(path, content).unwrap();
}

#[test]
fn corrupt_mirror_is_refetched() {
    let runner = HostRunner::new();
    let app = &runner.app_upstream;
    let lib = runner.create_import("lib");
    for upstream in [&lib, app] {
        upstream.begin_commit().with_file("a", generate_random_bytes(1, 50_000)).commit();
    }

    for suffix in CACHE_FILE_SUFFIXES {
        for corruption in [Corruption::Emptied, Corruption::Truncated, Corruption::BitsFlipped] {
            let label = format!("files `*{suffix}`, {corruption:?}");
            runner.run_workload("true").expect_success();

            let files = runner.list_cache_files(suffix);
            assert!(!files.is_empty(), "the cache has no file with the suffix `{suffix}`");
            for file in files {
                corrupt_file(&file, corruption);
            }

            // One case launches with unchanged remotes. The other two fetch new commits into the corrupt mirrors.
            if corruption != Corruption::Emptied {
                for upstream in [&lib, app] {
                    upstream.commit_files(&[("b", &label)]);
                }
            }

            let run = runner.start_run();
            run.assert_import_is_current("lib", &lib);
            let head_commit = run.run_shell("git fsck --no-dangling; git fetch -q; git rev-parse HEAD");
            assert_eq!(head_commit.expect_success(), app.get_head_commit(), "{label}");
        }
    }
}

#[test]
fn killed_fetch_does_not_block_next_fetch() {
    let runner = HostRunner::new();
    let server = GitServer::start_http(LOOPBACK);
    let lib = server.get_or_create_repo("lib");
    lib.begin_commit().with_file("a", generate_random_bytes(1, 2_000_000)).commit();
    runner.add_import_from_url("lib", &server.get_repo_url("lib"));

    server.update_config(|config| config.pack_mode = PackMode::Stalled);
    let mut child = runner.build_command(&[], "true").stdin(Stdio::null()).spawn().unwrap();
    wait_until("a partial pack in the cache", || {
        let files = runner.list_cache_files("");
        files.iter().any(|file| fs::metadata(file).is_ok_and(|metadata| metadata.len() > 500_000))
    });
    child.kill().unwrap();
    child.wait().unwrap();

    server.update_config(|config| config.pack_mode = PackMode::Complete);
    runner.start_run().assert_import_is_current("lib", &lib);
}

#[test]
fn import_target_is_fetched_shallow_then_incrementally() {
    let runner = HostRunner::new();
    let lib = runner.create_import("lib");
    lib.begin_commit().with_file("removed", generate_random_bytes(1, 1_000_000)).commit();
    lib.begin_commit().with_removed_path("removed").with_file("kept", generate_random_bytes(2, 300_000)).commit();

    for round in 0..3 {
        lib.commit_files(&[("a", &round.to_string())]);
        runner.run_workload("true").expect_success();
    }

    // The limit allows one copy of `kept` and no copy of `removed`.
    let pack_bytes: u64 = runner.list_cache_files(".pack").iter().map(|pack| fs::metadata(pack).unwrap().len()).sum();
    assert!(pack_bytes < 320_000, "the packs have {pack_bytes} bytes");
}

#[test]
fn pack_with_object_over_in_memory_limit_is_fetched() {
    let runner = HostRunner::new();
    let lib = runner.create_import("lib");
    lib.begin_commit().with_file("huge", vec![7; 40 << 20]).commit();
    runner.app_upstream.run_git(&["config", "core.compression", "0"]);
    runner.app_upstream.begin_commit().with_file("huge", generate_random_bytes(1, 40 << 20)).commit();

    let run = runner.start_run();

    run.assert_import_is_current("lib", &lib);
    run.run_shell("git fsck; git diff-files --quiet").expect_success();
}

#[test]
fn mirrors_are_repacked_after_many_fetches() {
    let mut runner = HostRunner::new();
    runner.add_flag("--maintenance-interval=0");
    let lib = runner.create_import("lib");

    for round in 0..16 {
        for upstream in [&lib, &runner.app_upstream] {
            upstream.commit_files(&[("a", &round.to_string())]);
        }
        let contents = runner.run_workload("git fsck --no-dangling; cat a ../imports/lib/a").expect_success();
        assert_eq!(contents, format!("{round}{round}"));
    }

    let pack_count = runner.list_cache_files(".pack").len();
    assert!(pack_count <= 12, "expected a repack of each mirror after 13 fetches, but found {pack_count} packs");
}

#[test]
fn mirrors_over_cache_budget_are_evicted_and_refetched() {
    let mut runner = HostRunner::new();
    runner.add_flag("--maintenance-interval=0");
    let lib = runner.create_import("lib");
    lib.commit_files(&[("a", "1")]);
    runner.run_workload("true").expect_success();
    assert_ne!(runner.list_cache_files(".pack").len(), 0);

    runner.add_flag("--cache-budget=1");
    runner.run_workload("true").expect_success();

    assert_eq!(runner.list_cache_files(".pack").len(), 0);
    runner.start_run().assert_import_is_current("lib", &lib);
}

#[test]
fn changed_repo_url_uses_separate_mirror() {
    let runner = HostRunner::new();
    runner.run_workload("true").expect_success();
    let old_commit = runner.app_upstream.get_head_commit();

    let other_upstream = Upstream::create_empty();
    other_upstream.commit_files(&[("other", "")]);
    runner.write_repo_manifest("app", json!({"url": other_upstream.path()}));

    assert_eq!(runner.run_workload(&format!("ls; ! git cat-file -e {old_commit}")).expect_success(), "other");
}
