//! The on-disk cache of snapshot streams. A cached stream is served without walking a tree or inflating a blob.
//!
//! Each stream is stored as a plan file that lists its segment files. Commits share the segments that did not change.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{OnceLock, mpsc},
    thread,
    time::Duration,
};

use gix::ObjectId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    cache_policy::CachePolicy,
    chained_reader::chain_streams,
    format::{self, FrameHeader, Stream, StreamTotals},
    limits::{SnapshotLimits, TreeStats, TreeStatsCache},
    object_store::ObjectDatabase,
    segment::{LfsReplacements, Segment, TreePair, split_diff_into_segments},
};
use crate::{
    api::PathFilter,
    error::{Failure, Reason},
    git::Commit,
    util::{
        fs::{remove_all, replace_via_unique_file},
        parallel::get_writer_thread_count,
        text,
    },
};

/// The name of the cache's subdirectory, so that a release never reads files that have another format.
const FORMAT_VERSION: &str = "v4";
const PLAN_EXTENSION: &str = "plan";
/// Holds the serialized [`TreeStatsCache`].
const TREE_STATS_FILE: &str = "measures";
const FILE_MODE: u32 = 0o600;
/// The tree stats file only grows, so garbage collection deletes it at this size. Rebuilding it costs one tree walk.
const MAX_TREE_STATS_FILE_BYTES: u64 = 1 << 20;
/// How many segments the tree walk may be ahead of the writer threads.
const MAX_QUEUED_SEGMENTS: usize = 16;

/// Identifies a stream: the diff from the commit `from` to the commit `to`.
/// `None` stands for the empty tree, so a key with `from: None` identifies a full snapshot.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SnapshotKey {
    pub from: Option<Commit>,
    pub to: Option<Commit>,
    /// True if Git LFS pointers are replaced with their content.
    pub lfs: bool,
    pub paths: PathFilter,
}

impl SnapshotKey {
    /// Returns the key of the full snapshot of the commit `to`.
    pub fn from_commit(to: Option<Commit>, lfs: bool, paths: PathFilter) -> Self {
        Self { from: None, to, lfs, paths }
    }

    /// Returns the tree of `to`, filtered by `paths`. Fails if no path matches, because an empty snapshot would hide a
    /// typo in `snapshot.paths`.
    fn resolve_target_tree(&self, objects: &mut ObjectDatabase) -> Result<ObjectId, Failure> {
        let tree = objects.filter_commit_tree(self.to, &self.paths)?;
        if let Some(commit) = self.to
            && tree.is_empty_tree()
            && !self.paths.is_unrestricted()
        {
            let commit = commit.to_short_hex();
            let paths = text::format_paths(self.paths.as_slice());
            let message = format!("commit {commit} has none of its snapshot.paths ({paths})");
            return Err(Reason::PathNotFound.with_message(message));
        }
        Ok(tree)
    }

    fn is_full_snapshot_of_any(&self, commits: &HashSet<Commit>) -> bool {
        self.from.is_none() && self.to.is_some_and(|to| commits.contains(&to))
    }

    fn format_plan_file_name(&self) -> String {
        let [from, to] = [self.from, self.to].map(|commit| commit.map_or("empty".into(), String::from));
        let lfs_suffix = if self.lfs { "-lfs" } else { "" };
        let paths_suffix = self.paths.compute_cache_suffix();
        format!("{from}-{to}{lfs_suffix}{paths_suffix}.{PLAN_EXTENSION}")
    }
}

/// The content of a plan file. The postcard encoding stores the order of the fields, and not their names.
#[derive(Serialize, Deserialize)]
struct StreamPlan {
    key: SnapshotKey,
    /// The stats of the tree of `key.to`.
    tree_stats: TreeStats,
    totals: StreamTotals,
    /// The names of the segment files, in stream order.
    segment_keys: Vec<String>,
}

/// A segment to encode, and the path of its cache file.
struct SegmentJob {
    path: PathBuf,
    segment: Segment,
}

