//! Replaces the Job of a Run whose pod was lost before its admission, or whose node has no usable node cache.

use std::time::Duration;

use k8s_openapi::jiff::SignedDuration;

use super::{decision::NextAction, status_builder::StatusBuilder};
use crate::{
    api::{Phase, Termination, TerminationKind},
    error::{Failure, FailureOrigin, Reason, RetryPolicy},
    operator::controllers::run::pod_status::{
        MountError, PodOutcome, PodView, build_mount_failure, classify_mount_error,
    },
    util::backoff::compute_backoff,
};

/// How long a scheduled pod waits for the node cache's CSI driver, which may be restarting.
const CSI_DRIVER_TIMEOUT: Duration = Duration::from_secs(5);
/// Replacements back off, so that a kubelet which rejects every pod does not cause a busy loop.
const MAX_BACKOFF: Duration = Duration::from_secs(30);

impl StatusBuilder<'_> {
    /// Disables the node cache for this attempt if `mount_error` shows that the cache is unavailable. Returns an
    /// outcome once `pod` can safely be replaced.
    ///
    /// The CSI driver requests admission on the pod's behalf, and the pod's status can lag behind the workload's start.
    /// So an admitted pod is replaced only after the driver's next request has shown that the volume is not mounted.
    pub fn fall_back_from_node_cache(&mut self, pod: &PodView, mount_error: &str) -> Option<PodOutcome> {
        let time_since_scheduling = pod.get_scheduling_time().map_or_default(|time| self.get_time_since(time));
        let is_cache_unavailable = match classify_mount_error(mount_error) {
            MountError::NoSpace => true,
            MountError::NoDriver => !self.has_admitted_pod() && time_since_scheduling >= CSI_DRIVER_TIMEOUT,
            MountError::Other => false,
        };
        if is_cache_unavailable {
            self.status.attempt.without_node_cache = true;
        }

        if !self.status.attempt.without_node_cache || self.has_admitted_pod() {
            return None;
        }
        Some(PodOutcome::new_lost(build_mount_failure(mount_error)))
    }

    /// Returns the next action that replaces the Job, or `None` if `termination` ends the attempt.
    pub fn replace_job(&mut self, termination: &Termination) -> Option<NextAction> {
        let failure = termination.failure.as_ref()?;
        if !self.is_replaceable(termination.kind, failure) {
            return None;
        }

        self.needs_live_read = true;
        let has_workload_started = self.list_owned_pods().iter().any(PodView::has_started);
        let has_timed_out = self.get_remaining_start_time(SignedDuration::ZERO).is_none();
        if has_workload_started || has_timed_out {
            return None;
        }

        let failure = failure.clone().context("starting a new Job").with_retry_policy(RetryPolicy::BackOff);
        self.status.failure = Some(failure);

        let remaining_delay = self.get_replacement_delay().saturating_sub(self.get_time_since(termination.time));
        if !remaining_delay.is_zero() {
            return Some(NextAction::Wait(Some(remaining_delay)));
        }
        if let Some(action) = self.delete_job_or_poll() {
            return Some(action);
        }

        let attempt = &mut self.status.attempt;
        attempt.ending = None;
        attempt.job_uid = None;
        *attempt.replaced_jobs.get_or_insert(0) += 1;
        self.status.pod_name = None;
        Some(NextAction::CreateJob)
    }

    /// A replacement cannot start the workload twice: the old pod was not admitted, and no pod is admitted while
    /// `status.attempt.ending` is set.
    fn is_replaceable(&self, kind: TerminationKind, failure: &Failure) -> bool {
        let is_pod_failure =
            matches!(failure.reason, Reason::Evicted | Reason::PodDeleted | Reason::PodLost | Reason::MountFailed);

        kind == TerminationKind::Lost
            && is_pod_failure
            && failure.origin == FailureOrigin::Infra
            && self.status.phase == Phase::Starting
            && !self.has_admitted_pod()
            && !self.run.spec.suspend
    }

    /// Returns zero for the first replacement, and an exponential backoff for later ones.
    fn get_replacement_delay(&self) -> Duration {
        match u32::try_from(self.status.attempt.replaced_jobs.unwrap_or(0)) {
            Ok(replaced_count @ 1..) => compute_backoff(replaced_count - 1, MAX_BACKOFF),
            _ => Duration::ZERO,
        }
    }
}
