//! Collects the uncommitted changes of one work tree: its files, its index, and the state of an unfinished operation.

use std::collections::{HashMap, HashSet};

use gix::objs::{Kind, tree::EntryKind};

use super::{
    change_set::ChangeSet,
    file_reader::{DiskFile, FileReader},
    repository::{Repository, WorkTree},
    worktree_diff::{WorkTreeComparison, WorkTreeDiff},
};
use crate::{
    snapshot::join_path,
    unpushed::{
        git::{
            object_store::{MAX_OBJECT_BYTES, SHA1},
            operation::Operation,
            tree::{FileChange, TreeEntry},
        },
        manifest::{ChangeKind, WorkCounts},
        nofollow::CloneRoot,
        remote_commits::read_clone_time,
        report::{OmissionCause, ScanReport, Tracking, UnreadCause},
    },
};

/// How many more bytes of files a scan may read. More data would not fit in a bundle.
pub struct ReadBudget {
    tracked_bytes: u64,
    untracked_bytes: u64,
}

impl Default for ReadBudget {
    fn default() -> Self {
        Self { tracked_bytes: 32 << 20, untracked_bytes: 16 << 20 }
    }
}

pub struct UncommittedChanges {
    pub change_sets: Vec<ChangeSet>,
    pub counts: WorkCounts,
    /// Relative to the clone.
    pub nested_work_trees: Vec<Vec<u8>>,
}

pub struct ChangeCollector<'a> {
    pub root: &'a CloneRoot,
    pub repository: &'a Repository,
    pub work_tree: &'a WorkTree,
    pub exclude_patterns: &'a [u8],
    /// As in [`WorkTreeComparison`], but its argument is relative to the clone.
    pub is_separate_work_tree: &'a (dyn Fn(&[u8]) -> bool + Sync),
    pub budget: &'a mut ReadBudget,
    pub report: &'a mut ScanReport,
}

