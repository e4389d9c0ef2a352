//! The input of the RunTemplate state machine: the watched Repo, its importers and the template's Runs.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::{
    api::{ObservedRevision, Phase, Run},
    error::{Failure, Reason},
    util::Name,
};

/// The state of the target, which is the Repo in `spec.whenChanged`.
pub enum TargetState {
    /// The template has no `spec.whenChanged`, or is suspended.
    Unwatched,
    /// The target's probe has no result yet.
    Pending,
    Failed(Failure),
    Observed(ObservedRevision),
}

pub struct ObservedState {
    pub target: TargetState,
    /// The importers of the target that the template selects.
    pub importers: BTreeSet<Name>,
    /// The existing Runs that the status lists as unfinished, keyed by name.
    pub runs: HashMap<String, ObservedRun>,
    /// The Runs that the status lists as unfinished, and that were created and then deleted.
    pub deleted_runs: HashSet<String>,
    /// The first failure to create a Run in this reconcile.
    pub creation_failure: Option<Failure>,
}

impl ObservedState {
    /// Returns a state in which no Run has been observed yet.
    pub fn new(target: TargetState, importers: BTreeSet<Name>) -> Self {
        Self { target, importers, runs: HashMap::new(), deleted_runs: HashSet::new(), creation_failure: None }
    }
}

#[derive(Clone, Copy, Default)]
pub struct ObservedRun {
    pub phase: Phase,
    pub reason: Option<Reason>,
    /// True if the Run is blocked by a cause that does not block the template's other Runs.
    pub is_blocked_individually: bool,
}

impl ObservedRun {
    /// `target` is the Repo that the template watches.
    pub fn from_run(run: &Run, target: Option<&Name>) -> Self {
        let phase = run.get_phase();
        let status = run.status.as_ref();
        let reason = status.and_then(|status| status.failure.as_ref()).map(|failure| failure.reason);
        let target_reason = status.zip(target).and_then(|(status, target)| status.find_import(target)?.reason);

        // These causes would block every importer's Run. If such Runs did not count toward `maxConcurrent`, all of them
        // would be created, and would start together once the cause is resolved.
        let is_target_failing =
            !matches!(target_reason, None | Some(Reason::ImportNotGranted | Reason::HistoryRefused));
        let has_shared_cause =
            is_target_failing || matches!(reason, Some(Reason::PodRejected | Reason::OperatorUnavailable));

        Self { phase, reason, is_blocked_individually: phase == Phase::Blocked && !has_shared_cause }
    }

    /// Returns true if the Run counts toward `maxConcurrent`.
    pub fn is_active(&self) -> bool {
        !self.phase.has_stopped() && !self.is_blocked_individually
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn blocked_run_counts_toward_max_concurrent_only_if_cause_is_shared() {
        for (reason, failing_import, expected) in [
            ("SecretNotFound", "other", false),
            ("ImportNotGranted", "lib", false),
            ("RemoteUnreachable", "lib", true),
            ("PodRejected", "other", true),
        ] {
            let status = json!({
                "phase": "Blocked",
                "failure": {"origin": "Config", "reason": reason, "message": ""},
                "imports": [{"name": failing_import, "path": "", "reason": reason}],
            });
            let run = json!({"metadata": {}, "spec": {"repoRef": {"name": "app"}, "template": {}}, "status": status});
            let observed = ObservedRun::from_run(&from_value(run).unwrap(), Some(&"lib".parse().unwrap()));

            assert_eq!(observed.is_active(), expected, "{reason}");
        }
    }
}
