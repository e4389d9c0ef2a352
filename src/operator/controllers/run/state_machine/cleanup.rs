//! Deletes the Jobs that a Run no longer needs, and deletes a finished Run when its TTL expires.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;

use super::{decision::NextAction, status_builder::StatusBuilder};

/// Finished Jobs and pods are not watched, so their deletion must be polled.
pub const DELETION_POLL_INTERVAL: Duration = Duration::from_secs(1);

impl StatusBuilder<'_> {
    pub fn handle_finished_run(&self) -> NextAction {
        if let Some(action) = self.delete_unrecorded_job() {
            return action;
        }

        match self.get_remaining_ttl() {
            Some(Duration::ZERO) => NextAction::DeleteRun,
            remaining_ttl => NextAction::Wait(remaining_ttl),
        }
    }

    /// Returns `None` if the Run has no TTL. A Run with unpushed work is retained for at least `min_unpushed_ttl`.
    fn get_remaining_ttl(&self) -> Option<Duration> {
        let ttl_seconds = self.run.spec.ttl_seconds_after_finished?;
        let finish_time = self.status.finish_time?;

        let mut ttl = Duration::from_secs(ttl_seconds.unsigned_abs().into());
        if self.run.spec.is_retained(&self.status) {
            ttl = ttl.max(self.observed.min_unpushed_ttl);
        }
        Some(ttl.saturating_sub(self.get_time_since(finish_time)))
    }

    /// Returns `DeleteJob` if the Run owns a Job other than the one in `status.attempt.jobUID`.
    pub fn delete_unrecorded_job(&self) -> Option<NextAction> {
        let job = self.get_owned_job()?;
        if job.uid() == self.status.attempt.job_uid || is_being_deleted(job) {
            return None;
        }
        Some(NextAction::DeleteJob)
    }

    /// Returns the action that deletes the Run's Job or waits for its removal, or `None` if the Job no longer exists.
    pub fn delete_job_or_poll(&self) -> Option<NextAction> {
        let job = self.get_owned_job()?;
        Some(if is_being_deleted(job) { NextAction::Wait(Some(DELETION_POLL_INTERVAL)) } else { NextAction::DeleteJob })
    }
}

fn is_being_deleted(job: &Job) -> bool {
    job.metadata.deletion_timestamp.is_some()
}
