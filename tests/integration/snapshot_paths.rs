//! `spec.snapshot.paths`: an importer gets only those paths of a repository, and no information about the others.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::{
    harness::HostRunner,
    support::{Gitea, LOOPBACK, Upstream, assert_contains, assert_not_contains, wait_until},
};

const LIST_FILES_SCRIPT: &str = "cd ../imports/lib; find . ! -type d | cut -c3- | LC_ALL=C sort";

fn set_snapshot_paths(runner: &HostRunner, lib: &Upstream, paths: &[&str]) {
    runner.write_repo_manifest("lib", json!({"url": lib.path(), "snapshot": {"paths": paths}}));
}

/// Creates the import `lib`, whose `snapshot.paths` selects only the files `proto/a` and `docs/api/b`.
fn create_partial_import(runner: &HostRunner) -> Upstream {
    let lib = runner.create_import("lib");
    lib.begin_commit()
        .with_file("proto/a", "1")
        .with_file("docs/api/b", "2")
        .with_file("docs/hidden-1", "")
        .with_file("protocol", "")
        .with_submodule("hidden-2")
        .with_symlink("linked", "docs")
        .commit();

    // This Run caches the full snapshot of the commit, which later Runs must not receive.
    assert_contains(&runner.run_workload(LIST_FILES_SCRIPT).expect_success(), &["docs/hidden-1"]);

    set_snapshot_paths(runner, &lib, &["./proto/", "docs/api", "linked/hidden-1", "absent"]);
    lib
}

/// Returns a runner that imports `lib`, which has only the file `proto/a`, with `paths` as its `snapshot.paths`.
fn create_runner_with_snapshot_paths(paths: &[&str]) -> HostRunner {
    let runner = HostRunner::new();
    let lib = runner.create_import("lib");
    lib.commit_files(&[("proto/a", "1")]);
    set_snapshot_paths(&runner, &lib, paths);
    runner
}

#[test]
fn launch_writes_only_snapshot_paths() {
    let runner = HostRunner::new();
    create_partial_import(&runner);

    let run = runner.start_run();

    assert_eq!(run.run_shell(LIST_FILES_SCRIPT).expect_success(), "docs/api/b\nproto/a");
}

#[test]
fn context_file_lists_missing_paths_separately_from_present_paths() {
    let runner = HostRunner::new();
    create_partial_import(&runner);

    let context = runner.start_run().read_file("AGENTS.md");

    assert_contains(&context, &["is here: `docs/api`, `proto`.", "lists them: `absent`, `linked/hidden-1`."]);
}

#[test]
fn run_and_status_warn_of_missing_path() {
    let output = create_runner_with_snapshot_paths(&["proto", "dcos"]).run_workload("vitrine status");

    assert_contains(&output.stderr, &["the commit lacks `dcos`"]);
    assert_contains(&output.stdout, &["import lib: the commit lacks `dcos`"]);
}

#[test]
fn refresh_updates_missing_paths() {
    let runner = HostRunner::new();
    let lib = create_partial_import(&runner);
    let run = runner.start_run();
    lib.begin_commit().with_file("absent", "").with_removed_path("docs/api").commit();

    run.run_pull_base();

    let state: Value = serde_json::from_str(&run.read_file("run.json")).unwrap();
    assert_eq!(state["imports"][0]["missingPaths"], json!(["docs/api", "linked/hidden-1"]));
}

#[test]
fn refresh_reveals_no_change_outside_snapshot_paths() {
    let runner = HostRunner::new();
    let lib = create_partial_import(&runner);
    let run = runner.start_run();
    lib.begin_commit()
        .with_file("proto/c", "3")
        .with_file("hidden-3", "")
        .with_removed_path("docs/api")
        .with_removed_path("protocol")
        .commit();

    let digest = run.run_shell("vitrine pull-base").expect_success();

    assert_contains(&digest, &["1 added, 0 modified, 1 removed"]);
    assert_eq!(run.run_shell("cd ../imports/lib; find . | sort").expect_success(), ".\n./proto\n./proto/a\n./proto/c");
    for text in [digest, run.read_file("run.json"), run.read_file("AGENTS.md")] {
        assert_not_contains(&text, &["hidden-2", "hidden-3", "protocol"]);
    }
}

