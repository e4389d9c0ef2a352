//! The async interface to all mirrors of one operator replica or host runner. It runs mirror operations on blocking
//! threads, and deduplicates identical concurrent requests.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;

use super::{
    clone::CloneStream,
    fetch::FetchCounters,
    gc::{self, CacheUsage, GcRoots},
    repository::{FetchScope, Mirror},
    settings::Settings,
};
use crate::{
    api::PathFilter,
    error::{Failure, Reason},
    git::{Commit, GitService, LfsPointer, Tip, ref_name},
    remote::{
        BRANCH_REF_PREFIX, Connection, MirrorKey, RefList, RefScope, Remote, RemoteContext, SingleFlight, Spool,
        TaskContext,
    },
    snapshot::{CachePolicy, SnapshotKey, Stream, TreeStats, WithStream},
    util::{hash::Fingerprint, text},
};

/// Under sustained load, each ref query to a remote is delayed this much longer than the previous query.
const REF_QUERY_DELAY_STEP: Duration = Duration::from_millis(150);

/// The tenant whose quotas garbage collection uses. No namespace can have this name.
const GC_TENANT: &str = "(gc)";

/// A cheaply cloneable handle. Its async methods need a Tokio runtime.
#[derive(Clone)]
pub struct MirrorManager(Arc<ManagerState>);

