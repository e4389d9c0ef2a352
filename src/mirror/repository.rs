//! An open mirror of one Repo: syncing it with the remote, and recovering from corruption by fetching again.

use std::{fs::File, sync::Arc, time::SystemTime};

use gix::{ObjectId, hashtable::HashSet};

use super::{
    clone::{self, CloneStream},
    directory::{self, MirrorLayout},
    fetch::{FetchCounters, FetchOutcome, Fetcher},
    lfs::cache::LfsCache,
    pack,
    settings::Settings,
    store::Store,
};
use crate::{
    error::{Failure, Reason},
    git::{Commit, GitService, Tip},
    remote::{Connection, RefList, RefScope, Remote, TaskContext},
    snapshot::{SnapshotCache, SnapshotLimits},
};

/// Which objects to fetch after listing a remote's refs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FetchScope {
    ListOnly,
    /// The latest commit of the default branch.
    Tip,
    /// Every branch and tag, with full history.
    History,
}

pub struct Mirror {
    pub task: TaskContext,
    pub remote: Arc<Remote>,
    /// All branches and tags with full history. It stays empty until a Run needs the Repo's history.
    pub history_store: Store,
    pub lfs_cache: LfsCache,
    /// Commits without their parents, for a Repo that is only imported.
    pub(super) tips_store: Store,
    pub(super) snapshot_cache: SnapshotCache,
    pub(super) snapshot_limits: SnapshotLimits,
    counters: FetchCounters,
    /// The shared lock that keeps garbage collection from evicting the mirror.
    pub(super) directory_lock: Arc<File>,
}

impl Mirror {
    pub fn open(
        task: TaskContext,
        settings: &Settings,
        counters: FetchCounters,
        remote: Arc<Remote>,
    ) -> Result<Self, Failure> {
        let mirror_dir = settings.cache_dir.join(remote.mirror_key.as_str());
        let directory_lock = directory::create_and_lock_shared(&mirror_dir).map_err(|error| {
            Failure::from(error).context(format!("cache directory {}", settings.cache_dir.display()))
        })?;

        let MirrorLayout { history_store, tips_store, snapshot_cache, lfs_cache } = MirrorLayout::new(&mirror_dir);
        Ok(Self {
            task,
            remote,
            history_store,
            lfs_cache,
            tips_store,
            snapshot_cache,
            snapshot_limits: settings.snapshot_limits,
            counters,
            directory_lock: Arc::new(directory_lock),
        })
    }

    pub(super) fn connect(&self) -> Result<Connection, Failure> {
        Connection::open(&self.task, &self.remote, GitService::Fetch)
    }

