//! The cluster's nodes: runs commands in a node's namespaces, and adds a second node for fault injection.

use std::marker::PhantomData;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::{
    Namespace,
    cluster::{self, CLUSTER_SCOPE, FIRST_NODE_NAME, run_kubectl},
    get_condition, operator,
};
use crate::support::{decode_output, run_checked, wait_until_ok};

/// Like [`enter_node`], for the first node.
pub fn enter_first_node() -> Command {
    enter_node(FIRST_NODE_NAME)
}

/// Returns an `nsenter` command for the mount and PID namespaces of the node `node_name`.
pub fn enter_node(node_name: &str) -> Command {
    let mut nsenter = Command::new("nsenter");
    nsenter.args(["--target", &get_init_pid(node_name), "--mount", "--pid", "--"]);
    nsenter
}

/// Kills the first node's kubelet, and waits until the new kubelet is serving. Containers keep running.
#[track_caller]
pub fn restart_kubelet() {
    assert!(operator::is_locked_exclusively(), "restart_kubelet requires the exclusive operator lock");
    cluster::run_subcommand("restart-kubelet").expect_success();
}

/// Returns the PID, as the test sees it, of the process that is PID 1 on the node `node_name`.
fn get_init_pid(node_name: &str) -> String {
    let pid_file = cluster::get_node_directory(node_name).join("pid");
    let parent_pid = decode_output(&std::fs::read(pid_file).unwrap());
    decode_output(&run_checked(Command::new("pgrep").args(["-P", &parent_pid]), b""))
}

/// A second node, which is removed on drop with its Node object, its pods and its disk.
///
/// The node has a `PreferNoSchedule` taint, so it gets only pods that select it or cannot run on the first node.
/// The kubelet's directory and the node cache share a 2 GiB ext4 disk, with the default eviction thresholds.
pub struct SecondNode<'a> {
    /// The node must be removed before the namespace releases the exclusive operator lock.
    namespace: PhantomData<&'a Namespace>,
}

impl<'a> SecondNode<'a> {
    pub const NAME: &'static str = "mini-2";

    /// Adds the node and waits until it is ready. `_ns` must come from [`Namespace::new_exclusive`].
    #[track_caller]
    pub fn add(_ns: &'a Namespace) -> Self {
        assert!(operator::is_locked_exclusively(), "SecondNode::add requires the exclusive operator lock");

        // The node may still exist if an earlier test run was interrupted.
        if cluster::get_object(CLUSTER_SCOPE, "nodes", Self::NAME).is_some() {
            cluster::run_subcommand("remove-node").expect_success();
        }

        let node = Self { namespace: PhantomData };
        node.power_on();
        node
    }

    /// Returns the toleration with which the scheduler treats both nodes equally.
    pub fn get_toleration() -> Value {
        json!({"key": "vitrine.dev/second-node", "operator": "Exists"})
    }

    /// Returns a pod spec patch that requires this node.
    pub fn build_node_selector_patch(&self) -> Value {
        json!({"nodeSelector": {"kubernetes.io/hostname": Self::NAME}})
    }

