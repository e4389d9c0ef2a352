//! Removes the Repos' finalizers when a watched namespace is deleted, if the operator is restricted to namespaces.
//!
//! Deleting the namespace also deletes the operator's Role, after which the operator could not remove the finalizers.
//! Kubernetes waits five seconds before it deletes a namespace's content, so they are removed during that delay.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;

use super::repo;
use crate::{
    api::Repo,
    operator::{cache::ClusterCache, client},
};

/// The Namespace is polled, because a Role can allow `get` on its own Namespace but not `watch`.
const POLL_INTERVAL: Duration = Duration::from_millis(1500);
const MAX_CONCURRENT_REMOVALS: usize = 16;

/// Polls the namespace of `cluster_cache`. Returns immediately if the cache is cluster-wide.
pub async fn poll_namespace_deletion(cluster_cache: Arc<ClusterCache>) {
    let Some(namespace_name) = &cluster_cache.namespace else { return };
    let namespace_api = Api::<Namespace>::all(cluster_cache.operator.client.clone());

    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        if !cluster_cache.can_reconcile() {
            continue;
        }

        let Ok(namespace) = namespace_api.get_metadata(namespace_name).await else { continue };
        let is_terminating = namespace.metadata.deletion_timestamp.is_some();
        cluster_cache.is_namespace_terminating.store(is_terminating, Relaxed);
        if is_terminating {
            remove_repo_finalizers(&cluster_cache).await;
        }
    }
}

async fn remove_repo_finalizers(cluster_cache: &ClusterCache) {
    let client = &cluster_cache.operator.client;
    let valid_repos = cluster_cache.repos.list_objects().into_iter().map(|repo| repo.metadata.clone());
    let invalid_repos = cluster_cache.repos.list_invalid_objects().into_iter().map(|repo| repo.metadata.clone());
    let repos_with_finalizer: Vec<_> = valid_repos.chain(invalid_repos).filter(repo::has_finalizer).collect();

    // If a removal fails, the Repo stays in the cache and the next poll retries.
    futures::stream::iter(repos_with_finalizer)
        .for_each_concurrent(MAX_CONCURRENT_REMOVALS, |metadata| async move {
            _ = client::remove_finalizer::<Repo>(client, &metadata).await;
        })
        .await;
}