/// Passes segments from the tree walk to the writer threads. Dropping it lets the threads exit.
struct SegmentQueue<'a> {
    sender: mpsc::SyncSender<SegmentJob>,
    first_failure: &'a OnceLock<Failure>,
}

impl SegmentQueue<'_> {
    fn push_job(&self, job: SegmentJob) -> Result<(), Failure> {
        self.sender
            .send(job)
            .map_err(|_| Reason::SetupFailed.with_message("the snapshot cache's writer threads exited"))
    }

    /// Fails if a writer thread has failed, so that the tree walk stops early.
    fn check_writers(&self) -> Result<(), Failure> {
        match self.first_failure.get() {
            Some(failure) => Err(failure.clone()),
            None => Ok(()),
        }
    }
}

/// The cached streams of one repository.
#[derive(Clone)]
pub struct SnapshotCache {
    directory: PathBuf,
}

impl SnapshotCache {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.join(FORMAT_VERSION) }
    }

    /// Returns the stats of the tree of `key.to`, or `None` if the stream is not cached.
    pub fn get_tree_stats(&self, key: &SnapshotKey) -> Option<TreeStats> {
        self.load_plan(key).map(|plan| plan.tree_stats)
    }

    /// Returns `None` if the stream is not cached. Fails if its tree exceeds `limits`.
    pub fn open_stream(&self, key: &SnapshotKey, limits: &SnapshotLimits) -> Result<Option<Stream>, Failure> {
        let Some(plan) = self.load_plan(key) else { return Ok(None) };
        plan.tree_stats.check_limits(limits)?;

        let directory = self.directory.clone();
        let segments = plan.segment_keys.into_iter().map(move |segment_key| open_segment(&directory.join(segment_key)));
        let end_frame = format::build_frame_stream(&FrameHeader::End(plan.totals), &[]);
        Ok(Some(chain_streams(segments.chain([end_frame]))))
    }

    /// Checks the tree of `key.to` against `limits`, without building a stream.
    pub fn check_tree(
        &self,
        objects: &mut ObjectDatabase,
        key: &SnapshotKey,
        limits: &SnapshotLimits,
    ) -> Result<TreeStats, Failure> {
        let tree = key.resolve_target_tree(objects)?;
        let stats_path = self.directory.join(TREE_STATS_FILE);
        let mut stats_cache: TreeStatsCache = load_with_checksum(&stats_path).unwrap_or_default();

        let was_cached = stats_cache.contains_tree(tree);
        let tree_stats = stats_cache.compute_tree_stats(objects, tree, limits)?;
        if !was_cached {
            fs::create_dir_all(&self.directory)?;
            self.save_with_checksum(&stats_path, &stats_cache)?;
        }
        Ok(tree_stats)
    }

    /// Checks the tree of `key.to` against `limits`, and caches the stream for `key`.
    /// Existing segment files are reused unless `cache_policy` is `Bypass`.
    pub fn prepare_stream(
        &self,
        objects: &mut ObjectDatabase,
        key: &SnapshotKey,
        lfs_replacements: &LfsReplacements,
        limits: &SnapshotLimits,
        cache_policy: CachePolicy,
    ) -> Result<(), Failure> {
        fs::create_dir_all(&self.directory)?;
        let old_tree = objects.filter_commit_tree(key.from, &key.paths)?;
        let trees = TreePair { old: old_tree, new: key.resolve_target_tree(objects)? };
        let objects = &*objects;

        let stats_path = self.directory.join(TREE_STATS_FILE);
        let mut stats_cache: TreeStatsCache = load_with_checksum(&stats_path).unwrap_or_default();
        let lfs_sizes = lfs_replacements.values().map(|replacement| replacement.size);
        let tree_stats = stats_cache.compute_tree_stats(objects, trees.new, limits)?.with_lfs_sizes(lfs_sizes);

        let mut segment_keys = Vec::new();
        let totals = self.with_segment_writers(objects, |queue| {
            split_diff_into_segments(objects, &mut stats_cache, lfs_replacements, trees, &mut |segment| {
                let segment_key = segment.compute_key();
                let path = self.directory.join(&segment_key);
                segment_keys.push(segment_key);

                if cache_policy == CachePolicy::Bypass || !path.exists() {
                    queue.push_job(SegmentJob { path, segment })?;
                }
                queue.check_writers()
            })
        })?;

        self.save_with_checksum(&stats_path, &stats_cache)?;
        let plan = StreamPlan { key: key.clone(), tree_stats, totals, segment_keys };
        self.save_with_checksum(&self.get_plan_path(key), &plan)
    }

    /// Calls `produce_jobs` while worker threads write the segments that it queues. Returns when all are written.
    fn with_segment_writers<T>(
        &self,
        objects: &ObjectDatabase,
        produce_jobs: impl FnOnce(SegmentQueue<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let first_failure = OnceLock::new();
        let (sender, receiver) = mpsc::sync_channel::<SegmentJob>(MAX_QUEUED_SEGMENTS);
        let receiver = Mutex::new(receiver);
        // A closure releases the lock before the job runs. In the condition of `while let`, the guard would live on.
        let receive_job = || receiver.lock().recv().ok();

        let output = thread::scope(|scope| {
            let first_failure = &first_failure;
            for _ in 0..get_writer_thread_count() {
                let objects = objects.clone();
                scope.spawn(move || {
                    while let Some(SegmentJob { path, segment }) = receive_job() {
                        if let Err(failure) =
                            replace_via_unique_file(&path, FILE_MODE, |file| segment.write_frames(&objects, file))
                        {
                            first_failure.get_or_init(|| failure);
                        }
                    }
                });
            }
            produce_jobs(SegmentQueue { sender, first_failure })
        })?;

        match first_failure.into_inner() {
            Some(failure) => Err(failure),
            None => Ok(output),
        }
    }

    /// Deletes every stream except the full snapshots of `retained_commits` and the streams that are newer than
    /// `grace_period`. The caller must ensure that nothing else uses the cache meanwhile.
    pub fn collect_garbage(&self, retained_commits: &HashSet<Commit>, grace_period: Duration) -> io::Result<()> {
        self.remove_other_format_versions()?;

        let Ok(entries) = fs::read_dir(&self.directory) else { return Ok(()) };
        let paths: Vec<PathBuf> = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;

        let mut retained_paths = HashSet::new();
        for path in paths.iter().filter(|path| is_plan_path(path)) {
            let Some(plan) = load_with_checksum::<StreamPlan>(path) else { continue };
            let is_recent = fs::metadata(path)?.modified()?.elapsed().is_ok_and(|age| age < grace_period);
            if is_recent || plan.key.is_full_snapshot_of_any(retained_commits) {
                retained_paths.insert(path.clone());
                retained_paths.extend(plan.segment_keys.iter().map(|segment_key| self.directory.join(segment_key)));
            }
        }

        let stats_path = self.directory.join(TREE_STATS_FILE);
        if fs::metadata(&stats_path).is_ok_and(|metadata| metadata.len() < MAX_TREE_STATS_FILE_BYTES) {
            retained_paths.insert(stats_path);
        }

        paths.iter().filter(|path| !retained_paths.contains(*path)).try_for_each(fs::remove_file)
    }

    fn remove_other_format_versions(&self) -> io::Result<()> {
        let Some(Ok(entries)) = self.directory.parent().map(fs::read_dir) else { return Ok(()) };
        for entry in entries {
            let version_directory = entry?.path();
            if version_directory != self.directory {
                remove_all(&version_directory)?;
            }
        }
        Ok(())
    }

    fn get_plan_path(&self, key: &SnapshotKey) -> PathBuf {
        self.directory.join(key.format_plan_file_name())
    }

    fn load_plan(&self, key: &SnapshotKey) -> Option<StreamPlan> {
        load_with_checksum(&self.get_plan_path(key))
    }

    /// Writes `value` in postcard encoding, followed by its CRC-32.
    fn save_with_checksum(&self, path: &Path, value: &impl Serialize) -> Result<(), Failure> {
        let mut bytes = postcard::to_vec(value).map_err(io::Error::other)?;
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        replace_via_unique_file(path, FILE_MODE, |file| Ok(file.write_all(&bytes)?))
    }
}

