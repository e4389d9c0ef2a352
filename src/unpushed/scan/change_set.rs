//! Uncommitted changes, grouped by the commit that stores them in a bundle.

use gix::ObjectId;

use crate::unpushed::{git::tree::FileChange, manifest::ChangeKind};

#[derive(Debug)]
pub struct ChangeSet {
    pub kind: ChangeKind,
    /// Names the commit's ref in the bundle.
    pub label: String,
    /// False if the commit is needed only to restore the clone, and holds no content that a ref lacks.
    pub has_ref: bool,
    /// True if the changes are in the main work tree, relative to its current `HEAD`.
    pub is_current: bool,
    /// The commit that the changes are relative to. `None` stands for the empty tree.
    pub parent: Option<ObjectId>,
    pub tracked: Vec<FileChange>,
    pub untracked: Vec<FileChange>,
}
