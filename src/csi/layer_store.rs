//! The cache's layers, which are immutable directories: lookup, parent selection, persistence and eviction.
//!
//! A layer exists once its record file is written, which is the last step of its creation. A layer is in use, and is
//! never evicted, while a volume, a fetch or a child layer holds its `Arc`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::SystemTime,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    protocol::TreeToken,
    snapshot::OmittedPaths,
    util::fs::{remove_all, write_atomically},
};

pub type LayerId = u64;

/// Without this limit, hundreds of thousands of small diff layers could accumulate within the size budget.
const MAX_CACHED_LAYERS: usize = 4096;
/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LayerMetadata {
    /// Identifies the layer's lineage, which is all layers with the same Repo UID, view and owner.
    #[serde(rename = "line")]
    pub lineage_key: String,
    /// Identifies the content within the lineage: a commit ID or a pack name.
    pub name: String,
    /// 0 for a base layer, and one more for each later commit that the lineage caches as a diff.
    pub generation: u32,
    /// Lets the driver request a diff from this layer's commit.
    #[serde(rename = "ticket")]
    pub tree_token: Option<TreeToken>,
    #[serde(rename = "notes")]
    pub omitted_paths: OmittedPaths,
    #[serde(rename = "has_conversions")]
    pub has_checkout_filters: bool,
}

impl LayerMetadata {
    pub fn new(lineage_key: String, name: String) -> Self {
        Self { lineage_key, name, ..Self::default() }
    }
}

pub struct Layer {
    pub id: LayerId,
    pub metadata: LayerMetadata,
    /// If set, the layer contains only the diff from `parent`. A layer with no parent is a base layer.
    pub parent: Option<Arc<Layer>>,
}

impl Layer {
    /// Iterates over this layer and its ancestors, ending with the base layer.
    fn iter_stack(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        std::iter::successors(Some(self), |layer| layer.parent.as_ref())
    }

    fn get_stack_depth(self: &Arc<Self>) -> usize {
        self.iter_stack().count()
    }
}

/// The content of a layer's record file, `ID.json`.
#[derive(Serialize, Deserialize)]
struct LayerRecord {
    #[serde(rename = "about")]
    metadata: LayerMetadata,
    #[serde(rename = "parent")]
    parent_id: Option<LayerId>,
    /// Set once the layer's files are synced to disk. Until then the layer is valid only during the boot `boot_id`.
    #[serde(rename = "bytes")]
    disk_bytes: Option<u64>,
    #[serde(rename = "boot")]
    boot_id: String,
}

struct LayerEntry {
    layer: Arc<Layer>,
    /// `None` until `persist_new_layers` has measured the layer.
    disk_bytes: Option<u64>,
    last_used_time: SystemTime,
}

impl LayerEntry {
    fn is_unused(&self) -> bool {
        Arc::strong_count(&self.layer) == 1
    }
}

/// The parent for a new diff layer.
pub struct ParentSelection {
    pub parent: Arc<Layer>,
    pub child_generation: u32,
}

/// A layer that is being written. Dropping it removes its directory, unless it was passed to `commit_layer`.
pub struct PendingLayer {
    id: LayerId,
    pub dir: PathBuf,
    is_committed: bool,
}

impl Drop for PendingLayer {
    fn drop(&mut self) {
        if !self.is_committed {
            // If this fails, the next startup removes the directory as orphaned.
            let _ = remove_all(&self.dir);
        }
    }
}

pub struct LayerStore {
    /// Empty for the working directory, which keeps the layers' paths as short as possible.
    root: PathBuf,
    boot_id: String,
    next_id: AtomicU64,
    entries: Mutex<BTreeMap<LayerId, LayerEntry>>,
}

