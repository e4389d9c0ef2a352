//! The versions of one directory entry in `HEAD` and in the index, with which the work tree is compared.

use gix::{ObjectId, index};

use crate::unpushed::git::tree::TreeEntry;

/// The part of the index below one directory.
#[derive(Clone, Copy)]
pub enum IndexRange<'a> {
    Entries(&'a [index::Entry]),
    /// A sparse index stores a directory that is not checked out as one tree.
    Sparse(ObjectId),
    /// The work tree has no readable index.
    Missing,
}

/// The entries that `HEAD` and the index have for one name in a directory.
#[derive(Default)]
pub struct EntryVersions<'a> {
    pub head: Option<TreeEntry>,
    /// Stage 0, unless it is only an intent to add.
    pub staged: Option<TreeEntry>,
    pub index_entry: Option<&'a index::Entry>,
    /// Set if the index has entries below the name.
    pub subtree_index: Option<IndexRange<'a>>,
    /// True if a sparse checkout excludes the name from the work tree.
    pub is_sparse: bool,
}

impl EntryVersions<'_> {
    pub fn get_head_file(&self) -> Option<TreeEntry> {
        self.head.filter(|entry| !entry.is_tree())
    }

    pub fn is_tracked_file(&self) -> bool {
        self.index_entry.is_some() || self.staged.is_some() || self.get_head_file().is_some()
    }

    pub fn is_gitlink(&self) -> bool {
        self.staged.is_some_and(|entry| entry.is_gitlink())
    }

    pub fn is_conflict(&self) -> bool {
        self.index_entry.is_some_and(|entry| entry.stage_raw() != 0)
    }
}
