//! Garbage collection of the mirror cache.
//!
//! A pass repacks mirrors, deletes old streams, removes the mirrors of deleted Repos, and evicts the least recently
//! used mirrors until the cache fits its size limit. It never removes a mirror that is in use, and the size limit never
//! evicts a mirror that a live Run needs.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use super::{
    directory::{MirrorLayout, try_lock_exclusive},
    repack,
    settings::Settings,
    store::{GC_GRACE_PERIOD, Store, TEMP_PREFIX},
};
use crate::{
    error::{Failure, Reason},
    git::Commit,
    remote::{MirrorKey, TaskContext},
    util::fs::remove_all,
};

/// The data that garbage collection must keep.
#[derive(Debug, Default)]
pub struct GcRoots {
    /// The mirrors whose Repos exist. `None` on the host runner, which cannot list all Repos.
    pub existing_repos: Option<HashSet<MirrorKey>>,
    /// The commits that live Runs have recorded in their status.
    pub pinned_commits: HashMap<MirrorKey, HashSet<Commit>>,
}

impl GcRoots {
    /// Returns false only if the Repo of the mirror `key` is known to be deleted.
    pub(super) fn is_referenced(&self, key: &MirrorKey) -> bool {
        self.existing_repos.as_ref().is_none_or(|repos| repos.contains(key))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CacheUsage {
    pub mirror_count: usize,
    pub total_bytes: u64,
}

struct EvictionCandidate {
    dir: PathBuf,
    last_used_at: SystemTime,
    size_bytes: u64,
    is_pinned: bool,
}

pub fn collect_garbage(task: &TaskContext, settings: &Settings, roots: &GcRoots) -> io::Result<CacheUsage> {
    let trash_dir = settings.cache_dir.join("trash");
    remove_all(&trash_dir)?;

    let mut candidates = Vec::new();
    for entry in fs::read_dir(&settings.cache_dir)? {
        let entry = entry?;
        let Some(key) = entry.file_name().to_str().and_then(MirrorKey::parse) else { continue };
        let Ok(last_used_at) = entry.metadata().and_then(|metadata| metadata.modified()) else { continue };

        let dir = entry.path();
        if !roots.is_referenced(&key) && try_evict_mirror(&dir, &trash_dir)? {
            continue;
        }

        let pinned_commits = roots.pinned_commits.get(&key);
        if let Err(failure) = compact_mirror(task, &dir, pinned_commits.unwrap_or(&HashSet::new())) {
            tracing::warn!(mirror = key.as_str(), cause = failure.message, "could not compact a mirror");
        }

        let size_bytes = compute_directory_size(&dir);
        candidates.push(EvictionCandidate { dir, last_used_at, size_bytes, is_pinned: pinned_commits.is_some() });
    }

    evict_to_size_limit(candidates, settings.max_cache_bytes, &trash_dir)
}

/// Evicts `candidates`, unpinned and least recently used first, until their total size is at most `max_bytes`.
fn evict_to_size_limit(
    mut candidates: Vec<EvictionCandidate>,
    max_bytes: u64,
    trash_dir: &Path,
) -> io::Result<CacheUsage> {
    let total_bytes = candidates.iter().map(|candidate| candidate.size_bytes).sum();
    let mut usage = CacheUsage { mirror_count: candidates.len(), total_bytes };

    candidates.sort_by_key(|candidate| (candidate.is_pinned, candidate.last_used_at));
    for EvictionCandidate { dir, size_bytes, is_pinned, .. } in candidates {
        if usage.total_bytes <= max_bytes {
            break;
        }

        if !is_pinned && try_evict_mirror(&dir, trash_dir)? {
            usage.mirror_count -= 1;
            usage.total_bytes -= size_bytes;
        } else if let Some(_exclusive_lock) = try_lock_exclusive(&dir) {
            // The commits must stay, but streams can be rebuilt and LFS objects can be downloaded again.
            let layout = MirrorLayout::new(&dir);
            remove_all(&layout.lfs_cache.dir)?;
            layout.snapshot_cache.collect_garbage(&HashSet::new(), Duration::ZERO)?;
            usage.total_bytes -= size_bytes.saturating_sub(compute_directory_size(&dir));
        }
    }
    Ok(usage)
}

/// Repacks the mirror's stores. If the mirror is not in use, also deletes its obsolete streams and temporary files.
fn compact_mirror(task: &TaskContext, mirror_dir: &Path, pinned_commits: &HashSet<Commit>) -> Result<(), Failure> {
    let MirrorLayout { history_store, tips_store, snapshot_cache, .. } = MirrorLayout::new(mirror_dir);

    let shared_lock = File::open(mirror_dir)?;
    shared_lock.lock_shared()?;
    repack_if_needed(task, &history_store, pinned_commits)?;
    repack_if_needed(task, &tips_store, pinned_commits)?;
    drop(shared_lock);

    let Some(_exclusive_lock) = try_lock_exclusive(mirror_dir) else { return Ok(()) };
    if is_tips_store_redundant(&tips_store, &history_store, pinned_commits) {
        tips_store.lock(task)?.clear()?;
    }

    let mut retained_commits = history_store.list_retained_commits(pinned_commits);
    retained_commits.extend(tips_store.list_retained_commits(pinned_commits));
    snapshot_cache.collect_garbage(&retained_commits, GC_GRACE_PERIOD)?;

    Ok(remove_temp_files(mirror_dir)?)
}

fn repack_if_needed(task: &TaskContext, store: &Store, pinned_commits: &HashSet<Commit>) -> Result<(), Failure> {
    if !store.dir.exists() || !repack::needs_repack(store, &store.read_snapshot()?) {
        return Ok(());
    }

    match repack::repack_store(task, store, pinned_commits) {
        // Live Runs may need commits that only this store has, so it is cleared only if a checksum confirms corruption.
        Err(failure) if failure.reason == Reason::MirrorDamaged && store.is_corrupt() => {
            if let Some(guard) = store.try_lock()? {
                guard.clear()?;
            }
            Ok(())
        }
        result => result,
    }
}

/// Returns true if `history_store` is in use, and has each of `pinned_commits` that `tips_store` has.
fn is_tips_store_redundant(tips_store: &Store, history_store: &Store, pinned_commits: &HashSet<Commit>) -> bool {
    history_store.has_refs()
        && tips_store.dir.exists()
        && pinned_commits.iter().all(|commit| history_store.has_commit(*commit) || !tips_store.has_commit(*commit))
}

/// Removes the temporary files that killed processes left. The caller must hold the mirror's exclusive lock.
fn remove_temp_files(mirror_dir: &Path) -> io::Result<()> {
    for entry in fs::read_dir(mirror_dir)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(TEMP_PREFIX.as_bytes()) {
            remove_all(&entry.path())?;
        }
    }
    Ok(())
}

/// Deletes the mirror, unless it is in use. Returns true if the mirror was deleted.
fn try_evict_mirror(mirror_dir: &Path, trash_dir: &Path) -> io::Result<bool> {
    let Some(exclusive_lock) = try_lock_exclusive(mirror_dir) else { return Ok(false) };
    fs::rename(mirror_dir, trash_dir)?;
    drop(exclusive_lock);

    remove_all(trash_dir)?;
    Ok(true)
}

fn compute_directory_size(dir: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(dir).into_iter();
    entries.filter_map(|entry| entry.ok()?.metadata().ok()).map(|metadata| metadata.len()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mirror::directory::create_and_lock_shared;

    /// Creates the mirrors `old` and `new`, and reports 100 bytes for each.
    fn create_candidates(cache_dir: &Path) -> Vec<EvictionCandidate> {
        let mut candidates = Vec::new();
        for (name, last_used_at) in [("old", SystemTime::UNIX_EPOCH), ("new", SystemTime::now())] {
            let dir = cache_dir.join(name);
            fs::create_dir(&dir).unwrap();
            candidates.push(EvictionCandidate { dir, last_used_at, size_bytes: 100, is_pinned: false });
        }
        candidates
    }

    /// Evicts down to 100 bytes, and returns the names of the remaining mirrors.
    fn evict_one_mirror(cache_dir: &Path, candidates: Vec<EvictionCandidate>) -> Vec<&'static str> {
        evict_to_size_limit(candidates, 100, &cache_dir.join("trash")).unwrap();
        ["old", "new"].into_iter().filter(|name| cache_dir.join(name).exists()).collect()
    }

    #[test]
    fn eviction_removes_least_recently_used_mirror() {
        let cache_dir = tempfile::tempdir().unwrap();
        let candidates = create_candidates(cache_dir.path());

        assert_eq!(evict_one_mirror(cache_dir.path(), candidates), ["new"]);
    }

    #[test]
    fn eviction_keeps_pinned_mirror() {
        let cache_dir = tempfile::tempdir().unwrap();
        let mut candidates = create_candidates(cache_dir.path());
        candidates[0].is_pinned = true;

        assert_eq!(evict_one_mirror(cache_dir.path(), candidates), ["old"]);
    }

    #[test]
    fn eviction_keeps_mirror_in_use() {
        let cache_dir = tempfile::tempdir().unwrap();
        let candidates = create_candidates(cache_dir.path());
        let _lock = create_and_lock_shared(&candidates[0].dir).unwrap();

        assert_eq!(evict_one_mirror(cache_dir.path(), candidates), ["old"]);
    }
}