impl LayerStore {
    /// Loads the layers in `root`. Also returns the directories that have no valid record, which the caller must
    /// remove. `boot_id` identifies the current boot of the node.
    pub fn open(root: PathBuf, boot_id: String) -> io::Result<(Self, Vec<PathBuf>)> {
        let layer_ids = list_layer_ids(&root)?;
        let next_id = layer_ids.last().map_or(0, |last_id| last_id + 1);
        let store = Self { root, boot_id, next_id: AtomicU64::new(next_id), entries: Mutex::default() };

        // A parent has a lower ID than its children, so it is loaded first.
        let mut orphaned_dirs = Vec::new();
        for id in layer_ids {
            if let Some(entry) = store.read_entry(id) {
                store.entries.lock().insert(id, entry);
            } else {
                remove_all(&store.get_record_path(id))?;
                orphaned_dirs.push(store.get_layer_dir(id));
            }
        }
        Ok((store, orphaned_dirs))
    }

    /// Returns `None` if the layer or its parent is incomplete, or if a reboot may have lost some of its files.
    fn read_entry(&self, id: LayerId) -> Option<LayerEntry> {
        let record_path = self.get_record_path(id);
        let record: LayerRecord = serde_json::from_slice(&fs::read(&record_path).ok()?).ok()?;
        let parent = match record.parent_id {
            Some(parent_id) => Some(self.get(parent_id)?),
            None => None,
        };
        let last_used_time = fs::metadata(record_path).ok()?.modified().ok()?;

        let is_intact = record.disk_bytes.is_some() || record.boot_id == self.boot_id;
        if !is_intact || !self.get_layer_dir(id).is_dir() {
            return None;
        }

        let layer = Arc::new(Layer { id, metadata: record.metadata, parent });
        Some(LayerEntry { layer, disk_bytes: record.disk_bytes, last_used_time })
    }

    pub fn get_layer_dir(&self, id: LayerId) -> PathBuf {
        self.root.join(format!("{id:x}"))
    }

    /// Iterates over the directories of `layer` and its ancestors, from top to bottom.
    pub fn iter_stack_dirs(&self, layer: &Arc<Layer>) -> impl Iterator<Item = PathBuf> {
        layer.iter_stack().map(|layer| self.get_layer_dir(layer.id))
    }

    fn get_record_path(&self, id: LayerId) -> PathBuf {
        self.get_layer_dir(id).with_extension("json")
    }

    fn open_root_dir(&self) -> io::Result<File> {
        File::open(self.root.join("."))
    }

    pub fn get(&self, id: LayerId) -> Option<Arc<Layer>> {
        self.entries.lock().get(&id).map(|entry| entry.layer.clone())
    }

    /// Returns the layers of a lineage, oldest first.
    pub fn list_lineage(&self, lineage_key: &str) -> Vec<Arc<Layer>> {
        let entries = self.entries.lock();
        let layers = entries.values().map(|entry| &entry.layer);
        layers.filter(|layer| layer.metadata.lineage_key == lineage_key).cloned().collect()
    }

    /// Returns the newest layer called `name` whose stack has at most `max_depth` layers.
    pub fn find_layer(&self, lineage_key: &str, name: &str, max_depth: usize) -> Option<Arc<Layer>> {
        let lineage = self.list_lineage(lineage_key);
        lineage.into_iter().rfind(|layer| layer.metadata.name == name && layer.get_stack_depth() <= max_depth)
    }

    /// Returns the newest layer called `name` that has no parent.
    pub fn find_base_layer(&self, lineage_key: &str, name: &str) -> Option<Arc<Layer>> {
        self.find_layer(lineage_key, name, 1)
    }

    /// Selects the parent for a lineage's next commit, such that the new stack has at most `max_depth` layers.
    ///
    /// As in a Fenwick tree, the preferred parent's generation is the child's with the lowest set bit cleared: 13 is
    /// based on 12, 12 on 8, and 8 on 0. Both stack depth and average layer size thus grow logarithmically with the
    /// commit count.
    pub fn select_parent(&self, lineage_key: &str, max_depth: usize) -> Option<ParentSelection> {
        let newest_layer = self.list_lineage(lineage_key).pop()?;
        let child_generation = newest_layer.metadata.generation.checked_add(1)?;
        let max_parent_generation = child_generation & (child_generation - 1);

        let parent = newest_layer
            .iter_stack()
            .find(|layer| layer.metadata.generation <= max_parent_generation && layer.get_stack_depth() < max_depth)?;
        Some(ParentSelection { parent: parent.clone(), child_generation })
    }

