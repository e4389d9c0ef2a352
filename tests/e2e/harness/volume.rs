//! Local PersistentVolumes. The cluster has no provisioner, so each volume has its own storage class name.

use std::path::Path;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use super::{
    Namespace,
    cluster::{self, FIRST_NODE_NAME, run_kubectl},
    enter_first_node,
};
use crate::support::run_checked;

/// A PersistentVolume that is deleted on drop, together with its files.
pub struct Volume {
    /// Also the name of the PersistentVolume.
    pub storage_class: String,
    directory: TempDir,
    is_tmpfs: bool,
}

impl Volume {
    /// Creates a volume that root owns, like a new disk. Every node mounts the same files, as with network storage.
    pub fn new_local(ns: &Namespace) -> Self {
        Self::with_node_affinity(ns, "kubernetes.io/os", "linux")
    }

    /// Creates a volume that only pods on the node `node_name` can mount.
    pub fn new_on_node(ns: &Namespace, node_name: &str) -> Self {
        Self::with_node_affinity(ns, "kubernetes.io/hostname", node_name)
    }

    /// Creates a volume on a tmpfs of `size`, to test a full disk. Only the first node can access its files.
    pub fn new_tmpfs(ns: &Namespace, size: &str) -> Self {
        let mut volume = Self::new_on_node(ns, FIRST_NODE_NAME);

        let mut mount = enter_first_node();
        mount.args(["mount", "-t", "tmpfs", "-o", &format!("size={size}"), "tmpfs"]).arg(volume.path());
        run_checked(&mut mount, b"");

        volume.is_tmpfs = true;
        volume
    }

    fn with_node_affinity(ns: &Namespace, label_key: &str, label_value: &str) -> Self {
        let storage_class = format!("{}-{:04x}", ns.name, rand::random::<u16>());
        let directory = TempDir::with_prefix_in("volume-", cluster::get_state_directory()).unwrap();

        let requirement = json!({"key": label_key, "operator": "In", "values": [label_value]});
        ns.apply_objects(&[json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": storage_class},
            "spec": {
                "storageClassName": storage_class,
                "capacity": {"storage": "100Gi"},
                "accessModes": ["ReadWriteOnce"],
                "local": {"path": directory.path()},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [requirement]}]}},
            },
        })]);

        Self { storage_class, directory, is_tmpfs: false }
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub fn delete_contents(&self) {
        run_checked(Command::new("find").arg(self.path()).args(["-mindepth", "1", "-delete"]), b"");
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        _ = run_kubectl(&["delete", "persistentvolume", &self.storage_class, "--wait=false"]);
        if self.is_tmpfs {
            _ = enter_first_node().args(["umount", "--lazy"]).arg(self.path()).status();
        }
    }
}
