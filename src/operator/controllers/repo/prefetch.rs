//! Fetches an imported Repo and caches its snapshot in the background, so that the next Run launches faster.

use std::sync::Arc;

use kube::{ResourceExt, runtime::events::EventType};

use crate::{
    api::Repo,
    error::Failure,
    git::Commit,
    k8s::get_namespace,
    operator::{cache::ClusterCache, context::Operator},
    remote::MirrorKey,
    snapshot::SnapshotKey,
};

/// Waits until no Run is launching, and then prefetches `repo`. A failure is published as a Warning event.
pub async fn prefetch_snapshot(cluster_cache: Arc<ClusterCache>, repo: Arc<Repo>) {
    let operator = &cluster_cache.operator;
    let namespace = get_namespace(&*repo);

    let _permit = operator.mirrors.remote_context().quotas.prefetches.acquire(&namespace.into(), 1).await;
    operator.wait_until_idle().await;
    if !has_space_for_prefetch(operator) {
        return;
    }

    // The Repo may have changed during the wait.
    let Some(latest_repo) = cluster_cache.repos.get(namespace, &repo.name_any()) else { return };
    if let Err(failure) = cache_snapshot(operator, &latest_repo).await {
        let failure = failure.context("could not prefetch the snapshot");
        operator.publish_event(&*latest_repo, EventType::Warning, failure.reason, &failure.message);
    }
}

/// Returns true if the mirrors used less than half of `max_cache_bytes` at the last garbage collection.
fn has_space_for_prefetch(operator: &Operator) -> bool {
    operator.mirrors.get_cache_bytes() < operator.mirrors.settings().max_cache_bytes / 2
}

/// Fetches the default branch of `repo` and caches its snapshot, unless that of the last known commit is cached.
async fn cache_snapshot(operator: &Operator, repo: &Repo) -> Result<(), Failure> {
    let mirrors = &operator.mirrors;
    let remote = operator.resolve_remote(repo).await?;

    let last_ref_query = mirrors.get_last_ref_query(&MirrorKey::from_repo(repo));
    let last_known_commit = last_ref_query.and_then(|query| query.tip.ok()?.commit);
    if let Ok(Some(_)) = mirrors.open_cached_stream(&remote, &build_snapshot_key(repo, last_known_commit)).await {
        return Ok(());
    }

    let tip = mirrors.fetch_default_tip(&remote).await?;
    mirrors.prepare_snapshot(&remote, build_snapshot_key(repo, tip.commit)).await?;
    Ok(())
}

fn build_snapshot_key(repo: &Repo, commit: Option<Commit>) -> SnapshotKey {
    SnapshotKey::from_commit(commit, repo.spec.lfs, repo.spec.get_path_filter())
}
