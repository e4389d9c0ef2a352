//! Reads, compares and edits git trees.

use std::{collections::BTreeMap, io};

use gix::{
    ObjectId,
    bstr::ByteSlice,
    objs::{Kind, TreeRefIter, WriteTo, tree::EntryKind},
};

use super::{
    object::Object,
    object_store::{ObjectError, ObjectStore, SHA1},
};
use crate::snapshot::join_path;

/// Bounds the recursion over trees.
pub const MAX_TREE_DEPTH: usize = 256;
/// Bounds the memory of one comparison.
const MAX_DIFF_CHANGES: usize = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TreeEntry {
    pub kind: EntryKind,
    pub id: ObjectId,
}

impl TreeEntry {
    pub fn is_tree(&self) -> bool {
        self.kind == EntryKind::Tree
    }

    pub fn is_gitlink(&self) -> bool {
        self.kind == EntryKind::Commit
    }
}

pub type Tree = BTreeMap<Vec<u8>, TreeEntry>;

/// A path whose entry differs between two trees. `None` means that the path is absent.
#[derive(Clone, Debug, PartialEq)]
pub struct FileChange {
    pub path: Vec<u8>,
    pub old: Option<TreeEntry>,
    pub new: Option<TreeEntry>,
}

#[derive(Default)]
pub struct TreeDiff {
    pub changes: Vec<FileChange>,
    /// The directories that were not compared, each with the cause.
    pub skipped_directories: Vec<(Vec<u8>, ObjectError)>,
}

pub fn read_tree(store: &ObjectStore, id: ObjectId) -> Result<Tree, ObjectError> {
    let Object { kind: Kind::Tree, data } = store.read_object(id)? else { return Err(ObjectError::Damaged(id)) };
    parse_tree(&data).ok_or(ObjectError::Damaged(id))
}

pub fn parse_tree(data: &[u8]) -> Option<Tree> {
    let entries = TreeRefIter::from_bytes(data, SHA1).map(|entry| {
        let entry = entry.ok()?;
        Some((entry.filename.to_vec(), TreeEntry { kind: entry.mode.kind(), id: entry.oid.into() }))
    });
    entries.collect()
}

/// Returns the entry at `path` in the tree `root`.
pub fn find_entry(store: &ObjectStore, root: ObjectId, path: &[u8]) -> Option<TreeEntry> {
    let root = TreeEntry { kind: EntryKind::Tree, id: root };
    path.split_str("/").try_fold(root, |parent, name| read_tree(store, parent.id).ok()?.remove(name))
}

/// Lists the files that differ between the trees `old` and `new`. An unreadable part of `old` counts as empty.
pub fn diff_trees(store: &ObjectStore, old: ObjectId, new: ObjectId) -> TreeDiff {
    let empty_tree = ObjectId::empty_tree(SHA1);
    let mut diff = TreeDiff::default();
    let mut pending = vec![(Vec::new(), old, new)];
    while let Some((directory, old_id, new_id)) = pending.pop() {
        let is_over_limit = diff.changes.len() > MAX_DIFF_CHANGES || get_depth(&directory) > MAX_TREE_DEPTH;
        let new_tree = if is_over_limit { Err(ObjectError::TooLarge(new_id)) } else { read_tree(store, new_id) };
        let new_tree = match new_tree {
            Ok(tree) => tree,
            Err(error) => {
                diff.skipped_directories.push((directory, error));
                continue;
            }
        };
        let old_tree = read_tree(store, old_id).unwrap_or_default();

        let removed_names = old_tree.keys().filter(|name| !new_tree.contains_key(*name));
        for name in new_tree.keys().chain(removed_names) {
            let entries = [old_tree.get(name).copied(), new_tree.get(name).copied()];
            let [old, new] = entries.map(|entry| entry.filter(|entry| !entry.is_tree()));
            if old != new {
                diff.changes.push(FileChange { path: join_path(&directory, name), old, new });
            }

            let [old_subtree, new_subtree] =
                entries.map(|entry| entry.filter(TreeEntry::is_tree).map_or(empty_tree, |tree| tree.id));
            if old_subtree != new_subtree {
                pending.push((join_path(&directory, name), old_subtree, new_subtree));
            }
        }
    }
    diff.changes.sort_unstable_by(|left, right| left.path.cmp(&right.path));
    diff
}

