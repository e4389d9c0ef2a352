//! Validates trees and builds snapshot streams from a mirror, fetching missing commits and LFS objects on demand.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read},
    sync::Arc,
};

use gix::ObjectId;

use super::{
    lfs::{
        cache::LfsDownloadError,
        files::{LfsPointerMap, list_lfs_pointers},
    },
    repository::Mirror,
    store::Store,
};
use crate::{
    api::PathFilter,
    error::Failure,
    git::{Commit, LfsPointer},
    snapshot::{CachePolicy, LfsReplacement, LfsReplacements, ObjectDatabase, SnapshotKey, Stream, TreeStats},
    util::text,
};

/// The approximate memory use of the threads that build one stream.
const STREAM_BUILD_MEMORY_BYTES: u64 = 32 << 20;

impl Mirror {
    pub fn open_cached_stream(&self, key: &SnapshotKey) -> Result<Option<Stream>, Failure> {
        let Some(stream) = self.snapshot_cache.open_stream(key, &self.snapshot_limits)? else { return Ok(None) };
        Ok(Some(Box::new(LockedStream { stream, _directory_lock: self.directory_lock.clone() })))
    }

    pub fn get_tree_stats(&self, key: &SnapshotKey) -> Option<TreeStats> {
        self.snapshot_cache.get_tree_stats(key)
    }

    /// Validates the tree of `commit`, which must equal `key.to`. Subtrees that were validated before are not read
    /// again.
    pub fn validate_tree(&self, commit: Commit, key: &SnapshotKey) -> Result<TreeStats, Failure> {
        self.with_commit_objects(commit, |objects| self.snapshot_cache.check_tree(objects, key, &self.snapshot_limits))
    }

    /// Returns the id of the tree of `commit`, restricted to `paths`.
    pub fn compute_filtered_tree_id(&self, commit: Commit, paths: &PathFilter) -> Result<ObjectId, Failure> {
        self.with_commit_objects(commit, |objects| objects.filter_commit_tree(Some(commit), paths))
    }

    /// Returns the entries of `paths` that do not exist in `commit`.
    pub fn find_missing_paths(&self, commit: Commit, paths: &PathFilter) -> Result<Vec<String>, Failure> {
        self.with_commit_objects(commit, |objects| objects.find_missing_paths(commit, paths))
    }

    /// Calls `read` with an object database that contains `commit`.
    fn with_commit_objects<T>(
        &self,
        commit: Commit,
        read: impl Fn(&mut ObjectDatabase) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.retry_after_corruption(|| {
            let store = self.select_store(commit);
            self.ensure_commit(store, commit)?;
            read(&mut store.open_objects()?)
        })
    }

    /// Builds the stream for `key`, unless it is cached and `cache_policy` is `Use`. Returns the stream's key, whose
    /// `from` is `None` if a diff from `key.from` is not possible.
    pub fn prepare_stream(&self, key: SnapshotKey, cache_policy: CachePolicy) -> Result<SnapshotKey, Failure> {
        if cache_policy == CachePolicy::Use && self.open_cached_stream(&key)?.is_some() {
            return Ok(key);
        }
        self.retry_after_corruption(|| self.build_stream(key.clone(), cache_policy))
    }

    fn build_stream(&self, mut key: SnapshotKey, cache_policy: CachePolicy) -> Result<SnapshotKey, Failure> {
        let store = key.to.map_or(&self.tips_store, |commit| self.select_store(commit));
        match key.to {
            Some(commit) => self.ensure_commit(store, commit)?,
            None => Store::init_bare_repository(&store.dir)?,
        }

        if let Some(from) = key.from
            && self.ensure_commit(store, from).is_err()
        {
            key.from = None;
        }
        let lfs_replacements =
            if key.lfs { self.resolve_lfs_objects(store, &mut key)? } else { LfsReplacements::new() };

        let quotas = &self.task.remote_context.quotas;
        let _memory_permit = self.task.block_on(quotas.acquire_memory(&self.task.tenant, STREAM_BUILD_MEMORY_BYTES))?;
        let mut objects = store.open_objects()?;
        self.snapshot_cache.prepare_stream(
            &mut objects,
            &key,
            &lfs_replacements,
            &self.snapshot_limits,
            cache_policy,
        )?;
        Ok(key)
    }

