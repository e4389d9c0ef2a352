//! Lists the paths whose content is not in a snapshot: submodules and Git LFS pointers.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// The maximum number of paths in one list. The sidecar holds the lists of all imports in memory.
const MAX_PATHS: usize = 1000;
/// The maximum total length of the paths in one list.
const MAX_TOTAL_BYTES: usize = 64 << 10;

/// All paths are escaped with [`crate::util::text::escape`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct OmittedPaths {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub submodules: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub lfs_pointers: BTreeSet<String>,
    /// True if a list exceeded its limits, and its last paths in sort order were dropped.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
}

impl OmittedPaths {
    pub fn add_submodule(&mut self, path: String) {
        self.truncated |= insert_bounded(&mut self.submodules, path);
    }

    pub fn add_lfs_pointer(&mut self, path: String) {
        self.truncated |= insert_bounded(&mut self.lfs_pointers, path);
    }

    /// Removes the entries that a change at `path` makes stale: `path` itself, and a submodule at any of its parents.
    pub(super) fn invalidate_path(&mut self, path: &str) {
        self.lfs_pointers.remove(path);
        self.submodules.remove(path);
        for (slash_index, _) in path.match_indices('/') {
            self.submodules.remove(&path[..slash_index]);
        }
    }

    pub(super) fn extend(&mut self, other: Self) {
        self.truncated |= other.truncated;
        for path in other.submodules {
            self.add_submodule(path);
        }
        for path in other.lfs_pointers {
            self.add_lfs_pointer(path);
        }
    }
}

/// Inserts `path`, and drops the last of `paths` until they are within the limits. Returns true if a path was dropped.
fn insert_bounded(paths: &mut BTreeSet<String>, path: String) -> bool {
    let sorts_last = paths.last().is_none_or(|last| *last < path);
    if sorts_last && paths.len() >= MAX_PATHS {
        return true;
    }
    paths.insert(path);

    let untruncated_count = paths.len();
    while exceeds_limits(paths) {
        paths.pop_last();
    }
    paths.len() < untruncated_count
}

fn exceeds_limits(paths: &BTreeSet<String>) -> bool {
    paths.len() > MAX_PATHS || paths.iter().map(String::len).sum::<usize>() > MAX_TOTAL_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn list_over_count_limit_keeps_first_paths_and_sets_truncated() {
        let mut omitted = OmittedPaths::default();
        for index in 0..MAX_PATHS {
            omitted.add_lfs_pointer(format!("b/{index:04}"));
        }
        assert!(!omitted.truncated);

        omitted.add_lfs_pointer("a".into());

        assert!(omitted.truncated);
        assert_eq!(omitted.lfs_pointers.len(), MAX_PATHS);
        assert!(omitted.lfs_pointers.contains("a"));
        assert!(!omitted.lfs_pointers.contains("b/0999"));
    }

    #[test]
    fn list_over_byte_limit_drops_last_path_and_sets_truncated() {
        let mut omitted = OmittedPaths::default();
        omitted.add_submodule("b".repeat(MAX_TOTAL_BYTES));

        omitted.add_submodule("a".into());

        assert!(omitted.truncated);
        assert_eq!(omitted.submodules, BTreeSet::from(["a".into()]));
    }

    #[test]
    fn invalidate_path_removes_only_enclosing_submodule() {
        let mut omitted = OmittedPaths::default();
        omitted.add_submodule("vendor/lib".into());
        omitted.add_submodule("vendor/library".into());

        omitted.invalidate_path("vendor/library/file");

        assert_eq!(omitted.submodules, BTreeSet::from(["vendor/lib".into()]));
    }
}
