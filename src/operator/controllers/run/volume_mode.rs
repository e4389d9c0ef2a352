//! Selects how a Run's pod gets its run directory, and which user owns the files that the node cache mounts.

use k8s_openapi::api::core::v1::{Container, PodSpec};

use super::{
    pod_spec::{get_container_uid, get_workload_uid, iter_all_containers, needs_passwd_entry},
    volume_names::{RUN_VOLUME, TOOLS_VOLUME},
};
use crate::{
    api::{Run, SIDECAR_CONTAINER},
    operator::container_config::InjectedContainerConfig,
    protocol::FileOwner,
    run_dir::RunDir,
};

/// Tells the sidecar that the workload's user is unknown, so that the init container must write the clone.
pub const INIT_STEP_CLONES_FLAG: &str = "--init-step-clones";

#[derive(Clone, Copy, PartialEq)]
pub enum VolumeMode {
    /// The sidecar writes the run directory to an emptyDir or a PersistentVolumeClaim.
    WrittenBySidecar,
    /// The node cache mounts the run directory, and the init container does the setup that needs the workload's image.
    NodeCacheWithInit,
    /// The node cache mounts the run directory, and the pod has no init container of Vitrine.
    NodeCacheOnly,
}

/// The location of the Vitrine binary in a pod.
pub struct BinaryLocation {
    pub volume_name: &'static str,
    /// Relative to the root of the volume.
    pub sub_path: &'static str,
}

impl VolumeMode {
    /// `workload` is the first container of `pod_spec`.
    pub fn from_run(run: &Run, pod_spec: &PodSpec, workload: &Container, config: &InjectedContainerConfig) -> Self {
        if !uses_node_cache(run, config) {
            return Self::WrittenBySidecar;
        }

        let sets_home = workload.env.iter().flatten().any(|variable| variable.name == "HOME");
        let needs_passwd = needs_passwd_entry(pod_spec, workload, workload) && !sets_home;
        // Only the init container can test whether `subPath` mounts work under a non-default runtime.
        let has_custom_runtime = pod_spec.runtime_class_name.is_some();

        if get_workload_uid(pod_spec).is_none() || needs_passwd || has_custom_runtime {
            Self::NodeCacheWithInit
        } else {
            Self::NodeCacheOnly
        }
    }

    pub fn get_binary_location(self) -> BinaryLocation {
        match self {
            Self::WrittenBySidecar => BinaryLocation { volume_name: TOOLS_VOLUME, sub_path: "vitrine" },
            Self::NodeCacheWithInit | Self::NodeCacheOnly => {
                BinaryLocation { volume_name: RUN_VOLUME, sub_path: RunDir::CACHED_BINARY_PATH }
            }
        }
    }
}

pub fn uses_node_cache(run: &Run, config: &InjectedContainerConfig) -> bool {
    let has_fallen_back = run.status.as_ref().is_some_and(|status| status.attempt.without_node_cache);
    // An overlay mount cannot be ID-mapped into a user namespace.
    let has_user_namespace = run.spec.template["spec"]["hostUsers"] == false;

    config.has_node_cache && run.spec.get_volume_claim().is_none() && !has_fallen_back && !has_user_namespace
}

pub struct NodeCacheOwner {
    pub owner: FileOwner,
    /// True if the workload runs as `owner` too.
    pub is_workload_user: bool,
}

/// Returns the owner for the files that the node cache mounts, and whether that owner is known to be the workload's
/// user.
///
/// The owner is the sidecar's user, because the sidecar refreshes the imports. `pod_spec` must be that of the actual
/// pod, since admission webhooks can change the security context.
pub fn get_node_cache_owner(pod_spec: &PodSpec) -> NodeCacheOwner {
    let Some(sidecar) = iter_all_containers(pod_spec).find(|container| container.name == SIDECAR_CONTAINER) else {
        return NodeCacheOwner { owner: FileOwner::IMAGE_USER, is_workload_user: false };
    };
    let Some(uid) = get_container_uid(pod_spec, sidecar) else {
        return NodeCacheOwner { owner: FileOwner::IMAGE_USER, is_workload_user: false };
    };

    let fs_group = pod_spec.security_context.as_ref().and_then(|context| context.fs_group);
    let container_group = sidecar.security_context.as_ref().and_then(|context| context.run_as_group);
    let pod_group = pod_spec.security_context.as_ref().and_then(|context| context.run_as_group);
    let gid = fs_group.or(container_group).or(pod_group).unwrap_or(0);

    let owner = FileOwner { uid: to_owner_id(uid), gid: to_owner_id(gid) };
    let is_workload_user = sidecar.args.iter().flatten().all(|argument| argument != INIT_STEP_CLONES_FLAG);
    NodeCacheOwner { owner, is_workload_user }
}

/// Converts a UID or GID of a pod spec. An `id` that is out of range becomes that of Vitrine's image.
fn to_owner_id(id: i64) -> u32 {
    u32::try_from(id).unwrap_or(FileOwner::IMAGE_USER.uid)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn get_owner(pod_security_context: Value) -> FileOwner {
        let pod_spec = json!({
            "securityContext": pod_security_context,
            "containers": [],
            "initContainers": [{"name": SIDECAR_CONTAINER}],
        });
        get_node_cache_owner(&from_value(pod_spec).unwrap()).owner
    }

    #[test]
    fn node_cache_owner_is_image_user_without_run_as_user() {
        assert_eq!(get_owner(json!({"fsGroup": 9})), FileOwner::IMAGE_USER);
    }

    #[test]
    fn node_cache_owner_prefers_fs_group_to_run_as_group() {
        assert_eq!(get_owner(json!({"runAsUser": 7, "runAsGroup": 8, "fsGroup": 9})), FileOwner { uid: 7, gid: 9 });
    }

    #[test]
    fn node_cache_owner_has_root_group_by_default() {
        assert_eq!(get_owner(json!({"runAsUser": 7})), FileOwner { uid: 7, gid: 0 });
    }
}