    /// Checks the LFS files of `key.to` against the snapshot limits, and downloads their objects. Clears `key.from` if
    /// a diff would miss a change.
    fn resolve_lfs_objects(&self, store: &Store, key: &mut SnapshotKey) -> Result<LfsReplacements, Failure> {
        let mut objects = store.open_objects()?;
        let tree_stats = self.snapshot_cache.check_tree(&mut objects, key, &self.snapshot_limits)?;
        let old_pointers = list_lfs_pointers(&self.task, store, key.from, &key.paths)?;
        let new_pointers = list_lfs_pointers(&self.task, store, key.to, &key.paths)?;

        let lfs_sizes = new_pointers.values().map(|pointer| pointer.size);
        tree_stats.with_lfs_sizes(lfs_sizes).check_limits(&self.snapshot_limits)?;

        if has_attribute_only_change(&objects, key, &old_pointers, &new_pointers)? {
            key.from = None;
        }

        // Verification deletes a corrupt cached object, so that the download below replaces it.
        for (path, pointer) in &new_pointers {
            let is_in_stream = key.from.is_none() || old_pointers.get(path) != Some(pointer);
            if is_in_stream && self.lfs_cache.contains(pointer) {
                self.lfs_cache.copy_and_verify_object(pointer, io::sink())?;
            }
        }
        self.download_lfs_objects(&new_pointers)?;

        let replacements = new_pointers.iter().map(|(path, pointer)| {
            let content_path = self.lfs_cache.get_object_path(pointer);
            (path.clone(), LfsReplacement { content_path, size: pointer.size })
        });
        Ok(replacements.collect())
    }

    /// Downloads the missing objects of `pointers`. A failure names the affected file.
    fn download_lfs_objects(&self, pointers: &LfsPointerMap) -> Result<(), Failure> {
        let paths_by_pointer: HashMap<&LfsPointer, &Vec<u8>> =
            pointers.iter().map(|(path, pointer)| (pointer, path)).collect();

        // A pointer of size 0 has no object.
        let objects: Vec<_> = paths_by_pointer.keys().copied().filter(|pointer| pointer.size > 0).cloned().collect();
        let result = self.lfs_cache.download_missing_objects(&self.task, &self.remote, &objects);

        result.map_err(|LfsDownloadError { object, failure }| {
            match object.and_then(|object| paths_by_pointer.get(&object).copied()) {
                Some(path) => failure.context(format!("LFS file {}", text::format_paths(&[path]))),
                None => failure.context("Git LFS"),
            }
        })
    }
}

/// Returns true if a path has the same blob in `key.from` and `key.to`, but is an LFS file in only one of them. Only
/// `.gitattributes` changed then, so a tree diff would omit the path although its content in the snapshot changes.
fn has_attribute_only_change(
    objects: &ObjectDatabase,
    key: &SnapshotKey,
    old_pointers: &LfsPointerMap,
    new_pointers: &LfsPointerMap,
) -> Result<bool, Failure> {
    let (Some(from), Some(to)) = (key.from, key.to) else { return Ok(false) };

    for path in old_pointers.keys().chain(new_pointers.keys()) {
        let has_changed_kind = old_pointers.contains_key(path) != new_pointers.contains_key(path);
        if has_changed_kind && objects.find_id_at_path(from, path)? == objects.find_id_at_path(to, path)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A stream that keeps garbage collection from evicting its mirror.
struct LockedStream {
    stream: Stream,
    _directory_lock: Arc<File>,
}

impl Read for LockedStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer)
    }
}
