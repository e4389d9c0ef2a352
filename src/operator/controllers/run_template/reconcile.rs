//! Reconciles one RunTemplate: observes its target, creates the pending Runs, writes the status and prunes old Runs.

use std::{sync::Arc, time::Duration};

use kube::runtime::controller::Action;

use super::{
    controller_state::ControllerState,
    observe::{observe_repos, observe_runs},
    observed_state::TargetState,
    pruning::prune_finished_runs,
    status_writer::{StatusWriteResult, write_status},
    triggered_runs::create_pending_runs,
};
use crate::{
    api::RunTemplate,
    operator::{cache::ClusterCache, controllers::repo},
};

/// The requeue delay after a failure, whose resolution may cause no watch event.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

pub async fn reconcile(
    template: Arc<RunTemplate>,
    cluster_cache: &ClusterCache,
    repo_state: &repo::ControllerState,
    state: &ControllerState,
) -> Result<Action, kube::Error> {
    let operator = &cluster_cache.operator;
    let mut template = Arc::unwrap_or_clone(template);
    if template.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }

    let mut observed = observe_repos(&template, cluster_cache, repo_state).await;
    observe_runs(&template, cluster_cache, state, &mut observed).await?;

    // The Runs that the stored status names are created before the write. Otherwise each retry of a failing creation
    // would first clear the failure from the status, and then report it again.
    create_pending_runs(operator, state, &template, &mut observed).await?;
    let mut write_result = write_status(operator, state, &mut template, &observed).await?;

    // The new status may name more Runs.
    if write_result == StatusWriteResult::Written && observed.creation_failure.is_none() {
        observed.deleted_runs.clear();
        create_pending_runs(operator, state, &template, &mut observed).await?;
        write_result = write_status(operator, state, &mut template, &observed).await?;
    }

    let next_prune_delay = prune_finished_runs(&template, cluster_cache).await?;

    let mut requeue_delays = Vec::from_iter(next_prune_delay);
    if observed.creation_failure.is_some() || matches!(observed.target, TargetState::Failed(_)) {
        requeue_delays.push(RETRY_INTERVAL);
    }
    if let StatusWriteResult::Deferred(delay) = write_result {
        requeue_delays.push(delay);
    }
    Ok(requeue_delays.into_iter().min().map_or_else(Action::await_change, Action::requeue))
}
