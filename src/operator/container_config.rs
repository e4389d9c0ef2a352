//! Settings for the sidecar and the init container that the operator injects into each Run's pod.

use k8s_openapi::api::core::v1::ResourceRequirements;

#[derive(Clone, Debug, Default)]
pub struct InjectedContainerConfig {
    pub image: String,
    pub image_pull_policy: String,
    pub image_pull_secrets: Vec<String>,
    pub resources: ResourceRequirements,
    /// The CPU limit to set if a ResourceQuota requires a limit and `resources` has none.
    pub cpu_limit_under_quota: String,
    /// The pod's default `fsGroup`, which makes a new PersistentVolumeClaim writable.
    pub fs_group: Option<i64>,
    /// True if the node cache's CSI driver is installed on every node.
    pub has_node_cache: bool,
    /// The host and port at which a pod reaches the operator.
    pub operator_address: String,
}
