//! Reconciles one Run: observes its Job and pods, runs the state machine, writes the status and takes the next action.

use std::{sync::Arc, time::Duration};

use kube::{ResourceExt, runtime::controller::Action};
use serde_json::json;

use super::{
    backoff::BackoffTracker,
    event_cache::WarningEventCache,
    input::{DecisionInput, ObservedState},
    job_creation::create_job,
    launcher::launch_run,
    log_capture::LogCaptures,
    observe::{observe_cached, observe_live},
    pod_status::STOP_DEADLINE_SECONDS,
    state_machine::{NextAction, decide},
    status_writer::write_status,
};
use crate::{
    api::{Run, RunStatus},
    k8s::get_namespace,
    operator::{
        cache::ClusterCache,
        client,
        context::{Operator, get_current_time},
    },
};

/// How often a Run with an expired TTL checks whether its RunTemplate has recorded the Run's result.
const TEMPLATE_POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct ControllerState {
    backoff_tracker: BackoffTracker,
    warning_events: WarningEventCache,
    log_captures: LogCaptures,
}

impl ControllerState {
    pub fn remove_expired_backoffs(&self) {
        self.backoff_tracker.remove_expired_entries();
    }
}

pub async fn reconcile(
    run: Arc<Run>,
    cluster_cache: &ClusterCache,
    state: &ControllerState,
) -> Result<Action, kube::Error> {
    let operator = &cluster_cache.operator;
    if run.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }

    let mut run = Arc::unwrap_or_clone(run);
    let mut observed = observe_cached(&run, cluster_cache, &state.warning_events).await?;
    let mut decision = decide(&run, DecisionInput::Observed(&observed), get_current_time());
    if let NextAction::Launch { timeout } = decision.action
        && let Some(backoff_delay) = state.backoff_tracker.get_remaining_delay(cluster_cache, &run)
    {
        return Ok(Action::requeue(backoff_delay.min(timeout)));
    }

    // The cache may be stale: read from the API server before taking an action or treating an object as missing.
    let has_action = !matches!(decision.action, NextAction::Wait(_));
    if (decision.needs_live_read || has_action) && !is_latest_version(operator, &run).await? {
        return Ok(Action::await_change());
    }
    if decision.needs_live_read {
        observe_live(operator, &run, &mut observed).await?;
        decision = decide(&run, DecisionInput::Observed(&observed), get_current_time());
    }

    // The log capture must start before any action that deletes the pod.
    state.log_captures.start_if_stopping(operator, &run, &decision.status, &observed).await;
    if let Some(log) = state.log_captures.store_if_stopped(operator, &run, &decision.status).await {
        decision.status.log = Some(log);
    }

    // The first launch is usually fast, so the phase `Pending` is not written before it.
    let has_written_status = run.status.as_ref().is_some_and(RunStatus::is_observed);
    if has_written_status || !matches!(decision.action, NextAction::Launch { .. }) {
        run = write_status(operator, run, &decision.status).await?;
    }
    state.log_captures.remove_if_stopped(&run);

    execute_action(decision.action, run, &observed, cluster_cache, state).await
}

/// Returns true if the API server has the same `resourceVersion` of `run`.
async fn is_latest_version(operator: &Operator, run: &Run) -> Result<bool, kube::Error> {
    let live_run = client::get_compact(&operator.get_namespaced_api::<Run>(run), &run.name_any()).await?;
    Ok(live_run.and_then(|live_run| live_run.resource_version()) == run.resource_version())
}

async fn execute_action(
    action: NextAction,
    run: Run,
    observed: &ObservedState,
    cluster_cache: &ClusterCache,
    state: &ControllerState,
) -> Result<Action, kube::Error> {
    let operator = &cluster_cache.operator;
    match action {
        NextAction::Wait(Some(delay)) => return Ok(Action::requeue(delay)),
        NextAction::Wait(None) => {}
        NextAction::Launch { timeout } => return launch_run(cluster_cache, &state.backoff_tracker, run, timeout).await,
        NextAction::CreateJob => return create_job(cluster_cache, &state.backoff_tracker, run).await,
        NextAction::DeleteJob => {
            if let Some(job) = &observed.job {
                client::delete_object(&operator.client, &**job).await?;
            }
        }
        NextAction::StopPod(pod_name) => stop_pod(operator, observed, &pod_name).await?,
        NextAction::Suspend => {
            client::set_field(&operator.client, &run, "/spec/suspend", json!(true)).await?;
        }
        NextAction::DeleteRun if is_awaited_by_template(cluster_cache, &run) => {
            return Ok(Action::requeue(TEMPLATE_POLL_INTERVAL));
        }
        NextAction::DeleteRun => client::delete_object(&operator.client, &run).await?,
    }
    Ok(Action::await_change())
}

/// Returns true if the RunTemplate that triggered `run` has not yet recorded the Run's result.
fn is_awaited_by_template(cluster_cache: &ClusterCache, run: &Run) -> bool {
    run.get_triggering_template()
        .and_then(|template_name| cluster_cache.templates.get(get_namespace(run), template_name))
        .is_some_and(|template| template.is_awaiting_run_result(run))
}

/// Stops a pod by setting its deadline. Deleting the pod, or setting the deadline on its Job, would delete the logs.
async fn stop_pod(operator: &Operator, observed: &ObservedState, pod_name: &str) -> Result<(), kube::Error> {
    if let Some(pod) = observed.pods.iter().find(|pod| pod.name_any() == pod_name) {
        client::set_field(&operator.client, &**pod, "/spec/activeDeadlineSeconds", json!(STOP_DEADLINE_SECONDS))
            .await?;
    }
    Ok(())
}