impl ChangeCollector<'_> {
    pub fn collect_changes(mut self) -> UncommittedChanges {
        let Repository { git_dir, store, .. } = self.repository;
        let base_path = self.work_tree.path.as_deref().unwrap_or(&self.repository.path);
        let directory = self.work_tree.path.as_deref().and_then(|path| {
            let result = self.root.directory.open_directory(path);
            result.inspect_err(|_| self.report.add_unread(UnreadCause::Directory, path)).ok()
        });
        let is_separate_work_tree = self.is_separate_work_tree;
        let mut diff = WorkTreeComparison {
            directory: directory.as_ref(),
            index: git_dir.read_index(&self.work_tree.admin_dir, store.spool().directory()).as_ref(),
            head_tree: store.read_root_tree(self.work_tree.head.commit).unwrap_or(SHA1.empty_tree()),
            exclude_patterns: &[self.exclude_patterns, &git_dir.read_file(b"info/exclude")].join(&b'\n'),
            clone_time: read_clone_time(git_dir),
            is_separate_work_tree: &|path| is_separate_work_tree(&join_path(base_path, path)),
        }
        .compute_diff(store);
        self.report_skipped(&diff, base_path);

        let mut file_changes = self.create_change_set(ChangeKind::WorkTree, std::mem::take(&mut diff.changed));
        let mut omitted_tracked = Vec::new();
        let mut untracked_count = diff.unlisted_count + diff.invalid_paths.len();
        if let Some(directory) = &directory {
            let reader = &mut FileReader::new(directory, store, &git_dir.read_file(b"info/attributes"));
            omitted_tracked = self.spool_files(reader, diff.modified, Tracking::Tracked, &mut file_changes.tracked);
            let untracked = diff.untracked.into_vec();
            let omitted_untracked =
                self.spool_files(reader, untracked, Tracking::Untracked, &mut file_changes.untracked);
            untracked_count += omitted_untracked.len() + file_changes.untracked.len();
        }

        let mut index_changes = self.create_change_set(ChangeKind::Index, diff.staged);
        let file_entries: HashMap<_, _> =
            file_changes.tracked.iter().map(|change| (&change.path, change.new)).collect();
        // The index needs its own ref only if it has content that the work tree lacks.
        index_changes.has_ref =
            index_changes.tracked.iter().any(|change| file_entries.get(&change.path) != Some(&change.new));
        let mut change_sets = vec![file_changes, index_changes];

        let operation = Operation::find(git_dir, &self.work_tree.admin_dir);
        for (kind, entries) in ChangeKind::CONFLICT_STAGES.into_iter().zip(diff.conflicts) {
            // During an operation, each side of a conflict comes from a commit. After `git checkout --merge` or
            // `git stash apply`, a side may be in the index only.
            let has_ref = operation.is_none() && kind != ChangeKind::ConflictBase;
            change_sets.push(ChangeSet { has_ref, parent: None, ..self.create_change_set(kind, entries) });
        }

        let changed_paths = change_sets.iter().flat_map(|changes| &changes.tracked).map(|change| &change.path);
        let mut tracked_count = changed_paths.chain(&omitted_tracked).collect::<HashSet<_>>().len();
        if let Some(operation) = operation {
            let paths = operation.list_state_files();
            let content_count = operation.count_content_files(&paths);
            tracked_count += content_count;
            let state_files = paths.into_iter().filter_map(|path| self.spool_state_file(path)).collect();
            let state = self.create_change_set(ChangeKind::OperationState, state_files);
            change_sets.push(ChangeSet { has_ref: content_count > 0, parent: None, ..state });
        }

        change_sets.retain(|changes| !changes.tracked.is_empty() || !changes.untracked.is_empty());
        for changes in change_sets.iter_mut().flat_map(|changes| [&mut changes.tracked, &mut changes.untracked]) {
            changes.sort_unstable_by(|left, right| left.path.cmp(&right.path));
        }
        diff.nested_work_trees.sort_unstable();
        UncommittedChanges {
            change_sets,
            counts: WorkCounts {
                tracked_files: tracked_count,
                untracked_files: untracked_count,
                ..WorkCounts::default()
            },
            nested_work_trees: diff.nested_work_trees.iter().map(|path| join_path(base_path, path)).collect(),
        }
    }

    fn create_change_set(&self, kind: ChangeKind, tracked: Vec<FileChange>) -> ChangeSet {
        ChangeSet {
            kind,
            label: match kind {
                ChangeKind::WorkTree => self.work_tree.label.clone(),
                _ => self.work_tree.qualify_label(kind.as_label()),
            },
            has_ref: true,
            is_current: self.work_tree.is_main(),
            parent: self.work_tree.head.commit,
            tracked,
            untracked: Vec::new(),
        }
    }

    fn report_skipped(&mut self, diff: &WorkTreeDiff, base_path: &[u8]) {
        self.report.omit_unlisted_files(diff.unlisted_count);
        for path in &diff.invalid_paths {
            self.report.omit_file(OmissionCause::Unreadable, Tracking::Untracked, join_path(base_path, path));
        }
        for path in &diff.unreadable_directories {
            self.report.add_unread(UnreadCause::Directory, &join_path(base_path, path));
        }
        for tree in &diff.damaged_trees {
            self.repository.git_dir.record_error(b"objects", format!("tree {tree} is damaged"));
        }
    }

    /// Reads `files`, smallest first, and appends those that differ from `HEAD` to `changes`.
    /// Returns the paths of the files that are left out.
    fn spool_files(
        &mut self,
        reader: &mut FileReader,
        mut files: Vec<DiskFile>,
        tracking: Tracking,
        changes: &mut Vec<FileChange>,
    ) -> Vec<Vec<u8>> {
        let remaining_bytes = match tracking {
            Tracking::Tracked => &mut self.budget.tracked_bytes,
            Tracking::Untracked => &mut self.budget.untracked_bytes,
        };
        let base_path = self.work_tree.path.as_deref().unwrap_or_default();
        let mut omitted_paths = Vec::new();
        files.sort_unstable();
        for file in files {
            match reader.spool_file(&file, remaining_bytes) {
                Ok(new) if new == file.head => {}
                Ok(new) => changes.push(FileChange { path: file.path, old: file.head, new }),
                Err(cause) => {
                    self.report.omit_file(cause, tracking, join_path(base_path, &file.path));
                    omitted_paths.push(file.path);
                }
            }
        }
        omitted_paths
    }

    fn spool_state_file(&mut self, path: Vec<u8>) -> Option<FileChange> {
        let Repository { git_dir, store, .. } = self.repository;
        let full_path = join_path(&self.work_tree.admin_dir, &path);
        let content = git_dir.directory.read_file(&full_path, MAX_OBJECT_BYTES.min(self.budget.tracked_bytes));
        let id = content.and_then(|content| {
            self.budget.tracked_bytes -= content.len() as u64;
            store.spool().insert_object(Kind::Blob, &content)
        });
        let cause = match id {
            Ok(id) => return Some(FileChange { path, old: None, new: Some(TreeEntry { kind: EntryKind::Blob, id }) }),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return None,
            Err(error) if error.kind() == std::io::ErrorKind::FileTooLarge => OmissionCause::SizeLimit,
            Err(_) => OmissionCause::Unreadable,
        };
        self.report.omit_file(cause, Tracking::Tracked, join_path(&git_dir.path, &full_path));
        None
    }
}
