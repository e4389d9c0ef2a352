//! Computes a RunTemplate's next status, as a pure function of the template and its [`ObservedState`].
//!
//! A change triggers exactly once, because one conditional status write records both the commit and the importers that
//! need a Run. A Run's name is written to the status before the Run is created, so a retry uses the same name.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::observed_state::{ObservedRun, ObservedState, TargetState};
use crate::{
    api::{
        ImporterStatus, ObservedRevision, PendingTrigger, Phase, RunTemplate, RunTemplateStatus, TriggeredRun,
        condition_reason, condition_type,
    },
    git::Commit,
    util::{
        Name,
        hash::{compute_fingerprint, encode_hex},
        text,
    },
};

/// The number of batches in which the Runs of one change are named.
const BATCHES_PER_CHANGE: usize = 16;
/// With a hyphen and the hex-encoded hash, a generated Run name has at most 63 characters.
const MAX_RUN_NAME_PREFIX_LENGTH: usize = 52;
const RUN_NAME_HASH_BYTES: usize = 5;
const MAX_SUMMARY_ITEMS: usize = 12;

/// Returns how many Runs beyond `maxConcurrent` one status write names. 0 means that no write is deferred.
///
/// Each write contains the whole importer list, so the number of writes must not grow with `importer_count`.
pub fn get_batch_size(importer_count: usize) -> usize {
    let batch_size = importer_count / BATCHES_PER_CHANGE;
    if batch_size > 1 { batch_size } else { 0 }
}

pub fn compute_status(template: &RunTemplate, observed: &ObservedState, now: Timestamp) -> RunTemplateStatus {
    let mut status = template.status.clone().unwrap_or_default();
    for run in status.importers.iter_mut().flat_map(|importer| &mut importer.last_run) {
        update_triggered_run(run, observed);
    }

    match &observed.target {
        TargetState::Observed(revision) => {
            record_revision(&mut status, revision, &observed.importers);
            remove_unselected_importers(&mut status, &observed.importers);
            assign_run_names(template, observed, &mut status);
        }
        target if template.spec.when_changed.is_none() => {
            if matches!(target, TargetState::Unwatched) {
                status.last_seen = None;
            }
            remove_unselected_importers(&mut status, &observed.importers);
        }
        // Until the target is observed, it may not be the Repo that `status.importers` refers to.
        TargetState::Unwatched | TargetState::Pending | TargetState::Failed(_) => {}
    }

    status.summary = format_summary(&status.importers);
    update_ready_condition(template, observed, &mut status, now);
    status.observed_generation = template.metadata.generation;
    status.conditions.set_observed_generation(template.metadata.generation);
    status
}

/// Copies the observed phase and failure reason to `run`, unless the status already shows the Run as finished.
fn update_triggered_run(run: &mut TriggeredRun, observed: &ObservedState) {
    if run.is_finished() {
        return;
    }

    if let Some(ObservedRun { phase, reason, .. }) = observed.runs.get(&run.name) {
        let is_reason_reported = phase.has_stopped() || *phase == Phase::Blocked;
        run.phase = Some(phase.to_string());
        run.reason = if is_reason_reported { reason.map(|reason| reason.to_string()) } else { None };
    } else if run.phase.is_some() || observed.deleted_runs.contains(&run.name) {
        run.phase = Some(TriggeredRun::DELETED_PHASE.into());
    }
}

/// Records `revision` in `status.lastSeen`, and triggers `importers` if it changes the content of their snapshots.
fn record_revision(status: &mut RunTemplateStatus, revision: &ObservedRevision, importers: &BTreeSet<Name>) {
    let previous = match &status.last_seen {
        Some(previous) if previous.repo_uid == revision.repo_uid && previous.url == revision.url => previous.clone(),
        _ => return reset_baseline(status, revision),
    };
    if previous.commit == revision.commit && previous.paths == revision.paths {
        return;
    }
    status.last_seen = Some(revision.clone());

    let is_outside_snapshot_paths =
        revision.content.is_some() && previous.paths == revision.paths && previous.content == revision.content;
    if let Some(commit) = revision.commit
        && previous.commit != Some(commit)
        && !is_outside_snapshot_paths
    {
        add_pending_triggers(status, importers, previous.commit, commit);
    }
}

/// Records the first `revision` of a repository, which is not a change, and cancels the Runs that are not yet created.
fn reset_baseline(status: &mut RunTemplateStatus, revision: &ObservedRevision) {
    status.last_seen = Some(revision.clone());
    for importer in &mut status.importers {
        importer.waiting = None;
        importer.last_run.take_if(|run| run.phase.is_none());
    }
}

/// Adds a trigger for the change to each of `importers`. A trigger that is already pending is extended to `to`.
fn add_pending_triggers(status: &mut RunTemplateStatus, importers: &BTreeSet<Name>, from: Option<Commit>, to: Commit) {
    status.changes += 1;

    let mut statuses_by_name: BTreeMap<_, _> =
        status.importers.drain(..).map(|importer| (importer.name.clone(), importer)).collect();
    for name in importers {
        let importer = statuses_by_name.entry(name.clone()).or_insert_with(|| ImporterStatus {
            name: name.clone(),
            last_run: None,
            waiting: None,
        });
        let trigger = importer.waiting.get_or_insert(PendingTrigger { from, to, change: status.changes });
        trigger.to = to;
    }
    status.importers = statuses_by_name.into_values().collect();
}

/// Cancels the trigger of each Repo that is not in `selected_importers`, and removes its entry unless its Run is
/// active.
fn remove_unselected_importers(status: &mut RunTemplateStatus, selected_importers: &BTreeSet<Name>) {
    status.importers.retain_mut(|importer| {
        if selected_importers.contains(&importer.name) {
            return true;
        }
        importer.waiting = None;
        importer.last_run.as_ref().is_some_and(|run| run.is_active() && run.phase.is_some())
    });
}

