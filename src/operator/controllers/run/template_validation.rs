//! Rejects pod templates that would accidentally break Vitrine's guarantees. The API server validates everything else.

use std::path::{Component, Path, PathBuf};

use k8s_openapi::api::core::v1::{Container, PodSpec, Volume};
use serde_json::Value;

use super::{pod_spec::iter_all_containers, volume_names::is_reserved_volume_name};
use crate::{
    api::{CSI_DRIVER, INIT_CONTAINER, Run, SIDECAR_CONTAINER, TOKEN_AUDIENCE, WORKLOAD_BINARY, is_node_cache_volume},
    error::{Failure, Reason},
    operator::controllers::pod_template::CONTAINER_LIST_FIELDS,
    run_dir::RunDir,
    util::text,
};

pub fn parse_pod_spec(run: &Run) -> Result<PodSpec, Failure> {
    serde_path_to_error::deserialize(&run.spec.template["spec"])
        .map_err(|error| build_template_failure(format!("is not a pod template: spec.{error}")))
}

/// Returns the first container, which determines the workload's image and user.
pub fn get_workload_container(pod_spec: &PodSpec) -> Result<&Container, Failure> {
    pod_spec.containers.first().ok_or_else(|| build_template_failure("has no containers"))
}

pub fn validate_template(run: &Run, run_dir: &RunDir) -> Result<(), Failure> {
    let pod_spec = parse_pod_spec(run)?;
    get_workload_container(&pod_spec)?;

    if pod_spec.share_process_namespace == Some(true) || pod_spec.host_pid == Some(true) {
        return Err(build_template_failure(
            "shares the process namespace, which would expose the sidecar's token and writable volume to the workload",
        ));
    }
    validate_restart_policies(run, &pod_spec)?;

    for volume in pod_spec.volumes.iter().flatten() {
        validate_volume(run, volume)?;
    }
    for container in iter_all_containers(&pod_spec) {
        validate_container(container, run_dir)?;
    }
    Ok(())
}

/// Returns the names of the Secrets that the pod template references.
pub fn list_secret_names(run: &Run) -> Vec<String> {
    let mut names = Vec::new();
    collect_secret_names(&run.spec.template["spec"], &mut names);
    names
}

/// Rejects a Secret that is a git credential. `find_repo` describes a Repo that uses the given Secret, if any does.
pub fn validate_secrets(secret_names: &[String], find_repo: impl Fn(&str) -> Option<String>) -> Result<(), Failure> {
    for secret_name in secret_names {
        if let Some(repo) = find_repo(secret_name) {
            return Err(build_template_failure(format!(
                "uses Secret {secret_name}, the git credential of {repo}; git works in a Run without it"
            )));
        }
    }
    Ok(())
}

fn validate_restart_policies(run: &Run, pod_spec: &PodSpec) -> Result<(), Failure> {
    let container_policies = pod_spec.containers.iter().flat_map(|container| &container.restart_policy);
    if pod_spec.restart_policy.iter().chain(container_policies).any(|policy| policy != "Never") {
        return Err(build_template_failure("has a restartPolicy other than Never, but a workload starts at most once"));
    }

    let mut init_containers = pod_spec.init_containers.iter().flatten();
    if init_containers.any(|container| container.restart_policy.as_deref() == Some("OnFailure")) {
        return Err(build_template_failure(
            "has an init container with restartPolicy OnFailure, but a workload starts at most once",
        ));
    }

    if has_restart_policy_rules(&run.spec.template) {
        return Err(build_template_failure("has restartPolicyRules, but a workload starts at most once"));
    }
    Ok(())
}

fn has_restart_policy_rules(template: &Value) -> bool {
    CONTAINER_LIST_FIELDS
        .into_iter()
        .filter_map(|field| template["spec"][field].as_array())
        .flatten()
        .filter_map(|container| container["restartPolicyRules"].as_array())
        .any(|rules| !rules.is_empty())
}

fn validate_volume(run: &Run, volume: &Volume) -> Result<(), Failure> {
    let claim_name = volume.persistent_volume_claim.as_ref().map(|claim| &claim.claim_name);
    let is_run_claim = run.spec.get_volume_claim().is_some() && claim_name == run.metadata.name.as_ref();
    if is_reserved_volume_name(&volume.name) || is_run_claim {
        return Err(build_template_failure(format!("has the volume {}, which is reserved for Vitrine", volume.name)));
    }

    if is_node_cache_volume(volume) {
        return Err(build_template_failure(format!(
            "has a volume of the driver {CSI_DRIVER}, but a Run can read only the imports of its own Repo"
        )));
    }

    let projections = volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
    let mut audiences = projections.filter_map(|source| source.service_account_token.as_ref()?.audience.as_deref());
    if audiences.any(|audience| audience == TOKEN_AUDIENCE) {
        return Err(build_template_failure(format!(
            "requests a token with the audience {TOKEN_AUDIENCE}, which is reserved for Vitrine"
        )));
    }
    Ok(())
}