    fn create_fetcher<'a>(&'a self, store: &'a Store, connection: &'a mut Connection) -> Fetcher<'a> {
        let is_shallow = store.dir == self.tips_store.dir;
        Fetcher { task: &self.task, store, connection, counters: &self.counters, is_shallow }
    }

    /// Lists the remote's refs, and fetches the missing objects of `scope` over the same connection.
    pub fn sync(&self, scope: FetchScope) -> Result<RefList, Failure> {
        match self.retry_after_corruption(|| self.sync_once(scope)) {
            // The remote may have closed a keep-alive connection, or been force-pushed between the listing and the
            // fetch.
            Err(failure) if matches!(failure.reason, Reason::RemoteError | Reason::CommitLost) => {
                self.retry_after_corruption(|| self.sync_once(scope))
            }
            result => result,
        }
    }

    fn sync_once(&self, scope: FetchScope) -> Result<RefList, Failure> {
        let started_at = SystemTime::now();
        let mut connection = self.connect()?;
        let ref_scope = if scope == FetchScope::History { RefScope::All } else { RefScope::Head };
        let ref_list = connection.list_refs(ref_scope)?;

        let outcome = if scope == FetchScope::History {
            let outcome = self.create_fetcher(&self.history_store, &mut connection).fetch_refs(&ref_list)?;
            self.history_store.set_last_sync_time(started_at);
            outcome
        } else if let Some(head) = ref_list.head {
            let store = self.select_store(Commit(head));
            self.create_fetcher(store, &mut connection).fetch_objects(&[head])?
        } else {
            FetchOutcome::Unchanged
        };

        match outcome {
            FetchOutcome::Fetched => self.counters.fetched_count.inc(),
            FetchOutcome::Unchanged => self.counters.unchanged_count.inc(),
        };
        Ok(ref_list)
    }

    /// Ensures that the history store has the objects `ids`, which a Run requested.
    ///
    /// An object that is not in `advertised_ids` and is unreachable from the branches and tags is confirmed with the
    /// remote even if the mirror has it. A Run therefore cannot read an object that the remote has removed.
    pub fn ensure_requested_objects(&self, ids: &[ObjectId], advertised_ids: &HashSet) -> Result<(), Failure> {
        let layers = self.history_store.read_snapshot()?.layers;
        let objects = self.history_store.open_objects()?;

        let mut missing_ids = Vec::new();
        let mut unconfirmed_ids = Vec::new();
        for id in ids.iter().copied().filter(|id| !layers.contains(*id)) {
            if !objects.contains(id) {
                missing_ids.push(id);
            } else if !advertised_ids.contains(&id) {
                unconfirmed_ids.push(id);
            }
        }

        if !unconfirmed_ids.is_empty() {
            let mut connection = self.connect()?;
            self.create_fetcher(&self.history_store, &mut connection).verify_objects_on_remote(unconfirmed_ids)?;
        }
        if !missing_ids.is_empty() {
            let mut connection = self.connect()?;
            self.create_fetcher(&self.history_store, &mut connection).fetch_objects(&missing_ids)?;
        }
        Ok(())
    }

    /// Verifies the checksums of the history store's packs, and clears the store if any pack is corrupt.
    pub fn clear_history_if_corrupt(&self) -> Result<(), Failure> {
        if self.history_store.is_corrupt() {
            self.history_store.lock(&self.task)?.clear()?;
        }
        Ok(())
    }

    /// Returns true if the history store is complete, and its last sync started at or after `min_sync_time`.
    pub fn has_synced_since(&self, min_sync_time: SystemTime) -> Result<bool, Failure> {
        let is_complete = self.history_store.read_snapshot()?.refs.is_some();
        Ok(is_complete && self.history_store.get_last_sync_time().is_some_and(|sync_time| sync_time >= min_sync_time))
    }

    /// Returns the size on disk of the history store's layers.
    pub fn get_history_bytes(&self) -> Result<u64, Failure> {
        let layers = self.history_store.read_snapshot()?.layers;
        Ok(pack::sum_file_sizes(layers.list_packs()))
    }

    pub fn build_clone_stream(&self, start: &Tip, cached_pack_names: &[String]) -> Result<CloneStream, Failure> {
        if let Some(commit) = start.commit {
            self.ensure_commit(&self.history_store, commit)?;
        }
        clone::build_clone_stream(&self.task, &self.history_store, &self.remote.origin_url, start, cached_pack_names)
    }

    /// Calls `operation`. If it fails with `MirrorDamaged`, clears both stores and calls it once more.
    pub(super) fn retry_after_corruption<T>(&self, operation: impl Fn() -> Result<T, Failure>) -> Result<T, Failure> {
        match operation() {
            Err(failure) if failure.reason == Reason::MirrorDamaged => {
                tracing::warn!(
                    mirror = self.remote.mirror_key.as_str(),
                    cause = failure.message,
                    "clearing a corrupt mirror"
                );
                self.history_store.lock(&self.task)?.clear()?;
                self.tips_store.lock(&self.task)?.clear()?;
                operation()
            }
            result => result,
        }
    }

    /// Returns the store that has `commit`, or else the store to fetch `commit` into.
    pub(super) fn select_store(&self, commit: Commit) -> &Store {
        let use_history = self.history_store.has_refs()
            && (self.history_store.has_commit(commit) || !self.tips_store.has_commit(commit));
        if use_history { &self.history_store } else { &self.tips_store }
    }

    /// Fetches `commit`, which a Run has recorded in its status, unless `store` has it.
    pub(super) fn ensure_commit(&self, store: &Store, commit: Commit) -> Result<(), Failure> {
        if store.has_commit(commit) {
            return Ok(());
        }

        let mut connection = self.connect()?;
        match self.create_fetcher(store, &mut connection).fetch_objects(&[commit.0]) {
            Ok(_) => Ok(()),
            Err(failure) if failure.reason == Reason::CommitLost => {
                Err(Reason::CommitLost.with_message(format!("the remote no longer has commit {commit}")))
            }
            Err(failure) => Err(failure),
        }
    }
}