/// Converts pending triggers to named Runs, oldest change first, up to `maxConcurrent` plus the batch size.
fn assign_run_names(template: &RunTemplate, observed: &ObservedState, status: &mut RunTemplateStatus) {
    let last_runs = status.importers.iter().flat_map(|importer| &importer.last_run);
    let occupied_slot_count = last_runs.filter(|run| is_occupying_slot(run, observed)).count();
    let slot_count = template.spec.get_max_concurrent() + get_batch_size(status.importers.len());

    let mut due_importers: Vec<_> = status.importers.iter_mut().filter(|importer| is_due(importer)).collect();
    due_importers.sort_by_key(|importer| importer.waiting.as_ref().map(|trigger| trigger.change));

    for importer in due_importers.into_iter().take(slot_count.saturating_sub(occupied_slot_count)) {
        let Some(trigger) = importer.waiting.take() else { continue };
        let name = generate_run_name(template, &importer.name, &trigger);
        importer.last_run = Some(TriggeredRun { name, from: trigger.from, to: trigger.to, phase: None, reason: None });
    }
}

fn is_occupying_slot(run: &TriggeredRun, observed: &ObservedState) -> bool {
    run.is_active() && observed.runs.get(&run.name).is_none_or(ObservedRun::is_active)
}

/// Returns true if `importer` has a pending trigger and no active Run.
fn is_due(importer: &ImporterStatus) -> bool {
    importer.waiting.is_some() && !importer.last_run.as_ref().is_some_and(TriggeredRun::is_active)
}

/// Returns a deterministic name. The hash includes the change number, because a branch can return to an earlier commit.
fn generate_run_name(template: &RunTemplate, importer: &Name, trigger: &PendingTrigger) -> String {
    let hash_input = format!("{} {importer} {} {}", template.uid().unwrap_or_default(), trigger.change, trigger.to);
    let hash = encode_hex(&compute_fingerprint([hash_input.as_bytes()])[..RUN_NAME_HASH_BYTES]);

    let mut prefix = format!("{}-{importer}", template.name_any()).replace('.', "-");
    prefix.truncate(MAX_RUN_NAME_PREFIX_LENGTH);
    format!("{prefix}-{hash}")
}

/// Counts the last Runs by phase, and the pending triggers. An example is `3 Succeeded, 1 waiting`.
fn format_summary(importers: &[ImporterStatus]) -> Option<String> {
    let mut counts_by_label = BTreeMap::<&str, usize>::new();
    for importer in importers {
        if let Some(run) = &importer.last_run {
            *counts_by_label.entry(run.phase.as_deref().unwrap_or(Phase::Pending.as_str())).or_default() += 1;
        }
        if importer.waiting.is_some() {
            *counts_by_label.entry("waiting").or_default() += 1;
        }
    }
    if counts_by_label.is_empty() {
        return None;
    }

    let items = counts_by_label.iter().map(|(label, count)| format!("{count} {label}"));
    Some(text::format_list(items, MAX_SUMMARY_ITEMS))
}

fn update_ready_condition(
    template: &RunTemplate,
    observed: &ObservedState,
    status: &mut RunTemplateStatus,
    now: Timestamp,
) {
    let is_spec_unchanged = status.observed_generation == template.metadata.generation;
    let conditions = &mut status.conditions;

    let failure = match &observed.target {
        TargetState::Failed(failure) => Some(failure),
        _ => observed.creation_failure.as_ref(),
    };
    if let Some(failure) = failure {
        conditions.set(condition_type::READY, false, failure.reason, &failure.message, now);
        return;
    }

    let Some(target_ref) = &template.spec.when_changed else {
        let message = format!("`vitrine run --from {}` creates a Run from this template", template.name_any());
        conditions.set(condition_type::READY, true, condition_reason::AVAILABLE, message, now);
        return;
    };
    match &observed.target {
        TargetState::Unwatched => {
            conditions.set(
                condition_type::READY,
                true,
                condition_reason::SUSPENDED,
                "changes start no Runs while spec.suspend is set",
                now,
            );
        }
        TargetState::Observed(_) => {
            let message = format!("a change of {} starts a Run of each importer", target_ref.name);
            conditions.set(condition_type::READY, true, condition_reason::WATCHING, message, now);
        }
        TargetState::Pending if !is_spec_unchanged => {
            conditions.set(
                condition_type::READY,
                false,
                condition_reason::PROBING,
                "waiting for the remote to respond",
                now,
            );
        }
        // After an operator restart or a requested probe, the previous condition is kept until the probe completes.
        TargetState::Pending => {}
        // Reported above.
        TargetState::Failed(_) => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn generate_test_name(template_name: &str, change: i64) -> String {
        let template = from_value(json!({"metadata": {"name": template_name}, "spec": {"run": {}}})).unwrap();
        let trigger = PendingTrigger { from: None, to: "1".repeat(40).parse().unwrap(), change };
        generate_run_name(&template, &"app".parse().unwrap(), &trigger)
    }

    #[test]
    fn run_name_of_long_template_name_has_63_characters() {
        assert_eq!(generate_test_name(&"a".repeat(63), 1).len(), 63);
    }

    #[test]
    fn run_name_differs_for_later_change_to_same_commit() {
        assert_ne!(generate_test_name("tests", 1), generate_test_name("tests", 2));
    }

    #[test]
    fn batching_starts_at_32_importers() {
        assert_eq!([31, 32, 160].map(get_batch_size), [0, 2, 10]);
    }
}
