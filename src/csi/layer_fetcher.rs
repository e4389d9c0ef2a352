//! Provides the layer for a tree: from the cache, by downloading a diff from a cached commit, or by downloading the
//! whole tree.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;

use super::{
    free_space::MinFreeSpace,
    impersonation::{run_as_owner, set_owner},
    layer_store::{Layer, LayerMetadata, LayerStore, ParentSelection, PendingLayer},
    overlay::{self, UpperDirUsage, UpperDirs},
};
use crate::{
    error::Failure,
    protocol::{
        Client, FileOwner, OperatorRequest, TreeDescriptor, TreeRequest, TreeToken,
        requests::{self, Request},
    },
    run_dir::{self, RunDir, SnapshotKind, retry_transfer},
    snapshot::{self, CachePolicy, SnapshotUpdate, Stream, StreamKind, UnpackResult, WithStream, WriteMode},
    util::{
        fair_semaphore::{FairSemaphore, Tenant},
        fs::remove_all,
        keyed_mutex::KeyedMutex,
    },
};

/// The directory for the temporary overlays through which diffs are applied.
pub const SCRATCH_MOUNT_DIR: &str = "scratch";

/// The state that all mounts on a node share.
pub struct NodeCache {
    pub layers: LayerStore,
    /// Keyed by lineage, so that concurrent mounts download the same tree only once.
    pub fetch_locks: KeyedMutex,
    /// Limits concurrent tree writes, with a fair share for each namespace.
    pub write_semaphore: Arc<FairSemaphore>,
    pub min_free: MinFreeSpace,
}

/// Fetches the layers of one mount.
pub struct LayerFetcher<'a> {
    pub cache: &'a NodeCache,
    pub operator: &'a Client,
    pub tenant: Tenant,
    pub owner: FileOwner,
    /// The maximum number of layers in the stack of one tree.
    pub max_depth: usize,
    /// When the operator last responded to a request of this mount.
    pub last_response_time: Mutex<Instant>,
}

/// Waits until the git objects of `work/` are written, and returns the git directory that contains them.
pub type GitDirProvider<'a> = &'a (dyn Fn() -> Result<PathBuf, Failure> + Sync);

impl LayerFetcher<'_> {
    pub fn get_or_fetch_tree(
        &self,
        tree_token: &TreeToken,
        wait_for_git_dir: GitDirProvider,
    ) -> Result<Arc<Layer>, Failure> {
        let layers = &self.cache.layers;
        let lineage_key = self.format_lineage_key(&tree_token.tree.get_view_key());
        let name = tree_token.tree.commit.map_or("empty".into(), String::from);
        if let Some(layer) = layers.find_layer(&lineage_key, &name, self.max_depth) {
            return Ok(layer);
        }

        // Another mount may fetch the tree while this mount waits for the lock.
        let _fetch_guard = self.cache.fetch_locks.lock(&lineage_key);
        if let Some(layer) = layers.find_layer(&lineage_key, &name, self.max_depth) {
            return Ok(layer);
        }

        let metadata = LayerMetadata { tree_token: Some(tree_token.clone()), ..LayerMetadata::new(lineage_key, name) };
        let _write_permit = futures::executor::block_on(self.cache.write_semaphore.acquire(&self.tenant, 1));
        retry_transfer(|cache_policy| self.fetch_tree(tree_token, metadata.clone(), wait_for_git_dir, cache_policy))
    }

    /// The key includes the owner, because layers are cached separately for each UID and GID.
    pub fn format_lineage_key(&self, view_key: &str) -> String {
        format!("{view_key}/{}:{}", self.owner.uid, self.owner.gid)
    }

    pub fn open_stream<R: Request<Message = OperatorRequest>>(
        &self,
        request: R,
    ) -> Result<WithStream<R::Response>, Failure> {
        let response = self.operator.open_stream(request)?;
        *self.last_response_time.lock() = Instant::now();
        Ok(response)
    }

    fn fetch_tree(
        &self,
        tree_token: &TreeToken,
        mut metadata: LayerMetadata,
        wait_for_git_dir: GitDirProvider,
        cache_policy: CachePolicy,
    ) -> Result<Arc<Layer>, Failure> {
        let layers = &self.cache.layers;
        let mut selection = layers.select_parent(&metadata.lineage_key, self.max_depth);
        let parent_token = selection.as_ref().and_then(|selection| selection.parent.metadata.tree_token.clone());

        let request = TreeRequest { to: tree_token.clone(), from: parent_token, cache_policy };
        let WithStream { response: is_full_tree, stream } = self.open_stream(requests::DownloadTree(request))?;
        let stream = self.cache.min_free.guard_stream(stream);
        // The operator sends the whole tree if it cannot compute a diff from the parent.
        if is_full_tree {
            selection = None;
        }

        let pending_layer = layers.create_pending_layer()?;
        set_owner(&pending_layer.dir, self.owner)?;

        let tree = &tree_token.tree;
        let writer = TreeWriter { layers, owner: self.owner, tree, wait_for_git_dir };
        let unpack_result = match &selection {
            None => writer.write_base_layer(&pending_layer, stream)?,
            Some(ParentSelection { parent, .. }) => writer.write_diff_layer(&pending_layer, parent, stream)?,
        };
        metadata.generation = selection.as_ref().map_or(0, |selection| selection.child_generation);
        metadata.omitted_paths = unpack_result.omitted_paths;
        metadata.has_checkout_filters = unpack_result.has_checkout_filters;

        // The cluster tests and the benchmarks parse this log line.
        tracing::info!(
            namespace = &*self.tenant,
            repo = &*tree.repo,
            commit = metadata.name,
            whole = is_full_tree,
            "fetched a tree"
        );
        Ok(layers.commit_layer(pending_layer, metadata, selection.map(|selection| selection.parent))?)
    }
}

