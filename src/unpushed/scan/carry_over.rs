//! Copies the uncommitted changes of an earlier bundle into an inventory that has only commits.

use std::{collections::HashSet, io};

use gix::ObjectId;

use super::{change_set::ChangeSet, inventory::Inventory, repository::Repository};
use crate::unpushed::{
    bundle::Bundle,
    git::{spool::hash_object, tree::diff_trees},
    manifest::{ChangeCommit, ChangeKind, Manifest},
};

/// The label prefix of carried changes that are not relative to the current `HEAD`.
const PREVIOUS_LABEL_PREFIX: &str = "previous-";

pub fn carry_over_bundle(inventory: &mut Inventory, bundle: &[u8]) -> io::Result<()> {
    let manifest = carry_over_changes(&mut inventory.repositories[0], bundle)?;
    for nested in manifest.repositories {
        if inventory.saved_repositories.iter().any(|saved| saved.bundle == nested.bundle) {
            continue;
        }
        let has_same_git_dir = |repository: &Repository| repository.git_dir.path == nested.git_dir.0;
        match inventory.repositories.iter().position(has_same_git_dir) {
            Some(index) => {
                let bundle = inventory.repositories[0].store.read_object(nested.bundle.0)?.data;
                carry_over_changes(&mut inventory.repositories[index], &bundle)?;
            }
            // Only a scan of the work tree can find this repository.
            None => inventory.saved_repositories.push(nested),
        }
    }
    Ok(())
}

fn carry_over_changes(repository: &mut Repository, bundle: &[u8]) -> io::Result<Manifest> {
    let bundle = Bundle::parse(bundle)?;
    if bundle.manifest.as_ref().is_some_and(|manifest| manifest.changes.is_empty() && manifest.repositories.is_empty())
    {
        return Ok(Manifest::default());
    }

    let store = &repository.store;
    bundle.unpack_objects(store, |kind, data| {
        let id = hash_object(kind, data)?;
        if store.contains(id) { Ok(id) } else { store.spool().insert_object(kind, data) }
    })?;
    let manifest = bundle.into_manifest(store);
    for object in &manifest.lfs_objects {
        store.spool().register_lfs_blob(object.pointer.clone(), object.blob.0);
    }

    let mut change_sets = Vec::new();
    for changes in &manifest.changes {
        change_sets.push(read_change_set(repository, changes)?);
    }
    separate_untracked_files(&mut change_sets);

    let counted_sets =
        change_sets.iter().filter(|changes| changes.has_ref || changes.kind != ChangeKind::OperationState);
    let tracked_paths: HashSet<_> =
        counted_sets.flat_map(|changes| &changes.tracked).map(|change| &change.path).collect();
    repository.counts.tracked_files = tracked_paths.len();
    repository.counts.untracked_files = change_sets.iter().map(|changes| changes.untracked.len()).sum();

    repository.change_sets = change_sets;
    repository.build_graph();
    Ok(manifest)
}

fn read_change_set(repository: &Repository, changes: &ChangeCommit) -> io::Result<ChangeSet> {
    let store = &repository.store;
    let commit = store.read_commit(changes.commit.0)?;
    let bundled_parent = commit.parents.first().copied();
    let tracked = diff_trees(store, store.read_root_tree(bundled_parent)?, commit.tree).changes;

    // The bundled parent differs from the original one if the history was squashed.
    let original_head: Option<ObjectId> = changes.head.map(|head| head.0);
    let is_current = changes.is_current && original_head == repository.head().commit;
    let is_relative_to_head = matches!(changes.kind, ChangeKind::WorkTree | ChangeKind::Index);
    let has_head_moved = changes.is_current && !is_current;
    let label = if has_head_moved {
        format!("{PREVIOUS_LABEL_PREFIX}{}", changes.kind.as_label())
    } else {
        changes.label.clone()
    };

    Ok(ChangeSet {
        kind: changes.kind,
        label,
        has_ref: changes.has_ref,
        is_current,
        parent: if is_current && is_relative_to_head { original_head } else { bundled_parent },
        tracked,
        untracked: Vec::new(),
    })
}

/// Moves each added file that is not in an index from `tracked` to `untracked`.
fn separate_untracked_files(change_sets: &mut [ChangeSet]) {
    let index_sets = change_sets.iter().filter(|changes| changes.kind != ChangeKind::WorkTree);
    let indexed_paths: HashSet<_> =
        index_sets.flat_map(|changes| &changes.tracked).map(|change| change.path.clone()).collect();
    for changes in change_sets.iter_mut().filter(|changes| changes.kind == ChangeKind::WorkTree) {
        let added =
            changes.tracked.extract_if(.., |change| change.old.is_none() && !indexed_paths.contains(&change.path));
        changes.untracked = added.collect();
    }
}

#[cfg(test)]
mod tests {
    use gix::objs::tree::EntryKind;

    use super::*;
    use crate::unpushed::git::tree::{FileChange, TreeEntry};

    fn build_addition(path: &str) -> FileChange {
        let entry = TreeEntry { kind: EntryKind::Blob, id: ObjectId::Sha1([1; 20]) };
        FileChange { path: path.into(), old: None, new: Some(entry) }
    }

    fn build_change_set(kind: ChangeKind, tracked: Vec<FileChange>) -> ChangeSet {
        let label = kind.as_label().into();
        ChangeSet { kind, label, has_ref: true, is_current: true, parent: None, tracked, untracked: Vec::new() }
    }

    #[test]
    fn added_file_is_untracked_unless_index_has_it() {
        let mut change_sets = [
            build_change_set(ChangeKind::WorkTree, vec![build_addition("staged"), build_addition("untracked")]),
            build_change_set(ChangeKind::Index, vec![build_addition("staged")]),
        ];

        separate_untracked_files(&mut change_sets);

        assert_eq!(change_sets[0].tracked, [build_addition("staged")]);
        assert_eq!(change_sets[0].untracked, [build_addition("untracked")]);
    }
}
