//! Tests how unpushed work determines when a Run finishes, whether the Run is parked, and how long it is retained.

use std::time::Duration;

use serde_json::json;

use super::harness::*;
use crate::{
    api::{ConditionStatus, Phase, Run, RunStatus, SIDECAR_CONTAINER, StoredWork, UnpushedWork},
    error::Reason,
    operator::controllers::run::{input::RunEvent, state_machine::NextAction, work_status::WorkReport},
};

fn make_stored_commit() -> UnpushedWork {
    let kept = StoredWork { secrets: vec!["checkpoint".into()], bundle_bytes: 10, ..StoredWork::default() };
    UnpushedWork { commits: 1, kept: Some(kept), ..UnpushedWork::default() }
}

fn make_checkpoint_event() -> RunEvent {
    RunEvent::WorkReported(WorkReport { work: make_stored_commit(), is_checkpoint: true, sequence: 1 })
}

fn compute_status_with_exited_pod(run: &Run, second: i64) -> RunStatus {
    decide_from_state(run, &make_state_with_pod(&make_exited_pod(0)), second).status
}

/// Returns a Run that observed its workload's exit at second 10, and whose sidecar is still running.
fn make_terminating_run() -> Run {
    let mut run = make_admitted_run(RunVolume::EmptyDir);
    run.status = Some(compute_status_with_exited_pod(&run, 10));
    run
}

#[test]
fn run_finishes_at_final_upload() {
    let run = apply_event(make_terminating_run(), make_final_work_event(make_stored_commit()));
    let status = compute_status_with_exited_pod(&run, 11);
    assert_eq!((status.phase, status.unpushed_work), (Phase::Succeeded, Some(make_stored_commit())));
}

#[test]
fn run_does_not_finish_at_checkpoint() {
    let run = apply_event(make_terminating_run(), make_checkpoint_event());
    assert_eq!(compute_status_with_exited_pod(&run, 11).phase, Phase::Running);
}

#[test]
fn run_finishes_with_unknown_work_when_sidecar_times_out() {
    let run = make_terminating_run();
    assert_eq!(compute_status_with_exited_pod(&run, 11).phase, Phase::Running);
    let status = compute_status_with_exited_pod(&run, 70);
    assert_eq!(status.phase, Phase::Succeeded);
    assert_eq!(status.unpushed_work.unwrap().get_condition_status(), ConditionStatus::Unknown);
}

#[test]
fn run_that_keeps_no_work_finishes_without_report() {
    let mut run = make_terminating_run();
    run.spec.work = serde_json::from_value(json!({"keep": false})).unwrap();
    let status = compute_status_with_exited_pod(&run, 11);
    assert_eq!((status.phase, status.unpushed_work), (Phase::Succeeded, None));
}

#[test]
fn undelivered_work_is_reported_and_parks_run_with_claim() {
    let mut sidecar_state = make_terminated_state(137, "Error", 12);
    sidecar_state["terminated"]["message"] = json!(r#"{"commits": 1}"#);
    let mut pod = make_exited_pod(0);
    set_container_state(&mut pod, SIDECAR_CONTAINER, sidecar_state);
    pod["status"]["phase"] = json!("Succeeded");

    for (volume, expected_phase, expected_reason) in
        [(RunVolume::EmptyDir, Phase::Succeeded, None), (RunVolume::Claim, Phase::Suspended, Some(Reason::WorkNotKept))]
    {
        let status = reconcile_until_stable(make_admitted_run(volume), pod.clone(), 13);
        assert_eq!(status.phase, expected_phase);
        assert_eq!(status.failure.map(|failure| failure.reason), expected_reason);
        assert_eq!(status.unpushed_work.unwrap().commits, 1);
    }
}

#[test]
fn omitted_work_parks_run_with_claim_only_if_tracked() {
    for (tracked_left_out, expected) in [(true, Phase::Suspended), (false, Phase::Succeeded)] {
        let work = UnpushedWork { left_out: vec!["`large`".into()], tracked_left_out, ..make_stored_commit() };
        let run = apply_event(make_admitted_run(RunVolume::Claim), make_final_work_event(work));
        assert_eq!(reconcile_until_stable(run, make_exited_pod(0), 10).phase, expected);
    }
}

#[test]
fn resumed_pod_does_not_clear_kept_work() {
    let mut run = with_launched_status(
        make_run(RunVolume::Claim, &[]),
        json!({"jobUID": "job", "resumeTime": make_timestamp(0)}),
    );
    run.status.as_mut().unwrap().unpushed_work = Some(make_stored_commit());
    let run = apply_event(
        run,
        RunEvent::PodAdmitted { job_uid: Some("job".into()), pod_uid: "pod".into(), pod_name: "pod".into() },
    );
    assert_eq!(run.status.unwrap().unpushed_work, Some(make_stored_commit()));
}

fn make_failed_run(reason: Reason, work: UnpushedWork) -> Run {
    let mut run = make_admitted_run(RunVolume::EmptyDir);
    let status = run.status.as_mut().unwrap();
    status.phase = Phase::Failed;
    status.failure = Some(reason.with_message(""));
    status.start_time = Some(make_timestamp(1));
    status.finish_time = Some(make_timestamp(10));
    status.unpushed_work = Some(work);
    run
}

#[test]
fn ttl_retains_all_work_except_untracked_files_of_run_that_exited() {
    let untracked_work = UnpushedWork { files: 1, untracked_files: 1, ..UnpushedWork::default() };
    for (reason, work, is_retained) in [
        (Reason::WorkloadFailed, UnpushedWork::default(), false),
        (Reason::WorkloadFailed, untracked_work.clone(), false),
        (Reason::WorkloadFailed, UnpushedWork { files: 2, untracked_files: 1, ..UnpushedWork::default() }, true),
        (Reason::WorkloadFailed, UnpushedWork { commits: 1, ..UnpushedWork::default() }, true),
        (Reason::WorkloadFailed, UnpushedWork { stashes: 1, ..UnpushedWork::default() }, true),
        (Reason::WorkloadFailed, UnpushedWork::from_unread_cause("unreadable"), true),
        (Reason::DeadlineExceeded, UnpushedWork::default(), false),
        (Reason::DeadlineExceeded, untracked_work, true),
    ] {
        let run = make_failed_run(reason, work.clone());
        let observed = make_observed_state(None, &[]);

        let expected = if is_retained {
            NextAction::Wait(Some(MIN_UNPUSHED_TTL - Duration::from_secs(1)))
        } else {
            NextAction::DeleteRun
        };
        assert_eq!(decide_from_state(&run, &observed, 11).action, expected, "{reason}, {work:?}");
        assert_eq!(decide_from_state(&run, &observed, 1010).action, NextAction::DeleteRun, "{reason}, {work:?}");
    }
}

#[test]
fn output_eviction_drops_untracked_files_but_keeps_commits() {
    let untracked_work = UnpushedWork { commits: 0, files: 1, untracked_files: 1, ..make_stored_commit() };
    for (work, expected_reason) in [(untracked_work, "NotKept"), (make_stored_commit(), "Kept")] {
        let status =
            apply_event(make_failed_run(Reason::WorkloadFailed, work), RunEvent::OutputEvicted).status.unwrap();
        assert_eq!(status.conditions.get("UnpushedWork").unwrap().reason, expected_reason);
    }
}
