//! Inspects the node cache's CSI driver: its pod, its log, and its layers and mounts on the node.

use std::{fs, path::PathBuf};

use serde_json::Value;

use super::{
    cluster::{self, FIRST_NODE_NAME},
    get_name,
    node::{enter_first_node, enter_node},
    operator,
};
use crate::support::{decode_output, run_checked, wait_for};

const POD_SELECTOR: &str = "app.kubernetes.io/component=node-cache";

/// What the driver downloaded from the operator for one tree.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TreeFetch {
    /// All files of the tree.
    Full,
    /// Only the difference from a cached tree.
    Diff,
}

pub fn get_cache_directory() -> PathBuf {
    cluster::get_state_directory().join("node-cache/v1")
}

/// Waits until the driver's pod on the first node is ready, and returns that pod.
#[track_caller]
pub fn wait_for_pod() -> Value {
    wait_for_pod_on(FIRST_NODE_NAME)
}

#[track_caller]
fn wait_for_pod_on(node_name: &str) -> Value {
    wait_for(&format!("a ready driver pod on node {node_name}"), || {
        let pods = cluster::list_objects(operator::NAMESPACE, "pods", POD_SELECTOR);
        pods.into_iter().find(|pod| cluster::is_pod_serving(pod) && pod["spec"]["nodeName"] == node_name)
    })
}

/// Kills the driver's container in `pod`. Also deletes `pod`, so that the kubelet's restart backoff causes no delay.
#[track_caller]
pub fn kill_pod(pod: &Value) {
    assert!(cluster::kill_container(pod, "driver"));
    operator::run_kubectl(&["delete", "pod", get_name(pod), "--now"]).expect_success();
}

/// Like [`list_fetches_on`], for the first node.
pub fn list_fetches(namespace: &str, repo_name: &str) -> Vec<TreeFetch> {
    list_fetches_on(FIRST_NODE_NAME, namespace, repo_name)
}

/// Returns the fetches of trees of the Repo `repo_name` that the driver on `node_name` has logged, oldest first.
pub fn list_fetches_on(node_name: &str, namespace: &str, repo_name: &str) -> Vec<TreeFetch> {
    let pod = wait_for_pod_on(node_name);
    let log = operator::run_kubectl(&["logs", get_name(&pod)]).expect_success();

    log.lines()
        .map(|line| serde_json::from_str::<Value>(line).expect(line))
        .filter(|entry| entry["namespace"] == namespace && entry["repo"] == repo_name)
        .map(|entry| if entry["whole"] == true { TreeFetch::Full } else { TreeFetch::Diff })
        .collect()
}

/// Returns the content of each layer's metadata file on the first node. An incomplete layer has no such file.
fn read_layer_metadata() -> Vec<Option<String>> {
    let is_layer = |entry: &fs::DirEntry| u64::from_str_radix(entry.file_name().to_str().unwrap(), 16).is_ok();

    fs::read_dir(get_cache_directory())
        .unwrap()
        .flatten()
        .filter(is_layer)
        .map(|entry| fs::read_to_string(entry.path().with_extension("json")).ok())
        .collect()
}

/// Returns the number of layers on the first node that are not completely written.
pub fn count_incomplete_layers() -> usize {
    read_layer_metadata().iter().filter(|metadata| metadata.is_none()).count()
}

/// Returns true if the first node has a complete layer for `commit`.
pub fn has_tree(commit: &str) -> bool {
    read_layer_metadata().iter().flatten().any(|metadata| metadata.contains(commit))
}

/// Returns true if the node `node_name` has a complete layer for `commit`.
pub fn has_tree_on(node_name: &str, commit: &str) -> bool {
    enter_node(node_name)
        .args(["sh", "-c", r#"grep --quiet --no-messages "$0" "$1"/*.json"#, commit])
        .arg(get_cache_directory())
        .status()
        .unwrap()
        .success()
}

/// Returns the mount points of the driver's volumes on the first node.
pub fn list_mount_points() -> Vec<String> {
    let mount_table = decode_output(&run_checked(enter_first_node().args(["cat", "/proc/1/mounts"]), b""));
    mount_table.lines().filter_map(|line| line.strip_prefix("vitrine ")?.split(' ').next()).map(str::to_owned).collect()
}
