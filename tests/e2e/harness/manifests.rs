//! Manifests, manifest patches and workload scripts that do not depend on a test's namespace.

use serde_json::{Value, json};

use super::NODE_IP;

/// The name of the workload's container in a Run that the harness builds.
pub const WORKLOAD_CONTAINER: &str = "agent";

/// A script that sleeps until it receives a signal. It exits with code 0 on SIGUSR1, and with code 143 on SIGTERM.
pub const IDLE_SCRIPT: &str = "trap 'exit 143' TERM; trap 'exit 0' USR1; sleep 86400 & wait";

/// A script that commits a new file in the current directory.
pub const COMMIT_SCRIPT: &str =
    "git add \"$(mktemp -p .)\"; git -c user.name=Agent -c user.email=agent@example.com commit -qm Work";

/// Returns the manifest of a Vitrine resource.
pub fn build_manifest(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "vitrine.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Returns the manifest of the RepoImport `<importer>-<target>`.
pub fn build_repo_import_manifest(importer: &str, target: &str) -> Value {
    let spec = json!({"repoRef": {"name": importer}, "targetRef": {"name": target}});
    build_manifest("RepoImport", &format!("{importer}-{target}"), spec)
}

pub fn build_secret_manifest(name: &str, string_data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": string_data})
}

/// Returns a container that runs `script` and satisfies the `restricted` Pod Security Standard.
pub fn build_restricted_container(name: &str, script: &str) -> Value {
    json!({
        "name": name,
        "image": "localhost/workload:dev",
        "imagePullPolicy": "Never",
        "command": ["sh", "-ec", script],
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    })
}

/// Returns a container patch with `variable_count` environment variables. Each variable consists of 3 JSON values.
pub fn build_env_patch(variable_count: usize) -> Value {
    let env: Vec<_> = (0..variable_count).map(|index| json!({"name": format!("V{index}"), "value": "x"})).collect();
    json!({"env": env})
}

/// Returns a pod spec patch with no DNS search domains, so that the pod cannot resolve the operator's hostname.
pub fn build_broken_dns_patch() -> Value {
    json!({"dnsPolicy": "None", "dnsConfig": {"nameservers": [NODE_IP]}})
}

/// Parses a file of `config/samples`. Replaces Vitrine's image with the development image, and `busybox` with
/// `workload_image`.
pub fn parse_sample_manifests(yaml: &str, workload_image: &str) -> Vec<Value> {
    let yaml = yaml
        .replace(concat!("localhost/vitrine:", env!("CARGO_PKG_VERSION")), "localhost/vitrine:dev")
        .replace("image: busybox", &format!("image: {workload_image}"));
    serde_saphyr::from_multiple(&yaml).unwrap()
}
