//! How `vitrine pull-base` refreshes imports, and what its digest reports.

use std::{fs, thread};

use rand::{SeedableRng, rngs::StdRng};

use crate::{
    fixtures::{commit_git_bomb, commit_random_changes},
    harness::{HostRunner, RunningRun, read_file_stamps},
    support::{GitServer, LOOPBACK, PackMode, Upstream, assert_contains, assert_not_contains, generate_random_bytes},
};

#[test]
fn refreshed_import_matches_remote_head_after_random_commits() {
    let runner = HostRunner::new();
    let mut rng = StdRng::seed_from_u64(1);
    let imports = ["one", "two"].map(|name| (name, runner.create_import(name)));
    let run = runner.start_run();

    for round in 0..25 {
        let commit_count = 2 + round % 3;
        for (_, upstream) in imports.iter().cycle().take(commit_count) {
            commit_random_changes(upstream, &mut rng);
        }

        // Every eighth round removes the Run's current commits from the remotes and the mirrors.
        if round % 8 == 7 {
            for (_, upstream) in &imports {
                upstream.begin_commit().with_history_rewrite().with_file("a", round.to_string()).commit();
                upstream.run_git(&["gc", "-q", "--prune=now"]);
            }
            fs::remove_dir_all(runner.get_path("cache")).unwrap();
        }

        run.run_pull_base();
        for (name, upstream) in &imports {
            run.assert_import_is_current(name, upstream);
        }
    }

    let writable_paths = run.run_shell("find ../imports/* ! -type l -perm /222").expect_success();
    assert_eq!(writable_paths, "");
}

#[test]
fn digest_lists_changed_files_with_escaped_names() {
    let runner = HostRunner::new();
    let lib = runner.create_import("lib");
    let old_commit = lib.commit_files(&[("kept", "1"), ("edited", "1"), ("dir/removed", "1")]);
    let stable_commit = runner.create_import("stable").commit_files(&[("a", "1")]);
    let app_commit = runner.app_upstream.get_head_commit();
    let run = runner.start_run();
    let new_commit =
        lib.begin_commit().with_file("edited", "2").with_file("\x1b[2J\n`new`", "").with_removed_path("dir").commit();

    let digest = run.run_shell("vitrine pull-base").expect_success();

    let expected_lines = [
        &format!("base: unchanged; work/ already has `main` at {app_commit:.12}"),
        &format!("import lib: {old_commit:.12} -> {new_commit:.12} (1 added, 1 modified, 1 removed)"),
        r"  A `\u{1b}[2J\n\x60new\x60`",
        "  D `dir/removed`",
        "  M `edited`",
        &format!("import stable: unchanged at {stable_commit:.12}"),
    ];
    assert_eq!(digest, expected_lines.join("\n"));
    assert_eq!(run.read_file("DIGEST.md"), digest + "\n");
}

#[test]
fn refresh_without_changes_writes_nothing() {
    let runner = HostRunner::new();
    let lib = runner.create_import("lib");
    lib.commit_files(&[("a", "1")]);
    let run = runner.start_run();
    lib.commit_files(&[("a", "2")]);

    // The first refresh applies the change, and the second rewrites the digest to report no change.
    run.run_pull_base();
    run.run_pull_base();
    let stamps_before = read_file_stamps(&run.run_dir);

    assert_eq!(run.run_pull_base()["imports"][0]["state"], "unchanged");
    assert_eq!(read_file_stamps(&run.run_dir), stamps_before);
}

#[test]
fn digest_file_is_truncated_and_json_lists_all_changes() {
    let runner = HostRunner::new();
    let lib = runner.create_import("lib");
    let run = runner.start_run();

    let long_directory = "long".repeat(60);
    let mut builder = lib.begin_commit();
    for index in 0..3000 {
        builder = builder.with_file(format!("{long_directory}/{index}"), "");
    }
    builder.commit();

    let digest = run.run_pull_base();

    assert_eq!(digest["imports"][0]["changes"].as_array().unwrap().len(), 3000);
    let digest_file = run.read_file("DIGEST.md");
    assert!(digest_file.len() < 4000, "DIGEST.md has {} bytes", digest_file.len());
    assert_contains(&digest_file, &["3000 added", "and 2980 more"]);
}