/// Returns the number of parent directories in `path`.
pub fn get_depth(path: &[u8]) -> usize {
    path.iter().filter(|byte| **byte == b'/').count()
}

/// A path and its new entry. `None` removes a file.
pub type TreeEdit<'a> = (&'a [u8], Option<TreeEntry>);

/// Applies `edits` to the tree `base`, stores the new trees in the spool, and returns the new root.
/// An unreadable tree counts as empty.
pub fn edit_tree(store: &ObjectStore, base: ObjectId, edits: Vec<TreeEdit>) -> io::Result<ObjectId> {
    let mut tree = read_tree(store, base).unwrap_or_default();
    let mut subtree_edits = BTreeMap::<&[u8], Vec<TreeEdit>>::new();
    let mut additions = Vec::new();
    for (path, entry) in edits {
        match (path.split_once_str("/"), entry) {
            (Some((name, rest)), _) => subtree_edits.entry(name).or_default().push((rest, entry)),
            (None, Some(entry)) => additions.push((path.to_vec(), entry)),
            (None, None) => _ = tree.remove(path),
        }
    }

    for (name, edits) in subtree_edits {
        let old_subtree = tree.get(name).copied().filter(TreeEntry::is_tree);
        let id = edit_tree(store, old_subtree.map_or(ObjectId::empty_tree(SHA1), |subtree| subtree.id), edits)?;
        if !id.is_empty_tree() {
            tree.insert(name.to_vec(), TreeEntry { kind: EntryKind::Tree, id });
        } else if old_subtree.is_some() {
            tree.remove(name);
        }
    }
    tree.extend(additions);

    let entries = tree.into_iter().map(|(name, entry)| gix::objs::tree::Entry {
        mode: entry.kind.into(),
        filename: name.into(),
        oid: entry.id,
    });
    let mut tree = gix::objs::Tree { entries: entries.collect() };
    tree.entries.sort();
    let mut data = Vec::new();
    tree.write_to(&mut data).map_err(io::Error::other)?;
    store.spool().insert_object(Kind::Tree, &data)
}

#[cfg(test)]
mod tests {
    use std::{path::Path, sync::Arc};

    use super::*;
    use crate::unpushed::{
        git::{object_store::MAX_OBJECT_BYTES, spool::Spool},
        nofollow::Directory,
    };

    const FILE: TreeEntry = TreeEntry { kind: EntryKind::Blob, id: ObjectId::Sha1([1; 20]) };

    fn create_store(git_dir: &Path) -> ObjectStore {
        ObjectStore::new(Directory::open(git_dir).unwrap(), Arc::new(Spool::new(git_dir)), MAX_OBJECT_BYTES)
    }

    fn create_tree_with_file(store: &ObjectStore, path: &[u8]) -> ObjectId {
        edit_tree(store, SHA1.empty_tree(), vec![(path, Some(FILE))]).unwrap()
    }

    #[test]
    fn edit_tree_removes_directory_that_becomes_empty() {
        let git_dir = tempfile::tempdir().unwrap();
        let store = create_store(git_dir.path());
        let base = create_tree_with_file(&store, b"a/b/file");
        assert_eq!(find_entry(&store, base, b"a/b/file"), Some(FILE));

        let edited = edit_tree(&store, base, vec![(b"a/b/file".as_slice(), None)]).unwrap();

        assert!(edited.is_empty_tree());
    }

    #[test]
    fn diff_trees_lists_file_replaced_by_directory_as_removal_and_addition() {
        let git_dir = tempfile::tempdir().unwrap();
        let store = create_store(git_dir.path());

        let diff = diff_trees(&store, create_tree_with_file(&store, b"a"), create_tree_with_file(&store, b"a/file"));

        let removal = FileChange { path: b"a".into(), old: Some(FILE), new: None };
        let addition = FileChange { path: b"a/file".into(), old: None, new: Some(FILE) };
        assert_eq!(diff.changes, [removal, addition]);
    }
}
