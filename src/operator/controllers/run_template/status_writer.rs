//! Writes a RunTemplate's status, subject to the write interval, and publishes events for the changes.

use std::{
    collections::{BTreeSet, HashSet},
    time::{Duration, Instant},
};

use kube::runtime::events::EventType;

use super::{
    controller_state::{ControllerState, Progress},
    observed_state::ObservedState,
    schedule::get_write_interval,
    state_machine::compute_status,
};
use crate::{
    api::{Phase, RunTemplate, condition_reason, condition_type},
    operator::{
        client,
        context::{Operator, get_current_time},
    },
};

#[derive(PartialEq)]
pub enum StatusWriteResult {
    Unchanged,
    Written,
    /// The status has changed, and may be written after this delay.
    Deferred(Duration),
}

/// Computes and writes the next status. After a write, `template` is the version that the API server returned.
pub async fn write_status(
    operator: &Operator,
    state: &ControllerState,
    template: &mut RunTemplate,
    observed: &ObservedState,
) -> Result<StatusWriteResult, kube::Error> {
    let new_status = compute_status(template, observed, get_current_time());
    if template.status.as_ref() == Some(&new_status) {
        return Ok(StatusWriteResult::Unchanged);
    }

    let progress = state.get_progress(template);
    let time_since_write = progress.lock().last_write_time.map_or(Duration::MAX, |time| time.elapsed());
    let delay = get_write_interval(template, observed, &new_status).saturating_sub(time_since_write);
    if !delay.is_zero() {
        return Ok(StatusWriteResult::Deferred(delay));
    }

    let new_template = client::set_status(&operator.client, &*template, &new_status).await?;
    *progress.lock() = Progress { last_write_time: Some(Instant::now()), created_runs: HashSet::new() };

    let old_template = std::mem::replace(template, new_template);
    publish_not_ready_event(operator, &old_template, template);
    publish_finished_run_events(operator, &old_template, template);
    Ok(StatusWriteResult::Written)
}

fn publish_not_ready_event(operator: &Operator, old_template: &RunTemplate, new_template: &RunTemplate) {
    let old_ready = old_template.status.as_ref().and_then(|status| status.conditions.get(condition_type::READY));
    let new_ready = new_template.status.as_ref().and_then(|status| status.conditions.get(condition_type::READY));

    if let Some(ready) = new_ready
        && !ready.is_true()
        && ready.reason != condition_reason::PROBING
        && old_ready.is_none_or(|old_ready| old_ready.message != ready.message)
    {
        operator.publish_event(old_template, EventType::Warning, &ready.reason, &ready.message);
    }
}

fn publish_finished_run_events(operator: &Operator, old_template: &RunTemplate, new_template: &RunTemplate) {
    let previously_finished: BTreeSet<_> =
        old_template.iter_last_runs().filter(|(_, run)| run.is_finished()).map(|(_, run)| &run.name).collect();

    for (importer, run) in new_template.iter_last_runs() {
        if !run.is_finished() || previously_finished.contains(&run.name) {
            continue;
        }

        let phase = run.phase.as_deref().unwrap_or_default();
        let note = format!("Run {} of {importer}", run.name);
        let event_type = if phase == Phase::Succeeded.as_str() { EventType::Normal } else { EventType::Warning };
        operator.publish_event(old_template, event_type, format!("Run{phase}"), &note);
    }
}
