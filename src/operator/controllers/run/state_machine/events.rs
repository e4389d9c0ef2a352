//! Applies a [`RunEvent`] from the launcher or the server to a Run's status.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::status_builder::finish_run;
use crate::{
    api::{CREATED_BY_ANNOTATION, Phase, PullRequestRef, Run, RunStatus},
    error::{FailureOrigin, RetryPolicy},
    launch::{LaunchError, LaunchResult},
    operator::controllers::run::{input::RunEvent, status_updates, work_status},
    util::text,
};

const MAX_CREATED_BY_BYTES: usize = 500;

pub fn handle_event(run: &Run, status: &mut RunStatus, event: RunEvent, now: Timestamp) {
    match event {
        // This event only causes the conditions to be written.
        RunEvent::Launching => {}
        RunEvent::Launched(result) => record_launch(run, status, result, now),
        RunEvent::LaunchFailed(error) => record_launch_failure(status, error, now),
        RunEvent::JobCreated { uid } => {
            status.attempt.job_uid = uid;
            status.failure = None;
        }
        // A resumed Run keeps its recorded commits, because its volume may hold them. The start timeout parks it again.
        RunEvent::JobCreationFailed(failure) if status.attempt.resume_time.is_some() => status.failure = Some(failure),
        RunEvent::JobCreationFailed(failure) => record_launch_failure(status, failure.into(), now),
        RunEvent::PodAdmitted { job_uid, pod_uid, pod_name } => {
            record_pod_admission(status, job_uid, pod_uid, pod_name)
        }
        // The volume is not mounted, so the pod cannot have started. Revoking its admission allows a replacement Job.
        RunEvent::MountRefused if status.phase == Phase::Starting => status.attempt.pod_uid = None,
        RunEvent::MountRefused => {}
        RunEvent::CommitReresolved { snapshot_kind, tip, missing_paths } => {
            status_updates::record_reresolved_commit(status, &snapshot_kind, tip, missing_paths);
        }
        RunEvent::RefreshOffered { import, from_commit, to_commit } => {
            status_updates::record_offered_commit(status, &import, from_commit, to_commit);
        }
        RunEvent::ImportsRefreshed(reports) => {
            for report in &reports {
                status_updates::record_refresh(status, report);
            }
        }
        RunEvent::AuditEventsReported(audit_events) => {
            for audit_event in audit_events {
                status_updates::record_audit_event(status, audit_event);
            }
        }
        RunEvent::ForgeWriteReserved => status_updates::add_forge_writes(status, 1),
        RunEvent::ForgeWriteReleased => status_updates::add_forge_writes(status, -1),
        RunEvent::RemoteOperationFinished { subject, failure } => {
            status_updates::record_remote_result(status, &subject, failure.as_ref());
        }
        RunEvent::WorkReported(report) => work_status::record_report(status, report),
        RunEvent::OutputEvicted => work_status::evict_output(run, status),
    }
}

fn record_launch(run: &Run, status: &mut RunStatus, result: LaunchResult, now: Timestamp) {
    let LaunchResult { work, imports, disk_bytes } = result;
    let created_by = run.annotations().get(CREATED_BY_ANNOTATION);

    status.phase = Phase::Starting;
    status.failure = None;
    status.launch_time = Some(now);
    status.created_by = created_by.map(|username| text::truncate(username.clone(), MAX_CREATED_BY_BYTES));
    status.pull_request = work
        .pull_request
        .as_ref()
        .map(|pull_request| PullRequestRef { number: pull_request.number, url: pull_request.url.clone() });
    status.work = Some(work);
    status.imports = imports;
    status.volume_bytes = i64::try_from(disk_bytes).ok();
}

pub fn record_launch_failure(status: &mut RunStatus, error: LaunchError, now: Timestamp) {
    let LaunchError { failure, imports } = error;
    status.work = None;
    status.launch_time = None;
    status.volume_bytes = None;
    status.imports = imports;

    // A Run's spec is immutable, so a permanent configuration error cannot be fixed.
    if failure.retry_policy == RetryPolicy::Stop && failure.origin == FailureOrigin::Config {
        finish_run(status, Phase::Refused, Some(failure), now);
    } else {
        status.phase = Phase::Blocked;
        status.failure = Some(failure);
    }
}

fn record_pod_admission(status: &mut RunStatus, job_uid: Option<String>, pod_uid: String, pod_name: String) {
    if status.attempt.job_uid.is_none() {
        status.attempt.job_uid = job_uid;
    }
    if status.attempt.pod_uid.is_none() {
        work_status::begin_attempt(status);
    }
    status.attempt.pod_uid = Some(pod_uid);
    status.pod_name = Some(pod_name);
}