    pub fn create_pending_layer(&self) -> io::Result<PendingLayer> {
        let id = self.next_id.fetch_add(1, Relaxed);
        let dir = self.get_layer_dir(id);

        fs::create_dir(&dir)?;
        Ok(PendingLayer { id, dir, is_committed: false })
    }

    /// Writes the record of `pending_layer`, and adds the layer to the store.
    pub fn commit_layer(
        &self,
        mut pending_layer: PendingLayer,
        metadata: LayerMetadata,
        parent: Option<Arc<Layer>>,
    ) -> io::Result<Arc<Layer>> {
        let layer = Arc::new(Layer { id: pending_layer.id, metadata, parent });
        self.write_record(&layer, None)?;
        pending_layer.is_committed = true;

        let entry = LayerEntry { layer: layer.clone(), disk_bytes: None, last_used_time: SystemTime::now() };
        self.entries.lock().insert(layer.id, entry);
        Ok(layer)
    }

    fn write_record(&self, layer: &Layer, disk_bytes: Option<u64>) -> io::Result<()> {
        let record = LayerRecord {
            metadata: layer.metadata.clone(),
            parent_id: layer.parent.as_ref().map(|parent| parent.id),
            disk_bytes,
            boot_id: self.boot_id.clone(),
        };
        let json = serde_json::to_vec(&record)?;
        write_atomically(&self.get_record_path(layer.id), &json)
    }

    pub fn mark_used(&self, layer: &Layer) {
        let now = SystemTime::now();
        if let Some(entry) = self.entries.lock().get_mut(&layer.id) {
            entry.last_used_time = now;
        }

        // An error is ignored, because the record's modification time only affects the eviction order after a restart.
        let _ = File::open(self.get_record_path(layer.id)).and_then(|file| file.set_modified(now));
    }

    /// Syncs new layers to disk and records their sizes, so that they survive a reboot. The sync is slow, so it runs in
    /// the background instead of during a mount.
    pub fn persist_new_layers(&self) -> io::Result<()> {
        let new_layers = self.list_new_layers();
        if new_layers.is_empty() {
            return Ok(());
        }
        rustix::fs::syncfs(self.open_root_dir()?)?;

        for layer in new_layers {
            let disk_bytes = Some(measure_disk_usage(&self.get_layer_dir(layer.id))?);
            self.write_record(&layer, disk_bytes)?;

            if let Some(entry) = self.entries.lock().get_mut(&layer.id) {
                entry.disk_bytes = disk_bytes;
            }
        }
        Ok(())
    }

    fn list_new_layers(&self) -> Vec<Arc<Layer>> {
        let entries = self.entries.lock();
        entries.values().filter(|entry| entry.disk_bytes.is_none()).map(|entry| entry.layer.clone()).collect()
    }

    /// Evicts unused layers, least recently used first, until the measured layers fit in `budget_bytes` and the layer
    /// count is within `MAX_CACHED_LAYERS`. Returns the number of evicted layers.
    pub fn evict_to_budget(&self, budget_bytes: u64) -> io::Result<usize> {
        self.evict_layers(std::iter::from_fn(|| self.pop_layer_over_budget(budget_bytes)))
    }

    /// Returns the number of evicted layers.
    pub fn evict_all_unused(&self) -> io::Result<usize> {
        self.evict_layers(std::iter::from_fn(|| pop_least_recently_used(&mut self.entries.lock())))
    }

    /// Evicts the least recently used layer that is not in use. Returns false if all layers are in use.
    pub fn evict_least_recently_used(&self) -> io::Result<bool> {
        let id = pop_least_recently_used(&mut self.entries.lock());
        Ok(self.evict_layers(id)? > 0)
    }

