//! `vitrine import list` and `vitrine import graph`, reading from manifest files.

use serde_json::json;

use super::fixture::{CliEnvironment, build_import_manifest, build_repo_manifest, set_namespace};
use crate::{harness::CommandOutput, support::assert_contains};

/// Runs `vitrine import <arguments>` on manifests that have a mutual import, a duplicate import, an import whose
/// target is missing, an import whose Repo is missing, and a Repo without imports.
fn run_on_sample_graph(arguments: &str) -> CommandOutput {
    let manifests = [
        build_repo_manifest("app"),
        build_repo_manifest("lib"),
        build_repo_manifest("end"),
        build_import_manifest("app", "lib"),
        build_import_manifest("lib", "app"),
        build_import_manifest("app", "gone"),
        build_import_manifest("old", "lib"),
        build_import_manifest("lib", "app").replace("lib-app", "again"),
    ];

    let cli = CliEnvironment::new();
    cli.write_file("m.yaml", manifests.concat());
    cli.run_vitrine(&format!("import {arguments} -f m.yaml"))
}

#[test]
fn tree_output_is_flat_and_marks_broken_imports() {
    let expected = "\
app
├── gone (broken: TargetNotFound)
└── lib
end
lib
└── app
old (missing)
└── lib (broken: RepoNotFound)";

    assert_eq!(run_on_sample_graph("graph").expect_success(), expected);
}

#[test]
fn tree_output_for_one_name_has_only_its_edges() {
    assert_eq!(run_on_sample_graph("graph gone").expect_success(), "app\n└── gone (broken: TargetNotFound)");
}

#[test]
fn mermaid_output_marks_broken_import() {
    let expected = r#"flowchart LR
  r0["app"]
  r1["gone (missing)"]:::missing
  r2["lib"]
  r0 -. TargetNotFound .-> r1
  r0 --> r2
  r2 --> r0
  classDef missing stroke:red,stroke-dasharray:4"#;

    assert_eq!(run_on_sample_graph("graph app -o mermaid").expect_success(), expected);
}

#[test]
fn dot_output_marks_broken_import() {
    let expected_edges =
        [r#""app" -> "gone" [label="TargetNotFound", color=red"#, r#""app" -> "lib";"#, r#""lib" -> "app";"#];

    assert_contains(&run_on_sample_graph("graph app -o dot").expect_success(), &expected_edges);
}

#[test]
fn json_output_marks_broken_import() {
    let expected = json!([
        {"repo": "app", "target": "gone", "broken": "TargetNotFound"},
        {"repo": "app", "target": "lib"},
        {"repo": "lib", "target": "app"},
    ]);

    assert_eq!(run_on_sample_graph("graph app -o json").expect_json()["imports"], expected);
}

#[test]
fn import_list_filters_by_repo() {
    let expected = "\
REPO   TARGET   STATUS           NAME
app    gone     TargetNotFound   app-gone
app    lib      Granted          app-lib";

    assert_eq!(run_on_sample_graph("list app").expect_success(), expected);
}

#[test]
fn import_list_filters_by_target() {
    let expected = "\
REPO   TARGET   STATUS      NAME
lib    app      Duplicate   lib-app
lib    app      Duplicate   again";

    assert_eq!(run_on_sample_graph("list --target app").expect_success(), expected);
}

#[test]
fn import_list_of_repo_without_imports_is_empty() {
    assert_eq!(run_on_sample_graph("list end -o json").expect_json()["items"], json!([]));
}

#[test]
fn import_list_of_unknown_repo_suggests_name() {
    assert_contains(&run_on_sample_graph("list apq").expect_exit_code(1), &["no Repo apq", "did you mean app?"]);
}

#[test]
fn graph_with_invalid_object_reports_error_and_fails() {
    let cli = CliEnvironment::new();
    cli.write_file("m.yaml", build_repo_manifest("app") + &build_import_manifest("app", "app"));

    let output = cli.run_vitrine("import graph -f m.yaml").expect_exit_code(1);

    assert_contains(&output, &["m.yaml:13: ", "cannot import itself", "left out"]);
}

#[test]
fn graph_of_multiple_namespaces_requires_namespace_flag() {
    let cli = CliEnvironment::new();
    let manifests =
        [set_namespace(build_repo_manifest("app"), "one"), set_namespace(build_repo_manifest("lib"), "two")];
    cli.write_file("m.yaml", manifests.concat());

    assert_contains(&cli.run_vitrine("import graph -f m.yaml").expect_exit_code(1), &["(one, two)", "-n"]);
    assert_eq!(cli.run_vitrine("import graph -f m.yaml -n two").expect_success(), "lib");
}
