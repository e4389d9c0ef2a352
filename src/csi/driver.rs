//! Publishes and unpublishes volumes, and garbage-collects the cache. All methods block.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;

use super::{
    binary_layer::ensure_binary_layer,
    free_space::MinFreeSpace,
    impersonation::{run_as_owner, set_owner},
    layer_fetcher::{LayerFetcher, NodeCache, SCRATCH_MOUNT_DIR},
    layer_store::{Layer, LayerStore},
    overlay,
    upper_dirs::{copy_up_packs, create_upper_dirs},
    volume_builder::{VolumeLayers, fetch_volume_layers, write_volume_metadata},
    volume_store::{Volume, VolumeStore, get_top_layer_dir},
};
use crate::{
    error::{Failure, Reason},
    protocol::{Client, VolumeContents, VolumeManifest, requests},
    run_dir::RunDir,
    util::{
        Name,
        fair_semaphore::{FairSemaphore, QuotaLimits},
        fs::remove_all,
        keyed_mutex::KeyedMutex,
    },
};

/// The limit for all trees of a mount together. The kernel allows 500 layers, and their paths must fit in one page.
const MAX_LAYERS_PER_MOUNT: usize = 400;
/// The bottom layer of every mount. A read-only overlay needs at least two layers.
const EMPTY_LAYER_DIR: &str = "empty";
/// Limits the number of trees that are written concurrently. A tenant is a namespace.
const TREE_WRITE_LIMITS: QuotaLimits = QuotaLimits { total: 8, max_per_tenant: 6, guaranteed_per_tenant: 2 };

/// A validated `NodePublishVolume` request.
pub struct PublishRequest {
    pub volume_id: Name,
    pub target_path: PathBuf,
    /// The pod's service account token.
    pub token: String,
    /// The Repo whose imports to mount. `None` for a Run's pod.
    pub repo: Option<Name>,
}

pub struct Driver {
    cache: NodeCache,
    volumes: VolumeStore,
    /// Keyed by volume ID. The kubelet repeats a call that has timed out, while the first call may still be running.
    volume_locks: KeyedMutex,
    binary_layer: Arc<Layer>,
    operator: Client,
}

impl Driver {
    /// Opens the cache in the working directory. Also returns the orphaned layer directories of an earlier process,
    /// which the caller must remove.
    pub fn open(operator: Client, min_free: MinFreeSpace) -> io::Result<(Self, Vec<PathBuf>)> {
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let (layers, orphaned_dirs) = LayerStore::open(PathBuf::new(), boot_id)?;

        // Nothing is mounted there, because the scratch mounts disappeared with the previous container.
        remove_all(Path::new(SCRATCH_MOUNT_DIR))?;
        fs::create_dir_all(EMPTY_LAYER_DIR)?;

        // The volumes are opened first, because `ensure_binary_layer` may evict every layer that is not in use.
        let volumes = VolumeStore::open(&layers)?;
        let binary_layer = ensure_binary_layer(&layers)?;

        let write_semaphore = FairSemaphore::new(TREE_WRITE_LIMITS);
        let cache = NodeCache { layers, fetch_locks: KeyedMutex::default(), write_semaphore, min_free };
        let driver = Self { cache, volumes, volume_locks: KeyedMutex::default(), binary_layer, operator };
        Ok((driver, orphaned_dirs))
    }

    pub fn publish_volume(&self, request: &PublishRequest) -> Result<(), Failure> {
        let volume_id = &request.volume_id;
        let _volume_guard = self.volume_locks.lock(volume_id);

        // A repeated call must succeed. After an error the kubelet would delete a volume that a pod is using.
        if overlay::is_mounted(&request.target_path)? {
            return Ok(());
        }

        let operator = self.operator.with_token(request.token.clone());
        let new_manifest = request_manifest(&operator, request)?;

        // Holding `previous_volume` protects its layers from eviction.
        let previous_volume =
            self.volumes.get(volume_id).filter(|volume| can_reuse_manifest(&volume.manifest, &new_manifest));
        let manifest = previous_volume.as_ref().map_or(&new_manifest, |volume| &volume.manifest);

        let mut result = self.mount_volume(request, manifest, &operator);
        if result.as_ref().is_err_and(|failure| failure.reason == Reason::StorageFailed) {
            self.volumes.remove(volume_id)?;
            if self.cache.layers.evict_all_unused()? > 0 {
                result = self.mount_volume(request, manifest, &operator);
            }
        }

        if result.is_err() {
            let _ = self.volumes.remove(volume_id);
        }
        result
    }