    fn pop_layer_over_budget(&self, budget_bytes: u64) -> Option<LayerId> {
        let mut entries = self.entries.lock();
        let total_bytes: u64 = entries.values().filter_map(|entry| entry.disk_bytes).sum();
        if total_bytes <= budget_bytes && entries.len() <= MAX_CACHED_LAYERS {
            return None;
        }
        pop_least_recently_used(&mut entries)
    }

    /// Deletes the files of the layers `ids`, which are no longer in `entries`. Returns the number of layers.
    fn evict_layers(&self, ids: impl IntoIterator<Item = LayerId>) -> io::Result<usize> {
        let ids: Vec<LayerId> = ids.into_iter().collect();
        if ids.is_empty() {
            return Ok(0);
        }

        // The records' deletion is synced first, so that a power loss cannot leave a record of a partly deleted layer.
        for &id in &ids {
            remove_all(&self.get_record_path(id))?;
        }
        self.open_root_dir()?.sync_all()?;

        for &id in &ids {
            remove_all(&self.get_layer_dir(id))?;
        }
        Ok(ids.len())
    }
}

/// Removes the least recently used layer that is not in use from `entries`, and returns its ID.
fn pop_least_recently_used(entries: &mut BTreeMap<LayerId, LayerEntry>) -> Option<LayerId> {
    let unused_entries = entries.values().filter(|entry| entry.is_unused());
    let id = unused_entries.min_by_key(|entry| entry.last_used_time)?.layer.id;

    entries.remove(&id);
    Some(id)
}

/// Returns the ID of every layer that has a directory or a file in `root`.
fn list_layer_ids(root: &Path) -> io::Result<BTreeSet<LayerId>> {
    let mut ids = BTreeSet::new();
    for entry in fs::read_dir(root.join("."))? {
        ids.extend(parse_layer_id(&entry?.path()));
    }
    Ok(ids)
}

fn parse_layer_id(path: &Path) -> Option<LayerId> {
    LayerId::from_str_radix(path.file_stem()?.to_str()?, 16).ok()
}

