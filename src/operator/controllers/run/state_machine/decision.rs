//! The output of the Run state machine: the next status, and the action that the reconciler must take.

use std::time::Duration;

use crate::api::RunStatus;

#[derive(Debug)]
pub struct Decision {
    /// Must be written before `action` is taken.
    pub status: RunStatus,
    pub action: NextAction,
    /// True if the decision depends on whether a Job or pod exists. The cache may be stale, so the reconciler must read
    /// them from the API server and decide again.
    pub needs_live_read: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum NextAction {
    /// Wait for a watch event, and requeue after the given delay if there is one.
    Wait(Option<Duration>),
    /// Resolve the Run's Repo and imports to commits.
    Launch {
        timeout: Duration,
    },
    CreateJob,
    DeleteJob,
    /// Stop the pod with this name, but keep the pod object for its logs.
    StopPod(String),
    /// Set `spec.suspend`, so that the Run stays parked until a user resumes it.
    Suspend,
    DeleteRun,
}
