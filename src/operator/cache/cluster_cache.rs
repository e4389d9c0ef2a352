//! The object caches, indexes and sync state of one watch scope, which is a namespace or the whole cluster.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{index::NamespaceIndex, quota::CacheQuota, store::ObjectCache};
use crate::{
    api::{Repo, RepoImport, Run, RunTemplate},
    operator::context::Operator,
};

/// The number of `ObjectCache` fields in `ClusterCache`, each of which has one informer.
pub(super) const INFORMER_COUNT: usize = 6;

pub struct ClusterCache {
    pub operator: Arc<Operator>,
    /// `None` for the whole cluster.
    pub namespace: Option<String>,
    /// True if `namespace` is being deleted.
    pub is_namespace_terminating: AtomicBool,
    pub repos: ObjectCache<Repo>,
    pub repo_imports: ObjectCache<RepoImport>,
    pub runs: ObjectCache<Run>,
    pub templates: ObjectCache<RunTemplate>,
    pub jobs: ObjectCache<Job>,
    pub pods: ObjectCache<Pod>,
    pub(super) quota: Mutex<CacheQuota>,
    indexes_by_namespace: Mutex<HashMap<String, NamespaceIndex>>,
    sync_state: watch::Sender<SyncState>,
}

struct SyncState {
    /// The number of informers that have not finished their initial list.
    unsynced_informer_count: usize,
    /// True if the API server has rejected any list or watch request as forbidden.
    was_forbidden: bool,
}

impl ClusterCache {
    pub fn new(operator: Arc<Operator>, namespace: Option<&str>) -> Self {
        let memory_limit_bytes = operator.config.mirror_settings.remotes.memory_limit_bytes;
        Self {
            quota: Mutex::new(CacheQuota::new(memory_limit_bytes)),
            operator,
            namespace: namespace.map(Into::into),
            is_namespace_terminating: AtomicBool::new(false),
            repos: ObjectCache::default(),
            repo_imports: ObjectCache::default(),
            runs: ObjectCache::default(),
            templates: ObjectCache::default(),
            jobs: ObjectCache::default(),
            pods: ObjectCache::default(),
            indexes_by_namespace: Mutex::default(),
            sync_state: watch::Sender::new(SyncState { unsynced_informer_count: INFORMER_COUNT, was_forbidden: false }),
        }
    }

    /// Waits until every informer has finished its initial list, or until access to the watched namespace is forbidden.
    /// Deleting a watched namespace also deletes the operator's Role in it, which must not block the other namespaces.
    pub async fn wait_until_synced(&self) {
        let is_ready =
            |state: &SyncState| state.unsynced_informer_count == 0 || (state.was_forbidden && self.namespace.is_some());
        let _ = self.sync_state.subscribe().wait_for(is_ready).await;
    }

    pub(super) fn record_informer_synced(&self) {
        self.sync_state.send_modify(|state| state.unsynced_informer_count -= 1);
    }

    pub(super) fn record_watch_forbidden(&self) {
        self.sync_state.send_modify(|state| state.was_forbidden = true);
    }

    /// Returns true if this replica is the leader and all caches have synced.
    pub fn can_reconcile(&self) -> bool {
        self.operator.is_leader.load(Relaxed) && self.sync_state.borrow().unsynced_informer_count == 0
    }

    pub fn enqueue_all(&self) {
        self.runs.enqueue_all();
        self.repos.enqueue_all();
        self.repo_imports.enqueue_all();
        self.templates.enqueue_all();
    }

    /// Returns the RunTemplates that watch `repo` for changes.
    pub fn list_watching_templates(&self, namespace: &str, repo: &str) -> Vec<Arc<RunTemplate>> {
        self.read_index(namespace, |index| {
            index.templates_by_repo.get(repo).filter_map(|name| self.templates.get(namespace, name)).collect()
        })
    }

    /// Calls `read` with the indexes of `namespace`, while holding the lock on all indexes.
    pub fn read_index<T>(&self, namespace: &str, read: impl FnOnce(&NamespaceIndex) -> T) -> T {
        read(self.indexes_by_namespace.lock().get(namespace).unwrap_or(&NamespaceIndex::default()))
    }

    pub(super) fn update_index(&self, namespace: &str, update: impl FnOnce(&mut NamespaceIndex)) {
        let mut indexes = self.indexes_by_namespace.lock();
        let index = indexes.entry(namespace.into()).or_default();
        update(index);

        if index.is_empty() {
            indexes.remove(namespace);
        }
    }
}
