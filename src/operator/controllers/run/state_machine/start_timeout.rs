//! Enforces `spec.startTimeoutSeconds`. Time spent waiting for a queue or a node does not count toward the timeout.

use std::time::Duration;

use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;

use super::status_builder::StatusBuilder;
use crate::{
    api::Phase,
    error::{Failure, Reason},
    operator::controllers::run::{
        job_status,
        pod_status::{PodOutcome, PodView},
    },
};

impl StatusBuilder<'_> {
    /// Returns the time until the start timeout expires, or `None` if it has expired.
    ///
    /// `excluded_duration` is the part of the current Job's lifetime that does not count toward the timeout.
    pub fn get_remaining_start_time(&self, excluded_duration: SignedDuration) -> Option<Duration> {
        let attempt = &self.status.attempt;
        let creation_time = self.run.creation_timestamp().map(|time| time.0);
        let attempt_start_time = attempt.resume_time.or(creation_time).unwrap_or(self.now);

        let previously_excluded = SignedDuration::from_secs(attempt.excluded_seconds.unwrap_or(0));
        let elapsed = self.now.duration_since(attempt_start_time) - excluded_duration - previously_excluded;
        let remaining_time = self.run.spec.get_start_timeout().checked_sub(elapsed.try_into().unwrap_or_default())?;

        // Timestamps are truncated to whole seconds, so the timeout has certainly expired only one second later.
        Some(remaining_time + Duration::from_secs(1))
    }

    /// Records how long the current Job waited for a queue or a node, so that a replacement Job also excludes that
    /// time.
    pub fn exclude_waiting_time(&mut self) {
        let queued_duration = self.get_owned_job().map_or_default(job_status::get_queued_duration);
        let unscheduled_duration = self.list_owned_pods().last().map_or_default(PodView::get_excluded_duration);

        let seconds = (queued_duration + unscheduled_duration).as_secs();
        if seconds > 0 {
            *self.status.attempt.excluded_seconds.get_or_insert(0) += seconds;
        }
    }

    /// Returns the outcome of an attempt whose start timeout has expired. A recorded failure is reported as the cause.
    pub fn handle_start_timeout(&mut self, pod: Option<&PodView>) -> PodOutcome {
        // A launched Run may have a pod that has started, and that the cache does not show yet.
        if self.status.work.is_some() {
            self.needs_live_read = true;
        }

        let timeout_seconds = self.run.spec.get_start_timeout().as_secs();
        let summary = format!("not started within startTimeoutSeconds ({timeout_seconds})");
        let failure = match self.status.failure.clone() {
            Some(cause) => cause.context(summary),
            None if pod.is_some_and(PodView::is_setting_up) => Reason::StartTimeout.with_message(format!(
                "{summary}: the setup had not finished; check that pods in this namespace can reach the operator \
                 (NetworkPolicy, DNS, a service mesh), or increase the timeout"
            )),
            None => Reason::StartTimeout.with_message(format!("{summary}; see the events of its Job and pod")),
        };
        self.abort_start(failure)
    }

    /// Returns the outcome of a start that cannot succeed. The pod counts as lost if part of the workload has run.
    pub fn abort_start(&self, failure: Failure) -> PodOutcome {
        if self.status.phase == Phase::Running {
            PodOutcome::new_lost(failure)
        } else {
            PodOutcome::new_unstarted(failure)
        }
    }
}
