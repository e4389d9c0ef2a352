//! Compares the protected files of a tree with those of other trees.

use std::collections::BTreeSet;

use super::repository::{BoundedRepository, ignore_directory};
use crate::{
    error::{Failure, Reason},
    policy::{ProtectedPaths, ProtectionSource},
    snapshot::{EntryType, Tree, TreeEntry, join_path},
};

/// Bounds the recursion depth.
const MAX_PATH_BYTES: usize = 4000;

/// The version of one protected file. A symbolic link and a submodule count as files.
pub struct FileVersion {
    pub path: Vec<u8>,
    /// `None` if there is no file at `path`.
    pub entry: Option<TreeEntry>,
    pub source: ProtectionSource,
}

/// Returns true if the search continues after this version.
pub type VersionVisitor<'a> = dyn FnMut(&FileVersion) -> Result<bool, Failure> + 'a;

#[derive(Clone, Copy)]
pub struct ProtectedDiff<'a> {
    pub repository: &'a BoundedRepository<'a>,
    pub protected_paths: &'a ProtectedPaths,
}

impl ProtectedDiff<'_> {
    /// Returns the first protected file of `new_root` that differs from all of `old_roots`, and for which `is_accepted`
    /// returns false. `old_roots` must not be empty.
    pub fn find_rejected_version(
        &self,
        new_root: TreeEntry,
        old_roots: &[TreeEntry],
        is_accepted: &mut VersionVisitor,
    ) -> Result<Option<FileVersion>, Failure> {
        if old_roots.contains(&new_root) {
            return Ok(None);
        }
        let old_entries: Vec<_> = old_roots.iter().copied().map(Some).collect();
        self.search_directory(&[], Some(new_root), &old_entries, is_accepted)
    }

    /// An entry is `None` if its tree has nothing at `path`.
    fn search_entry(
        &self,
        path: &[u8],
        new_entry: Option<TreeEntry>,
        old_entries: &[Option<TreeEntry>],
        is_accepted: &mut VersionVisitor,
    ) -> Result<Option<FileVersion>, Failure> {
        if old_entries.contains(&new_entry) {
            return Ok(None);
        }

        let path_source = self.protected_paths.find_source(path);
        if path_source.is_none() && !self.protected_paths.may_match_descendant(path) {
            return Ok(None);
        }

        let source = path_source
            .or_else(|| self.find_link_source(path, new_entry))
            .or_else(|| self.find_link_source(path, old_entries[0]));
        if let Some(source) = source
            && is_file_changed(new_entry, old_entries)
        {
            let version = FileVersion { path: path.into(), entry: ignore_directory(new_entry), source: source.clone() };
            if !is_accepted(&version)? {
                return Ok(Some(version));
            }
        }
        self.search_directory(path, new_entry, old_entries, is_accepted)
    }

    /// A link in place of a parent directory of a protected path determines the content at that path.
    fn find_link_source(&self, path: &[u8], entry: Option<TreeEntry>) -> Option<&ProtectionSource> {
        match entry?.kind {
            EntryType::Symlink => self.protected_paths.find_source_below_symlink(path),
            EntryType::Submodule => self.protected_paths.find_source_below_submodule(path),
            _ => None,
        }
    }

    /// Calls [`Self::search_entry`] for each child of `path` that may have changed.
    fn search_directory(
        &self,
        path: &[u8],
        new_entry: Option<TreeEntry>,
        old_entries: &[Option<TreeEntry>],
        is_accepted: &mut VersionVisitor,
    ) -> Result<Option<FileVersion>, Failure> {
        if path.len() > MAX_PATH_BYTES {
            let message = format!("a path that may be protected exceeds the limit of {MAX_PATH_BYTES} bytes");
            return Err(Reason::LimitExceeded.with_message(message));
        }

        let new_tree = self.repository.load_tree(new_entry)?;
        let old_trees: Vec<_> =
            old_entries.iter().map(|entry| self.repository.load_tree(*entry)).collect::<Result<_, _>>()?;

        // A child that differs from all old trees also differs from the first.
        for name in list_differing_names(&new_tree, &old_trees[0]) {
            let new_child = new_tree.get(name).copied();
            let old_children: Vec<_> = old_trees.iter().map(|tree| tree.get(name).copied()).collect();
            let rejected_version = self.search_entry(&join_path(path, name), new_child, &old_children, is_accepted)?;
            if rejected_version.is_some() {
                return Ok(rejected_version);
            }
        }
        Ok(None)
    }
}

/// Returns true if `new_entry` differs from all of `old_entries`, where a directory counts as no entry.
fn is_file_changed(new_entry: Option<TreeEntry>, old_entries: &[Option<TreeEntry>]) -> bool {
    let new_file = ignore_directory(new_entry);
    old_entries.iter().all(|old_entry| ignore_directory(*old_entry) != new_file)
}

/// Returns the names that are added, removed or modified between the two trees.
fn list_differing_names<'a>(new_tree: &'a Tree, old_tree: &'a Tree) -> BTreeSet<&'a Vec<u8>> {
    let added_or_modified = new_tree.iter().filter(|(name, entry)| old_tree.get(*name) != Some(entry));
    let removed = old_tree.keys().filter(|name| !new_tree.contains_key(*name));
    added_or_modified.map(|(name, _)| name).chain(removed).collect()
}

#[cfg(test)]
mod tests {
    use gix::{ObjectId, bstr::ByteSlice};

    use super::*;

    fn build_symlink(id_byte: u8) -> TreeEntry {
        TreeEntry { kind: EntryType::Symlink, id: ObjectId::from([id_byte; 20]) }
    }

    fn build_directory(id_byte: u8) -> TreeEntry {
        TreeEntry { kind: EntryType::Directory, id: ObjectId::from([id_byte; 20]) }
    }

    #[test]
    fn file_equal_to_one_parent_is_unchanged() {
        assert!(!is_file_changed(Some(build_symlink(1)), &[Some(build_symlink(2)), Some(build_symlink(1))]));
    }

    #[test]
    fn file_replaced_by_directory_is_changed() {
        assert!(is_file_changed(Some(build_directory(1)), &[Some(build_symlink(2))]));
    }

    #[test]
    fn new_directory_is_not_file_change() {
        assert!(!is_file_changed(Some(build_directory(1)), &[None]));
    }

    #[test]
    fn differing_names_exclude_identical_entries() {
        let build_tree = |entries: [(&str, u8); 3]| -> Tree {
            entries.into_iter().map(|(name, id_byte)| (name.into(), build_symlink(id_byte))).collect()
        };
        let new_tree = build_tree([("added", 1), ("modified", 2), ("same", 1)]);
        let old_tree = build_tree([("modified", 1), ("removed", 1), ("same", 1)]);

        let names: Vec<_> = list_differing_names(&new_tree, &old_tree).into_iter().map(|name| name.as_bstr()).collect();
        assert_eq!(names, ["added", "modified", "removed"]);
    }
}
