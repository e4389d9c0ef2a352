//! Writes a valid Run's status. After each write, it publishes events, updates metrics and deletes replaced Secrets.

use super::{
    input::{DecisionInput, RunEvent},
    state_machine::decide,
    status_events::publish_status_events,
};
use crate::{
    api::{Phase, Run, RunStatus},
    operator::{
        context::{Operator, get_current_time},
        storage::secrets,
    },
};

/// Applies `event` to the status of `run`. Fails with a conflict if the Run has changed since it was read.
pub async fn apply_event(operator: &Operator, run: Run, event: &RunEvent) -> Result<Run, kube::Error> {
    apply_events(operator, run, std::slice::from_ref(event)).await
}

/// Applies `events` in order, in one status write. Fails with a conflict if the Run has changed since it was read.
pub async fn apply_events(operator: &Operator, run: Run, events: &[RunEvent]) -> Result<Run, kube::Error> {
    let mut next_run = run.clone();
    for event in events {
        let decision = decide(&next_run, DecisionInput::Event(event), get_current_time());
        next_run.status = Some(decision.status);
    }
    write_status(operator, run, &next_run.status.unwrap_or_default()).await
}

/// Writes `new_status` if it differs from the status of `run`, and returns the updated Run.
pub async fn write_status(operator: &Operator, run: Run, new_status: &RunStatus) -> Result<Run, kube::Error> {
    if run.status.as_ref() == Some(new_status) {
        return Ok(run);
    }

    let updated_run = operator.set_status(&run, new_status).await?;
    let old_status = run.status.unwrap_or_default();
    publish_status_events(operator, &updated_run, &old_status, new_status);
    update_metrics(operator, &old_status, new_status);

    // The Secrets are deleted after the write, so that the status never refers to a missing Secret.
    let replaced_secrets = list_replaced_secrets(&old_status, new_status);
    secrets::delete_secrets(&operator.get_namespaced_api(&updated_run), &replaced_secrets).await;
    Ok(updated_run)
}

fn list_replaced_secrets(old_status: &RunStatus, new_status: &RunStatus) -> Vec<String> {
    let current_names = new_status.get_secret_names();
    let mut names = old_status.get_secret_names();
    names.retain(|name| !current_names.contains(name));
    names
}

fn update_metrics(operator: &Operator, old_status: &RunStatus, new_status: &RunStatus) {
    let metrics = &operator.metrics;

    if new_status.phase.is_finished() && !old_status.phase.is_finished() {
        metrics.finished_runs.get_or_create(&[("phase", new_status.phase.to_string())]).inc();
        if new_status.phase == Phase::Refused
            && let Some(failure) = &new_status.failure
        {
            metrics.refused_runs.get_or_create(&[("reason", failure.reason.to_string())]).inc();
        }
    }

    if old_status.start_time.is_none()
        && let Some(start_time) = new_status.start_time
        && let Some(launch_time) = new_status.launch_time
    {
        metrics.start_seconds.observe(start_time.duration_since(launch_time).as_secs_f64());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{StoredWork, UnpushedWork};

    fn make_status(secret_names: [&str; 2]) -> RunStatus {
        let kept = Some(StoredWork { secrets: secret_names.map(String::from).into(), ..StoredWork::default() });
        RunStatus { unpushed_work: Some(UnpushedWork { kept, ..UnpushedWork::default() }), ..RunStatus::default() }
    }

    #[test]
    fn replaced_secrets_exclude_those_in_new_status() {
        assert_eq!(list_replaced_secrets(&make_status(["old", "shared"]), &make_status(["shared", "new"])), ["old"]);
    }
}
