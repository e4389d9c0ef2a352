//! `vitrine check` applies the operator's size limits to Runs and RunTemplates.

use serde_json::{Value, json};

use super::fixture::run_check;
use crate::{cli::fixture::build_repo_manifest, harness::CommandOutput, support::assert_contains};

fn build_run_manifest(containers: Value) -> Value {
    let spec = json!({"repoRef": {"name": "app"}, "template": {"spec": {"containers": containers}}});
    json!({"apiVersion": "vitrine.dev/v1alpha1", "kind": "Run", "metadata": {"name": "large"}, "spec": spec})
}

fn run_check_with_repo(object: &Value) -> CommandOutput {
    run_check(format!("{}---\n{object}\n", build_repo_manifest("app")))
}

#[test]
fn run_within_size_limits_is_valid() {
    let run = build_run_manifest(json!([{"name": "main", "args": ["x".repeat(250_000)]}]));

    run_check_with_repo(&run).expect_success();
}

#[test]
fn run_or_template_over_size_limit_is_reported() {
    for (containers, expected_message) in [
        (json!([{"args": ["x".repeat(270_000)]}]), "bytes of keys and strings, which exceeds the limit of 262144"),
        (json!([{"args": vec![""; 10_000]}]), "JSON values, which exceeds the limit of 10000"),
        (json!(vec![json!({}); 65]), "template.spec has 65 containers, which exceeds the limit of 64"),
    ] {
        let run = build_run_manifest(containers);
        let mut run_template = run.clone();
        run_template["kind"] = json!("RunTemplate");
        run_template["spec"] = json!({"run": run["spec"]});

        for object in [run, run_template] {
            let output = run_check_with_repo(&object);
            assert_eq!(output.exit_code, 1);
            assert_contains(&output.stdout, &[expected_message]);
        }
    }
}

#[test]
fn oversized_labels_are_reported() {
    let mut run = build_run_manifest(json!([{"name": "main"}]));
    run["metadata"]["labels"] = (0..1000).map(|index| (format!("l{index}"), "")).collect();

    assert_contains(&run_check_with_repo(&run).stdout, &["metadata.labels has 1001 JSON values"]);
}