#[test]
fn snapshot_paths_do_not_restrict_work_clone() {
    let runner = HostRunner::new();
    runner.app_upstream.commit_files(&[("proto/a", "1")]);
    runner.write_repo_manifest("app", json!({"url": runner.app_upstream.path(), "snapshot": {"paths": ["proto"]}}));

    assert_eq!(runner.run_workload("ls; git status --short").expect_success(), "README\nproto");
}

#[test]
fn snapshot_paths_that_match_nothing_refuse_run() {
    let runner = create_runner_with_snapshot_paths(&["porto"]);

    assert_contains(&runner.run_expecting_refusal(), &["import lib", "none of its snapshot.paths (`porto`)"]);
}

#[test]
fn snapshot_path_with_wildcard_refuses_run() {
    let runner = create_runner_with_snapshot_paths(&["proto/*"]);

    assert_contains(&runner.run_expecting_refusal(), &["spec.snapshot.paths.0"]);
}

#[test]
fn history_import_of_repo_with_snapshot_paths_refuses_run() {
    let runner = create_runner_with_snapshot_paths(&["proto"]);
    runner.grant_import_with_history("app", "lib");

    assert_contains(&runner.run_expecting_refusal(), &["HistoryRefused", "--history=false"]);
}

#[test]
fn only_lfs_objects_within_snapshot_paths_are_downloaded() {
    let runner = HostRunner::new();
    let gitea = Gitea::start(LOOPBACK);
    let script = "git lfs track '*.bin' >/dev/null; mkdir in; printf inside >in/a.bin; printf outside >b.bin";
    gitea.create_repo("lib", script);

    let url = gitea.get_repo_url("lib");
    let spec = json!({"url": url, "secretRef": {"name": "git"}, "lfs": true, "snapshot": {"paths": ["in"]}});
    runner.write_repo_manifest("lib", spec);
    runner.write_secret_manifest("git", gitea.build_secret(&url));
    runner.grant_import("app", "lib");

    assert_eq!(runner.run_workload("cd ../imports/lib; ls -A; cat in/a.bin").expect_success(), "in\ninside");

    wait_until("Gitea to log the download", || gitea.count_lfs_downloads() > 0);
    assert_eq!(gitea.count_lfs_downloads(), 1);
}

/// `a` is a string prefix of `ab`, but not a parent directory.
fn generate_path(rng: &mut StdRng) -> String {
    let depth = rng.random_range(1..4);
    let components: Vec<_> = (0..depth).map(|_| *["a", "ab", "b"].choose(rng).unwrap()).collect();
    components.join("/")
}

/// Removes one random path, and writes `content` to four random paths.
fn commit_random_paths(upstream: &Upstream, rng: &mut StdRng, content: &str) {
    let mut builder = upstream.begin_commit().with_removed_path(generate_path(rng));
    for _ in 0..4 {
        builder = builder.with_file(generate_path(rng), content);
    }
    builder.commit();
}

#[test]
fn refreshed_partial_snapshot_matches_git_ls_tree() {
    let mut rng = StdRng::seed_from_u64(14);
    let hash_files_script =
        format!("{LIST_FILES_SCRIPT} | while read path; do echo $path $(git hash-object --stdin <$path); done");

    for _ in 0..6 {
        let runner = HostRunner::new();
        let lib = runner.create_import("lib");
        lib.commit_files(&[("kept", "")]);
        let first_path = generate_path(&mut rng);
        let second_path = generate_path(&mut rng);
        let paths = ["kept", &first_path, &second_path];
        set_snapshot_paths(&runner, &lib, &paths);

        let mut ls_tree_arguments = vec!["ls-tree", "-r", "--format=%(path) %(objectname)", "HEAD", "--"];
        ls_tree_arguments.extend(paths);

        let run = runner.start_run();
        for step in 0..5 {
            commit_random_paths(&lib, &mut rng, &step.to_string());
            run.run_pull_base();

            let actual = run.run_shell(&hash_files_script).expect_success();
            assert_eq!(actual, lib.run_git(&ls_tree_arguments), "{paths:?}");
        }
    }
}