fn measure_disk_usage(dir: &Path) -> io::Result<u64> {
    walkdir::WalkDir::new(dir).into_iter().map(|entry| Ok(entry?.metadata()?.blocks() * BLOCK_BYTES)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAYER_FILE_BYTES: usize = 100_000;

    fn open_store(root: &Path, boot_id: &str) -> LayerStore {
        LayerStore::open(root.into(), boot_id.into()).unwrap().0
    }

    /// Adds a layer with one file to a lineage, on top of the parent that the store selects.
    fn add_layer(store: &LayerStore, lineage_key: &str, name: &str, max_depth: usize) -> Arc<Layer> {
        let selection = store.select_parent(lineage_key, max_depth);
        let generation = selection.as_ref().map_or(0, |selection| selection.child_generation);

        let pending_layer = store.create_pending_layer().unwrap();
        fs::write(pending_layer.dir.join("file"), vec![1; LAYER_FILE_BYTES]).unwrap();

        let metadata = LayerMetadata { generation, ..LayerMetadata::new(lineage_key.into(), name.into()) };
        store.commit_layer(pending_layer, metadata, selection.map(|selection| selection.parent)).unwrap()
    }

    fn list_layer_names(store: &LayerStore, lineage_key: &str) -> Vec<String> {
        store.list_lineage(lineage_key).iter().map(|layer| layer.metadata.name.clone()).collect()
    }

    /// Returns the number of commits that a diff layer covers, or `None` for a base layer.
    fn count_diff_commits(layer: &Arc<Layer>) -> Option<u32> {
        Some(layer.metadata.generation - layer.parent.as_ref()?.metadata.generation)
    }

    #[test]
    fn select_parent_bounds_stack_depth_and_diff_size_over_500_commits() {
        for (max_depth, expected_depth, max_diff_commits) in [(400, 9, 2300), (6, 6, 3000), (1, 1, 0)] {
            let root = tempfile::tempdir().unwrap();
            let store = open_store(root.path(), "boot");
            let layers: Vec<_> =
                (0..=500).map(|commit| add_layer(&store, "lib", &commit.to_string(), max_depth)).collect();

            assert_eq!(layers.iter().map(Layer::get_stack_depth).max(), Some(expected_depth));
            assert!(layers.iter().filter_map(count_diff_commits).sum::<u32>() <= max_diff_commits, "{max_depth}");
        }
    }

    #[test]
    fn evict_to_budget_removes_least_recently_used_layer() {
        let root = tempfile::tempdir().unwrap();
        let store = open_store(root.path(), "boot");
        let first_id = add_layer(&store, "app", "first", 1).id;
        add_layer(&store, "app", "second", 1);
        store.mark_used(&store.get(first_id).unwrap());
        store.persist_new_layers().unwrap();

        assert_eq!(store.evict_to_budget(150_000).unwrap(), 1);
        assert_eq!(list_layer_names(&store, "app"), ["first"]);
    }

    #[test]
    fn evict_all_unused_retains_referenced_layer_and_its_parent() {
        let root = tempfile::tempdir().unwrap();
        let store = open_store(root.path(), "boot");
        add_layer(&store, "lib", "base", 9);
        let _referenced_layer = add_layer(&store, "lib", "referenced", 9);
        add_layer(&store, "app", "unused", 9);

        assert_eq!(store.evict_all_unused().unwrap(), 1);
        assert_eq!(list_layer_names(&store, "lib"), ["base", "referenced"]);
    }

    #[test]
    fn evict_to_zero_budget_deletes_all_files_of_unused_stack() {
        let root = tempfile::tempdir().unwrap();
        let store = open_store(root.path(), "boot");
        add_layer(&store, "lib", "base", 9);
        add_layer(&store, "lib", "diff", 9);
        store.persist_new_layers().unwrap();

        assert_eq!(store.evict_to_budget(0).unwrap(), 2);
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
    }

    #[test]
    fn open_retains_unsynced_layer_of_same_boot() {
        let root = tempfile::tempdir().unwrap();
        add_layer(&open_store(root.path(), "boot"), "lib", "unsynced", 9);

        assert_eq!(list_layer_names(&open_store(root.path(), "boot"), "lib"), ["unsynced"]);
    }

    #[test]
    fn open_orphans_unsynced_layer_of_previous_boot() {
        let root = tempfile::tempdir().unwrap();
        let store = open_store(root.path(), "first");
        add_layer(&store, "lib", "synced", 9);
        store.persist_new_layers().unwrap();
        let unsynced_dir = store.get_layer_dir(add_layer(&store, "lib", "unsynced", 9).id);

        let (rebooted_store, orphaned_dirs) = LayerStore::open(root.path().into(), "second".into()).unwrap();
        assert_eq!(list_layer_names(&rebooted_store, "lib"), ["synced"]);
        assert_eq!(orphaned_dirs, [unsynced_dir]);
    }

    #[test]
    fn open_orphans_uncommitted_layer() {
        let root = tempfile::tempdir().unwrap();
        let pending_layer = open_store(root.path(), "boot").create_pending_layer().unwrap();

        let (_, orphaned_dirs) = LayerStore::open(root.path().into(), "boot".into()).unwrap();
        assert_eq!(orphaned_dirs, std::slice::from_ref(&pending_layer.dir));
    }

    #[test]
    fn layer_record_of_version_2_round_trips() {
        let stored = include_str!("../../tests/fixtures/v2/node-cache/layer.json");
        let written = serde_json::to_value(serde_json::from_str::<LayerRecord>(stored).unwrap()).unwrap();
        assert_eq!(written, serde_json::from_str::<serde_json::Value>(stored).unwrap());
    }
}
