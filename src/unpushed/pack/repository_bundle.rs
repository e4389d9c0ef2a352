//! Generates the commits, refs and manifest for a selection, and assembles its bundle.

use std::{collections::BTreeSet, io};

use gix::{
    ObjectId,
    hashtable::{HashMap, HashSet},
    objs::{Kind, tree::EntryKind},
};

use super::selection::{Selection, TargetCommit};
use crate::unpushed::{
    bundle::{BundleRef, GENERATED_AUTHOR, format_header, sanitize_label},
    git::{
        object_store::SHA1,
        tree::{TreeEdit, TreeEntry, edit_tree},
    },
    manifest::{ChangeCommit, ChangeKind, EncodedBytes, Manifest, NestedRepository, StoredRef, StoredStash},
    scan::repository::{Repository, TipSource},
};

pub struct RepositoryBundle {
    pub bytes: Vec<u8>,
    pub main_ref: Option<RefTarget>,
}

#[derive(Clone)]
pub struct RefTarget {
    label: String,
    pub commit: ObjectId,
    /// The corresponding commit in the clone: `commit` itself, the tip that `commit` squashes, or the parent of its
    /// changes.
    pub source: Option<ObjectId>,
}

/// The commit that was generated for a change set.
struct GeneratedCommit {
    change_commit: ChangeCommit,
    /// The change set's parent in the clone, before any squashing.
    source: Option<ObjectId>,
}

/// Returns an estimate of the bytes that the header, the manifest and the generated commit objects need.
pub fn estimate_overhead(selection: &Selection) -> usize {
    let repository = selection.repository;
    let ref_bytes: usize = repository.local_refs.iter().map(|local_ref| 30 + local_ref.name.len() / 2).sum();
    let tip_bytes: usize = repository.tips.iter().map(|tip| 100 + tip.label.len()).sum();
    let path_bytes = repository.path.len() + repository.git_dir.path.len();
    let change_set_bytes = 350 * repository.change_sets.len();
    let prerequisite_bytes = 43 * selection.objects.prerequisites.len();
    let fixed_bytes = 700;
    fixed_bytes + ref_bytes + tip_bytes + path_bytes + change_set_bytes + prerequisite_bytes
}

/// Returns `None` if nothing was selected. The caller must have lifted the budget's limit.
pub fn build_bundle(selection: &mut Selection, nested: Vec<NestedRepository>) -> io::Result<Option<RepositoryBundle>> {
    let mut builder =
        BundleBuilder { repository: selection.repository, selection, squashed_commits: HashMap::default() };
    builder.create_squashed_commits()?;
    let changes = builder.create_change_commits()?;
    let targets = builder.list_ref_targets(&changes);
    if targets.is_empty() && nested.is_empty() {
        return Ok(None);
    }

    let manifest = builder.create_manifest(changes, nested)?;
    let manifest_blob = builder.repository.store.spool().insert_object(Kind::Blob, &serde_json::to_vec(&manifest)?)?;
    let metadata = builder.create_metadata_commit(&manifest, manifest_blob)?;
    let objects = &builder.selection.objects;
    let header = format_header(&objects.prerequisites, &assign_ref_labels(&targets), metadata);
    let bytes = [header.into_bytes(), objects.writer.to_pack(manifest_blob)?].concat();
    Ok(Some(RepositoryBundle { bytes, main_ref: targets.into_iter().next() }))
}

struct BundleBuilder<'a, 'b> {
    repository: &'a Repository,
    selection: &'b mut Selection<'a>,
    /// The replacement for each omitted tip of which some change was selected.
    squashed_commits: HashMap<ObjectId, ObjectId>,
}

impl BundleBuilder<'_, '_> {
    /// Returns the commit that stands for `commit` in the bundle.
    fn resolve_commit(&self, commit: ObjectId) -> Option<ObjectId> {
        self.squashed_commits.get(&commit).copied().or_else(|| self.selection.find_available_ancestor(commit))
    }

    /// Returns the tree of `parent` with the selected changes of `target`, or `None` if none is selected.
    fn create_tree(&self, target: TargetCommit, parent: Option<ObjectId>) -> io::Result<Option<ObjectId>> {
        let lists = self.selection.change_lists.iter().filter(|list| list.target == target);
        let edits: Vec<_> = lists.flat_map(|list| list.iter_selected()).collect();
        if edits.is_empty() {
            return Ok(None);
        }
        let store = &self.repository.store;
        edit_tree(store, store.read_root_tree(parent).unwrap_or(SHA1.empty_tree()), edits).map(Some)
    }

    /// The commit has its first parent's time, so that equal work gives an equal bundle.
    fn add_generated_commit(&mut self, tree: ObjectId, parents: &[ObjectId], message: &str) -> io::Result<ObjectId> {
        let store = &self.repository.store;
        let first_parent = parents.first().or(self.repository.head().commit.as_ref());
        let committer_time = first_parent
            .and_then(|parent| store.read_commit(*parent).ok())
            .map_or(0, |parent| parent.committer_time.max(0));
        let parent_lines: String = parents.iter().map(|parent| format!("parent {parent}\n")).collect();
        let signature = format!("{GENERATED_AUTHOR} {committer_time} +0000");
        let commit = format!("tree {tree}\n{parent_lines}author {signature}\ncommitter {signature}\n\n{message}\n");

        let id = store.spool().insert_object(Kind::Commit, commit.as_bytes())?;
        let result = self.selection.objects.add_commit(id);
        result.map_err(|cause| io::Error::other(format!("cannot pack the commit `{message}`: {cause}")))?;
        Ok(id)
    }