fn is_plan_path(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == PLAN_EXTENSION)
}

fn open_segment(path: &Path) -> io::Result<Stream> {
    Ok(Box::new(File::open(path)?))
}

/// Reads a file that [`SnapshotCache::save_with_checksum`] wrote. A missing or corrupt file is a cache miss.
fn load_with_checksum<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let content = fs::read(path).ok()?;
    let (encoded, expected_crc) = content.split_last_chunk()?;
    if crc32fast::hash(encoded).to_le_bytes() != *expected_crc {
        return None;
    }
    postcard::from_bytes(encoded).ok()
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    const OLD_COMMIT: Commit = Commit(ObjectId::Sha1([1; 20]));
    const NEW_COMMIT: Commit = Commit(ObjectId::Sha1([2; 20]));

    fn build_key(from: Option<Commit>) -> SnapshotKey {
        SnapshotKey { from, to: Some(NEW_COMMIT), lfs: false, paths: PathFilter::default() }
    }

    /// Returns a cache with one stream for `key`, whose only segment file is named `segment`.
    fn create_cache(key: &SnapshotKey) -> (TempDir, SnapshotCache) {
        let root = TempDir::new().unwrap();
        let cache = SnapshotCache::new(root.path());
        fs::create_dir(&cache.directory).unwrap();
        fs::write(cache.directory.join("segment"), "").unwrap();

        let plan = StreamPlan {
            key: key.clone(),
            tree_stats: TreeStats::default(),
            totals: StreamTotals::default(),
            segment_keys: vec!["segment".into()],
        };
        cache.save_with_checksum(&cache.get_plan_path(key), &plan).unwrap();
        (root, cache)
    }

    fn count_files(cache: &SnapshotCache) -> usize {
        fs::read_dir(&cache.directory).unwrap().count()
    }

    #[test]
    fn plan_file_name_includes_commits_and_lfs_flag() {
        let key = SnapshotKey { lfs: true, ..build_key(None) };

        assert_eq!(key.format_plan_file_name(), format!("empty-{NEW_COMMIT}-lfs.plan"));
    }

    #[test]
    fn plan_with_wrong_checksum_is_cache_miss() {
        let key = build_key(None);
        let (_root, cache) = create_cache(&key);
        assert!(cache.get_tree_stats(&key).is_some());

        let mut content = fs::read(cache.get_plan_path(&key)).unwrap();
        *content.last_mut().unwrap() ^= 1;
        fs::write(cache.get_plan_path(&key), content).unwrap();

        assert!(cache.get_tree_stats(&key).is_none());
    }

    #[test]
    fn collect_garbage_keeps_full_snapshot_of_retained_commit() {
        let (_root, cache) = create_cache(&build_key(None));

        cache.collect_garbage(&HashSet::from([NEW_COMMIT]), Duration::ZERO).unwrap();

        assert_eq!(count_files(&cache), 2);
    }

    #[test]
    fn collect_garbage_deletes_diff_after_grace_period() {
        let (_root, cache) = create_cache(&build_key(Some(OLD_COMMIT)));

        cache.collect_garbage(&HashSet::from([OLD_COMMIT, NEW_COMMIT]), Duration::ZERO).unwrap();

        assert_eq!(count_files(&cache), 0);
    }

    #[test]
    fn collect_garbage_deletes_other_format_versions() {
        let (root, cache) = create_cache(&build_key(None));
        fs::create_dir(root.path().join("v3")).unwrap();

        cache.collect_garbage(&HashSet::new(), Duration::ZERO).unwrap();

        assert!(!root.path().join("v3").exists());
    }
}
