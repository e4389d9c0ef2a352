//! Runs that the API server accepts, but that the operator cannot deserialize.

use serde_json::json;

use super::{CaptureOutput, Namespace};
use crate::support::wait_until;

/// The innermost string of the deeply nested Run. It represents a secret that the operator must not log.
pub const NESTED_SECRET: &str = "hunter2";

/// Exceeds the recursion limit of `serde_json`, which is 128.
const NESTING_DEPTH: usize = 130;

/// Creates a Run of the Repo `app` whose pod template has `NESTING_DEPTH` levels of nested objects.
pub fn create_deeply_nested_run(ns: &Namespace, name: &str) {
    let nested_json = format!("{}\"{NESTED_SECRET}\"{}", "{\"a\":".repeat(NESTING_DEPTH), "}".repeat(NESTING_DEPTH));
    let manifest = ns.build_run(name, "app").with_pod_spec(json!({"deep": "PLACEHOLDER"})).into_manifest();
    let manifest_text = manifest.to_string().replace("\"PLACEHOLDER\"", &nested_json);

    ns.build_kubectl_command(&["create", "-f", "-"])
        .capture_output_with_stdin(manifest_text.as_bytes())
        .expect_success();
}

/// Waits until the Run is Refused with the reason `Unreadable`. Uses kubectl, since the harness cannot parse the Run.
pub fn wait_until_refused_as_unreadable(ns: &Namespace, run_name: &str) {
    let output_format = "jsonpath={.status.phase} {.status.failure.reason}";
    wait_until(&format!("Run {run_name} to be refused as unreadable"), || {
        ns.run_kubectl(&["get", "run", run_name, "-o", output_format]).stdout == "Refused Unreadable"
    });
}