struct ManagerState {
    settings: Settings,
    remote_context: Arc<RemoteContext>,
    ref_queries: SingleFlight<RefQueryKey, Arc<RefList>>,
    stream_builds: SingleFlight<StreamBuildKey, SnapshotKey>,
    tree_id_queries: SingleFlight<TreeIdQueryKey, gix::ObjectId>,
    pack_builds: SingleFlight<(MirrorKey, Fingerprint), Arc<Spool>>,
    lfs_downloads: SingleFlight<(MirrorKey, LfsPointer), ()>,
    last_ref_queries: Mutex<HashMap<MirrorKey, LastRefQuery>>,
    counters: FetchCounters,
    cache_bytes: AtomicU64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct RefQueryKey {
    mirror_key: MirrorKey,
    login_fingerprint: Fingerprint,
    scope: FetchScope,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct StreamBuildKey {
    mirror_key: MirrorKey,
    snapshot_key: SnapshotKey,
    cache_policy: CachePolicy,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct TreeIdQueryKey {
    mirror_key: MirrorKey,
    commit: Commit,
    paths: PathFilter,
}

/// The result of the most recent ref query to a remote.
#[derive(Clone, Debug)]
pub struct LastRefQuery {
    /// The tip of the default branch.
    pub tip: Result<Tip, Failure>,
    pub completed_at: Instant,
}

/// The branch and commit that a new clone checks out.
pub struct StartPoint {
    pub tip: Tip,
    /// The remote's branches and tags at the time when `tip` was resolved.
    pub ref_list: Arc<RefList>,
}

impl MirrorManager {
    pub fn new(settings: Settings, runtime: tokio::runtime::Handle) -> Self {
        Self(Arc::new(ManagerState {
            remote_context: RemoteContext::new(settings.remotes.clone(), runtime),
            ref_queries: SingleFlight::new(REF_QUERY_DELAY_STEP),
            stream_builds: SingleFlight::new(Duration::ZERO),
            tree_id_queries: SingleFlight::new(Duration::ZERO),
            pack_builds: SingleFlight::new(Duration::ZERO),
            lfs_downloads: SingleFlight::new(Duration::ZERO),
            last_ref_queries: Mutex::default(),
            counters: FetchCounters::default(),
            cache_bytes: AtomicU64::new(0),
            settings,
        }))
    }

    pub fn remote_context(&self) -> &Arc<RemoteContext> {
        &self.0.remote_context
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub fn counters(&self) -> &FetchCounters {
        &self.0.counters
    }

    pub fn get_last_ref_query(&self, key: &MirrorKey) -> Option<LastRefQuery> {
        self.0.last_ref_queries.lock().get(key).cloned()
    }

    /// Returns the current tip of the remote's default branch, without fetching objects.
    pub async fn query_default_tip(&self, remote: &Arc<Remote>) -> Result<Tip, Failure> {
        self.sync_refs(remote, FetchScope::ListOnly).await?.get_default_tip()
    }

    /// Returns the current tip of the remote's default branch, after fetching its commit.
    pub async fn fetch_default_tip(&self, remote: &Arc<Remote>) -> Result<Tip, Failure> {
        self.sync_refs(remote, FetchScope::Tip).await?.get_default_tip()
    }

    /// Returns the current tip of `branch` on the remote, without fetching objects.
    pub async fn query_branch_tip(&self, remote: &Arc<Remote>, branch: &str) -> Result<Tip, Failure> {
        let full_name = ref_name::to_bytes(&format!("{BRANCH_REF_PREFIX}{branch}")).into();
        let Some(id) = self.with_connection(remote, |connection| connection.resolve_first_ref(&[full_name])).await?
        else {
            let branch = text::escape(branch);
            return Err(Reason::RefNotFound.with_message(format!("the remote no longer has branch `{branch}`")));
        };
        Ok(Tip { branch: Some(branch.into()), commit: Some(Commit(id)) })
    }

    /// Fetches the remote's full history, and resolves `reference`, or the default branch if `reference` is `None`.
    pub async fn resolve_start_point(
        &self,
        remote: &Arc<Remote>,
        reference: Option<&str>,
    ) -> Result<StartPoint, Failure> {
        let ref_list = self.sync_refs(remote, FetchScope::History).await?;
        let tip = match reference {
            None | Some("HEAD") => ref_list.get_default_tip()?,
            Some(name) => match ref_list.find_tip(name) {
                Some(tip) => tip,
                None => self.resolve_detached_tip(remote, name.to_owned()).await?,
            },
        };
        Ok(StartPoint { tip, ref_list })
    }

    async fn resolve_detached_tip(&self, remote: &Arc<Remote>, revision: String) -> Result<Tip, Failure> {
        let commit = self.with_mirror(remote, move |mirror| mirror.resolve_revision(&revision)).await?;
        Ok(Tip { branch: None, commit: Some(commit) })
    }

    /// Opens the stream for `key`, and builds it first if it is not cached or `cache_policy` is `Bypass`.
    ///
    /// Also returns the key of the stream that was opened. Its `from` is `None` if a diff from `key.from` is not
    /// possible, and the stream then has the full tree.
    pub async fn open_snapshot_stream(
        &self,
        remote: &Arc<Remote>,
        key: SnapshotKey,
        cache_policy: CachePolicy,
    ) -> Result<WithStream<SnapshotKey>, Failure> {
        if cache_policy == CachePolicy::Use
            && let Some(stream) = self.open_cached_stream(remote, &key).await?
        {
            return Ok(WithStream { response: key, stream });
        }

        let build_key =
            StreamBuildKey { mirror_key: remote.mirror_key.clone(), snapshot_key: key.clone(), cache_policy };
        let build =
            self.clone().into_mirror_job(remote.clone(), move |mirror| mirror.prepare_stream(key, cache_policy));
        let actual_key = self.0.stream_builds.run(build_key, build).await?;

        match self.open_cached_stream(remote, &actual_key).await? {
            Some(stream) => Ok(WithStream { response: actual_key, stream }),
            None => Err(Reason::MirrorDamaged.with_message("the mirror was cleared while it was in use")),
        }
    }

    /// Opens the stream for `key`. Returns `None` if the stream has not been built.
    pub async fn open_cached_stream(&self, remote: &Arc<Remote>, key: &SnapshotKey) -> Result<Option<Stream>, Failure> {
        let key = key.clone();
        self.with_mirror(remote, move |mirror| mirror.open_cached_stream(&key)).await
    }

    /// Validates the tree of `key`, and builds its stream before a Run requests it.
    pub async fn prepare_snapshot(&self, remote: &Arc<Remote>, key: SnapshotKey) -> Result<TreeStats, Failure> {
        // The open stream keeps garbage collection from deleting the stats before they are read.
        let actual_key = self.open_snapshot_stream(remote, key, CachePolicy::Use).await?.response;
        self.get_tree_stats(remote, actual_key).await
    }

    /// Validates the tree of `key` without building its stream, for a node that may have the tree cached. With Git LFS
    /// the stream is built anyway, because only the build shows that every LFS object is available.
    pub async fn validate_snapshot(&self, remote: &Arc<Remote>, key: SnapshotKey) -> Result<TreeStats, Failure> {
        match key.to {
            Some(commit) if !key.lfs => {
                self.with_mirror(remote, move |mirror| mirror.validate_tree(commit, &key)).await
            }
            _ => self.prepare_snapshot(remote, key).await,
        }
    }

    /// Returns the id of the tree of `commit`, restricted to `paths`. Two commits have the same id if they do not
    /// differ within `paths`. Concurrent callers share one fetch.
    pub async fn compute_filtered_tree_id(
        &self,
        remote: &Arc<Remote>,
        commit: Commit,
        paths: PathFilter,
    ) -> Result<String, Failure> {
        let key = TreeIdQueryKey { mirror_key: remote.mirror_key.clone(), commit, paths: paths.clone() };
        let query =
            self.clone().into_mirror_job(remote.clone(), move |mirror| mirror.compute_filtered_tree_id(commit, &paths));
        Ok(self.0.tree_id_queries.run(key, query).await?.to_string())
    }

    /// Returns the entries of `paths` that do not exist in `commit`. An empty remote lacks all of them.
    pub async fn find_missing_paths(
        &self,
        remote: &Arc<Remote>,
        commit: Option<Commit>,
        paths: &PathFilter,
    ) -> Result<Vec<String>, Failure> {
        match commit {
            Some(commit) if !paths.is_unrestricted() => {
                let paths = paths.clone();
                self.with_mirror(remote, move |mirror| mirror.find_missing_paths(commit, &paths)).await
            }
            _ => Ok(paths.as_slice().to_vec()),
        }
    }

    /// Returns the stats of the tree at `key.to`. They are all 0 unless the stream for `key` has been built.
    pub async fn get_tree_stats(&self, remote: &Arc<Remote>, key: SnapshotKey) -> Result<TreeStats, Failure> {
        self.with_mirror(remote, move |mirror| Ok(mirror.get_tree_stats(&key).unwrap_or_default())).await
    }

    /// Returns the size on disk of the packs that a clone receives.
    pub async fn get_history_bytes(&self, remote: &Arc<Remote>) -> Result<u64, Failure> {
        self.with_mirror(remote, Mirror::get_history_bytes).await
    }

    /// Builds the `.git` directory of a clone at `start`, omitting `cached_pack_names`. The mirror is synced first if
    /// its last sync was before `min_sync_time`. With `CachePolicy::Bypass`, its packs are verified first.
    pub async fn build_clone_stream(
        &self,
        remote: &Arc<Remote>,
        start: Tip,
        cached_pack_names: Vec<String>,
        min_sync_time: SystemTime,
        cache_policy: CachePolicy,
    ) -> Result<CloneStream, Failure> {
        let check_synced = move |mirror: &Mirror| {
            if cache_policy == CachePolicy::Bypass {
                mirror.clear_history_if_corrupt()?;
            }
            mirror.has_synced_since(min_sync_time)
        };
        if !self.with_mirror(remote, check_synced).await? {
            self.sync_refs(remote, FetchScope::History).await?;
        }

        self.with_mirror(remote, move |mirror| mirror.build_clone_stream(&start, &cached_pack_names)).await
    }

    /// Repacks the mirrors, deletes data that `roots` do not need, and evicts mirrors until the cache fits in
    /// `max_cache_bytes`. Blocks the calling thread.
    pub fn collect_garbage(&self, roots: &GcRoots) -> io::Result<CacheUsage> {
        self.0.last_ref_queries.lock().retain(|key, _| roots.is_referenced(key));

        let task = TaskContext::new_uncancellable(self.remote_context(), &GC_TENANT.into());
        let usage = gc::collect_garbage(&task, &self.0.settings, roots)?;
        self.0.cache_bytes.store(usage.total_bytes, Relaxed);
        Ok(usage)
    }

    /// Returns the total size of the mirrors at the last garbage collection, or 0 before the first.
    pub fn get_cache_bytes(&self) -> u64 {
        self.0.cache_bytes.load(Relaxed)
    }

    /// Lists the remote's refs, and fetches the objects in `scope`. Callers that arrive during a query share the next
    /// query, so the result is never older than the call.
    pub(crate) async fn sync_refs(&self, remote: &Arc<Remote>, scope: FetchScope) -> Result<Arc<RefList>, Failure> {
        let key =
            RefQueryKey { mirror_key: remote.mirror_key.clone(), login_fingerprint: remote.login_fingerprint, scope };
        self.0.ref_queries.run(key, self.clone().run_ref_query(remote.clone(), scope)).await
    }

    async fn run_ref_query(self, remote: Arc<Remote>, scope: FetchScope) -> Result<Arc<RefList>, Failure> {
        let result = match scope {
            FetchScope::ListOnly => {
                self.with_connection(&remote, |connection| connection.list_refs(RefScope::Head)).await
            }
            FetchScope::Tip | FetchScope::History => self.with_mirror(&remote, move |mirror| mirror.sync(scope)).await,
        };
        if result.is_err() {
            self.0.counters.failed_count.inc();
        }

        let tip = result.as_ref().map_err(Clone::clone).and_then(RefList::get_default_tip);
        let last_query = LastRefQuery { tip, completed_at: Instant::now() };
        self.0.last_ref_queries.lock().insert(remote.mirror_key.clone(), last_query);
        result.map(Arc::new)
    }

    /// Downloads `object` into the mirror's LFS cache if it is missing. Concurrent callers share one download.
    pub(crate) async fn ensure_lfs_object(&self, remote: &Arc<Remote>, object: LfsPointer) -> Result<(), Failure> {
        let key = (remote.mirror_key.clone(), object.clone());
        let download = self.clone().into_mirror_job(remote.clone(), |mirror| {
            let result = mirror.lfs_cache.download_missing_objects(&mirror.task, &mirror.remote, &[object]);
            result.map_err(|error| error.failure)
        });
        self.0.lfs_downloads.run(key, download).await
    }

    /// Runs `build_pack` once for concurrent callers that have the same `request_fingerprint`.
    pub(crate) async fn build_shared_pack(
        &self,
        remote: &Arc<Remote>,
        request_fingerprint: Fingerprint,
        build_pack: impl FnOnce(&Mirror) -> Result<Spool, Failure> + Send + 'static,
    ) -> Result<Arc<Spool>, Failure> {
        let key = (remote.mirror_key.clone(), request_fingerprint);
        let build = self.clone().into_mirror_job(remote.clone(), |mirror| build_pack(mirror).map(Arc::new));
        self.0.pack_builds.run(key, build).await
    }

    /// Runs `job` on a blocking thread with a new connection to `remote`. Does not open the mirror.
    pub(crate) async fn with_connection<T: Send + 'static>(
        &self,
        remote: &Arc<Remote>,
        job: impl FnOnce(&mut Connection) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let owned_remote = remote.clone();
        TaskContext::run_blocking(self.remote_context(), &remote.tenant, move |task| {
            job(&mut Connection::open(&task, &owned_remote, GitService::Fetch)?)
        })
        .await
    }

    /// Runs `job` on a blocking thread with the mirror of `remote`.
    pub(crate) async fn with_mirror<T: Send + 'static>(
        &self,
        remote: &Arc<Remote>,
        job: impl FnOnce(&Mirror) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let state = self.0.clone();
        let owned_remote = remote.clone();
        TaskContext::run_blocking(self.remote_context(), &remote.tenant, move |task| {
            job(&Mirror::open(task, &state.settings, state.counters.clone(), owned_remote)?)
        })
        .await
    }

    /// Like [`Self::with_mirror`], but the future owns its arguments, as [`SingleFlight::run`] requires.
    async fn into_mirror_job<T: Send + 'static>(
        self,
        remote: Arc<Remote>,
        job: impl FnOnce(&Mirror) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        self.with_mirror(&remote, job).await
    }
}
