//! Tests a pod whose run directory the node cache mounts, and the fallback when the node cache is unavailable.

use std::time::Duration;

use serde_json::{Value, json};

use super::harness::*;
use crate::{
    api::{CSI_DRIVER, INIT_CONTAINER, Phase, SIDECAR_CONTAINER},
    error::Reason,
    operator::controllers::run::{
        input::{ObservedState, RunEvent},
        state_machine::{Decision, NextAction},
        status_updates::check_pod_admission,
    },
};

const DRIVER_ERROR_MESSAGE: &str = "MountVolume.SetUp failed: rpc error: code = Internal desc = input/output error";
const NO_DRIVER_MESSAGE: &str = "driver not found in the list of registered CSI drivers";
const NO_SPACE_MESSAGE: &str = "rpc error: code = ResourceExhausted";

/// Returns a pod that has a node cache volume, and does not have Vitrine's init container.
fn make_node_cache_pod() -> Value {
    let mut pod = make_pod("pod", "job", &[], InjectedContainers::NoContainers, 0);
    pod["spec"]["volumes"] = json!([{"name": "vitrine-run", "csi": {"driver": CSI_DRIVER}}]);
    for pointer in ["/spec/initContainers", "/status/initContainerStatuses"] {
        let containers = pod.pointer_mut(pointer).unwrap().as_array_mut().unwrap();
        containers.retain(|container| container["name"] != INIT_CONTAINER);
    }
    pod
}

fn make_pod_with_failed_sidecar() -> Value {
    let failure = Reason::StorageFailed.with_message("the disk is full");
    let mut state = make_terminated_state(1, "Error", 2);
    state["terminated"]["message"] = json!(serde_json::to_string(&failure).unwrap());

    let mut pod = make_node_cache_pod();
    set_container_state(&mut pod, SIDECAR_CONTAINER, state);
    pod
}

fn make_state_with_mount_error(mount_error: &str) -> ObservedState {
    ObservedState { mount_error: Some(mount_error.into()), ..make_state_with_pod(&make_node_cache_pod()) }
}

fn decide_for_pod(pod: &Value, mount_error: Option<&str>, second: i64) -> Decision {
    let observed = ObservedState { mount_error: mount_error.map(Into::into), ..make_state_with_pod(pod) };
    decide_from_state(&make_starting_run(), &observed, second)
}

#[test]
fn pod_awaiting_mount_is_polled() {
    let action = decide_for_pod(&make_node_cache_pod(), None, 1).action;
    assert_eq!(action, NextAction::Wait(Some(Duration::from_secs(2))));
}

#[test]
fn mount_error_is_reported_while_pod_has_no_sandbox() {
    let status = decide_for_pod(&make_node_cache_pod(), Some(DRIVER_ERROR_MESSAGE), 3).status;
    assert_eq!(status.failure.unwrap().reason, Reason::MountFailed);
}

#[test]
fn mount_error_is_ignored_once_pod_has_sandbox() {
    let mut pod = make_node_cache_pod();
    pod["status"]["conditions"] = json!([{"type": "PodReadyToStartContainers", "status": "True"}]);

    assert_eq!(decide_for_pod(&pod, Some(DRIVER_ERROR_MESSAGE), 3).status.failure, None);
}

#[test]
fn sidecar_failure_before_workload_starts_refuses_run() {
    let status = decide_for_pod(&make_pod_with_failed_sidecar(), None, 3).status;
    assert_eq!(status.phase, Phase::Refused);
    assert_eq!(status.failure.unwrap().reason, Reason::StorageFailed);
}

#[test]
fn sidecar_failure_after_workload_starts_is_ignored() {
    let mut pod = make_pod_with_failed_sidecar();
    set_container_state(&mut pod, "main", make_running_state(1));

    let status = decide_for_pod(&pod, None, 3).status;
    assert_eq!(status.phase, Phase::Running);
    assert_eq!(status.failure, None);
    assert_eq!(status.attempt.ending, None);
}

#[test]
fn missing_driver_causes_new_job_without_node_cache() {
    let mut run = make_starting_run();
    let observed = make_state_with_mount_error(NO_DRIVER_MESSAGE);
    assert!(matches!(reconcile(&mut run, &observed, 2), NextAction::Wait(_)));

    assert_eq!(reconcile(&mut run, &observed, 8), NextAction::DeleteJob);
    assert!(check_pod_admission(&run, Some("job"), "pod").is_err());

    assert_eq!(reconcile(&mut run, &make_observed_state(None, &[]), 9), NextAction::CreateJob);
    assert!(run.status.unwrap().attempt.without_node_cache);
}

#[test]
fn admitted_pod_stays_admitted_while_driver_restarts() {
    let mut run = make_admitted_run(RunVolume::EmptyDir);

    assert!(matches!(reconcile(&mut run, &make_state_with_mount_error(NO_DRIVER_MESSAGE), 30), NextAction::Wait(_)));
    assert!(check_pod_admission(&run, Some("job"), "pod").is_ok());
    assert!(!run.status.unwrap().attempt.without_node_cache);
}

#[test]
fn full_node_cache_causes_new_job_only_after_driver_retries() {
    let mut run = make_admitted_run(RunVolume::EmptyDir);
    let observed = make_state_with_mount_error(NO_SPACE_MESSAGE);
    assert!(matches!(reconcile(&mut run, &observed, 30), NextAction::Wait(_)));
    assert!(check_pod_admission(&run, Some("job"), "pod").is_ok());

    let mut run = apply_event(run, RunEvent::MountRefused);
    assert_eq!(reconcile(&mut run, &observed, 31), NextAction::DeleteJob);
}
