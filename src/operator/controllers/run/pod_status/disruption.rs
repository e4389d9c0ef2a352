//! Detects that the cluster is stopping a pod, by deadline, eviction or deletion, and determines when that began.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::PodCondition,
    jiff::{SignedDuration, Timestamp},
};

use super::{
    failures::{build_eviction_failure, build_pod_deleted_failure},
    pod_view::PodView,
};
use crate::error::{Failure, Reason};

/// How long the operator waits for a pod after its grace period. A pod on an unreachable node never terminates.
pub const TERMINATION_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Disruption {
    pub failure: Failure,
    /// When the disruption began, on the node's clock. `None` if the pod's status has no reliable time.
    pub start_time: Option<Timestamp>,
}

impl<'a> PodView<'a> {
    /// Returns true if the pod has exceeded its deadline, or was evicted or deleted.
    pub fn is_disrupted(&self) -> bool {
        self.get_disruption().is_some()
    }

    /// Returns true if the pod was preempted, drained or evicted.
    pub fn is_disruption_target(&self) -> bool {
        self.get_disruption_target().is_some()
    }

    /// Returns the time until [`Self::is_lost`] becomes true, or `None` if the pod is not deleted.
    pub fn get_time_until_lost(&self, now: Timestamp) -> Option<Duration> {
        let grace_period_end = self.pod.metadata.deletion_timestamp.as_ref()?.0;
        let deadline = grace_period_end.checked_add(TERMINATION_TIMEOUT).ok()?;
        Some(deadline.duration_since(now).try_into().unwrap_or_default())
    }

    /// Returns true if the pod was deleted and its kubelet has not confirmed the termination in time.
    pub fn is_lost(&self, now: Timestamp) -> bool {
        !self.is_terminal() && self.get_time_until_lost(now) == Some(Duration::ZERO)
    }

    pub(super) fn get_disruption(&self) -> Option<Disruption> {
        let status = self.status;

        if status.reason.as_deref() == Some("DeadlineExceeded") {
            let failure = Reason::DeadlineExceeded.with_message("the pod was stopped at activeDeadlineSeconds");
            return Some(Disruption { failure, start_time: self.get_deadline_time() });
        }
        if let Some(condition) = self.get_disruption_target() {
            let failure = build_eviction_failure(&condition.reason, &condition.message);
            return Some(Disruption { failure, start_time: self.get_eviction_time(condition) });
        }
        if status.reason.is_some() && status.phase.as_deref() == Some("Failed") {
            let failure = build_eviction_failure(&status.reason, &status.message);
            return Some(Disruption { failure, start_time: None });
        }
        if self.is_deleted() {
            return Some(Disruption { failure: build_pod_deleted_failure(), start_time: self.get_deletion_time() });
        }
        None
    }

    fn get_disruption_target(&self) -> Option<&'a PodCondition> {
        self.find_condition("DisruptionTarget").filter(|condition| condition.status == "True")
    }

    fn get_deadline_time(&self) -> Option<Timestamp> {
        let active_deadline = SignedDuration::from_secs(self.get_active_deadline_seconds().unwrap_or_default());
        self.status.start_time.as_ref()?.0.checked_add(active_deadline).ok()
    }

    fn get_eviction_time(&self, disruption_target: &PodCondition) -> Option<Timestamp> {
        // The kubelet sets the time of its own condition only after the containers have stopped.
        if disruption_target.reason.as_deref() == Some("TerminationByKubelet") {
            return None;
        }
        self.to_node_time(disruption_target.last_transition_time.as_ref()?.0)
    }

    /// Returns when the deletion was requested.
    fn get_deletion_time(&self) -> Option<Timestamp> {
        let metadata = &self.pod.metadata;
        let grace_period = SignedDuration::from_secs(metadata.deletion_grace_period_seconds.unwrap_or_default());
        // The kubelet's final deletion has no grace period, and overwrites `deletionTimestamp` with the current time.
        if grace_period.is_zero() {
            return None;
        }

        let request_time = metadata.deletion_timestamp.as_ref()?.0.checked_sub(grace_period).ok()?;
        self.to_node_time(request_time)
    }

    /// Converts the control plane's `time` to the node's clock, if that clock is behind.
    ///
    /// The clock skew is the amount by which the pod's `startTime` precedes its scheduling time.
    fn to_node_time(&self, time: Timestamp) -> Option<Timestamp> {
        let start_time = self.status.start_time.as_ref()?.0;
        let clock_skew = self.get_scheduling_time()?.duration_since(start_time).max(SignedDuration::ZERO);
        time.checked_sub(clock_skew).ok()
    }
}
