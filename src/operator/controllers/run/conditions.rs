//! Derives a Run's conditions from the other fields of its status.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;

use crate::{
    api::{ConditionStatus, Phase, RunStatus, UnpushedWork, condition_reason, condition_type},
    util::{Name, text},
};

/// The maximum number of added imports, and of removed imports, that the `GrantsChanged` condition names.
const MAX_LISTED_IMPORTS: usize = 20;

/// Updates all conditions except `GrantsChanged`. `wait_message` replaces the default message of the phase `Starting`.
pub fn update_conditions(metadata: &ObjectMeta, status: &mut RunStatus, wait_message: Option<String>, now: Timestamp) {
    update_lifecycle_conditions(status, wait_message, now);
    update_unpushed_work_condition(metadata.name.as_deref().unwrap_or_default(), status, now);

    status.conditions.set_observed_generation(metadata.generation);
    status.observed_generation = metadata.generation;
}

/// Sets the `GrantsChanged` condition if `import_targets` differs from the imports that the Run was launched with.
pub fn update_grants_changed_condition(status: &mut RunStatus, import_targets: &BTreeSet<Name>, now: Timestamp) {
    if !status.is_active() || status.phase == Phase::Starting {
        return;
    }

    let launched_imports: BTreeSet<Name> = status.imports.iter().map(|import| import.name.clone()).collect();
    let added_imports = import_targets - &launched_imports;
    let removed_imports = &launched_imports - import_targets;

    let mut changes = Vec::new();
    if !added_imports.is_empty() {
        changes.push(format!("added: {}", text::format_list(&added_imports, MAX_LISTED_IMPORTS)));
    }
    if !removed_imports.is_empty() {
        changes.push(format!("removed: {}", text::format_list(&removed_imports, MAX_LISTED_IMPORTS)));
    }
    if changes.is_empty() {
        status.conditions.remove(condition_type::GRANTS_CHANGED);
        return;
    }

    let changes = changes.join("; ");
    let message = format!("this Run keeps the imports it was launched with; the next Run gets the change ({changes})");
    status.conditions.set(condition_type::GRANTS_CHANGED, true, condition_reason::GRANTS_CHANGED, message, now);
    status.conditions.set_observed_generation(status.observed_generation);
}

/// Updates `Started`, `Finished`, `Ready` and `Stalled`.
fn update_lifecycle_conditions(status: &mut RunStatus, wait_message: Option<String>, now: Timestamp) {
    let phase = status.phase;

    // The failure of a running or successful Run did not cause its phase.
    let cause = if matches!(phase, Phase::Running | Phase::Succeeded) { None } else { status.failure.as_ref() };
    let reason = cause.map_or_else(|| phase.to_string(), |cause| cause.reason.to_string());
    let message = cause.map_or_else(|| describe_phase(status, wait_message), |cause| cause.message.clone());

    let has_started = status.start_time.is_some() && !matches!(phase, Phase::Starting | Phase::Suspended);
    let is_ready = matches!(phase, Phase::Running | Phase::Suspended | Phase::Succeeded);

    let conditions = &mut status.conditions;
    if has_started {
        conditions.set(condition_type::STARTED, true, condition_reason::STARTED, "the workload has started", now);
    } else {
        conditions.set(condition_type::STARTED, false, &reason, &message, now);
    }
    conditions.set(condition_type::FINISHED, phase.is_finished(), phase, &message, now);
    conditions.set(condition_type::READY, is_ready, &reason, &message, now);
    if matches!(phase, Phase::Failed | Phase::Refused) {
        conditions.set(condition_type::STALLED, true, reason, message, now);
    }
}

fn describe_phase(status: &RunStatus, wait_message: Option<String>) -> String {
    let description = match status.phase {
        Phase::Pending | Phase::Blocked => "querying the remotes",
        Phase::Starting => wait_message.as_deref().unwrap_or("starting the pod"),
        Phase::Running if status.attempt.parking => "the pod is being stopped, to park the Run",
        Phase::Running if status.attempt.ending.is_some() => "the workload is finished, and its pod is stopping",
        Phase::Running => "the workload is running",
        Phase::Suspended => "parked; set spec.suspend to false to resume",
        Phase::Succeeded | Phase::Failed | Phase::Refused => "the workload has ended",
    };
    description.into()
}

fn update_unpushed_work_condition(run_name: &str, status: &mut RunStatus, now: Timestamp) {
    let work = match &status.unpushed_work {
        Some(work) if status.start_time.is_some() => work,
        _ => return status.conditions.remove(condition_type::UNPUSHED_WORK),
    };

    let mut message = work.describe(run_name);
    if status.attempt.packing
        && let Some(checkpoint) = &work.kept
    {
        message = format!("at {}: {message}", checkpoint.describe_checkpoint());
    }

    let reason = get_unpushed_work_reason(work);
    status.conditions.set(condition_type::UNPUSHED_WORK, work.get_condition_status(), reason, message, now);
}

fn get_unpushed_work_reason(work: &UnpushedWork) -> &'static str {
    match work.get_condition_status() {
        ConditionStatus::False => condition_reason::NOTHING_UNPUSHED,
        ConditionStatus::Unknown => condition_reason::NOT_READ,
        ConditionStatus::True if work.kept.is_none() => condition_reason::NOT_KEPT,
        ConditionStatus::True if work.left_out.is_empty() => condition_reason::KEPT,
        ConditionStatus::True => condition_reason::PARTLY_KEPT,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::WorkStatus, error::Reason};

    /// Returns the conditioned status of a launched Run in `phase` that has a `CredentialRejected` failure.
    fn make_status(phase: Phase) -> RunStatus {
        let failure = Some(Reason::CredentialRejected.with_message("HTTP 401"));
        let mut status = RunStatus { phase, failure, work: Some(WorkStatus::default()), ..RunStatus::default() };
        update_conditions(&ObjectMeta::default(), &mut status, None, Timestamp::UNIX_EPOCH);
        status
    }

    #[test]
    fn failed_run_is_stalled_with_reason_of_failure() {
        let conditions = make_status(Phase::Failed).conditions;
        assert_eq!(conditions.get("Stalled").unwrap().reason, "CredentialRejected");
        assert!(!conditions.is_true("Ready"));
    }

    #[test]
    fn running_run_is_ready_despite_failure() {
        let conditions = make_status(Phase::Running).conditions;
        assert_eq!(conditions.get("Ready").unwrap().reason, "Running");
        assert!(conditions.is_true("Ready"));
    }

    #[test]
    fn added_import_sets_grants_changed_condition() {
        let mut status = make_status(Phase::Running);
        let import_targets = BTreeSet::from(["lib".parse().unwrap()]);

        update_grants_changed_condition(&mut status, &import_targets, Timestamp::UNIX_EPOCH);
        assert!(status.conditions.get("GrantsChanged").unwrap().message.ends_with("(added: lib)"));
    }

    #[test]
    fn reverted_import_removes_grants_changed_condition() {
        let mut status = make_status(Phase::Running);
        status.conditions.set("GrantsChanged", true, "GrantsChanged", "added: lib", Timestamp::UNIX_EPOCH);

        update_grants_changed_condition(&mut status, &BTreeSet::new(), Timestamp::UNIX_EPOCH);
        assert_eq!(status.conditions.get("GrantsChanged"), None);
    }
}