fn validate_container(container: &Container, run_dir: &RunDir) -> Result<(), Failure> {
    let name = &container.name;
    if [INIT_CONTAINER, SIDECAR_CONTAINER].contains(&name.as_str()) {
        return Err(build_template_failure(format!("has a container named {name}, which is reserved for Vitrine")));
    }

    for mount in container.volume_mounts.iter().flatten() {
        if is_reserved_volume_name(&mount.name) {
            return Err(build_template_failure(format!("mounts Vitrine's volume {} in {name}", mount.name)));
        }
        if is_reserved_mount_path(&normalize_mount_path(&mount.mount_path), run_dir) {
            return Err(build_template_failure(format!(
                "mounts {} at {} in {name}, which covers the run directory {} or the vitrine command",
                mount.name,
                mount.mount_path,
                run_dir.root().display()
            )));
        }
    }
    Ok(())
}

/// Returns true if a mount at `path` would hide the Vitrine binary or part of `run_dir`.
///
/// Paths inside `work/` are allowed, except `work/.git`.
fn is_reserved_mount_path(path: &Path, run_dir: &RunDir) -> bool {
    let work_dir = run_dir.get_work_dir();
    let is_in_work_tree = path.starts_with(&work_dir) && path != work_dir && !path.starts_with(work_dir.join(".git"));

    run_dir.root().starts_with(path)
        || (path.starts_with(run_dir.root()) && !is_in_work_tree)
        || path == Path::new(WORKLOAD_BINARY)
}

/// Makes `mount_path` absolute, and resolves its `..` components lexically.
fn normalize_mount_path(mount_path: &str) -> PathBuf {
    let mut path = PathBuf::from("/");
    for component in Path::new(mount_path).components() {
        if component == Component::ParentDir {
            path.pop();
        } else {
            path.push(component);
        }
    }
    path
}

/// Matches JSON keys and not typed fields, so that volume types which Kubernetes adds later are also covered.
fn collect_secret_names(value: &Value, names: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            for item in items {
                collect_secret_names(item, names);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                let name = match key.as_str() {
                    "secretName" => field.as_str(),
                    "secret" | "secretRef" | "secretKeyRef" | "nodePublishSecretRef" => field["name"].as_str(),
                    _ => None,
                };
                names.extend(name.map(String::from));
                collect_secret_names(field, names);
            }
        }
        _ => {}
    }
}

/// Returns an `InvalidTemplate` failure. `violation` completes a sentence that starts with "the template".
fn build_template_failure(violation: impl std::fmt::Display) -> Failure {
    Reason::InvalidTemplate.with_message(text::to_single_line(&format!("the template {violation}")))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn make_run(pod_spec: &Value) -> Run {
        Run::new("run", from_value(json!({"repoRef": {"name": "app"}, "template": {"spec": pod_spec}})).unwrap())
    }

    fn validate_pod_spec(pod_spec: &Value) -> Result<(), Reason> {
        let run_dir = RunDir::from_root("/run/vitrine".into());
        validate_template(&make_run(pod_spec), &run_dir).map_err(|failure| failure.reason)
    }

    fn validate_mount_path(mount_path: &str) -> Result<(), Reason> {
        let mounts = json!([{"name": "data", "mountPath": mount_path}]);
        validate_pod_spec(&json!({"containers": [{"name": "main", "volumeMounts": mounts}]}))
    }

    #[test]
    fn validate_template_rejects_workload_restart_policies() {
        let rules = json!([{"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [42]}}]);
        let containers = json!([{"name": "main"}]);
        let sidecar_with_rules = json!({"name": "proxy", "restartPolicy": "Always", "restartPolicyRules": rules});

        for pod_spec in [
            json!({"containers": [{"name": "main", "restartPolicy": "Never", "restartPolicyRules": rules}]}),
            json!({"containers": containers, "initContainers": [sidecar_with_rules]}),
            json!({"containers": containers, "initContainers": [{"name": "prepare", "restartPolicy": "OnFailure"}]}),
        ] {
            assert_eq!(validate_pod_spec(&pod_spec), Err(Reason::InvalidTemplate), "{pod_spec}");
        }
    }

    #[test]
    fn validate_template_accepts_native_sidecar() {
        let sidecar = json!({"name": "proxy", "restartPolicy": "Always"});
        assert_eq!(validate_pod_spec(&json!({"containers": [{"name": "main"}], "initContainers": [sidecar]})), Ok(()));
    }

    #[test]
    fn validate_template_rejects_mount_that_hides_run_directory_or_binary() {
        for path in
            ["/run", "/run/vitrine/work", "/run/vitrine/work/.git", "/run/vitrine/work/../imports", WORKLOAD_BINARY]
        {
            assert_eq!(validate_mount_path(path), Err(Reason::InvalidTemplate), "{path}");
        }
    }

    #[test]
    fn validate_template_accepts_mount_inside_work_tree() {
        assert_eq!(validate_mount_path("/run/vitrine/work/target"), Ok(()));
    }

    #[test]
    fn list_secret_names_finds_env_and_volume_references() {
        let run = make_run(&json!({
            "containers": [{"name": "main", "envFrom": [{"secretRef": {"name": "from-env"}}]}],
            "volumes": [{"name": "data", "secret": {"secretName": "from-volume"}}],
        }));
        assert_eq!(list_secret_names(&run), ["from-env", "from-volume"]);
    }
}
