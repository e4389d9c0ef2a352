//! Reads containers, mounts and effective security settings from a typed pod spec.

use k8s_openapi::api::core::v1::{Container, PodSpec};

/// A user's mount at one of these paths conflicts with the generated `/etc/passwd` or `/etc/gitconfig`.
const CONFLICTING_MOUNT_PATHS: [&str; 3] = ["/etc", "/etc/passwd", "/etc/gitconfig"];

/// Iterates over the containers, and then the init containers.
pub fn iter_all_containers(pod_spec: &PodSpec) -> impl Iterator<Item = &Container> {
    pod_spec.containers.iter().chain(pod_spec.init_containers.iter().flatten())
}

/// Iterates over the mount paths of `container`, without trailing slashes.
pub fn iter_mount_paths(container: &Container) -> impl Iterator<Item = &str> {
    container.volume_mounts.iter().flatten().map(|mount| mount.mount_path.trim_end_matches('/'))
}

/// Returns the effective `runAsUser` of the first container.
///
/// If that is set, the sidecar runs as the same user and writes the clone itself, which is faster than delegating the
/// clone to the init container.
pub fn get_workload_uid(pod_spec: &PodSpec) -> Option<i64> {
    get_container_uid(pod_spec, pod_spec.containers.first()?)
}

/// Returns the `runAsUser` of `container`, or else that of the pod.
pub fn get_container_uid(pod_spec: &PodSpec, container: &Container) -> Option<i64> {
    let container_uid = container.security_context.as_ref().and_then(|context| context.run_as_user);
    let pod_uid = pod_spec.security_context.as_ref().and_then(|context| context.run_as_user);
    container_uid.or(pod_uid)
}

/// Returns true if `container` should mount the `/etc/passwd` that the init container generates.
///
/// That file is valid only for the image and user of `workload`, the first container. Root already has an entry, and
/// could not add users while the file is mounted.
pub fn needs_passwd_entry(pod_spec: &PodSpec, container: &Container, workload: &Container) -> bool {
    let has_conflicting_mount = iter_mount_paths(container).any(|path| CONFLICTING_MOUNT_PATHS.contains(&path));
    let matches_workload = container.image == workload.image
        && get_container_uid(pod_spec, container) == get_container_uid(pod_spec, workload);

    is_non_root(pod_spec, container) && !has_conflicting_mount && matches_workload
}

/// Returns true if the pod or any of its containers sets a seccomp profile.
pub fn has_seccomp_profile(pod_spec: &PodSpec) -> bool {
    let mut container_contexts =
        iter_all_containers(pod_spec).filter_map(|container| container.security_context.as_ref());
    container_contexts.any(|context| context.seccomp_profile.is_some())
        || pod_spec.security_context.as_ref().is_some_and(|context| context.seccomp_profile.is_some())
}

/// Returns true if `runAsUser` or `runAsNonRoot` guarantees that `container` does not run as root.
fn is_non_root(pod_spec: &PodSpec, container: &Container) -> bool {
    if let Some(uid) = get_container_uid(pod_spec, container) {
        return uid != 0;
    }

    let container_setting = container.security_context.as_ref().and_then(|context| context.run_as_non_root);
    let pod_setting = pod_spec.security_context.as_ref().and_then(|context| context.run_as_non_root);
    container_setting.or(pod_setting) == Some(true)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// Returns a pod spec with `runAsUser: 7`, whose workload has the image `app` and precedes `second_container`.
    fn make_pod_spec(second_container: Value) -> PodSpec {
        let containers = json!([{"name": "main", "image": "app"}, second_container]);
        from_value(json!({"securityContext": {"runAsUser": 7}, "containers": containers})).unwrap()
    }

    #[test]
    fn container_uid_overrides_pod_uid() {
        let pod_spec = make_pod_spec(json!({"name": "second", "securityContext": {"runAsUser": 8}}));

        assert_eq!(get_workload_uid(&pod_spec), Some(7));
        assert_eq!(get_container_uid(&pod_spec, &pod_spec.containers[1]), Some(8));
    }

    #[test]
    fn passwd_entry_needs_workload_image_and_user_and_no_conflicting_mount() {
        let etc_mounts = json!([{"name": "config", "mountPath": "/etc/"}]);
        for (container, expected) in [
            (json!({"name": "same", "image": "app"}), true),
            (json!({"name": "other-image", "image": "database"}), false),
            (json!({"name": "other-user", "image": "app", "securityContext": {"runAsUser": 8}}), false),
            (json!({"name": "mounts-etc", "image": "app", "volumeMounts": etc_mounts}), false),
        ] {
            let pod_spec = make_pod_spec(container);
            let [workload, container] = &pod_spec.containers[..] else { panic!("expected two containers") };

            assert_eq!(needs_passwd_entry(&pod_spec, container, workload), expected, "{}", container.name);
        }
    }
}