    /// Fetches the trees of `manifest`, records the volume, and mounts it at `request.target_path`.
    fn mount_volume(
        &self,
        request: &PublishRequest,
        manifest: &VolumeManifest,
        operator: &Client,
    ) -> Result<(), Failure> {
        let PublishRequest { volume_id, target_path, .. } = request;
        let namespace = get_pod_namespace(manifest);
        let fetcher = LayerFetcher {
            cache: &self.cache,
            operator,
            tenant: namespace.into(),
            owner: manifest.owner,
            max_depth: compute_max_depth(manifest.tree_tokens.len()),
            last_response_time: Mutex::new(Instant::now()),
        };

        let top_layer = RunDir::from_root(get_top_layer_dir(volume_id));
        self.volumes.remove(volume_id)?;
        fs::create_dir_all(top_layer.root())?;
        set_owner(top_layer.root(), manifest.owner)?;

        let VolumeLayers { trees, packs } = fetch_volume_layers(&fetcher, &manifest.tree_tokens, &top_layer)?;
        run_as_owner(manifest.owner, || Ok(write_volume_metadata(manifest, &trees, &top_layer)?))?;

        let is_run_volume = matches!(manifest.contents, VolumeContents::Run(_));
        let mut layers = trees;
        if is_run_volume {
            layers.push(self.binary_layer.clone());
        }
        let lower_dirs = self.list_lower_dirs(&top_layer, &layers);

        // Packs are hard-linked instead of mounted, but the volume references their layers too.
        layers.extend(packs.iter().cloned());
        for layer in &layers {
            self.cache.layers.mark_used(layer);
        }
        self.volumes
            .insert(volume_id, Volume { target_path: target_path.clone(), manifest: manifest.clone(), layers })?;

        let upper_dirs = if is_run_volume { Some(create_upper_dirs(target_path)?) } else { None };
        fs::create_dir_all(target_path)?;
        overlay::mount(&lower_dirs, upper_dirs.as_ref(), target_path)?;
        if let Err(error) = copy_up_packs(&packs, target_path) {
            let _ = overlay::unmount(target_path);
            return Err(error.into());
        }

        // The benchmarks parse this log line. `micros` is the time since the operator's last response.
        let micros = fetcher.last_response_time.into_inner().elapsed().as_micros() as u64;
        let layer_count = lower_dirs.len();
        tracing::info!(namespace, target = %target_path.display(), layers = layer_count, micros, "mounted a volume");
        Ok(())
    }

    /// Returns the lower directories of an overlay, from top to bottom.
    fn list_lower_dirs(&self, top_layer: &RunDir, layers: &[Arc<Layer>]) -> Vec<PathBuf> {
        let mut lower_dirs = vec![top_layer.root().to_owned()];
        lower_dirs.extend(layers.iter().flat_map(|layer| self.cache.layers.iter_stack_dirs(layer)));
        lower_dirs.push(EMPTY_LAYER_DIR.into());
        lower_dirs
    }

