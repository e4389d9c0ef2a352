//! Spawns background tasks that are cancelled when their Repo is deleted or no longer has the same mirror.

use std::{pin::pin, sync::Arc, time::Duration};

use kube::ResourceExt;

use crate::{api::Repo, k8s::get_namespace, operator::cache::ClusterCache, remote::MirrorKey};

const CANCELLATION_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub fn spawn_repo_task(
    cluster_cache: &Arc<ClusterCache>,
    repo: &Arc<Repo>,
    task: impl Future<Output = ()> + Send + 'static,
) {
    let cluster_cache = cluster_cache.clone();
    let repo = repo.clone();

    tokio::spawn(async move {
        let mut task = pin!(task);
        while tokio::time::timeout(CANCELLATION_POLL_INTERVAL, &mut task).await.is_err() {
            if !has_same_mirror(&cluster_cache, &repo) {
                return;
            }
        }
    });
}

/// Returns true if `repo` still exists, and its cached version has the same [`MirrorKey`].
fn has_same_mirror(cluster_cache: &ClusterCache, repo: &Repo) -> bool {
    let latest_repo = cluster_cache.repos.get(get_namespace(repo), &repo.name_any());
    latest_repo.is_some_and(|latest_repo| MirrorKey::from_repo(&latest_repo) == MirrorKey::from_repo(repo))
}