    fn create_squashed_commits(&mut self) -> io::Result<()> {
        let targets: Vec<_> = self.selection.change_lists.iter().map(|list| list.target).collect();
        for target in targets {
            if let TargetCommit::Squash { tip, parent } = target
                && let Some(tree) = self.create_tree(target, parent)?
            {
                let message = format!("Squashed commits up to {}", tip.to_hex_with_len(12));
                let commit = self.add_generated_commit(tree, parent.as_slice(), &message)?;
                self.squashed_commits.insert(tip, commit);
            }
        }
        Ok(())
    }

    /// Generates a commit for each change set of which at least one change was selected.
    fn create_change_commits(&mut self) -> io::Result<Vec<GeneratedCommit>> {
        let mut commits = Vec::new();
        for (index, change_set) in self.repository.change_sets.iter().enumerate() {
            let parent = change_set.parent.and_then(|parent| self.resolve_commit(parent));
            let Some(tree) = self.create_tree(TargetCommit::ChangeSet(index), parent)? else { continue };
            let commit = self.add_generated_commit(tree, parent.as_slice(), change_set.kind.as_commit_subject())?;
            let change_commit = ChangeCommit {
                kind: change_set.kind,
                commit: commit.into(),
                label: change_set.label.clone(),
                has_ref: change_set.has_ref,
                is_current: change_set.is_current,
                head: self.repository.head().commit.map(Into::into),
            };
            commits.push(GeneratedCommit { change_commit, source: change_set.parent });
        }
        Ok(commits)
    }

    /// Returns the commits that get a ref, each once. The first becomes the main ref.
    fn list_ref_targets(&self, changes: &[GeneratedCommit]) -> Vec<RefTarget> {
        let Repository { graph, store, work_trees, .. } = self.repository;
        let mut work_tree_changes = Vec::new();
        let mut other_changes = Vec::new();
        for GeneratedCommit { change_commit, source } in changes.iter().filter(|commit| commit.change_commit.has_ref) {
            let target =
                RefTarget { label: change_commit.label.clone(), commit: change_commit.commit.0, source: *source };
            match change_commit.kind {
                ChangeKind::WorkTree => work_tree_changes.push(target),
                _ => other_changes.push(target),
            }
        }

        let mut targets = Vec::new();
        let heads = self.resolve_tips(|source| *source == TipSource::Head);
        for work_tree in work_trees {
            let files = work_tree_changes.extract_if(.., |target| target.label == work_tree.label).next();
            let head = heads.iter().find(|head| head.label == work_tree.label).cloned();
            targets.extend(files.or(head));
        }
        other_changes.extend(work_tree_changes);

        let checked_out = graph.list_ancestors(heads.iter().filter_map(|head| head.source));
        let checked_out: HashSet = checked_out.into_iter().chain(heads.iter().map(|head| head.commit)).collect();
        let mut refs = self.resolve_tips(|source| matches!(source, TipSource::Ref | TipSource::Unnamed));
        refs.retain(|target| !checked_out.contains(&target.commit));
        // If the work trees hold nothing, the newest commit becomes the main ref.
        refs.sort_by_cached_key(|target| {
            std::cmp::Reverse(store.read_commit(target.commit).map_or(0, |commit| commit.committer_time))
        });
        targets.extend(refs);
        targets.extend(other_changes);
        targets.extend(self.resolve_tips(|source| matches!(source, TipSource::Stash { .. } | TipSource::Autostash)));

        let mut seen = HashSet::default();
        targets.retain(|target| seen.insert(target.commit));
        targets
    }

    /// Returns the targets for the tips whose source satisfies `is_included` and whose commit is in the pack.
    fn resolve_tips(&self, is_included: impl Fn(&TipSource) -> bool) -> Vec<RefTarget> {
        let mut targets = Vec::new();
        for tip in self.selection.tips.iter().filter(|tip| is_included(&tip.source)) {
            if let Some(commit) = self.resolve_commit(tip.commit)
                && self.selection.objects.writer.contains(commit)
            {
                targets.push(RefTarget { label: tip.label.clone(), commit, source: Some(tip.commit) });
            }
        }
        targets
    }

