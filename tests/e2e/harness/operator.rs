//! The operator under test: the lock that tests share it with, its deployment, and its pods, logs and metrics.

use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use serde_json::{Value, json};

use super::{
    CaptureOutput, CommandOutput,
    cluster::{self, CLUSTER_SCOPE, get_first_container_id, is_pod_serving},
    get_name,
};
use crate::support::{get_timeout, wait_for, wait_until, wait_until_ok};

pub const NAMESPACE: &str = "vitrine-system";
pub const POD_SELECTOR: &str = "app.kubernetes.io/name=vitrine,app.kubernetes.io/component=operator";

/// The chart's value `nodeCache.enabled`.
#[derive(Clone, Copy, PartialEq)]
pub enum NodeCache {
    Enabled,
    Disabled,
}

/// The installed node cache setting, if all other chart values are known to have their defaults. Otherwise `None`.
static INSTALLED_NODE_CACHE: RwLock<Option<NodeCache>> = RwLock::new(None);

/// A test's access to the operator. Only a test with the exclusive lock may reconfigure or restart the operator.
pub enum OperatorLock {
    Shared(RwLockReadGuard<'static, Option<NodeCache>>),
    Exclusive(RwLockWriteGuard<'static, Option<NodeCache>>),
}

/// Returns the setting that `VITRINE_TEST_NODE_CACHE` selects for the tests that work with either setting.
pub fn get_requested_node_cache() -> NodeCache {
    if std::env::var_os("VITRINE_TEST_NODE_CACHE").is_some() { NodeCache::Enabled } else { NodeCache::Disabled }
}

/// Returns true if a test holds the exclusive lock. Always returns false to a caller that holds a shared lock.
pub(super) fn is_locked_exclusively() -> bool {
    INSTALLED_NODE_CACHE.is_locked_exclusive()
}

impl OperatorLock {
    /// Acquires a shared lock. First deploys the chart, unless it is installed with its defaults and `node_cache`.
    pub(super) fn acquire_shared(node_cache: NodeCache) -> Self {
        // Serializes the check below. Otherwise several tests would decide to deploy, and all wait for the write lock.
        static DEPLOY_CHECK_LOCK: Mutex<()> = Mutex::new(());
        let _check_guard = DEPLOY_CHECK_LOCK.lock();

        let read_guard = INSTALLED_NODE_CACHE.read();
        if *read_guard == Some(node_cache) {
            return Self::Shared(read_guard);
        }
        drop(read_guard);

        let mut write_guard = INSTALLED_NODE_CACHE.write();
        deploy(&json!({"nodeCache": {"enabled": node_cache == NodeCache::Enabled}}));
        *write_guard = Some(node_cache);
        Self::Shared(RwLockWriteGuard::downgrade(write_guard))
    }

    pub(super) fn acquire_exclusive() -> Self {
        let mut write_guard = INSTALLED_NODE_CACHE.write();
        *write_guard = None;
        Self::Exclusive(write_guard)
    }
}

/// Installs or upgrades the chart with `values`, and waits until the rollout is complete and a leader is elected.
#[track_caller]
pub(super) fn deploy(values: &Value) {
    // The chart refuses to remove the CSI driver while a pod of an earlier test has one of its volumes.
    if values["nodeCache"]["enabled"] != true {
        wait_until("the deletion of all pods with a node cache volume", || {
            !cluster::list_objects(CLUSTER_SCOPE, "pods", "").iter().any(cluster::has_csi_volume)
        });
    }

    try_deploy(values).expect_success();
    wait_for_replicas(values["replicas"].as_u64().unwrap_or(1) as usize);
}

/// Runs `hack/deploy` with `values`.
#[track_caller]
pub fn try_deploy(values: &Value) -> CommandOutput {
    let timeout_flag = format!("--timeout={}s", get_timeout().as_secs());
    cluster::build_command(concat!(env!("CARGO_MANIFEST_DIR"), "/hack/deploy"))
        .args([&timeout_flag, "--values=-"])
        .capture_output_with_stdin(values.to_string().as_bytes())
}

/// Runs `helm uninstall` for the chart.
#[track_caller]
pub fn try_uninstall() -> CommandOutput {
    cluster::build_command("helm")
        .args(["uninstall", "vitrine", "-n", NAMESPACE, "--wait", "--timeout=2m"])
        .capture_output()
}

/// Runs kubectl in the operator's namespace.
#[track_caller]
pub fn run_kubectl(args: &[&str]) -> CommandOutput {
    cluster::run_kubectl(&[&["-n", NAMESPACE], args].concat())
}

/// Scales the operator's Deployment, without waiting for its pods.
#[track_caller]
pub fn set_replicas(replica_count: usize) {
    run_kubectl(&["scale", "deployment/vitrine", &format!("--replicas={replica_count}")]).expect_success();
}

/// Scales the operator's Deployment to 0 replicas, and waits until its pods are deleted.
#[track_caller]
pub fn stop_all_replicas() {
    set_replicas(0);
    wait_until("the deletion of the operator's pods", || list_pods().is_empty());
}

/// Waits until the operator has exactly `replica_count` pods, all of them are ready, and one is the leader.
#[track_caller]
pub fn wait_for_replicas(replica_count: usize) {
    wait_until_ok(&format!("exactly {replica_count} ready operator pods"), || {
        let pods = list_pods();
        if pods.len() == replica_count && pods.iter().all(is_pod_serving) {
            Ok(())
        } else {
            Err(run_kubectl(&["get", "pods"]))
        }
    });
    wait_for_leader();
}

pub fn list_pods() -> Vec<Value> {
    cluster::list_objects(NAMESPACE, "pods", POD_SELECTOR)
}

pub fn get_lease_spec() -> Value {
    cluster::get_object(NAMESPACE, "leases", "vitrine").unwrap_or_default()["spec"].take()
}

/// Waits until a ready pod holds the Lease, and returns that pod.
#[track_caller]
pub fn wait_for_leader() -> Value {
    wait_for("a ready operator pod to hold the Lease", || {
        let holder_name = get_lease_spec()["holderIdentity"].take();
        list_pods().into_iter().find(|pod| pod["metadata"]["name"] == holder_name && is_pod_serving(pod))
    })
}

/// Kills the leader's container. Also deletes its pod, so that the kubelet's restart backoff delays no later test.
#[track_caller]
pub fn kill_leader() {
    let leader = wait_for_leader();
    assert!(cluster::kill_container(&leader, "operator"));
    run_kubectl(&["delete", "pod", get_name(&leader), "--now"]).expect_success();
}

/// Returns the logs of all the operator's pods.
pub fn get_logs() -> String {
    run_kubectl(&["logs", "--selector", POD_SELECTOR, "--tail=-1"]).stdout
}

/// Runs `script` in the leader's container, asserts that `script` succeeds, and returns its stdout.
#[track_caller]
pub fn run_shell(script: &str) -> String {
    let leader = wait_for_leader();
    run_kubectl(&["exec", get_name(&leader), "--", "sh", "-ec", script]).expect_success()
}

/// Returns the API server path that proxies to the metrics endpoint of the operator pod `pod`.
pub fn build_metrics_path(pod: &Value) -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/pods/{}:8080/proxy/metrics", get_name(pod))
}

/// Returns the leader's metrics in the Prometheus text format.
pub fn get_metrics() -> String {
    cluster::get_raw_body(&build_metrics_path(&wait_for_leader())).unwrap()
}

/// Returns the leader's value of `series`, such as `vitrine_fetches_total{result="fetched"}`.
pub fn get_metric(series: &str) -> Option<f64> {
    get_metrics().lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

/// Kills and restarts the first node's kubelet, container runtime and pods. Waits until the operator is ready again.
#[track_caller]
pub fn restart_node() {
    let old_leader = wait_for_leader();
    cluster::run_subcommand("restart-node").expect_success();

    let is_restarted = |pod: &Value| get_first_container_id(pod) != get_first_container_id(&old_leader);
    wait_until("the operator to restart", || list_pods().iter().any(|pod| is_pod_serving(pod) && is_restarted(pod)));
}
