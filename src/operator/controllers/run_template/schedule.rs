//! Decides when a RunTemplate's named Runs are created, and when its status is written. Both rules are pure functions.
//!
//! A template with many importers names its Runs in batches, and defers status writes that only report progress. This
//! cannot repeat or lose a Run, because the Run's TTL and `keepRuns` apply only after the status has recorded its end.

use std::time::Duration;

use super::{observed_state::ObservedState, state_machine::get_batch_size};
use crate::{
    api::{RunTemplate, RunTemplateStatus, TriggeredRun},
    util::Name,
};

/// The write interval is proportional to the importer count, so that progress reports write to etcd at a constant rate.
const WRITE_INTERVAL_PER_IMPORTER: Duration = Duration::from_millis(250);

/// Returns the Runs that the stored status names and that `maxConcurrent` allows now, each with its importer.
pub fn select_runs_to_create<'a>(
    template: &'a RunTemplate,
    observed: &ObservedState,
) -> Vec<(&'a Name, &'a TriggeredRun)> {
    template
        .iter_last_runs()
        .filter(|(importer, run)| observed.importers.contains(*importer) && is_uncreated(run, observed))
        .take(count_free_slots(template, observed))
        .collect()
}

/// Returns the minimum time between the previous status write and the write of `new_status`.
pub fn get_write_interval(
    template: &RunTemplate,
    observed: &ObservedState,
    new_status: &RunTemplateStatus,
) -> Duration {
    let Some(old_status) = &template.status else { return Duration::ZERO };
    let importer_count = new_status.importers.len();

    let is_urgent = get_batch_size(importer_count) == 0
        || !differs_only_in_progress(old_status, new_status)
        || !observed.deleted_runs.is_empty()
        || (has_active_run(old_status) && !has_active_run(new_status))
        || needs_next_batch(template, observed, new_status);
    if is_urgent { Duration::ZERO } else { WRITE_INTERVAL_PER_IMPORTER * importer_count as u32 }
}

fn is_uncreated(run: &TriggeredRun, observed: &ObservedState) -> bool {
    run.phase.is_none() && !observed.runs.contains_key(&run.name) && !observed.deleted_runs.contains(&run.name)
}

fn count_free_slots(template: &RunTemplate, observed: &ObservedState) -> usize {
    let active_count = observed.runs.values().filter(|run| run.is_active()).count();
    template.spec.get_max_concurrent().saturating_sub(active_count)
}

fn differs_only_in_progress(old_status: &RunTemplateStatus, new_status: &RunTemplateStatus) -> bool {
    old_status.observed_generation == new_status.observed_generation
        && old_status.conditions == new_status.conditions
        && old_status.last_seen == new_status.last_seen
        && old_status.changes == new_status.changes
}

fn has_active_run(status: &RunTemplateStatus) -> bool {
    status.importers.iter().flat_map(|importer| &importer.last_run).any(TriggeredRun::is_active)
}

/// Returns true if a slot is free, the stored status names no Run for that slot, and `new_status` names a full batch.
fn needs_next_batch(template: &RunTemplate, observed: &ObservedState, new_status: &RunTemplateStatus) -> bool {
    if count_free_slots(template, observed) == 0 || !select_runs_to_create(template, observed).is_empty() {
        return false;
    }

    let importers = &new_status.importers;
    let last_runs = importers.iter().flat_map(|importer| &importer.last_run);
    let named_count = last_runs.filter(|run| run.phase.is_none()).count();

    // An importer that is still waiting has an active Run, so such importers become due one at a time. The batch is
    // smaller only if fewer importers than the batch size are waiting.
    let waiting_count = importers.iter().filter(|importer| importer.waiting.is_some()).count();
    named_count > 0 && named_count >= get_batch_size(importers.len()).min(waiting_count)
}
