//! Locates the Run that a command refers to: on this machine's host runner, or in a pod of the cluster.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{Container as ContainerSpec, Pod, PodStatus};
use kube::{ResourceExt, api::ListParams};

use super::{
    global_args::GlobalArgs,
    k8s::{Cluster, Container, is_injected_container},
    output::print_note,
};
use crate::{
    api::{DEFAULT_STATE_DIR, RUN_LABEL, Run},
    run_dir::{RUN_DIR_ENV, RunDir, socket},
    util::{Name, text::escape_path},
};

#[derive(clap::Args)]
pub struct RunLocationArgs {
    /// Look for the Run only on the host runner [default: the host runner first, then the cluster]
    #[arg(long)]
    host: bool,
    /// State directory of the host runner; implies --host [default: /var/tmp/vitrine]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl RunLocationArgs {
    /// Returns the directory of the host Run `run_name`, or `None` if the Run should be looked up on the cluster.
    pub fn find_host_run(&self, run_name: &Name, global_args: &GlobalArgs) -> Result<Option<RunDir>> {
        let is_host_requested = self.host || self.state_dir.is_some();
        if !is_host_requested && global_args.has_cluster_flags() {
            return Ok(None);
        }

        let state_dir = std::path::absolute(self.state_dir.as_deref().unwrap_or(Path::new(DEFAULT_STATE_DIR)))?;
        let namespaces = match &global_args.namespace {
            Some(namespace) => vec![namespace.clone()],
            None => list_namespaces(&state_dir),
        };
        // Every user can write to the default state directory, so another user's Run must be ignored.
        let mut running_dirs = namespaces
            .iter()
            .map(|namespace| RunDir::new(&state_dir, namespace, run_name))
            .filter(|run_dir| is_owned_by_current_user(run_dir) && socket::is_server_reachable(run_dir));

        let Some(run_dir) = running_dirs.next() else {
            ensure!(
                !is_host_requested,
                "no host Run {run_name} of the current user is running in {}; check the name, -n and --state-dir",
                escape_path(&state_dir)
            );
            return Ok(None);
        };
        if running_dirs.next().is_some() {
            bail!("host Runs named {run_name} are running in several namespaces; choose one with -n");
        }

        if !is_host_requested {
            let path = escape_path(run_dir.root());
            print_note(format_args!("using the host Run in {path}; pass --context to use a cluster instead"));
        }
        Ok(Some(run_dir))
    }
}

fn list_namespaces(state_dir: &Path) -> Vec<String> {
    let Ok(entries) = state_dir.read_dir() else { return Vec::new() };
    entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect()
}

fn is_owned_by_current_user(run_dir: &RunDir) -> bool {
    let current_uid = rustix::process::geteuid().as_raw();
    run_dir.root().symlink_metadata().is_ok_and(|metadata| metadata.uid() == current_uid)
}

#[derive(clap::Args)]
pub struct RunSelector {
    /// Name of the Run [default: the Run in which this command is running]
    run: Option<Name>,
    #[command(flatten)]
    location: RunLocationArgs,
}

pub enum RunLocation<'a> {
    /// A host Run, or the Run in which this process is running.
    Local(RunDir),
    Cluster(&'a Name),
}

impl RunSelector {
    pub fn locate_run(&self, global_args: &GlobalArgs) -> Result<RunLocation<'_>> {
        let Some(run_name) = &self.run else {
            return Ok(RunLocation::Local(get_current_run_dir()?));
        };

        Ok(match self.location.find_host_run(run_name, global_args)? {
            Some(run_dir) => RunLocation::Local(run_dir),
            None => RunLocation::Cluster(run_name),
        })
    }
}

/// Returns the directory of the Run in which this process is running.
pub fn get_current_run_dir() -> Result<RunDir> {
    RunDir::from_env().with_context(|| format!("not inside a Run ({RUN_DIR_ENV} is not set); pass the Run's name"))
}

