//! Periodic garbage collection of the git mirrors. The GC roots are the existing Repos and the commits of active Runs.

use std::sync::Arc;

use super::{cache::ClusterCache, context::Operator};
use crate::{api::Run, git::Commit, k8s::get_namespace, mirror::GcRoots, remote::MirrorKey};

pub(super) async fn run_gc_loop(operator: Arc<Operator>, cluster_caches: Arc<[Arc<ClusterCache>]>) {
    loop {
        let mirrors = operator.mirrors.clone();
        let roots = collect_gc_roots(&cluster_caches);
        let gc_task = tokio::task::spawn_blocking(move || mirrors.collect_garbage(&roots));

        match gc_task.await.unwrap_or_else(|join_error| Err(join_error.into())) {
            Ok(usage) => {
                operator.metrics.mirror_count.set(usage.mirror_count as i64);
                operator.metrics.mirror_bytes.set(usage.total_bytes as i64);
            }
            Err(error) => tracing::warn!(%error, "could not garbage-collect the mirrors"),
        }
        tokio::time::sleep(operator.config.mirror_settings.gc_interval).await;
    }
}

fn collect_gc_roots(cluster_caches: &[Arc<ClusterCache>]) -> GcRoots {
    let repos = cluster_caches.iter().flat_map(|cluster_cache| cluster_cache.repos.list_objects());
    let existing_repos = repos.map(|repo| MirrorKey::from_repo(&repo)).collect();

    let mut roots = GcRoots { existing_repos: Some(existing_repos), ..GcRoots::default() };
    for cluster_cache in cluster_caches {
        for run in cluster_cache.runs.list_objects() {
            pin_run_commits(&mut roots, cluster_cache, &run);
        }
    }
    roots
}

/// If `run` is active, adds the commits in its status to `roots`.
fn pin_run_commits(roots: &mut GcRoots, cluster_cache: &ClusterCache, run: &Run) {
    let Some(status) = run.status.as_ref().filter(|status| status.is_active()) else { return };

    let mut pin_commits = |repo_name: &str, commits: &[Option<Commit>]| {
        if let Some(repo) = cluster_cache.repos.get(get_namespace(run), repo_name) {
            let pinned_commits = roots.pinned_commits.entry(MirrorKey::from_repo(&repo)).or_default();
            pinned_commits.extend(commits.iter().flatten().copied());
        }
    };

    if let Some(work) = &status.work {
        pin_commits(&run.spec.repo_ref.name, &[work.commit, work.base_commit]);
    }
    for import in &status.imports {
        pin_commits(&import.name, &[import.commit, import.offered_commit]);
    }
}
