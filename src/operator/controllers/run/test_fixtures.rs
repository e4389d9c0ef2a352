//! Builds Runs, Jobs and pods for unit tests. Every time is a number of seconds since the Run's creation.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, from_value, json};

use super::input::ObservedState;
use crate::api::{INIT_CONTAINER, Run, SIDECAR_CONTAINER};

pub const MIN_UNPUSHED_TTL: Duration = Duration::from_secs(1000);
const GRACE_PERIOD_SECONDS: i64 = 30;

/// The type of volume that holds the run directory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunVolume {
    EmptyDir,
    Claim,
}

/// The containers that an admission webhook adds to the pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InjectedContainers {
    NoContainers,
    /// The init container `mesh-init` and the native sidecar `mesh`, before all others, as with Istio and Linkerd.
    InitAndSidecar,
    /// The regular container `proxy`, before the template's containers.
    BeforeMain,
    /// The regular container `proxy`, after the template's containers, as with Vault.
    AfterMain,
}

impl InjectedContainers {
    pub const ALL: [Self; 4] = [Self::NoContainers, Self::InitAndSidecar, Self::BeforeMain, Self::AfterMain];
}

pub fn make_timestamp(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

/// Returns a Run with the container `main`, a start timeout of 60 seconds, a TTL of 0 and no status.
pub fn make_run(volume: RunVolume, init_container_names: &[&str]) -> Run {
    let init_containers: Vec<_> = init_container_names.iter().map(|name| json!({"name": name})).collect();
    let volume_spec = match volume {
        RunVolume::EmptyDir => Value::Null,
        RunVolume::Claim => json!({"claim": {}}),
    };

    let spec = json!({
        "repoRef": {"name": "app"},
        "startTimeoutSeconds": 60,
        "ttlSecondsAfterFinished": 0,
        "template": {"spec": {"initContainers": init_containers, "containers": [{"name": "main"}]}},
        "volume": volume_spec,
    });
    let metadata = json!({"name": "run", "uid": "run", "generation": 1, "creationTimestamp": make_timestamp(0)});
    from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

/// Gives `run` the phase `Starting`, with `attempt` as its `status.attempt`.
pub fn with_launched_status(mut run: Run, attempt: Value) -> Run {
    let status = json!({"phase": "Starting", "work": {"path": "/work", "repoUID": "app"}, "attempt": attempt});
    run.status = Some(from_value(status).unwrap());
    run
}

/// Gives `run` a status that records the Job `job` and the admitted pod `pod`.
pub fn with_admitted_pod(run: Run) -> Run {
    with_launched_status(run, json!({"jobUID": "job", "podUID": "pod"}))
}

/// Returns a Run without a claim that has recorded the Job `job`, and has not admitted a pod.
pub fn make_starting_run() -> Run {
    with_launched_status(make_run(RunVolume::EmptyDir, &[]), json!({"jobUID": "job"}))
}

pub fn make_admitted_run(volume: RunVolume) -> Run {
    with_admitted_pod(make_run(volume, &[]))
}

/// Returns a Job that the Run of [`make_run`] owns.
pub fn make_job(uid: &str) -> Value {
    let owner_references = make_owner_references("run");
    json!({"metadata": {"uid": uid, "creationTimestamp": make_timestamp(0), "ownerReferences": owner_references}})
}

fn make_owner_references(owner_uid: &str) -> Value {
    json!([{"apiVersion": "v1", "kind": "Owner", "name": "run", "uid": owner_uid, "controller": true}])
}

pub fn make_observed_state(job: Option<&Value>, pods: &[Value]) -> ObservedState {
    ObservedState {
        job: job.map(|job| Arc::new(from_value(job.clone()).unwrap())),
        pods: pods.iter().map(|pod| Arc::new(from_value(pod.clone()).unwrap())).collect(),
        min_unpushed_ttl: MIN_UNPUSHED_TTL,
        ..ObservedState::default()
    }
}

/// Returns a state with the Job `job` and the single `pod`.
pub fn make_state_with_pod(pod: &Value) -> ObservedState {
    make_observed_state(Some(&make_job("job")), std::slice::from_ref(pod))
}

/// Returns a scheduled pod in which every container is waiting.
///
/// In `template_init_containers`, `prepare` is a regular init container and `helper` is a native sidecar.
pub fn make_pod(
    uid: &str,
    job_uid: &str,
    template_init_containers: &[&str],
    injected: InjectedContainers,
    creation_second: i64,
) -> Value {
    let webhook_init_containers: &[&str] =
        if injected == InjectedContainers::InitAndSidecar { &["mesh-init", "mesh"] } else { &[] };
    let init_names = [webhook_init_containers, &[SIDECAR_CONTAINER, INIT_CONTAINER], template_init_containers].concat();
    let main_names = match injected {
        InjectedContainers::BeforeMain => vec!["proxy", "main"],
        InjectedContainers::AfterMain => vec!["main", "proxy"],
        InjectedContainers::NoContainers | InjectedContainers::InitAndSidecar => vec!["main"],
    };

    let init_containers: Value = init_names.iter().copied().map(make_init_container_spec).collect();
    let init_statuses: Value = init_names.into_iter().map(make_waiting_container_status).collect();
    let main_statuses: Value = main_names.into_iter().map(make_waiting_container_status).collect();
    json!({
        "metadata": {
            "name": uid,
            "uid": uid,
            "creationTimestamp": make_timestamp(creation_second),
            "ownerReferences": make_owner_references(job_uid),
        },
        "spec": {"nodeName": "node", "containers": [], "initContainers": init_containers},
        "status": {
            "phase": "Pending",
            "startTime": make_timestamp(creation_second),
            "initContainerStatuses": init_statuses,
            "containerStatuses": main_statuses,
        },
    })
}

fn make_init_container_spec(name: &str) -> Value {
    let is_sidecar = [SIDECAR_CONTAINER, "mesh", "helper"].contains(&name);
    json!({"name": name, "restartPolicy": is_sidecar.then_some("Always")})
}

fn make_waiting_container_status(name: &str) -> Value {
    let state = make_waiting_state("PodInitializing");
    json!({"name": name, "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state})
}

/// Returns a pod whose setup finished at second 5, and whose template containers are still waiting.
pub fn make_initialized_pod(template_init_containers: &[&str], injected: InjectedContainers) -> Value {
    let mut pod = make_pod("pod", "job", template_init_containers, injected, 0);
    set_container_state(&mut pod, "mesh-init", make_terminated_state(0, "Completed", 1));
    set_container_state(&mut pod, "mesh", make_running_state(1));
    set_container_state(&mut pod, SIDECAR_CONTAINER, make_running_state(2));
    set_container_state(&mut pod, INIT_CONTAINER, make_terminated_state(0, "Completed", 5));
    pod
}

/// Returns a pod whose container `main` exited with `exit_code` at second 9, and whose sidecar is still running.
pub fn make_exited_pod(exit_code: i32) -> Value {
    let mut pod = make_initialized_pod(&[], InjectedContainers::NoContainers);
    set_main_state(&mut pod, make_terminated_state(exit_code, "Error", 9));
    pod
}

/// Returns a pod whose workload is running, and that was deleted at second 8.
pub fn make_terminating_pod() -> Value {
    let mut pod = make_initialized_pod(&[], InjectedContainers::NoContainers);
    set_main_state(&mut pod, make_running_state(6));
    mark_deleted(&mut pod, 8);
    pod
}

/// Iterates over the container statuses of `pod`, init containers first.
pub fn iter_container_statuses(pod: &mut Value) -> impl Iterator<Item = &mut Value> {
    let status_fields = pod["status"].as_object_mut().unwrap().iter_mut();
    let lists =
        status_fields.filter(|(field, _)| ["containerStatuses", "initContainerStatuses"].contains(&field.as_str()));
    // The fields are sorted by name, so `initContainerStatuses` comes last.
    lists.rev().flat_map(|(_, list)| list.as_array_mut().unwrap())
}

/// Does nothing if `pod` has no container called `name`.
pub fn set_container_state(pod: &mut Value, name: &str, state: Value) {
    for container in iter_container_statuses(pod).filter(|container| container["name"] == name) {
        container["state"] = state.clone();
    }
}

/// Sets the state of the container `main`, and starts the webhook's container `proxy` if `pod` has one.
pub fn set_main_state(pod: &mut Value, state: Value) {
    set_container_state(pod, "main", state);
    set_container_state(pod, "proxy", make_running_state(6));
}

pub fn terminate_running_containers(pod: &mut Value, terminated_state: &Value) {
    for container in iter_container_statuses(pod).filter(|container| container["state"]["running"].is_object()) {
        container["state"] = terminated_state.clone();
    }
}

/// Gives the running containers of `pod` the `terminated_state`, and sets the pod's phase to `Failed`.
pub fn fail_pod(pod: &mut Value, terminated_state: Value) {
    terminate_running_containers(pod, &terminated_state);
    pod["status"]["phase"] = json!("Failed");
}

/// Stops `pod` at second 20, as the kubelet does for `activeDeadlineSeconds`.
pub fn exceed_deadline(pod: &mut Value) {
    fail_pod(pod, make_terminated_state(143, "Error", 20));
    pod["spec"]["activeDeadlineSeconds"] = json!(20);
    pod["status"]["reason"] = json!("DeadlineExceeded");
}

/// Marks `pod` as deleted at `second`, with a grace period of [`GRACE_PERIOD_SECONDS`].
pub fn mark_deleted(pod: &mut Value, second: i64) {
    pod["metadata"]["deletionTimestamp"] = json!(make_timestamp(second + GRACE_PERIOD_SECONDS));
    pod["metadata"]["deletionGracePeriodSeconds"] = json!(GRACE_PERIOD_SECONDS);
}

pub fn make_waiting_state(reason: &str) -> Value {
    json!({"waiting": {"reason": reason}})
}

pub fn make_running_state(start_second: i64) -> Value {
    json!({"running": {"startedAt": make_timestamp(start_second)}})
}

pub fn make_terminated_state(exit_code: i32, reason: &str, finish_second: i64) -> Value {
    json!({"terminated": {"exitCode": exit_code, "reason": reason, "finishedAt": make_timestamp(finish_second)}})
}

pub fn make_disruption_target(reason: &str, second: i64) -> Value {
    let time = make_timestamp(second);
    json!({"type": "DisruptionTarget", "status": "True", "reason": reason, "lastTransitionTime": time})
}
