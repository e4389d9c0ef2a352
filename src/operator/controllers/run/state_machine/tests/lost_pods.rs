//! Tests pods that are lost before the workload starts, and pods whose node is unreachable.

use std::time::Duration;

use serde_json::{Value, json};

use super::harness::*;
use crate::{
    api::Phase,
    error::Reason,
    operator::controllers::run::{state_machine::NextAction, status_updates::check_pod_admission},
};

/// Returns a pod that was preempted one second after `scheduling_second`.
fn make_preempted_pod(scheduling_second: i64) -> Value {
    let mut pod = make_pod("pod", "job", &[], InjectedContainers::NoContainers, 0);
    let scheduled_condition =
        json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": make_timestamp(scheduling_second)});
    pod["status"]["conditions"] =
        json!([scheduled_condition, make_disruption_target("PreemptionByScheduler", scheduling_second + 1)]);
    mark_deleted(&mut pod, scheduling_second + 1);
    pod
}

fn make_failed_job() -> Value {
    let mut job = make_job("job");
    job["status"] = json!({"failed": 1});
    job
}

#[test]
fn pod_preempted_before_admission_gets_new_job() {
    let mut run = make_starting_run();
    assert_eq!(reconcile(&mut run, &make_state_with_pod(&make_preempted_pod(0)), 2), NextAction::DeleteJob);
    assert!(check_pod_admission(&run, Some("job"), "pod").is_err());
    assert_eq!(reconcile(&mut run, &make_observed_state(None, &[]), 3), NextAction::CreateJob);
    assert_eq!(run.get_phase(), Phase::Starting);
}

#[test]
fn scheduling_time_does_not_count_toward_start_timeout_of_new_job() {
    let mut run = make_starting_run();
    reconcile(&mut run, &make_state_with_pod(&make_preempted_pod(3600)), 3602);
    assert_eq!(reconcile(&mut run, &make_observed_state(None, &[]), 3603), NextAction::CreateJob);
}

#[test]
fn pod_lost_before_admission_gets_new_job_only_within_start_timeout() {
    for (second, expected) in [(10, Phase::Starting), (70, Phase::Failed)] {
        let mut run = make_starting_run();
        reconcile(&mut run, &make_observed_state(Some(&make_failed_job()), &[]), second);
        assert_eq!(run.get_phase(), expected);
    }
}

#[test]
fn repeated_replacement_backs_off() {
    let mut run = with_launched_status(make_run(RunVolume::EmptyDir, &[]), json!({"jobUID": "job", "replacedJobs": 3}));
    let action = reconcile(&mut run, &make_observed_state(Some(&make_failed_job()), &[]), 10);
    assert_eq!(action, NextAction::Wait(Some(Duration::from_secs(4))));
}

#[test]
fn admitted_pod_is_never_replaced() {
    let mut run = make_admitted_run(RunVolume::EmptyDir);
    reconcile(&mut run, &make_observed_state(Some(&make_failed_job()), &[]), 10);
    assert_eq!(run.get_phase(), Phase::Failed);
}

#[test]
fn terminating_pod_is_requeued_at_termination_timeout() {
    let mut run = make_admitted_run(RunVolume::EmptyDir);
    let action = reconcile(&mut run, &make_state_with_pod(&make_terminating_pod()), 10);
    assert_eq!(action, NextAction::Wait(Some(Duration::from_secs(58))));
}

#[test]
fn exit_after_observed_deletion_is_pod_deleted_despite_earlier_timestamp() {
    let mut run = make_admitted_run(RunVolume::EmptyDir);
    let mut pod = make_terminating_pod();
    reconcile(&mut run, &make_state_with_pod(&pod), 9);

    set_main_state(&mut pod, make_terminated_state(0, "Completed", 7));
    reconcile(&mut run, &make_state_with_pod(&pod), 10);
    assert_eq!(run.status.unwrap().attempt.ending.unwrap().failure.unwrap().reason, Reason::PodDeleted);
}

#[test]
fn run_on_unreachable_node_is_parked_and_resumes_only_after_pod_removal() {
    let mut run = make_admitted_run(RunVolume::Claim);
    let pods = [make_terminating_pod()];
    assert_eq!(reconcile(&mut run, &make_observed_state(Some(&make_job("job")), &pods), 70), NextAction::Suspend);

    run.spec.suspend = true;
    assert_eq!(reconcile(&mut run, &make_observed_state(Some(&make_job("job")), &pods), 70), NextAction::DeleteJob);
    reconcile(&mut run, &make_observed_state(None, &pods), 71);
    assert_eq!(run.get_phase(), Phase::Suspended);

    run.spec.suspend = false;
    assert!(matches!(reconcile(&mut run, &make_observed_state(None, &pods), 80), NextAction::Wait(Some(_))));
    assert_eq!(reconcile(&mut run, &make_observed_state(None, &[]), 90), NextAction::CreateJob);
}