/// A Run with two imports that have both changed since the launch. `flaky` is on `server`, and `lib` is local.
struct FlakyImportFixture {
    run: RunningRun,
    server: GitServer,
    flaky: Upstream,
    flaky_launch_commit: String,
    lib: Upstream,
    _runner: HostRunner,
}

impl FlakyImportFixture {
    fn start() -> Self {
        let runner = HostRunner::new();
        let lib = runner.create_import("lib");
        let server = GitServer::start_http(LOOPBACK);
        let flaky = server.get_or_create_repo("flaky");
        let flaky_launch_commit = flaky.commit_files(&[("a", "1")]);
        runner.add_import_from_url("flaky", &server.get_repo_url("flaky"));

        let run = runner.start_run();
        flaky.begin_commit().with_file("a", generate_random_bytes(1, 200_000)).commit();
        lib.commit_files(&[("a", "1")]);
        Self { run, server, flaky, flaky_launch_commit, lib, _runner: runner }
    }

    /// Asserts that a refresh updates `lib`, while `flaky` fails with `expected_reason` and keeps its files.
    #[track_caller]
    fn assert_refresh_fails_only_for_flaky(&self, expected_reason: &str) {
        let digest = self.run.run_pull_base();
        assert_eq!(digest["imports"][0]["state"], "stale");
        assert_eq!(digest["imports"][0]["failure"]["reason"], expected_reason);

        self.flaky.assert_snapshot(&self.flaky_launch_commit, &self.run.get_import_path("flaky"));
        assert_contains(&self.run.read_file("AGENTS.md"), &[&self.flaky_launch_commit, "The last refresh failed"]);
        self.run.assert_import_is_current("lib", &self.lib);
    }
}

#[test]
fn truncated_pack_leaves_only_that_import_stale() {
    let fixture = FlakyImportFixture::start();

    fixture.server.update_config(|config| config.pack_mode = PackMode::Truncated);

    fixture.assert_refresh_fails_only_for_flaky("RemoteError");
}

#[test]
fn unreachable_remote_leaves_only_that_import_stale() {
    let fixture = FlakyImportFixture::start();

    fixture.server.stop_listening();

    fixture.assert_refresh_fails_only_for_flaky("RemoteUnreachable");
}

#[test]
fn stale_import_is_refreshed_after_remote_recovers() {
    let fixture = FlakyImportFixture::start();
    fixture.server.update_config(|config| config.pack_mode = PackMode::Truncated);
    fixture.assert_refresh_fails_only_for_flaky("RemoteError");
    fixture.server.stop_listening();
    fixture.assert_refresh_fails_only_for_flaky("RemoteUnreachable");

    fixture.server.start_listening();
    fixture.server.update_config(|config| config.pack_mode = PackMode::Complete);
    fixture.run.run_pull_base();

    fixture.run.assert_import_is_current("flaky", &fixture.flaky);
    assert_not_contains(&fixture.run.read_file("AGENTS.md"), &["failed"]);
}

#[test]
fn refresh_of_import_over_file_limit_reports_limit_exceeded() {
    let runner = HostRunner::new();
    let lib = runner.create_import("lib");
    lib.commit_files(&[("a", "1")]);
    let run = runner.start_run();

    commit_git_bomb(&lib, 9, b"x");

    assert_eq!(run.run_pull_base()["imports"][0]["failure"]["reason"], "LimitExceeded");
}

#[test]
fn concurrent_refreshes_apply_update_once() {
    let runner = HostRunner::new();
    let mut rng = StdRng::seed_from_u64(2);
    let lib = runner.create_import("lib");
    let run = runner.start_run();

    for round in 0..4 {
        commit_random_changes(&lib, &mut rng);
        runner.app_upstream.commit_files(&[("base", &round.to_string())]);

        let digests = thread::scope(|scope| {
            let handles: [_; 4] = std::array::from_fn(|_| scope.spawn(|| run.run_pull_base()));
            handles.map(|handle| handle.join().unwrap())
        });

        assert_eq!(digests.iter().filter(|digest| digest["imports"][0]["state"] == "updated").count(), 1);
        assert_eq!(digests.iter().filter(|digest| digest["base"]["state"] == "merged").count(), 1);
        run.assert_import_is_current("lib", &lib);
    }
}
