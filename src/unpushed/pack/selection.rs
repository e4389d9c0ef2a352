//! Selects which of one repository's commits and file changes go into a bundle.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashSet},
};

use gix::{ObjectId, bstr::ByteSlice, hashtable::HashMap};

use super::{
    budget::SizeBudget,
    object_packer::{ObjectPacker, PackResult},
};
use crate::{
    snapshot::{join_path, split_path},
    unpushed::{
        git::{
            object_store::SHA1,
            tree::{FileChange, TreeEdit, diff_trees},
        },
        manifest::ChangeKind,
        report::{OmissionCause, ScanReport, Tracking},
        scan::repository::{NamedCommit, Repository, TipSource},
    },
    util::text,
};

/// A commit up to this size is added ahead of all files when not everything fits.
const SMALL_COMMIT_BYTES: usize = 32 << 10;
/// Estimated pack bytes for a tree, a tree entry and a removal, without names.
const TREE_BYTES: usize = 90;
const TREE_ENTRY_BYTES: usize = 26;
const REMOVAL_BYTES: usize = 4;

/// The generated commit that a list of changes is for.
#[derive(Clone, Copy, PartialEq)]
pub enum TargetCommit {
    /// Replaces the history from `parent` to `tip`, which is not in the pack.
    Squash { tip: ObjectId, parent: Option<ObjectId> },
    /// An index into the repository's change sets.
    ChangeSet(usize),
}

pub struct ChangeList<'a> {
    pub target: TargetCommit,
    pub tracking: Tracking,
    pub changes: Cow<'a, [FileChange]>,
    selected_indexes: Vec<usize>,
    /// Directories for whose trees space has been reserved.
    directories: HashSet<Vec<u8>>,
}

impl<'a> ChangeList<'a> {
    fn new(target: TargetCommit, tracking: Tracking, changes: Cow<'a, [FileChange]>) -> Self {
        Self { target, tracking, changes, selected_indexes: Vec::new(), directories: HashSet::new() }
    }

    pub fn iter_selected(&self) -> impl Iterator<Item = TreeEdit<'_>> {
        self.selected_indexes.iter().map(|index| (self.changes[*index].path.as_slice(), self.changes[*index].new))
    }

    pub fn is_complete(&self) -> bool {
        self.selected_indexes.len() == self.changes.len()
    }
}

pub struct Selection<'a> {
    pub repository: &'a Repository,
    pub objects: ObjectPacker<'a>,
    budget: &'a SizeBudget,
    /// Unpushed commits that are not in the pack, and why.
    pub omitted_commits: HashMap<ObjectId, OmissionCause>,
    /// The repository's tips, and the untracked files of each stash that is omitted.
    pub tips: Vec<NamedCommit>,
    pub change_lists: Vec<ChangeList<'a>>,
    /// Bytes that are reserved for the trees of the selected changes.
    reserved_bytes: usize,
}

impl<'a> Selection<'a> {
    pub fn new(repository: &'a Repository, budget: &'a SizeBudget) -> Self {
        let graph = &repository.graph;
        let roots = repository.list_roots();
        let commits = graph.list_ancestors(roots.iter().copied());
        let mut prerequisites = BTreeSet::from_iter(graph.list_bases(&commits));
        prerequisites.extend(roots.into_iter().filter(|root| !graph.contains(*root)));
        if commits.iter().any(|commit| graph.is_damaged(*commit)) {
            prerequisites.extend(repository.start_commit);
        }
        Self {
            repository,
            objects: ObjectPacker::new(repository, Vec::from_iter(prerequisites), budget),
            budget,
            omitted_commits: HashMap::default(),
            tips: repository.tips.clone(),
            change_lists: Vec::new(),
            reserved_bytes: 0,
        }
    }

    /// Adds each commit that fits and whose parents are available, oldest first.
    pub fn add_commits(&mut self) {
        self.add_commits_up_to(usize::MAX);
    }

    pub fn add_small_commits(&mut self) {
        self.add_commits_up_to(SMALL_COMMIT_BYTES);
    }

    fn add_commits_up_to(&mut self, max_commit_bytes: usize) {
        let graph = &self.repository.graph;
        self.omitted_commits.clear();
        for commit in graph.list_ancestors(self.repository.list_roots()) {
            let parent_cause = graph.get_parents(commit).iter().find_map(|parent| self.omitted_commits.get(parent));
            let result = match parent_cause {
                Some(cause) => Err(*cause),
                None if graph.is_damaged(commit) => Err(OmissionCause::Damaged),
                None => self.budget.with_limit(max_commit_bytes, || self.objects.add_commit(commit)),
            };
            if let Err(cause) = result {
                self.omitted_commits.insert(commit, cause);
                self.objects.list_remote_objects();
            }
        }
    }

