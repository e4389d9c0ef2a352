//! Tests the launch, the creation and suspension of the Job, and the start timeout.

use serde_json::{Value, json};

use super::harness::*;
use crate::{
    api::Phase,
    error::{Failure, FailureOrigin, Reason, RetryPolicy},
    operator::controllers::run::{
        input::RunEvent,
        state_machine::{Decision, NextAction},
    },
};

fn get_phase_after_launch_failure(failure: Failure) -> Phase {
    apply_event(make_run(RunVolume::EmptyDir, &[]), RunEvent::LaunchFailed(failure.into())).get_phase()
}

fn make_suspended_job() -> Value {
    let mut job = make_job("job");
    job["spec"] = json!({"suspend": true, "template": {}});
    job
}

/// Returns a Job that a queue unsuspended at second 1000.
fn make_unsuspended_job() -> Value {
    let condition = json!({"type": "Suspended", "status": "False", "lastTransitionTime": make_timestamp(1000)});
    let mut job = make_job("job");
    job["spec"] = json!({"suspend": false, "template": {}});
    job["status"] = json!({"conditions": [condition]});
    job
}

fn decide_for_starting_run(job: &Value, pods: &[Value], second: i64) -> Decision {
    decide_from_state(&make_starting_run(), &make_observed_state(Some(job), pods), second)
}

#[test]
fn launch_failure_that_can_be_fixed_blocks_run() {
    for reason in [Reason::LimitExceeded, Reason::StorageFailed] {
        assert_eq!(get_phase_after_launch_failure(reason.with_message("cause")), Phase::Blocked, "{reason}");
    }
}

#[test]
fn permanent_configuration_failure_refuses_run() {
    let failure = Reason::LimitExceeded.with_message("volume.sizeLimit").with_retry_policy(RetryPolicy::Stop);
    assert_eq!(get_phase_after_launch_failure(failure), Phase::Refused);
}

#[test]
fn unrecorded_job_is_created_after_live_read() {
    let run = with_launched_status(make_run(RunVolume::EmptyDir, &[]), json!({}));

    let decision = decide_from_state(&run, &make_observed_state(None, &[]), 1);
    assert_eq!(decision.action, NextAction::CreateJob);
    assert!(decision.needs_live_read);
}

#[test]
fn missing_recorded_job_fails_run_after_live_read() {
    let decision = decide_from_state(&make_starting_run(), &make_observed_state(None, &[]), 1);
    assert_eq!(decision.status.failure.unwrap().reason, Reason::JobDeleted);
    assert!(decision.needs_live_read);
}

#[test]
fn second_job_from_stale_leader_is_deleted_and_its_pod_is_not_admitted() {
    let run = with_launched_status(make_run(RunVolume::EmptyDir, &[]), json!({"jobUID": "first-job"}));
    let observed = make_state_with_pod(&make_initialized_pod(&[], InjectedContainers::NoContainers));

    let decision = decide_from_state(&run, &observed, 1);
    assert_eq!(decision.action, NextAction::DeleteJob);
    assert_eq!(decision.status.attempt.pod_uid, None);
}

#[test]
fn start_timeout_does_not_expire_while_job_is_suspended() {
    assert_eq!(decide_for_starting_run(&make_suspended_job(), &[], 1000).status.phase, Phase::Starting);
}

#[test]
fn start_timeout_counts_from_end_of_job_suspension() {
    let job = make_unsuspended_job();
    assert_eq!(decide_for_starting_run(&job, &[], 1060).status.phase, Phase::Starting);
    assert_eq!(decide_for_starting_run(&job, &[], 1061).status.phase, Phase::Refused);
}

#[test]
fn start_timeout_does_not_expire_while_pod_is_unscheduled() {
    let mut pod = make_pod("pod", "job", &[], InjectedContainers::NoContainers, 1000);
    pod["spec"]["nodeName"] = Value::Null;

    assert_eq!(decide_for_starting_run(&make_unsuspended_job(), &[pod], 5000).status.phase, Phase::Starting);
}

#[test]
fn start_timeout_counts_from_pod_scheduling() {
    let job = make_unsuspended_job();
    let mut pod = make_pod("pod", "job", &[], InjectedContainers::NoContainers, 1000);
    pod["status"]["conditions"] =
        json!([{"type": "PodScheduled", "status": "True", "lastTransitionTime": make_timestamp(5000)}]);
    let pods = [pod];
    assert_eq!(decide_for_starting_run(&job, &pods, 5060).status.phase, Phase::Starting);

    let decision = decide_for_starting_run(&job, &pods, 5061);
    assert_eq!(decision.status.phase, Phase::Refused);
    assert_eq!(decision.action, NextAction::DeleteJob);
}

#[test]
fn job_suspension_before_pod_admission_keeps_run_starting() {
    let mut pod = make_pod("pod", "job", &[], InjectedContainers::NoContainers, 0);
    mark_deleted(&mut pod, 1);

    let status = decide_for_starting_run(&make_suspended_job(), &[pod], 500).status;
    assert_eq!(status.phase, Phase::Starting);
    assert_eq!(status.failure, None);
}

#[test]
fn job_suspension_after_pod_admission_fails_run() {
    let observed = make_observed_state(Some(&make_suspended_job()), &[]);

    let decision = decide_from_state(&make_admitted_run(RunVolume::EmptyDir), &observed, 500);
    assert_eq!(decision.status.phase, Phase::Failed);
    assert_eq!(decision.action, NextAction::DeleteJob);
}

#[test]
fn injected_init_container_failure_has_infra_origin() {
    let mut pod = make_pod("pod", "job", &[], InjectedContainers::InitAndSidecar, 0);
    set_container_state(&mut pod, "mesh-init", make_terminated_state(1, "Error", 1));

    let status = reconcile_until_stable(make_starting_run(), pod, 5);
    assert_eq!(status.phase, Phase::Refused);
    assert_eq!(status.failure.unwrap().origin, FailureOrigin::Infra);
}
