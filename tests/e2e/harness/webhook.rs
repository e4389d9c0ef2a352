//! A mutating admission webhook for one namespace. It changes pods and Jobs as service meshes, Vault's injector and
//! Kueue do. A label on each object selects the mutation.

use std::net::SocketAddr;

use axum::{Router, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    IDLE_SCRIPT, NODE_IP, Namespace, RunBuilder, cluster::run_kubectl, expect_str, get_array_items,
    manifests::build_restricted_container,
};
use crate::support::{CertificateAuthority, ClientAuth, ReservedPort, ServerHandle, wait_until};

const MUTATION_LABEL: &str = "vitrine.dev/test-mutation";

/// A change that the webhook makes. The serialized name is the value of `MUTATION_LABEL`.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mutation {
    NoChange,
    /// Sets the Job's `spec.suspend`, as Kueue does.
    SuspendJob,
    /// Prepends an init container and a native sidecar to the pod's init containers, as a service mesh does.
    InjectMesh,
    /// Inserts a proxy container before the workload's container.
    PrependProxy,
    /// Inserts a proxy container after the workload's container.
    AppendProxy,
    /// Simulates Kata Containers, which resolves a `subPath` of an emptyDir on the host, where the volume is empty.
    EmptySubPaths,
    /// Replaces Vitrine's binary in the init containers with the one in the ConfigMap [`Webhook::BINARY_CONFIG_MAP`].
    ReplaceBinary,
}

impl RunBuilder<'_> {
    /// Labels the Run and its pod template, so that the namespace's [`Webhook`] applies `mutation`.
    pub fn with_webhook_mutation(self, mutation: Mutation) -> Self {
        let labels = json!({MUTATION_LABEL: mutation});
        self.with_patch("/metadata", json!({"labels": labels}))
            .with_patch("/spec/template", json!({"metadata": {"labels": labels}}))
    }
}

/// The webhook's server and its MutatingWebhookConfiguration. Both are removed on drop.
pub struct Webhook {
    configuration_name: String,
    _server: ServerHandle,
    _port: ReservedPort,
}

impl Webhook {
    pub const BINARY_CONFIG_MAP: &str = "replacement-binary";

    /// Registers the webhook for `ns`, and waits until the API server calls the webhook.
    pub fn install(ns: &Namespace) -> Self {
        let authority = CertificateAuthority::generate();
        let port = ReservedPort::reserve(SocketAddr::new(NODE_IP, 0));
        let router = Router::new().route("/", post(handle_admission_review));
        let server = ServerHandle::start(&port, Some(authority.build_server_config(NODE_IP, ClientAuth::None)), router);

        ns.apply_objects(&[json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "MutatingWebhookConfiguration",
            "metadata": {"name": ns.name},
            "webhooks": [{
                "name": "test.vitrine.dev",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {
                    "url": format!("https://{}/", port.address()),
                    "caBundle": BASE64_STANDARD.encode(authority.to_pem()),
                },
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name}},
                "rules": [{
                    "operations": ["CREATE"],
                    "apiGroups": ["", "batch"],
                    "apiVersions": ["v1"],
                    "resources": ["pods", "jobs"],
                }],
            }],
        })]);
        wait_until_active(ns);

        Self { configuration_name: ns.name.clone(), _server: server, _port: port }
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        _ = run_kubectl(&["delete", "mutatingwebhookconfiguration", &self.configuration_name]);
    }
}

/// Waits until a server-side dry run of a Job's creation returns the mutated Job.
fn wait_until_active(ns: &Namespace) {
    let pod_template =
        ns.build_run("probe", "unused").with_pod_spec(json!({"restartPolicy": "Never"})).into_pod_template();
    let probe_jobs = [json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "probe", "labels": {MUTATION_LABEL: Mutation::SuspendJob}},
        "spec": {"template": pod_template},
    })];

    wait_until("the API server to call the webhook", || {
        let args = ["create", "--dry-run=server", "-ojsonpath={.spec.suspend}"];
        ns.run_kubectl_with_objects(&args, &probe_jobs).stdout == "true"
    });
}

async fn handle_admission_review(body: String) -> ([(&'static str, &'static str); 1], String) {
    let mut review: Value = serde_json::from_str(&body).unwrap();
    let request = review["request"].take();

    let patch = BASE64_STANDARD.encode(json!(build_json_patch(&request["object"])).to_string());
    review["response"] = json!({"uid": request["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    ([("content-type", "application/json")], review.to_string())
}

/// Returns the JSON Patch operations for the mutation that the label of `object` selects.
fn build_json_patch(object: &Value) -> Vec<Value> {
    let mutation = Mutation::deserialize(&object["metadata"]["labels"][MUTATION_LABEL]).unwrap_or(Mutation::NoChange);
    let mut proxy = build_restricted_container("proxy", IDLE_SCRIPT);

    match (expect_str(&object["kind"]), mutation) {
        ("Job", Mutation::SuspendJob) => vec![build_add_operation("/spec/suspend", json!(true))],
        ("Pod", Mutation::InjectMesh) => {
            proxy["restartPolicy"] = json!("Always");
            vec![
                build_add_operation("/spec/initContainers/0", proxy),
                build_add_operation("/spec/initContainers/0", build_restricted_container("mesh-init", "true")),
            ]
        }
        ("Pod", Mutation::PrependProxy) => vec![build_add_operation("/spec/containers/0", proxy)],
        ("Pod", Mutation::AppendProxy) => vec![build_add_operation("/spec/containers/-", proxy)],
        ("Pod", Mutation::EmptySubPaths) => build_empty_sub_path_patch(object),
        ("Pod", Mutation::ReplaceBinary) => build_binary_replacement_patch(object),
        _ => Vec::new(),
    }
}

fn build_add_operation(path: &str, value: Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

/// Redirects every volume mount of `pod` that has a `subPath` to a new, empty volume.
fn build_empty_sub_path_patch(pod: &Value) -> Vec<Value> {
    let mut spec = pod["spec"].clone();
    for field in ["initContainers", "containers"] {
        for container in spec[field].as_array_mut().unwrap() {
            for mount in container["volumeMounts"].as_array_mut().unwrap() {
                if mount["subPath"].is_string() {
                    mount["name"] = json!("on-host");
                }
            }
        }
    }

    vec![
        build_add_operation("/spec", spec),
        build_add_operation("/spec/volumes/-", json!({"name": "on-host", "emptyDir": {}})),
    ]
}

/// Mounts the ConfigMap [`Webhook::BINARY_CONFIG_MAP`] at `/usr/local/bin` in every init container of `pod`.
fn build_binary_replacement_patch(pod: &Value) -> Vec<Value> {
    let name = Webhook::BINARY_CONFIG_MAP;
    let mut operations = Vec::new();

    for index in 0..get_array_items(&pod["spec"]["initContainers"]).len() {
        let mount = json!({"name": name, "mountPath": "/usr/local/bin"});
        operations.push(build_add_operation(&format!("/spec/initContainers/{index}/volumeMounts/-"), mount));
    }

    let volume = json!({"name": name, "configMap": {"name": name, "defaultMode": 0o755}});
    operations.push(build_add_operation("/spec/volumes/-", volume));
    operations
}