    fn create_manifest(
        &mut self,
        changes: Vec<GeneratedCommit>,
        repositories: Vec<NestedRepository>,
    ) -> io::Result<Manifest> {
        let omitted_commits = &self.selection.omitted_commits;
        let stashes = self.repository.tips.iter().filter(|tip| !omitted_commits.contains_key(&tip.commit));
        let stashes = stashes.filter_map(|tip| match &tip.source {
            TipSource::Stash { message } => Some(StoredStash { commit: tip.commit.into(), message: message.clone() }),
            _ => None,
        });
        let has_incomplete_state = self.selection.change_lists.iter().any(|list| {
            let TargetCommit::ChangeSet(index) = list.target else { return false };
            self.repository.change_sets[index].kind == ChangeKind::OperationState && !list.is_complete()
        });

        let head = self.repository.head();
        Ok(Manifest {
            branch: head.branch.as_ref().map(|branch| EncodedBytes(branch.to_vec())),
            head: head.commit.and_then(|commit| self.resolve_commit(commit)).map(Into::into),
            stashes: stashes.collect(),
            changes: changes.into_iter().map(|commit| commit.change_commit).collect(),
            lfs_objects: self.selection.objects.lfs_objects.clone(),
            repositories,
            is_history_incomplete: !omitted_commits.is_empty() || has_incomplete_state,
            refs: self.add_local_refs()?,
        })
    }

    /// Adds the objects of annotated tags to the pack. A tag whose commit is omitted becomes a lightweight tag.
    fn add_local_refs(&mut self) -> io::Result<Vec<StoredRef>> {
        let Repository { git_dir, store, local_refs, .. } = self.repository;
        let mut refs = Vec::new();
        for local_ref in local_refs.iter().filter(|local_ref| !local_ref.name.starts_with(b"refs/remotes/")) {
            let Some(mut target) = self.resolve_commit(local_ref.commit) else { continue };
            if target == local_ref.commit && local_ref.target != target {
                let mut tags = store.read_tag_chain(local_ref.target)?;
                tags.pop();
                if tags.iter().all(|tag| self.selection.objects.add_object(*tag, None).is_ok()) {
                    target = local_ref.target;
                }
            }

            let branch = local_ref.name.strip_prefix(b"refs/heads/").unwrap_or_default();
            let read_setting = |key| git_dir.iter_config("branch", branch, key).last();
            let upstream = if read_setting("remote") == Some(b"origin") { read_setting("merge") } else { None };
            let upstream = upstream.map(|name| EncodedBytes(name.to_vec()));
            refs.push(StoredRef { name: EncodedBytes(local_ref.name.to_vec()), target: target.into(), upstream });
        }
        Ok(refs)
    }

    /// Makes every generated object reachable, so that a plain `git fetch` of the bundle transfers it.
    fn create_metadata_commit(&mut self, manifest: &Manifest, manifest_blob: ObjectId) -> io::Result<ObjectId> {
        let mut files = vec![("manifest.json".to_owned(), manifest_blob)];
        for object in &manifest.lfs_objects {
            files.push((format!("lfs/{}", object.pointer.oid.as_str()), object.blob.0));
        }
        for (index, nested) in manifest.repositories.iter().enumerate() {
            files.push((format!("repositories/{index}.bundle"), nested.bundle.0));
        }
        let edits: Vec<TreeEdit> = files
            .iter()
            .map(|(path, id)| (path.as_bytes(), Some(TreeEntry { kind: EntryKind::Blob, id: *id })))
            .collect();
        let tree = edit_tree(&self.repository.store, SHA1.empty_tree(), edits)?;

        // The manifest must not become a delta against a file of a parent.
        let result = self.selection.objects.add_object(manifest_blob, None);
        result.map_err(|cause| io::Error::other(format!("cannot pack the manifest: {cause}")))?;
        let unlisted = manifest.changes.iter().filter(|changes| !changes.has_ref).map(|changes| changes.commit.0);
        self.add_generated_commit(tree, &Vec::from_iter(BTreeSet::from_iter(unlisted)), "Metadata")
    }
}

/// Makes the first target the main ref. The other labels come from the workload, so they are sanitized and made unique.
fn assign_ref_labels(targets: &[RefTarget]) -> Vec<BundleRef> {
    let mut used_labels = BTreeSet::new();
    let mut refs = Vec::new();
    for (index, target) in targets.iter().enumerate() {
        if index == 0 {
            refs.push(BundleRef { label: None, commit: target.commit });
            continue;
        }

        let mut label = sanitize_label(&target.label);
        label.truncate(100);
        if !used_labels.insert(label.clone()) {
            label = format!("{label}-{}", target.commit.to_hex_with_len(12));
        }
        refs.push(BundleRef { label: Some(label), commit: target.commit });
    }
    refs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assign_labels(labels: &[&str]) -> Vec<Option<String>> {
        let commit = ObjectId::Sha1([0x11; 20]);
        let targets: Vec<_> =
            labels.iter().map(|&label| RefTarget { label: label.into(), commit, source: None }).collect();
        assign_ref_labels(&targets).into_iter().map(|bundle_ref| bundle_ref.label).collect()
    }

    #[test]
    fn first_target_becomes_main_ref_and_leaves_its_label_available() {
        assert_eq!(assign_labels(&["fix", "fix"]), [None, Some("fix".into())]);
    }

    #[test]
    fn label_that_collides_after_sanitizing_gets_commit_suffix() {
        let labels = assign_labels(&["HEAD", "fix/a", "fix.a"]);

        assert_eq!(labels, [None, Some("fix-a".into()), Some("fix-a-111111111111".into())]);
    }
}