/// Returns the name of the first container in the pod template of `run`.
pub fn get_first_container_name(run: &Run) -> &str {
    run.spec.template["spec"]["containers"][0]["name"].as_str().unwrap_or_default()
}

/// A running container of a Run's workload.
pub struct WorkloadContainer<'a> {
    pub container: Container<'a>,
    /// The path of the run directory inside the container.
    pub run_dir: PathBuf,
}

/// Returns the first of the user's containers that is running, or else the first such init container.
/// Reads only pods, so it needs no permission on Runs.
pub async fn find_workload_container<'a>(cluster: &'a Cluster, run_name: &Name) -> Result<WorkloadContainer<'a>> {
    let list_params = ListParams::default().labels(&format!("{RUN_LABEL}={run_name}"));
    let pods = cluster.list_with_params::<Pod>(&list_params).await?;

    for pod in &pods {
        if let Some(spec) = select_workload_container(pod)
            && let Some(run_dir) = get_run_dir_variable(spec)
        {
            let container = Container { cluster, pod_name: pod.name_any(), name: spec.name.clone() };
            return Ok(WorkloadContainer { container, run_dir: run_dir.into() });
        }
    }
    bail!(
        "no workload of a Run {run_name} is running in namespace {}; see `{}`",
        cluster.namespace,
        cluster.format_command(format_args!("status {run_name}"))
    )
}

fn select_workload_container(pod: &Pod) -> Option<&ContainerSpec> {
    if pod.metadata.deletion_timestamp.is_some() {
        return None;
    }
    let spec = pod.spec.as_ref()?;
    let status = pod.status.as_ref()?;

    let mut containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    containers.find(|container| {
        // A container that an admission webhook added has no run directory.
        let has_run_dir = get_run_dir_variable(container).is_some();
        has_run_dir && !is_injected_container(&container.name) && is_container_running(status, &container.name)
    })
}

fn get_run_dir_variable(container: &ContainerSpec) -> Option<&str> {
    let variable = container.env.as_ref()?.iter().find(|variable| variable.name == RUN_DIR_ENV)?;
    variable.value.as_deref()
}

fn is_container_running(pod_status: &PodStatus, name: &str) -> bool {
    let mut statuses = pod_status.container_statuses.iter().chain(&pod_status.init_container_statuses).flatten();
    statuses.any(|status| status.name == name && status.state.as_ref().is_some_and(|state| state.running.is_some()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::SIDECAR_CONTAINER;

    fn build_running_status(name: &str) -> serde_json::Value {
        json!({"name": name, "state": {"running": {}}, "image": "", "imageID": "", "ready": true, "restartCount": 0})
    }

    /// Builds a pod in which the containers in `running_names` are running.
    fn build_pod(running_names: &[&str]) -> Pod {
        let env = json!([{"name": RUN_DIR_ENV, "value": "/run"}]);
        let statuses: Vec<_> = running_names.iter().copied().map(build_running_status).collect();

        let pod = json!({
            "metadata": {},
            "spec": {
                "initContainers": [{"name": SIDECAR_CONTAINER, "env": env}, {"name": "prepare", "env": env}],
                "containers": [{"name": "proxy"}, {"name": "workload", "env": env}],
            },
            "status": {"containerStatuses": statuses},
        });
        serde_json::from_value(pod).unwrap()
    }

    #[test]
    fn select_workload_container_skips_container_without_run_dir() {
        let pod = build_pod(&["proxy", "prepare", "workload"]);
        assert_eq!(select_workload_container(&pod).unwrap().name, "workload");
    }

    #[test]
    fn select_workload_container_falls_back_to_user_init_container() {
        let pod = build_pod(&[SIDECAR_CONTAINER, "prepare"]);
        assert_eq!(select_workload_container(&pod).unwrap().name, "prepare");
    }

    #[test]
    fn select_workload_container_ignores_terminating_pod() {
        let mut pod = build_pod(&["workload"]);
        pod.metadata.deletion_timestamp = serde_json::from_value(json!("2030-01-01T00:00:00Z")).unwrap();

        assert_eq!(select_workload_container(&pod), None);
    }
}