    /// Lists the uncommitted changes, and the net changes of each omitted tip. Discards any earlier selection.
    pub fn list_changes(&mut self, report: &mut ScanReport) {
        let repository = self.repository;
        self.budget.release_bytes(std::mem::take(&mut self.reserved_bytes));
        self.change_lists.clear();

        self.tips = repository.tips.clone();
        for stash in repository.tips.iter().filter(|tip| tip.is_stash()) {
            // The third parent of a stash holds its untracked files.
            if self.omitted_commits.contains_key(&stash.commit)
                && let Some(&commit) = repository.graph.get_parents(stash.commit).get(2)
            {
                let label = format!("{}-untracked", stash.label);
                self.tips.push(NamedCommit { label, commit, source: TipSource::Unnamed });
            }
        }

        let roots = self.tips.iter().map(|tip| tip.commit).chain(repository.list_roots());
        for tip in BTreeSet::from_iter(roots.filter(|root| self.omitted_commits.contains_key(root))) {
            let parent = self.find_available_ancestor(tip);
            let Ok(commit) = repository.store.read_commit(tip) else { continue };
            let old_tree = repository.store.read_root_tree(parent).unwrap_or(SHA1.empty_tree());
            let diff = diff_trees(&repository.store, old_tree, commit.tree);
            for (path, error) in diff.skipped_directories {
                report.omit_file(error.into(), Tracking::Tracked, join_path(&repository.path, &path));
            }
            self.change_lists.push(ChangeList::new(
                TargetCommit::Squash { tip, parent },
                Tracking::Tracked,
                diff.changes.into(),
            ));
        }

        for (index, change_set) in repository.change_sets.iter().enumerate() {
            let target = TargetCommit::ChangeSet(index);
            self.change_lists.push(ChangeList::new(target, Tracking::Tracked, Cow::Borrowed(&change_set.tracked)));
            self.change_lists.push(ChangeList::new(target, Tracking::Untracked, Cow::Borrowed(&change_set.untracked)));
        }
    }

    /// Returns the nearest first-parent ancestor of `commit` that is in the pack or is a prerequisite.
    pub fn find_available_ancestor(&self, mut commit: ObjectId) -> Option<ObjectId> {
        let graph = &self.repository.graph;
        while self.omitted_commits.contains_key(&commit) {
            if graph.is_damaged(commit) {
                return self.repository.start_commit;
            }
            commit = *graph.get_parents(commit).first()?;
        }
        Some(commit)
    }

    /// Returns the size by which a change is ordered: that of its blob, or of the LFS object that the blob points to.
    pub fn get_change_size(&self, change: &FileChange) -> u64 {
        let store = &self.repository.store;
        let Some(entry) = change.new.filter(|entry| !entry.is_gitlink()) else { return 0 };
        match store.read_lfs_pointer(entry.id) {
            Some(pointer) => pointer.size,
            None => store.read_header(entry.id).map_or(0, |header| header.size),
        }
    }

    /// Adds the content of one change to the pack, and reserves space for the trees above it.
    pub fn select_change(&mut self, list_index: usize, change_index: usize) -> PackResult {
        let list = &mut self.change_lists[list_index];
        let FileChange { path, old, new } = &list.changes[change_index];
        let directories = std::iter::once(0).chain(path.find_iter("/")).map(|end| &path[..end]);
        let new_directories: Vec<_> = directories.filter(|directory| !list.directories.contains(*directory)).collect();
        let get_name_length = |path: &[u8]| split_path(path).1.len();
        let directory_bytes: usize = new_directories.iter().map(|path| TREE_BYTES + get_name_length(path)).sum();
        let entry_bytes = if new.is_some() { TREE_ENTRY_BYTES + get_name_length(path) } else { REMOVAL_BYTES };
        let tree_bytes = directory_bytes + entry_bytes;

        self.budget.reserve_bytes(tree_bytes)?;
        if let Some(new) = new {
            self.objects.add_file(path, *new, *old).inspect_err(|_| self.budget.release_bytes(tree_bytes))?;
        }
        self.reserved_bytes += tree_bytes;
        list.directories.extend(new_directories.into_iter().map(<[u8]>::to_vec));
        list.selected_indexes.push(change_index);
        Ok(())
    }

    pub fn report_change(&self, list_index: usize, change_index: usize, cause: OmissionCause, report: &mut ScanReport) {
        let list = &self.change_lists[list_index];
        let directory = match list.target {
            TargetCommit::ChangeSet(index) if self.repository.change_sets[index].kind == ChangeKind::OperationState => {
                &self.repository.git_dir.path
            }
            _ => &self.repository.path,
        };
        report.omit_file(cause, list.tracking, join_path(directory, &list.changes[change_index].path));
    }

    /// Reports the omitted commits, newest first, and the omitted stashes.
    pub fn report_commits(&self, report: &mut ScanReport) {
        for commit in self.repository.list_unpushed_commits().into_iter().rev() {
            if let Some(cause) = self.omitted_commits.get(&commit) {
                report.omit_history(*cause, format!("commit {}", commit.to_hex_with_len(12)));
            }
        }
        for stash in self.repository.tips.iter().filter(|tip| tip.is_stash()) {
            if let Some(cause) = self.omitted_commits.get(&stash.commit) {
                report.omit_history(*cause, text::escape(&stash.label));
            }
        }
    }
}