    pub fn unpublish_volume(&self, volume_id: &Name, target_path: &Path) -> io::Result<()> {
        let _volume_guard = self.volume_locks.lock(volume_id);

        overlay::unmount(target_path)?;
        if let Err(error) = fs::remove_dir(target_path)
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(error);
        }
        self.volumes.remove(volume_id)
    }

    pub fn collect_garbage(&self, budget_bytes: u64) -> io::Result<()> {
        self.remove_orphaned_volumes()?;

        // Eviction runs even if persisting fails, because eviction is what fixes a full disk.
        let persist_result = self.cache.layers.persist_new_layers();
        let evicted_count = self.cache.layers.evict_to_budget(budget_bytes)? + self.evict_for_free_space()?;
        if evicted_count > 0 {
            tracing::info!(layers = evicted_count, "evicted unused layers");
        }
        persist_result
    }

    /// Removes the volumes whose pod directory no longer exists. The kubelet does not unpublish the volumes of a pod
    /// that was deleted while the node was down.
    fn remove_orphaned_volumes(&self) -> io::Result<()> {
        for (volume_id, target_path) in self.volumes.list_target_paths() {
            let Some(_volume_guard) = self.volume_locks.try_lock(&volume_id) else { continue };

            let kubelet_volume_dir = target_path.parent().unwrap_or(&target_path);
            if !kubelet_volume_dir.try_exists()? {
                self.volumes.remove(&volume_id)?;
            }
        }
        Ok(())
    }

    /// Evicts unused layers while the filesystem is low on space, even if other files have filled it. Returns the
    /// number of evicted layers.
    fn evict_for_free_space(&self) -> io::Result<usize> {
        let eviction_threshold = self.cache.min_free.with_headroom();

        let mut evicted_count = 0;
        while eviction_threshold.measure_shortage()?.is_some() && self.cache.layers.evict_least_recently_used()? {
            evicted_count += 1;
        }
        Ok(evicted_count)
    }
}

fn request_manifest(operator: &Client, request: &PublishRequest) -> Result<VolumeManifest, Failure> {
    if let Some(repo) = &request.repo {
        return operator.send_request(requests::LaunchImports(repo.clone()));
    }

    match operator.send_request(requests::MountRun) {
        Err(failure) if failure.reason == Reason::AccessDenied => {
            Err(failure.context("only the pod of an active Run can mount a volume with no volumeAttributes.repo"))
        }
        result => result,
    }
}

/// Returns true if `new_manifest` allows the same imports as `previous_manifest`. The pod then keeps its commits when
/// it restarts after a reboot of the node. A Run's volume is never reused.
fn can_reuse_manifest(previous_manifest: &VolumeManifest, new_manifest: &VolumeManifest) -> bool {
    matches!(new_manifest.contents, VolumeContents::Imports(_))
        && list_view_keys(previous_manifest) == list_view_keys(new_manifest)
}

fn list_view_keys(manifest: &VolumeManifest) -> Vec<String> {
    manifest.tree_tokens.iter().map(|tree_token| tree_token.tree.get_view_key()).collect()
}

fn get_pod_namespace(manifest: &VolumeManifest) -> &str {
    match &manifest.contents {
        VolumeContents::Run(state) => &state.namespace,
        VolumeContents::Imports(state) => &state.namespace,
    }
}

/// Returns the number of layers that each of a mount's trees may use.
fn compute_max_depth(tree_count: usize) -> usize {
    (MAX_LAYERS_PER_MOUNT / tree_count.max(1)).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        protocol::{FileOwner, TreeDescriptor, TreeToken},
        run_dir::{ImportsOnlyState, SnapshotKind},
    };

    /// Returns the manifest of a pod with one import, whose commit ID repeats `commit_digit`.
    fn create_imports_manifest(repo_uid: &str, commit_digit: &str) -> VolumeManifest {
        let name: Name = "lib".parse().unwrap();
        let tree = TreeDescriptor {
            kind: SnapshotKind::Import(name.clone()),
            repo: name.clone(),
            repo_uid: repo_uid.into(),
            commit: commit_digit.repeat(40).parse().ok(),
            lfs: false,
            paths: Default::default(),
            is_host_authorized: false,
        };
        let state = ImportsOnlyState { namespace: "team".into(), pod: "pod".into(), repo: name, imports: Vec::new() };

        VolumeManifest {
            contents: VolumeContents::Imports(state),
            tree_tokens: vec![TreeToken { tree, issued_at: 0, signature: String::new() }],
            owner: FileOwner::IMAGE_USER,
        }
    }

    #[test]
    fn manifest_is_reused_if_only_commit_changed() {
        assert!(can_reuse_manifest(&create_imports_manifest("uid", "1"), &create_imports_manifest("uid", "2")));
    }

    #[test]
    fn manifest_is_not_reused_if_repo_was_recreated() {
        assert!(!can_reuse_manifest(&create_imports_manifest("old", "1"), &create_imports_manifest("new", "1")));
    }

    #[test]
    fn compute_max_depth_divides_layer_limit_among_trees() {
        assert_eq!([0, 1, 3, 400, 401].map(compute_max_depth), [400, 400, 133, 1, 1]);
    }
}