/// Writes the stream of one tree into a pending layer.
struct TreeWriter<'a> {
    layers: &'a LayerStore,
    owner: FileOwner,
    tree: &'a TreeDescriptor,
    wait_for_git_dir: GitDirProvider<'a>,
}

impl TreeWriter<'_> {
    fn is_work_tree(&self) -> bool {
        self.tree.kind == SnapshotKind::WorkTree
    }

    fn write_base_layer(&self, pending_layer: &PendingLayer, mut stream: Stream) -> Result<UnpackResult, Failure> {
        let tree_dir = get_tree_dir(&pending_layer.dir, &self.tree.kind);
        let deepest_dir = if self.is_work_tree() { tree_dir.join(".git") } else { tree_dir.clone() };
        let mtime = self.is_work_tree().then(run_dir::get_checkout_mtime);

        let unpack_result = run_as_owner(self.owner, || {
            fs::create_dir_all(deepest_dir)?;
            snapshot::unpack_with_mtime(&mut stream, &tree_dir, WriteMode::OwnerWritable, mtime)
        })?;

        self.write_git_index(&tree_dir)?;
        Ok(unpack_result)
    }

    /// Applies the diff in `stream` through a temporary overlay of `parent`, whose upper directory is `pending_layer`.
    /// The kernel thus creates the whiteouts for deleted files.
    fn write_diff_layer(
        &self,
        pending_layer: &PendingLayer,
        parent: &Arc<Layer>,
        mut stream: Stream,
    ) -> Result<UnpackResult, Failure> {
        let scratch_dir = Path::new(SCRATCH_MOUNT_DIR).join(&pending_layer.dir);
        let mount_point = scratch_dir.join("merged");
        let upper_dirs = UpperDirs {
            upper_dir: pending_layer.dir.clone(),
            work_dir: scratch_dir.join("work"),
            usage: UpperDirUsage::Layer,
        };

        let result = self
            .mount_parent(parent, &upper_dirs, &mount_point)
            .and_then(|()| self.apply_diff(parent, &mount_point, &mut stream));

        overlay::unmount(&mount_point)?;
        remove_all(&scratch_dir)?;
        result
    }

    fn mount_parent(&self, parent: &Arc<Layer>, upper_dirs: &UpperDirs, mount_point: &Path) -> Result<(), Failure> {
        fs::create_dir_all(&upper_dirs.work_dir)?;
        fs::create_dir_all(mount_point)?;

        let lower_dirs: Vec<_> = self.layers.iter_stack_dirs(parent).collect();
        Ok(overlay::mount(&lower_dirs, Some(upper_dirs), mount_point)?)
    }

    fn apply_diff(&self, parent: &Layer, mount_point: &Path, stream: &mut Stream) -> Result<UnpackResult, Failure> {
        let update = SnapshotUpdate {
            staging_dir: mount_point.join("staged"),
            snapshot_dir: get_tree_dir(mount_point, &self.tree.kind),
        };
        let mtime = self.is_work_tree().then(run_dir::get_checkout_mtime);

        let stage_result = run_as_owner(self.owner, || {
            let stage_result =
                update.stage_with_mtime(stream, StreamKind::Diff, &parent.metadata.omitted_paths, mtime)?;
            update.apply(WriteMode::OwnerWritable)?;
            remove_all(&update.staging_dir)?;
            Ok(stage_result)
        })?;

        self.write_git_index(&update.snapshot_dir)?;
        Ok(UnpackResult {
            omitted_paths: stage_result.omitted_paths,
            has_checkout_filters: stage_result.has_checkout_filters || parent.metadata.has_checkout_filters,
        })
    }

    /// Does nothing for an import, which has no git index.
    fn write_git_index(&self, tree_dir: &Path) -> Result<(), Failure> {
        if !self.is_work_tree() {
            return Ok(());
        }

        let git_dir = (self.wait_for_git_dir)()?;
        run_dir::write_index(&git_dir, self.tree.commit, tree_dir)?;

        let index_path = tree_dir.join(".git/index");
        if index_path.exists() {
            set_owner(&index_path, self.owner)?;
        }
        Ok(())
    }
}

/// Returns the directory of a tree inside a layer. A layer has the same layout as a run directory.
fn get_tree_dir(layer_dir: &Path, kind: &SnapshotKind) -> PathBuf {
    let run_dir = RunDir::from_root(layer_dir.into());
    match kind {
        SnapshotKind::Import(name) => run_dir.get_snapshot_dir(name),
        SnapshotKind::WorkTree | SnapshotKind::WorkHistory => run_dir.get_work_dir(),
    }
}
