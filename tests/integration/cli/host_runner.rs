//! `vitrine run --host`, and `vitrine status` and `vitrine pull-base` on a running host Run.

use super::fixture::{CliEnvironment, build_import_manifest, build_repo_manifest_with_url, run_vitrine};
use crate::{
    harness::{CommandOutput, REFUSED_EXIT_CODE},
    support::{assert_contains, assert_not_contains},
};

const HOST_RUN_ARGUMENTS: &str = "run app --host -f repos.yaml --state-dir state";

/// Returns a Run name that is unique in the default state directory, which all of the user's processes share.
fn generate_run_name() -> String {
    format!("test-{:08x}", rand::random::<u32>())
}

#[test]
fn quiet_host_run_forwards_stdio_and_exit_code() {
    let cli = CliEnvironment::new();
    let _repos = cli.create_app_and_lib_repos();
    let mut command = cli.build_command(&format!("{HOST_RUN_ARGUMENTS} -q -- sh -c"));
    command.arg("cat ../imports/lib/README.md -; exit 7");

    let output = CommandOutput::capture_with_stdin(&mut command, " and stdin");

    assert_eq!(output.exit_code, 7);
    assert_eq!(output.stdout, "lib and stdin");
    assert_eq!(output.stderr, "");
}

#[test]
fn cache_defaults_to_directory_in_home() {
    let cli = CliEnvironment::new();
    let _repos = cli.create_app_and_lib_repos();

    cli.run_vitrine(&format!("{HOST_RUN_ARGUMENTS} -- true")).expect_success();

    assert!(cli.get_path(".cache/vitrine").is_dir());
}

#[test]
fn ref_flag_sets_initial_commit() {
    let cli = CliEnvironment::new();
    let repos = cli.create_app_and_lib_repos();
    let commit = repos.app.begin_commit().with_branch("fix").with_file("fix", "fix").commit();

    let output = cli.run_vitrine(&format!("{HOST_RUN_ARGUMENTS} --ref fix -- git rev-parse HEAD"));

    assert_eq!(output.expect_success(), commit);
}

#[test]
fn refused_run_exits_125_without_starting_workload() {
    let cli = CliEnvironment::new();
    let repos = cli.create_app_and_lib_repos();
    let app = build_repo_manifest_with_url("app", repos.app.path().to_str().unwrap());
    let unreachable_lib = build_repo_manifest_with_url("lib", "absent");
    let import = build_import_manifest("app", "lib");
    let marker_path = cli.get_path("started");

    for (manifests, expected_message) in [
        (format!("{app}{unreachable_lib}{import}"), "import lib"),
        (format!("{app}{import}"), "TargetNotFound"),
        (format!("{app}{}", import.replace("targetRef", "target")), "repos.yaml:13: "),
        (app.replace("{name: app}", "{name: apps}"), "did you mean apps?"),
    ] {
        cli.write_file("repos.yaml", manifests);

        let output = cli.run_vitrine(&format!("{HOST_RUN_ARGUMENTS} -- touch {}", marker_path.display()));

        assert_contains(&output.expect_exit_code(REFUSED_EXIT_CODE), &[expected_message, "refused"]);
        assert!(!marker_path.exists());
    }
}

#[test]
fn status_finds_host_run_in_any_namespace() {
    let cli = CliEnvironment::new();
    let repos = cli.create_app_and_lib_repos();
    let _run = cli.start_host_run("--name r --state-dir state -n team");
    let launch_commit = repos.lib.get_head_commit();
    repos.lib.commit_files(&[("new.txt", "new")]);

    let stdout = cli.run_vitrine("status r --state-dir state").expect_success();

    assert_contains(&stdout, &["Running", "team", &launch_commit[..12]]);
}

#[test]
fn status_with_other_namespace_finds_no_host_run() {
    let cli = CliEnvironment::new();
    let _repos = cli.create_app_and_lib_repos();
    let _run = cli.start_host_run("--name r --state-dir state -n team");

    assert_contains(&cli.run_vitrine("status r --state-dir state -n other").expect_exit_code(1), &["no host Run r"]);
}

#[test]
fn pull_base_refreshes_host_run_by_name() {
    let cli = CliEnvironment::new();
    let repos = cli.create_app_and_lib_repos();
    let _run = cli.start_host_run("--name r --state-dir state -n team");
    let new_commit = repos.lib.commit_files(&[("new.txt", "new")]);

    let digest = cli.run_vitrine("pull-base r --host --state-dir state").expect_success();

    let status = cli.run_vitrine("status r --state-dir state -o json").expect_json();
    assert_eq!(status["imports"][0]["commit"], new_commit);
    assert_contains(&digest, &["import lib", "new.txt"]);
}

#[test]
fn status_inside_run_needs_no_name() {
    let cli = CliEnvironment::new();
    let _repos = cli.create_app_and_lib_repos();

    let status = cli.run_vitrine(&format!("{HOST_RUN_ARGUMENTS} --name r -- vitrine status -o json")).expect_json();

    assert_eq!(status["run"], "r");
}

#[test]
fn pull_base_inside_run_needs_no_name() {
    let cli = CliEnvironment::new();
    let _repos = cli.create_app_and_lib_repos();

    let digest = cli.run_vitrine(&format!("{HOST_RUN_ARGUMENTS} -- vitrine pull-base -o json")).expect_json();

    assert_eq!(digest["base"]["state"], "unchanged");
}

#[test]
fn pull_base_outside_run_requires_name() {
    assert_contains(&run_vitrine("pull-base").expect_exit_code(1), &["not inside a Run"]);
}

#[test]
fn status_prefers_host_run_only_while_it_is_running() {
    let cli = CliEnvironment::new();
    let _repos = cli.create_app_and_lib_repos();
    let name = generate_run_name();
    let run = cli.start_host_run(&format!("--name {name}"));

    let output = cli.run_vitrine(&format!("status {name}"));
    assert_contains(&output.stderr, &["using the host Run"]);
    assert_contains(&output.expect_success(), &["Running"]);

    drop(run);
    assert_contains(&cli.run_vitrine(&format!("status {name}")).expect_exit_code(1), &["cannot choose a cluster"]);
}

#[test]
fn status_with_context_flag_ignores_host_run() {
    let cli = CliEnvironment::new();
    let _repos = cli.create_app_and_lib_repos();
    let name = generate_run_name();
    let _run = cli.start_host_run(&format!("--name {name}"));

    let output = cli.run_vitrine(&format!("status {name} --context prod")).expect_exit_code(1);

    assert_not_contains(&output, &["host Run"]);
}
