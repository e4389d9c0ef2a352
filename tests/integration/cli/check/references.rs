//! How `vitrine check` validates references between objects, across namespaces and against GitHosts.

use serde_json::json;

use super::fixture::{VALID_SUMMARY, run_check};
use crate::{
    cli::fixture::{
        CliEnvironment, build_history_import_manifest, build_import_manifest, build_repo_manifest,
        build_repo_manifest_with_url, set_namespace,
    },
    support::assert_contains,
};

const PUSH_POLICY_FIELD: &str = "  push: {branches: [agent/*]}\n";

fn build_github_repo_manifest(name: &str, repository: &str) -> String {
    build_repo_manifest_with_url(name, &format!("https://github.com/{repository}"))
}

/// Returns a RunTemplate that is triggered by changes to the Repo `target`.
fn build_run_template_manifest(target: &str) -> String {
    let run_template = json!({
        "apiVersion": "vitrine.dev/v1alpha1",
        "kind": "RunTemplate",
        "metadata": {"name": "tests"},
        "spec": {
            "run": {"template": {"spec": {"containers": [{"name": "main"}]}}},
            "whenChanged": {"name": target},
            "repoSelector": {"matchLabels": {"team": "a"}},
        },
    });
    run_template.to_string()
}

/// Writes a GitHost, three Repos and a RunTemplate to the directory `m`. All are valid in the namespace `team`.
fn create_git_host_project() -> CliEnvironment {
    let cli = CliEnvironment::new();
    let host_add_arguments = "host add main https://github.com --secret bot --allow team \
        --read acme/lib --push-to acme/app --push agent/* --export";
    cli.write_file("m/host.yaml", cli.run_vitrine(host_add_arguments).expect_success());

    let repos = [
        build_github_repo_manifest("app", "acme/app") + PUSH_POLICY_FIELD,
        build_github_repo_manifest("library", "acme/lib"),
        build_github_repo_manifest("linux", "torvalds/linux"),
    ];
    cli.write_file("m/repos.yaml", repos.concat());
    cli.write_file("m/template.json", build_run_template_manifest("library"));
    cli
}

#[test]
fn import_of_repo_in_other_namespace_is_rejected() {
    let manifests = [
        set_namespace(build_repo_manifest("app"), "one"),
        set_namespace(build_repo_manifest("lib"), "two"),
        set_namespace(build_import_manifest("app", "lib"), "one"),
    ];

    assert_contains(&run_check(manifests.concat()).expect_exit_code(1), &["no Repo lib is declared in namespace one"]);
}

#[test]
fn object_without_namespace_joins_only_declared_namespace() {
    let manifests = [
        set_namespace(build_repo_manifest("app"), "one"),
        build_repo_manifest("lib"),
        build_import_manifest("app", "lib"),
    ];

    assert_eq!(run_check(manifests.concat()).expect_success(), VALID_SUMMARY);
}

#[test]
fn repos_within_git_host_access_are_valid() {
    let stdout = create_git_host_project().run_vitrine("check -n team -f m").expect_success();

    assert_contains(&stdout, &["3 Repos", "1 RunTemplate, 1 GitHost"]);
}

#[test]
fn repo_outside_git_host_read_access_is_reported() {
    let cli = create_git_host_project();
    cli.write_file("m/more.yaml", build_github_repo_manifest("payroll", "acme/payroll"));

    let output = cli.run_vitrine("check -n team -f m").expect_exit_code(1);

    assert_contains(&output, &["more.yaml:6: Repo payroll", "read: [acme/payroll]", "found 1 problem"]);
}

#[test]
fn push_policy_outside_git_host_push_access_is_reported() {
    let cli = create_git_host_project();
    cli.write_file("m/more.yaml", build_github_repo_manifest("writable", "acme/lib") + PUSH_POLICY_FIELD);

    let output = cli.run_vitrine("check -n team -f m").expect_exit_code(1);

    assert_contains(&output, &["push.repositories: [", "found 1 problem"]);
}

#[test]
fn history_import_of_repo_with_snapshot_paths_is_reported() {
    let cli = create_git_host_project();
    let partial_repo = build_github_repo_manifest("partial", "acme/lib") + "  snapshot: {paths: [proto]}\n";
    cli.write_file("m/more.yaml", partial_repo + &build_history_import_manifest("app", "partial"));

    let output = cli.run_vitrine("check -n team -f m").expect_exit_code(1);

    assert_contains(&output, &["--history=false", "found 1 problem"]);
}

#[test]
fn run_template_with_undeclared_target_is_reported() {
    let cli = create_git_host_project();
    cli.write_file("m/template.json", build_run_template_manifest("libary"));

    let output = cli.run_vitrine("check -n team -f m").expect_exit_code(1);

    assert_contains(&output, &["did you mean library?", "found 1 problem"]);
}

#[test]
fn check_suggests_correction_for_each_of_300_misspelled_names() {
    let mut manifests = String::new();
    for index in 0..300 {
        manifests += &build_repo_manifest(&format!("service-{index}"));
        manifests += &build_import_manifest("service-0", &format!("sevrice-{index}"));
    }

    let output = run_check(manifests).expect_exit_code(1);

    for index in 0..300 {
        let expected = format!("sevrice-{index} is declared in namespace default; did you mean service-{index}?");
        assert_contains(&output, &[&expected]);
    }
}

#[test]
fn reference_errors_of_different_kinds_and_files_are_all_reported() {
    let cli = create_git_host_project();
    let manifests = [
        build_github_repo_manifest("payroll", "acme/payroll"),
        build_github_repo_manifest("partial", "acme/lib") + PUSH_POLICY_FIELD + "  snapshot: {paths: [proto]}\n",
        build_history_import_manifest("app", "partial"),
    ];
    cli.write_file("m/more.yaml", manifests.concat());
    cli.write_file("m/template.json", build_run_template_manifest("libary"));

    let output = cli.run_vitrine("check -n team -f m").expect_exit_code(1);

    assert_contains(&output, &["read: [acme/payroll]", "push.repositories: [", "--history=false"]);
    assert_contains(&output, &["did you mean library?", "found 4 problems"]);
}
