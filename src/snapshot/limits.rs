//! Computes the size of a tree and checks it against the snapshot limits, before anything is written.
//!
//! Each distinct tree is visited once. So a small repository that expands to a billion files is rejected immediately,
//! and a new commit costs only a visit of its changed trees.

use std::{collections::HashMap, ops::RangeInclusive};

use gix::ObjectId;
use serde::{Deserialize, Serialize};

use super::{
    format::EntryType,
    object_store::{ObjectDatabase, TreeEntry},
    paths::MAX_PATH_BYTES,
};
use crate::{
    error::{Failure, Reason},
    util::{quantity, text},
};

/// The block size of common file systems, for estimating disk usage.
const BLOCK_BYTES: u64 = 4096;
/// The lengths that Linux allows for the target of a symlink.
const SYMLINK_TARGET_BYTES: RangeInclusive<u64> = 1..=4095;

/// The limits for one snapshot.
#[derive(Clone, Copy, Debug)]
pub struct SnapshotLimits {
    /// Counts files, symlinks and directories.
    pub max_files: u64,
    pub max_bytes: u64,
    /// The maximum number of components in a path.
    pub max_depth: u64,
}

impl SnapshotLimits {
    pub const DEFAULT_MAX_BYTES: &str = "8Gi";
}

impl Default for SnapshotLimits {
    fn default() -> Self {
        let max_bytes = quantity::parse_bytes(Self::DEFAULT_MAX_BYTES).expect("DEFAULT_MAX_BYTES is a valid quantity");
        Self { max_files: 500_000, max_bytes, max_depth: 128 }
    }
}

/// The size of a tree, including its subtrees.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TreeStats {
    /// The number of files, symlinks and directories.
    pub entries: u64,
    /// The sum of the blob sizes.
    bytes: u64,
    /// The estimated disk usage of the unpacked tree.
    pub disk_bytes: u64,
    depth: u64,
    /// The length of the longest path, with one separator for each component.
    longest_path: usize,
}

impl TreeStats {
    /// Adds the `sizes` of the Git LFS objects that replace pointers in the tree.
    pub fn with_lfs_sizes(mut self, sizes: impl Iterator<Item = u64>) -> Self {
        for size in sizes {
            self.bytes = self.bytes.saturating_add(size);
            self.disk_bytes = self.disk_bytes.saturating_add(size);
        }
        self
    }

    pub fn check_limits(&self, limits: &SnapshotLimits) -> Result<(), Failure> {
        if self.entries > limits.max_files {
            return Err(build_limit_failure(limits.max_files, "files", "limits.snapshotFiles, --max-snapshot-files"));
        }
        if self.bytes > limits.max_bytes {
            return Err(build_limit_failure(limits.max_bytes, "bytes", "limits.snapshotBytes, --max-snapshot-bytes"));
        }
        if self.depth > limits.max_depth {
            let setting = "limits.snapshotDepth, --max-snapshot-depth";
            return Err(build_limit_failure(limits.max_depth, "directory levels", setting));
        }
        if self.longest_path > MAX_PATH_BYTES {
            return Err(build_limit_failure(MAX_PATH_BYTES as u64, "bytes in a path", "not configurable"));
        }
        Ok(())
    }

    /// Adds a direct child of the tree. `content` is the size of the child's subtree or blob.
    fn add_entry(&mut self, name: &[u8], kind: EntryType, content: Self) {
        let disk_bytes = match kind {
            EntryType::Directory | EntryType::Submodule => content.disk_bytes.saturating_add(BLOCK_BYTES),
            EntryType::File | EntryType::Executable => content.bytes.div_ceil(BLOCK_BYTES).saturating_mul(BLOCK_BYTES),
            EntryType::Symlink | EntryType::Removed => 0,
        };

        self.entries = self.entries.saturating_add(content.entries).saturating_add(1);
        self.bytes = self.bytes.saturating_add(content.bytes);
        self.disk_bytes = self.disk_bytes.saturating_add(disk_bytes);
        self.depth = self.depth.max(content.depth + 1);
        self.longest_path = self.longest_path.max(name.len() + 1 + content.longest_path);
    }
}

/// Memoizes tree stats and blob sizes by object id. Only the tree stats are saved for later commits.
#[derive(Default, Serialize, Deserialize)]
pub struct TreeStatsCache {
    trees: HashMap<[u8; 20], TreeStats>,
    #[serde(skip)]
    blob_sizes: gix::hashtable::HashMap<ObjectId, u64>,
}

impl TreeStatsCache {
    pub fn get_blob_size(&mut self, objects: &ObjectDatabase, id: ObjectId) -> Result<u64, Failure> {
        if let Some(size) = self.blob_sizes.get(&id) {
            return Ok(*size);
        }

        let size = objects.get_blob_size(id)?;
        self.blob_sizes.insert(id, size);
        Ok(size)
    }

