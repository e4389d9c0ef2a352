//! The file, line and message that `vitrine check` reports for an invalid object.

use serde_json::json;

use super::fixture::{build_app_and_lib_manifests, build_repo_with_secret, run_check};
use crate::{
    cli::fixture::{CliEnvironment, build_import_manifest, build_repo_manifest, build_repo_manifest_with_url},
    support::{assert_contains, assert_not_contains},
};

/// Asserts that `manifests` has exactly one problem, whose report starts with `m.yaml:<line>: <message>`.
#[track_caller]
fn assert_single_problem(manifests: String, line: usize, message: &str) {
    let output = run_check(manifests).expect_exit_code(1);
    assert_contains(&output, &[&format!("m.yaml:{line}: {message}"), "found 1 problem"]);
}

/// Returns the Repo `app`, with `suffix` appended from line 7.
fn extend_repo_manifest(suffix: &str) -> String {
    build_repo_manifest("app") + suffix
}

/// Returns the Repo `app` and a Run that has `spec_field` on line 14.
fn build_run_with_field(spec_field: &str) -> String {
    extend_repo_manifest(&format!(
        "---
apiVersion: vitrine.dev/v1alpha1
kind: Run
metadata: {{name: r}}
spec:
  repoRef: {{name: app}}
  template: {{spec: {{containers: [{{name: a}}]}}}}
  {spec_field}
"
    ))
}

#[test]
fn unknown_field_is_reported() {
    for (suffix, message) in [
        ("  secretref: {name: x}\n", "Repo app: spec.secretref is not a known field; did you mean secretRef?"),
        ("secretRef: {name: x}\n", "Repo app: secretRef is not a known field"),
    ] {
        assert_single_problem(extend_repo_manifest(suffix), 7, message);
    }
}

#[test]
fn list_item_of_wrong_type_is_reported() {
    let manifests = extend_repo_manifest("  push:\n    branches:\n    - a\n    - 7\n");

    assert_single_problem(manifests, 10, "Repo app: spec.push.branches.1 must be a string");
}

#[test]
fn secret_value_of_wrong_type_is_reported() {
    let manifests = build_repo_with_secret("stringData:\n  githubAppID: 12");

    assert_single_problem(manifests, 13, "Secret git: stringData.githubAppID has the wrong type");
}

#[test]
fn missing_required_field_is_reported() {
    assert_single_problem(
        extend_repo_manifest("  push: {force: true}\n"),
        7,
        "Repo app: spec.push.branches is required",
    );
}

#[test]
fn invalid_name_is_reported() {
    assert_single_problem(build_repo_manifest("App"), 4, "Repo App: metadata.name \"App\" is not a valid name");
}

#[test]
fn unsupported_url_is_reported() {
    for (url, message) in [
        ("git://example.com/x", "Repo app: the URL must be https://"),
        ("../app", "Repo app: spec.url is a local path"),
    ] {
        assert_single_problem(build_repo_manifest_with_url("app", url), 6, message);
    }
}

#[test]
fn self_import_is_reported() {
    let manifests = build_repo_manifest("app") + &build_import_manifest("app", "app");

    assert_single_problem(manifests, 13, "RepoImport app-app: a Repo cannot import itself");
}

#[test]
fn import_of_undeclared_target_is_reported() {
    let manifests = build_app_and_lib_manifests() + &build_import_manifest("app", "lbi");
    let message = "RepoImport app-lbi: no Repo lbi is declared in namespace default; did you mean lib?";

    assert_single_problem(manifests, 26, message);
}

#[test]
fn import_for_undeclared_repo_is_reported() {
    let manifests = build_repo_manifest("lib") + &build_import_manifest("app", "lib");

    assert_single_problem(manifests, 12, "RepoImport app-lib: no Repo app is declared");
}

#[test]
fn conflicting_duplicate_is_reported() {
    let manifests = build_repo_manifest("app") + &build_repo_manifest_with_url("app", "https://example.com/other");

    assert_single_problem(manifests, 10, "Repo app: is declared differently at m.yaml:4");
}

#[test]
fn unknown_kind_is_reported() {
    let manifests = build_app_and_lib_manifests().replace("kind: RepoImport", "kind: RepoImports");

    assert_single_problem(manifests, 15, "kind must be Repo, RepoImport, Run, RunTemplate or GitHost");
}

#[test]
fn wrong_api_version_is_reported() {
    let manifests = build_repo_manifest("app").replace("vitrine.dev", "vitrine.io");

    assert_single_problem(manifests, 2, "apiVersion must be vitrine.dev/v1alpha1");
}

#[test]
fn duplicate_key_or_nul_byte_is_reported_as_syntax_error() {
    for suffix in ["  url: https://example.com/again\n", &format!("\0{}", build_repo_manifest("lib"))] {
        assert_single_problem(extend_repo_manifest(suffix), 7, "not valid YAML or JSON");
    }
}

#[test]
fn invalid_run_field_is_reported() {
    for (spec_field, message) in [
        ("suspend: true", "Run r: spec.suspend needs volume.claim"),
        ("startTimeoutSeconds: 0", "Run r: spec.startTimeoutSeconds must be at least 1"),
        ("volume: {sizeLimit: 10GB}", "Run r: spec.volume.sizeLimit must match"),
        ("expectImports: [lib]", "Run r: no RepoImport lets app read lib"),
    ] {
        assert_single_problem(build_run_with_field(spec_field), 14, message);
    }
}

#[test]
fn problems_of_different_objects_are_all_counted() {
    let manifests = build_repo_manifest("App") + &build_repo_manifest("Lib");

    assert_contains(&run_check(manifests).expect_exit_code(1), &["found 2 problems"]);
}

#[test]
fn json_output_reports_each_list_item_error_with_line() {
    let cli = CliEnvironment::new();
    let manifests = "---
---
kind: List
items:
- apiVersion: vitrine.dev/v1alpha1
  kind: Repo
  metadata: {name: a}
  spec: {}
- apiVersion: vitrine.dev/v1alpha1
  kind: Repo
  metadata: {name: b}
  spec: {}
";
    cli.write_file("m.yaml", manifests);

    let output = cli.run_vitrine("check -f m.yaml -o json");

    let expected_problems = json!([
        {"file": "m.yaml", "line": 8, "message": "Repo a: spec.url is required"},
        {"file": "m.yaml", "line": 12, "message": "Repo b: spec.url is required"},
    ]);
    assert_eq!(output.exit_code, 1);
    assert_eq!(output.parse_json()["problems"], expected_problems);
}

#[test]
fn check_errors_never_contain_tokens() {
    for manifests in [
        build_repo_manifest_with_url("app", "https://robot:hunter2@example.com/app.git"),
        build_repo_manifest_with_url("app", "https://example.com/app.git?token=hunter2"),
        build_repo_manifest_with_url("app", "[https://robot:hunter2@example.com]"),
        build_repo_with_secret("data: {password: hunter2!}"),
        build_repo_with_secret("stringData: hunter2"),
        build_repo_with_secret("stringData: {password: [hunter2]}"),
        build_repo_with_secret("stringData:\n  password: hunter2\n   username: x"),
        build_repo_with_secret("stringData:\n  password: \"hunter2"),
        build_repo_with_secret("stringData:\n  password: *hunter2"),
        build_repo_with_secret("stringData:\n  password: !!int hunter2"),
    ] {
        let output = run_check(manifests).expect_exit_code(1);

        assert_contains(&output, &["m.yaml:"]);
        assert_not_contains(&output, &["hunter2"]);
    }
}