    /// Returns a pod spec patch that selects this node while it is schedulable, and the first node otherwise.
    pub fn build_preferred_affinity_patch(&self) -> Value {
        let requirement = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [Self::NAME]});
        let preference = json!({"weight": 100, "preference": {"matchExpressions": [requirement]}});
        json!({
            "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}},
            "tolerations": [Self::get_toleration()],
        })
    }

    /// Like [`Self::build_preferred_affinity_patch`], but the pod is deleted as soon as the node is marked unreachable.
    /// Kubernetes marks a node about 50 s after its last heartbeat, and by default deletes its pods 300 s later.
    pub fn build_fast_failover_patch(&self) -> Value {
        let mut patch = self.build_preferred_affinity_patch();
        let toleration = json!({
            "key": "node.kubernetes.io/unreachable",
            "operator": "Exists",
            "effect": "NoExecute",
            "tolerationSeconds": 0,
        });
        patch["tolerations"].as_array_mut().unwrap().push(toleration);
        patch
    }

    /// Cordons the node, evicts its pods, and waits until the pods are deleted.
    #[track_caller]
    pub fn drain(&self) {
        cluster::run_subcommand("drain-node").expect_success();
    }

    #[track_caller]
    pub fn uncordon(&self) {
        run_kubectl(&["uncordon", Self::NAME]).expect_success();
    }

    /// Drops all traffic to and from the node. Its processes keep running.
    #[track_caller]
    pub fn disconnect(&self) {
        cluster::run_subcommand("disconnect-node").expect_success();
    }

    #[track_caller]
    pub fn reconnect(&self) {
        cluster::run_subcommand("reconnect-node").expect_success();
    }

    /// Simulates a power loss. The Node object, its Pod objects and its disk remain.
    #[track_caller]
    pub fn kill(&self) {
        cluster::run_subcommand("kill-node").expect_success();
    }

    /// Starts the node, for the first time or after [`Self::kill`].
    #[track_caller]
    pub fn power_on(&self) {
        cluster::run_subcommand("add-node").expect_success();
    }

    /// Waits until the Node's condition of type `condition_type` has the status `expected`.
    #[track_caller]
    pub fn wait_for_condition(&self, condition_type: &str, expected: &str) {
        wait_until_ok(&format!("{condition_type}={expected} on node {}", Self::NAME), || {
            let actual = self.get_condition(condition_type);
            if actual["status"] == expected { Ok(()) } else { Err(actual) }
        });
    }

    #[track_caller]
    pub fn get_condition(&self, condition_type: &str) -> Value {
        let node = cluster::get_object(CLUSTER_SCOPE, "nodes", Self::NAME).expect("the Node does not exist");
        get_condition(&node, condition_type).clone()
    }

    /// Returns a path at which the test can access the node's disk, which contains `kubelet/` and `node-cache/`.
    pub fn get_disk_path(&self) -> PathBuf {
        let mount_point = cluster::get_node_directory(Self::NAME).join("disk");
        format!("/proc/{}/root{}", get_init_pid(Self::NAME), mount_point.display()).into()
    }

    /// Allocates a file so that `available_percent` of the disk's bytes remain available.
    #[track_caller]
    pub fn fill_disk(&self, available_percent: u64) {
        let disk_path = self.get_disk_path();
        let usage = rustix::fs::statvfs(&disk_path).unwrap();
        let block_count = usage.f_bavail - usage.f_blocks * available_percent / 100;

        let file = std::fs::File::create_new(disk_path.join(format!("filler-{available_percent}"))).unwrap();
        rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, block_count * usage.f_frsize).unwrap();
    }

    /// Creates empty files so that `available_percent` of the disk's inodes remain available.
    #[track_caller]
    pub fn fill_inodes(&self, available_percent: u64) {
        let directory = self.get_disk_path().join(format!("inodes-{available_percent}"));
        std::fs::create_dir(&directory).unwrap();

        let usage = rustix::fs::statvfs(&directory).unwrap();
        let file_count = usage.f_ffree - usage.f_files * available_percent / 100;
        for index in 0..file_count {
            std::fs::File::create_new(directory.join(index.to_string())).unwrap();
        }
    }

    /// Fills the disk beyond the `nodefs.available` threshold. The kubelet then evicts the node's pods one by one.
    #[track_caller]
    pub fn cause_disk_pressure(&self) {
        self.fill_disk(5);
        self.wait_for_condition("DiskPressure", "True");
    }
}

impl Drop for SecondNode<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", run_kubectl(&["get", "nodes,pods", "--all-namespaces", "--output=wide"]).stdout);
            _ = cluster::run_subcommand("remove-node");
        } else {
            cluster::run_subcommand("remove-node").expect_success();
        }
    }
}
