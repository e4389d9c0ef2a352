//! Access to the development cluster. The tests refuse to run against any other cluster.
//!
//! Writes use kubectl, as a user's writes do. Reads use an API client, because polling with one kubectl process per
//! read would leave the cluster too little CPU.

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;
use tokio::runtime::Runtime;

use super::{CaptureOutput, CommandOutput, expect_str, get_array_items};

/// The first node's address, at which pods can reach the servers that a test starts.
pub const NODE_IP: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 244, 0, 1));
pub const FIRST_NODE_NAME: &str = "mini";

/// The `namespace` argument that selects cluster-scoped objects, or the objects of all namespaces.
pub const CLUSTER_SCOPE: &str = "";

/// Returns the cluster's state directory. Panics if the environment refers to another cluster than the built-in one.
pub fn get_state_directory() -> &'static Path {
    static STATE_DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
        let directory = PathBuf::from(std::env::var_os("VITRINE_CLUSTER_DIR").unwrap_or_default());
        let uses_own_kubeconfig =
            std::env::var_os("KUBECONFIG").is_some_and(|path| path == directory.join("kubeconfig"));
        assert!(
            uses_own_kubeconfig
                && directory.join(".vitrine-cluster").exists()
                && TcpListener::bind((NODE_IP, 0)).is_ok(),
            "these tests run only on the built-in development cluster; run them through `hack/cluster exec`"
        );
        directory
    });
    &STATE_DIRECTORY
}

/// Returns the state directory of the node `node_name`.
pub fn get_node_directory(node_name: &str) -> PathBuf {
    if node_name == FIRST_NODE_NAME { get_state_directory().into() } else { get_state_directory().join(node_name) }
}

/// Returns the directory in which the first node's kubelet stores the emptyDir volumes of `pod`.
pub fn get_empty_dir_root(pod: &Value) -> PathBuf {
    let pod_uid = expect_str(&pod["metadata"]["uid"]);
    get_state_directory().join("kubelet/pods").join(pod_uid).join("volumes/kubernetes.io~empty-dir")
}

/// Runs `hack/cluster SUBCOMMAND`.
#[track_caller]
pub fn run_subcommand(subcommand: &str) -> CommandOutput {
    build_command(concat!(env!("CARGO_MANIFEST_DIR"), "/hack/cluster")).arg(subcommand).capture_output()
}

/// Returns a command that runs `program` in the project's root directory, with the cluster's `KUBECONFIG`.
pub fn build_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("KUBECONFIG", get_state_directory().join("kubeconfig")).current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

#[track_caller]
pub fn run_kubectl(args: &[&str]) -> CommandOutput {
    build_command("kubectl").args(args).capture_output()
}

/// Sends a GET request for `path` to the API server. Returns the response body, or `None` for HTTP 404.
#[track_caller]
pub fn get_raw_body(path: &str) -> Option<String> {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    static CLIENT: LazyLock<kube::Client> = LazyLock::new(|| RUNTIME.block_on(create_client()));

    let client: &kube::Client = &CLIENT;
    let request = axum::http::Request::get(path).body(Vec::new()).unwrap();
    match RUNTIME.block_on(client.request_text(request)) {
        Ok(body) => Some(body),
        Err(kube::Error::Api(status)) if status.code == 404 => None,
        Err(error) => panic!("GET {path}: {error}"),
    }
}

async fn create_client() -> kube::Client {
    let kubeconfig = kube::config::Kubeconfig::read_from(get_state_directory().join("kubeconfig")).unwrap();
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
    config.try_into().unwrap()
}

fn build_collection_path(namespace: &str, plural: &str) -> String {
    let api_prefix = match plural {
        "repos" | "repoimports" | "runs" | "runtemplates" | "githosts" => "apis/vitrine.dev/v1alpha1",
        "jobs" | "cronjobs" => "apis/batch/v1",
        "leases" => "apis/coordination.k8s.io/v1",
        _ => "api/v1",
    };

    if namespace == CLUSTER_SCOPE {
        format!("/{api_prefix}/{plural}")
    } else {
        format!("/{api_prefix}/namespaces/{namespace}/{plural}")
    }
}

#[track_caller]
pub fn get_object(namespace: &str, plural: &str, name: &str) -> Option<Value> {
    let body = get_raw_body(&format!("{}/{name}", build_collection_path(namespace, plural)))?;
    Some(serde_json::from_str(&body).unwrap())
}

/// Returns the objects that match `label_selector`. An empty selector matches all objects.
#[track_caller]
pub fn list_objects(namespace: &str, plural: &str, label_selector: &str) -> Vec<Value> {
    let path = format!("{}?labelSelector={label_selector}", build_collection_path(namespace, plural));
    let list: Value = serde_json::from_str(&get_raw_body(&path).unwrap()).unwrap();
    get_array_items(&list["items"]).to_vec()
}

pub fn has_csi_volume(pod: &Value) -> bool {
    get_array_items(&pod["spec"]["volumes"]).iter().any(|volume| volume["csi"].is_object())
}

/// Returns true if the first container of `pod` is ready, and `pod` is not being deleted.
pub fn is_pod_serving(pod: &Value) -> bool {
    pod["status"]["containerStatuses"][0]["ready"] == true && pod["metadata"]["deletionTimestamp"].is_null()
}

/// Returns the runtime's id of the first container of `pod`. A restarted container has a new id.
pub fn get_first_container_id(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]["containerID"]
}

/// Returns the status of the container or init container `container_name`.
pub fn find_container_status<'a>(pod: &'a Value, container_name: &str) -> Option<&'a Value> {
    ["containerStatuses", "initContainerStatuses"]
        .into_iter()
        .flat_map(|field| get_array_items(&pod["status"][field]))
        .find(|status| status["name"] == container_name)
}

/// Sends SIGKILL to a container through containerd, because PID 1 ignores a SIGKILL from inside its container.
/// Returns false if the container was not running.
pub fn kill_container(pod: &Value, container_name: &str) -> bool {
    let Some(status) = find_container_status(pod, container_name) else {
        return false;
    };
    if !status["state"]["running"].is_object() {
        return false;
    }

    let container_id = expect_str(&status["containerID"]).trim_start_matches("containerd://");
    let socket_path = get_node_directory(expect_str(&pod["spec"]["nodeName"])).join("containerd.sock");
    build_command("ctr")
        .arg("-a")
        .arg(socket_path)
        .args(["-n", "k8s.io", "tasks", "kill", "-s", "KILL", container_id])
        .capture_output()
        .is_success()
}
