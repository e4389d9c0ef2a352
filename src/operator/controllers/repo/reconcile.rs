//! Reconciles one Repo: manages its finalizer, polls its probe and writes its status.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use kube::{
    ResourceExt,
    api::ObjectMeta,
    runtime::{controller::Action, events::EventType},
};
use serde_json::json;
use tokio::sync::Semaphore;

use super::{
    deletion_blockers::{DeletionBlockers, NamespaceReads, find_deletion_blockers},
    probe::{ProbeResult, ProbeState, ProbeStatus, ProbeTracker, poll_probe},
    status::{ObservedState, compute_status},
};
use crate::{
    api::{Condition, NameRef, REPO_FINALIZER, Repo, RepoStatus, condition_reason, condition_type},
    k8s::get_namespace,
    operator::{
        cache::ClusterCache,
        client,
        context::{Operator, get_current_time},
    },
    policy::describe_push_restriction,
};

const MAX_CONCURRENT_WRITES: usize = 2;
const TERMINATING_NAMESPACE_REQUEUE_DELAY: Duration = Duration::from_secs(5);
/// A blocked deletion is polled, because the blocker can be a transitive importer, whose changes trigger no reconcile.
const BLOCKED_DELETION_POLL_INTERVAL: Duration = Duration::from_secs(2);

pub struct ControllerState {
    probes: Arc<ProbeTracker>,
    namespace_reads: NamespaceReads,
    /// Limits concurrent writes, so that a burst of RepoImport changes is coalesced into one write per Repo.
    write_semaphore: Semaphore,
}

impl Default for ControllerState {
    fn default() -> Self {
        Self {
            probes: Default::default(),
            namespace_reads: NamespaceReads::new(Duration::from_millis(100)),
            write_semaphore: Semaphore::new(MAX_CONCURRENT_WRITES),
        }
    }
}

impl ControllerState {
    /// Returns the last probe result of `repo`, or `None` if `repo` or its GitHost has changed since that probe.
    pub fn get_probe_result(&self, operator: &Operator, repo: &Repo) -> Option<ProbeResult> {
        self.probes.get_last_result(operator, repo)
    }

    pub fn remove_deleted_repos(&self, cluster_cache: &ClusterCache) {
        self.probes.remove_deleted_repos(cluster_cache);
    }
}

pub async fn reconcile(
    repo: Arc<Repo>,
    cluster_cache: &Arc<ClusterCache>,
    state: &ControllerState,
) -> Result<Action, kube::Error> {
    let operator = &cluster_cache.operator;
    // `namespace_deletion` is removing the finalizers, which must not be added again.
    if cluster_cache.is_namespace_terminating.load(Relaxed) {
        return Ok(Action::requeue(TERMINATING_NAMESPACE_REQUEUE_DELAY));
    }

    let mut deletion_blockers = None;
    if repo.metadata.deletion_timestamp.is_some() {
        if !has_finalizer(&repo.metadata) {
            return Ok(Action::await_change());
        }
        let blockers = find_deletion_blockers(cluster_cache, &state.namespace_reads, &repo)
            .await
            .map_err(|failure| kube::Error::Service(failure.into()))?;
        if blockers.is_empty() {
            client::remove_finalizer::<Repo>(&operator.client, &repo.metadata).await?;
            return Ok(Action::await_change());
        }
        deletion_blockers = Some(blockers);
    }

    let ProbeStatus { state: probe_state, mut requeue_delay } = poll_probe(cluster_cache, &state.probes, &repo);

    let _write_permit = state.write_semaphore.acquire().await;
    let Some(mut repo) = get_latest_version(cluster_cache, &repo) else { return Ok(Action::await_change()) };
    if !has_finalizer(&repo.metadata) && deletion_blockers.is_none() {
        repo = Arc::new(add_finalizer(operator, &repo).await?);
    }

    if matches!(probe_state, ProbeState::JustStarted) {
        return Ok(Action::requeue(requeue_delay));
    }
    if deletion_blockers.is_some() {
        requeue_delay = requeue_delay.min(BLOCKED_DELETION_POLL_INTERVAL);
    }

    let observed = observe_state(cluster_cache, &repo, probe_state, deletion_blockers);
    let status = compute_status(&repo, observed, get_current_time());
    if repo.status.as_ref() != Some(&status) {
        client::set_status(&operator.client, &*repo, &status).await?;
        publish_warning_events(operator, &repo, &status);
    }
    Ok(Action::requeue(requeue_delay))
}

pub fn has_finalizer(metadata: &ObjectMeta) -> bool {
    metadata.finalizers.iter().flatten().any(|finalizer| finalizer == REPO_FINALIZER)
}

async fn add_finalizer(operator: &Operator, repo: &Repo) -> Result<Repo, kube::Error> {
    let finalizers: Vec<&str> = repo.finalizers().iter().map(String::as_str).chain([REPO_FINALIZER]).collect();
    client::set_field(&operator.client, repo, "/metadata/finalizers", json!(finalizers)).await
}

/// Returns the cached version of `repo`, or `None` if the Repo was deleted or now needs a different probe.
fn get_latest_version(cluster_cache: &ClusterCache, repo: &Repo) -> Option<Arc<Repo>> {
    let latest_repo = cluster_cache.repos.get(get_namespace(repo), &repo.name_any());
    latest_repo.filter(|latest_repo| latest_repo.get_probe_key() == repo.get_probe_key())
}

fn observe_state(
    cluster_cache: &ClusterCache,
    repo: &Repo,
    probe_state: ProbeState,
    deletion_blockers: Option<DeletionBlockers>,
) -> ObservedState {
    let name = repo.name_any();
    let git_hosts = cluster_cache.operator.git_hosts.borrow().clone().unwrap_or_default();
    let push_restriction = describe_push_restriction(&git_hosts, repo);

    cluster_cache.read_index(get_namespace(repo), |index| ObservedState {
        probe_state,
        imports: index.import_graph.iter_imports(&name).cloned().map(NameRef::from).collect(),
        importers: index.import_graph.iter_importers(&name).cloned().map(NameRef::from).collect(),
        deletion_blockers,
        push_restriction,
    })
}

/// Publishes an event for a probe failure, and one for a blocked deletion, if `repo.status` did not already report it.
fn publish_warning_events(operator: &Operator, repo: &Repo, new_status: &RepoStatus) {
    if let Some(ready) = new_status.conditions.get(condition_type::READY)
        && !ready.is_true()
        && ready.reason != condition_reason::PROBING
        && has_new_message(repo, ready)
    {
        operator.publish_event(repo, EventType::Warning, &ready.reason, &ready.message);
    }

    if let Some(held) = new_status.conditions.get(condition_type::HELD)
        && held.is_true()
        && has_new_message(repo, held)
    {
        operator.publish_event(repo, EventType::Warning, condition_reason::HELD, &held.message);
    }
}

fn has_new_message(repo: &Repo, condition: &Condition) -> bool {
    let old_condition = repo.status.as_ref().and_then(|status| status.conditions.get(&condition.condition_type));
    old_condition.is_none_or(|old_condition| old_condition.message != condition.message)
}
