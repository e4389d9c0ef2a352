//! The versions of protected files that git produces when it merges two commits.

use std::collections::HashSet;

use gix::{ObjectId, bstr::ByteSlice};

use super::{
    diff::{FileVersion, ProtectedDiff},
    repository::BoundedRepository,
};
use crate::{
    error::Failure,
    git::Commit,
    snapshot::{EntryType, TreeEntry},
};

pub struct AutomaticMerge {
    parents: [Commit; 2],
    /// `None` if git cannot merge the commits at all, as for unrelated histories.
    root: Option<TreeEntry>,
    conflicting_paths: HashSet<Vec<u8>>,
}

impl AutomaticMerge {
    pub fn compute(repository: &BoundedRepository, parents: [Commit; 2]) -> Result<Self, Failure> {
        let [ours, theirs] = parents.map(|parent| parent.to_string());
        let stdout = repository.run_git(&[
            "merge-tree",
            "--write-tree",
            "--no-messages",
            "--name-only",
            "-z",
            &ours,
            &theirs,
        ])?;

        let mut fields = stdout.split_str("\0");
        let tree_id = fields.next().and_then(|hex| ObjectId::from_hex(hex).ok());
        let root = tree_id.map(|id| TreeEntry { kind: EntryType::Directory, id });
        Ok(Self { parents, root, conflicting_paths: fields.map(Vec::from).collect() })
    }

    /// Returns true if the merge produces `version` without a conflict, and only from protected files of its parents.
    pub fn produces_version(&self, diff: ProtectedDiff, version: &FileVersion) -> Result<bool, Failure> {
        let repository = diff.repository;
        let FileVersion { path, entry, .. } = version;

        let Some(root) = self.root else { return Ok(false) };
        if self.conflicting_paths.contains(path) || repository.find_file(root, path)? != *entry {
            return Ok(false);
        }

        let [ours, theirs] = self.parents;
        let our_entry = repository.find_file(repository.read_root(Some(ours))?, path)?;
        let their_entry = repository.find_file(repository.read_root(Some(theirs))?, path)?;
        if [our_entry, their_entry].contains(entry) {
            return Ok(true);
        }

        // If only one parent has the path, git followed a rename, and merged the other parent's edits of the old path.
        let old_path = match (our_entry, their_entry) {
            (Some(_), Some(_)) => return Ok(true),
            (Some(_), None) => find_rename_source(repository, theirs, ours, path)?,
            (None, Some(_)) => find_rename_source(repository, ours, theirs, path)?,
            (None, None) => None,
        };
        Ok(old_path.is_some_and(|old_path| diff.protected_paths.find_source(&old_path).is_some()))
    }
}

/// Returns the path that `renaming_commit` has renamed to `new_path` since its merge base with `other_commit`.
fn find_rename_source(
    repository: &BoundedRepository,
    other_commit: Commit,
    renaming_commit: Commit,
    new_path: &[u8],
) -> Result<Option<Vec<u8>>, Failure> {
    let range = format!("{other_commit}...{renaming_commit}");
    let stdout = repository.run_git(&["diff", "--find-renames", "--diff-filter=R", "--name-status", "-z", &range])?;

    let fields: Vec<_> = stdout.split_str("\0").collect();
    let (renames, _) = fields.as_chunks::<3>();
    let rename = renames.iter().find(|[_status, _source, target]| *target == new_path);
    Ok(rename.map(|[_status, source, _target]| source.to_vec()))
}
