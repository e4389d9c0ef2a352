//! Identifies a container in a pod.

use anyhow::Result;
use k8s_openapi::api::core::v1::{Pod, PodStatus};

use super::cluster::Cluster;
use crate::api::{INIT_CONTAINER, SIDECAR_CONTAINER};

pub struct Container<'a> {
    pub cluster: &'a Cluster,
    pub pod_name: String,
    pub name: String,
}

impl Container<'_> {
    /// Returns `None` if the pod does not exist or has no status.
    pub(super) async fn get_pod_status(&self) -> Result<Option<PodStatus>> {
        let pod = self.cluster.build_api::<Pod>().get_opt(&self.pod_name).await?;
        Ok(pod.and_then(|pod| pod.status))
    }
}

/// Returns true if `name` is the init container or the sidecar that Vitrine adds to a Run's pod.
pub fn is_injected_container(name: &str) -> bool {
    name == INIT_CONTAINER || name == SIDECAR_CONTAINER
}
