//! The container names, volume names and paths in a Run's pod, on which the operator, the sidecar and the CSI driver
//! must agree.

use k8s_openapi::api::core::v1::Volume;

pub const SIDECAR_CONTAINER: &str = "vitrine-sidecar";
pub const INIT_CONTAINER: &str = "vitrine-init";

/// The audience of the service account token with which a pod authenticates to the operator.
pub const TOKEN_AUDIENCE: &str = "vitrine.dev";
/// The name of the node cache's CSI driver.
pub const CSI_DRIVER: &str = "imports.vitrine.dev";
/// The emptyDir in which the CSI driver stores a Run's writes, so that the kubelet accounts for them and removes them.
pub const WRITES_VOLUME: &str = "vitrine-writes";

/// The default parent directory of run directories, which are at `<state directory>/<namespace>/<run>`.
pub const DEFAULT_STATE_DIR: &str = "/var/tmp/vitrine";
/// The path at which the static binary is mounted in the workload's containers.
pub const WORKLOAD_BINARY: &str = "/usr/local/bin/vitrine";
/// The sidecar's scratch directory for scans of unpushed work. The workload does not mount it, so the workload cannot
/// read the files that a scan copies there. The path must not change, because the CSI driver supplies the sidecar's
/// binary and may be from another release.
pub const SCRATCH_DIR: &str = "/var/run/vitrine-early-copy";
/// The path at which the init container mounts a subdirectory of the tools volume, to test that `subPath` mounts work.
pub const SUB_PATH_PROBE_DIR: &str = "/var/run/vitrine-probe";

/// The environment variable that holds the sidecar's checkpoint interval in seconds. It is not a command-line flag,
/// because an older binary would reject an unknown flag.
pub const CHECKPOINT_INTERVAL_VARIABLE: &str = "VITRINE_CHECKPOINT_INTERVAL";

pub fn is_node_cache_volume(volume: &Volume) -> bool {
    volume.csi.as_ref().is_some_and(|csi| csi.driver == CSI_DRIVER)
}