    pub fn contains_tree(&self, tree_id: ObjectId) -> bool {
        self.trees.contains_key(tree_id.as_bytes())
    }

    /// Returns the stats of `tree_id`. Fails if the tree is invalid or exceeds `limits`.
    pub fn compute_tree_stats(
        &mut self,
        objects: &ObjectDatabase,
        tree_id: ObjectId,
        limits: &SnapshotLimits,
    ) -> Result<TreeStats, Failure> {
        let stats = self.visit_tree(objects, tree_id, limits, 0)?;
        // Cached stats may have been computed under higher limits.
        stats.check_limits(limits)?;
        Ok(stats)
    }

    /// `depth` is the number of directories between the root and `tree_id`.
    fn visit_tree(
        &mut self,
        objects: &ObjectDatabase,
        tree_id: ObjectId,
        limits: &SnapshotLimits,
        depth: u64,
    ) -> Result<TreeStats, Failure> {
        let ObjectId::Sha1(cache_key) = tree_id else {
            return Err(Reason::InvalidTree.with_message("only SHA-1 repositories are supported"));
        };
        if let Some(stats) = self.trees.get(&cache_key) {
            return Ok(*stats);
        }

        // Bound the recursion. The path limit does so even if `max_depth` is huge, since each level adds to the path.
        let lower_bound = TreeStats { depth, longest_path: depth as usize, ..TreeStats::default() };
        lower_bound.check_limits(limits)?;

        let mut stats = TreeStats::default();
        for (name, TreeEntry { kind, id }) in objects.read_tree(tree_id)? {
            let content = match kind {
                EntryType::Directory => self.visit_tree(objects, id, limits, depth + 1)?,
                EntryType::Submodule | EntryType::Removed => TreeStats::default(),
                EntryType::File | EntryType::Executable | EntryType::Symlink => {
                    TreeStats { bytes: self.get_blob_size(objects, id)?, ..TreeStats::default() }
                }
            };
            if kind == EntryType::Symlink && !SYMLINK_TARGET_BYTES.contains(&content.bytes) {
                return Err(build_invalid_symlink_failure(&name));
            }

            stats.add_entry(&name, kind, content);
            stats.check_limits(limits)?;
        }

        self.trees.insert(cache_key, stats);
        Ok(stats)
    }
}

/// `setting` names the Helm value and the flag that set `limit`.
fn build_limit_failure(limit: u64, unit: &str, setting: &str) -> Failure {
    Reason::LimitExceeded.with_message(format!("the tree is over the limit of {limit} {unit} ({setting})"))
}

pub fn build_invalid_symlink_failure(path: &[u8]) -> Failure {
    let path = text::escape(path);
    Reason::InvalidTree.with_message(format!(
        "the target of symlink `{path}` is empty, too long or contains a NUL byte; fix it in the repository"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: SnapshotLimits = SnapshotLimits { max_files: 2, max_bytes: 10, max_depth: 2 };

    fn build_blob_stats(bytes: u64) -> TreeStats {
        TreeStats { bytes, ..TreeStats::default() }
    }

    /// Returns the stats of a tree whose only file is `directory/file`.
    fn build_nested_stats(file_bytes: u64) -> TreeStats {
        let mut subtree = TreeStats::default();
        subtree.add_entry(b"file", EntryType::File, build_blob_stats(file_bytes));

        let mut root = TreeStats::default();
        root.add_entry(b"directory", EntryType::Directory, subtree);
        root
    }

    #[test]
    fn check_limits_accepts_tree_exactly_at_limits() {
        assert!(build_nested_stats(10).check_limits(&LIMITS).is_ok());
    }

    #[test]
    fn check_limits_names_exceeded_setting() {
        for (limits, setting) in [
            (SnapshotLimits { max_files: 1, ..LIMITS }, "limits.snapshotFiles"),
            (SnapshotLimits { max_bytes: 9, ..LIMITS }, "limits.snapshotBytes"),
            (SnapshotLimits { max_depth: 1, ..LIMITS }, "limits.snapshotDepth"),
        ] {
            let failure = build_nested_stats(10).check_limits(&limits).unwrap_err();
            assert_eq!(failure.reason, Reason::LimitExceeded);
            assert!(failure.message.contains(setting), "{failure}");
        }
    }

    #[test]
    fn lfs_sizes_count_toward_byte_limit() {
        let stats = build_nested_stats(10).with_lfs_sizes([1].into_iter());

        assert_eq!(stats.check_limits(&LIMITS).unwrap_err().reason, Reason::LimitExceeded);
    }

    #[test]
    fn disk_bytes_rounds_file_up_and_adds_one_block_per_directory() {
        assert_eq!(build_nested_stats(BLOCK_BYTES + 1).disk_bytes, 3 * BLOCK_BYTES);
    }
}
