//! Compares a work tree and its index with `HEAD`, one directory at a time and on several threads.
//!
//! A file whose stat data matches its index entry is not read. Git compares timestamps to the second, and so rereads
//! everything that the setup wrote in its last second; this module compares nanoseconds.

use std::{
    collections::{BTreeMap, BinaryHeap},
    io,
};

use gix::{
    ObjectId,
    bstr::ByteSlice,
    index::{
        self,
        entry::{Flags, Mode},
    },
    objs::tree::EntryKind,
};
use parking_lot::Mutex;
use rustix::fs::{FileType, Stat};

use super::{
    entry_versions::{EntryVersions, IndexRange},
    file_reader::{DiskFile, get_entry_kind, has_content_of},
};
use crate::{
    snapshot::{self, join_path},
    unpushed::{
        git::{
            git_dir::Index,
            ignore::IgnoreRules,
            object_store::ObjectStore,
            tree::{FileChange, MAX_TREE_DEPTH, TreeEntry, get_depth, read_tree},
        },
        nofollow::{Directory, FileTime, get_file_type, is_wrong_type},
    },
    util::parallel::{get_writer_thread_count, map_parallel},
};

/// The maximum number of untracked files that are listed, smallest first. The others are only counted.
const MAX_UNTRACKED_FILES: usize = 50_000;
const MAX_IGNORE_FILE_BYTES: u64 = 1 << 20;

/// All paths are relative to the work tree.
#[derive(Default)]
pub struct WorkTreeDiff {
    /// Differences between `HEAD` and the index.
    pub staged: Vec<FileChange>,
    /// The index entries of stages 1, 2 and 3.
    pub conflicts: [Vec<FileChange>; 3],
    /// Differences between `HEAD` and the work tree whose new content is already an object.
    pub changed: Vec<FileChange>,
    /// Tracked files that match neither `HEAD` nor the index, unless attributes account for the difference.
    pub modified: Vec<DiskFile>,
    pub untracked: BinaryHeap<DiskFile>,
    /// The number of untracked files beyond [`MAX_UNTRACKED_FILES`].
    pub unlisted_count: usize,
    /// Untracked paths that git refuses to add, such as `.GIT`.
    pub invalid_paths: Vec<Vec<u8>>,
    pub unreadable_directories: Vec<Vec<u8>>,
    pub damaged_trees: Vec<ObjectId>,
    /// Directories for which `is_separate_work_tree` returned true.
    pub nested_work_trees: Vec<Vec<u8>>,
}

pub struct WorkTreeComparison<'a> {
    /// `None` if the files are not available, and only the index is compared.
    pub directory: Option<&'a Directory>,
    /// `None` compares as if the index matched `HEAD` and had no stat data.
    pub index: Option<&'a Index>,
    pub head_tree: ObjectId,
    /// Patterns that apply in addition to the `.gitignore` files.
    pub exclude_patterns: &'a [u8],
    /// A file that last changed before this time was written by the setup.
    pub clone_time: Option<FileTime>,
    /// Called for each subdirectory that contains `.git`. If true, its untracked files are skipped.
    pub is_separate_work_tree: &'a (dyn Fn(&[u8]) -> bool + Sync),
}

impl WorkTreeComparison<'_> {
    pub fn compute_diff(&self, store: &ObjectStore) -> WorkTreeDiff {
        let walker = DirectoryWalker { comparison: self, diff: Mutex::default() };
        let mut ignore_rules = IgnoreRules::default();
        ignore_rules.add_patterns(self.exclude_patterns, b"");
        let mut level = vec![PendingDirectory {
            path: Vec::new(),
            head_tree: Some(self.head_tree),
            index: self.index.map_or(IndexRange::Missing, |index| IndexRange::Entries(index.file.entries())),
            disk_state: if self.directory.is_some() { DiskState::Present } else { DiskState::Unknown },
            is_ignored: false,
            ignore_rules,
        }];

        let mut stores = vec![store.clone(); get_writer_thread_count()];
        while !level.is_empty() {
            let thread_count = stores.len().min(level.len());
            let queue = Mutex::new(level.into_iter());
            let pop_directory = || queue.lock().next();
            let next_levels = map_parallel(thread_count, &mut stores, |store| {
                let mut subdirectories = Vec::new();
                while let Some(directory) = pop_directory() {
                    walker.visit_directory(directory, store, &mut subdirectories);
                }
                subdirectories
            });
            level = next_levels.into_iter().flatten().collect();
        }
        walker.diff.into_inner()
    }
}

struct DirectoryWalker<'a> {
    comparison: &'a WorkTreeComparison<'a>,
    diff: Mutex<WorkTreeDiff>,
}

struct PendingDirectory<'a> {
    path: Vec<u8>,
    head_tree: Option<ObjectId>,
    index: IndexRange<'a>,
    disk_state: DiskState,
    /// If true, only tracked files are compared.
    is_ignored: bool,
    ignore_rules: IgnoreRules,
}

#[derive(Clone, Copy, PartialEq)]
enum DiskState {
    Present,
    Absent,
    /// Files are assumed to match the index.
    Unknown,
}

impl<'a> DirectoryWalker<'a> {
    fn visit_directory(
        &self,
        mut directory: PendingDirectory<'a>,
        store: &ObjectStore,
        subdirectories: &mut Vec<PendingDirectory<'a>>,
    ) {
        let mut names = self.read_versions(&directory, store);
        for (name, versions) in &names {
            if versions.staged != versions.get_head_file() && !versions.is_conflict() {
                let path = join_path(&directory.path, name);
                self.diff.lock().staged.push(FileChange { path, old: versions.get_head_file(), new: versions.staged });
            }
        }

        if directory.disk_state == DiskState::Present {
            directory.disk_state = match self.compare_disk_entries(&mut directory, &mut names, store, subdirectories) {
                // The names that remain were not found on disk.
                Ok(()) => DiskState::Absent,
                // The workload has removed or replaced the directory since its parent was listed.
                Err(error) if error.kind() == io::ErrorKind::NotFound || is_wrong_type(&error) => DiskState::Absent,
                Err(_) => {
                    self.diff.lock().unreadable_directories.push(directory.path.clone());
                    DiskState::Unknown
                }
            };
        }
        for (name, versions) in names {
            self.compare_absent_file(&directory, &name, &versions, directory.disk_state);
            subdirectories.extend(self.get_subdirectory(&directory, &name, &versions, directory.disk_state));
        }
    }

    fn read_versions(
        &self,
        directory: &PendingDirectory<'a>,
        store: &ObjectStore,
    ) -> BTreeMap<Vec<u8>, EntryVersions<'a>> {
        let read_entries = |id: ObjectId| {
            read_tree(store, id).inspect_err(|_| self.diff.lock().damaged_trees.push(id)).unwrap_or_default()
        };
        let head_entries = directory.head_tree.map(read_entries).unwrap_or_default().into_iter();
        let mut names: BTreeMap<_, _> = head_entries
            .map(|(name, entry)| (name, EntryVersions { head: Some(entry), ..EntryVersions::default() }))
            .collect();

        match directory.index {
            IndexRange::Entries(entries) => self.add_index_entries(&directory.path, entries, &mut names),
            IndexRange::Sparse(tree) => {
                for (name, entry) in read_entries(tree) {
                    let versions = names.entry(name).or_default();
                    versions.is_sparse = true;
                    if entry.is_tree() {
                        versions.subtree_index = Some(IndexRange::Sparse(entry.id));
                    } else {
                        versions.staged = Some(entry);
                    }
                }
            }
            IndexRange::Missing => names.values_mut().for_each(|versions| versions.staged = versions.get_head_file()),
        }
        names
    }

    fn add_index_entries(
        &self,
        directory: &[u8],
        mut entries: &'a [index::Entry],
        names: &mut BTreeMap<Vec<u8>, EntryVersions<'a>>,
    ) {
        let Some(Index { file: index, .. }) = self.comparison.index else { return };
        let prefix_length = if directory.is_empty() { 0 } else { directory.len() + 1 };
        while let Some(entry) = entries.first() {
            let path = entry.path(index).as_bytes();
            let name_end = path[prefix_length..].find_byte(b'/').map_or(path.len(), |slash| prefix_length + slash);
            let versions = names.entry(path[prefix_length..name_end].to_vec()).or_default();
            let mut entry_count = 1;
            if name_end == path.len() {
                versions.index_entry = Some(entry);
                versions.is_sparse = entry.flags.contains(Flags::SKIP_WORKTREE);
                match entry.stage_raw() {
                    0 if entry.flags.contains(Flags::INTENT_TO_ADD) => {}
                    0 => versions.staged = Some(to_tree_entry(entry)),
                    stage => {
                        let change = FileChange { path: path.to_vec(), old: None, new: Some(to_tree_entry(entry)) };
                        self.diff.lock().conflicts[stage as usize - 1].push(change);
                    }
                }
            } else if entry.mode == Mode::DIR && name_end + 1 == path.len() {
                versions.subtree_index = Some(IndexRange::Sparse(entry.id));
            } else {
                entry_count =
                    entries.iter().take_while(|next| next.path(index).starts_with(&path[..=name_end])).count();
                versions.subtree_index = Some(IndexRange::Entries(&entries[..entry_count]));
            }
            entries = &entries[entry_count..];
        }
    }

    /// Compares each entry of `directory` on disk, and removes it from `names`.
    fn compare_disk_entries(
        &self,
        directory: &mut PendingDirectory<'a>,
        names: &mut BTreeMap<Vec<u8>, EntryVersions<'a>>,
        store: &ObjectStore,
        subdirectories: &mut Vec<PendingDirectory<'a>>,
    ) -> io::Result<()> {
        let Some(work_tree) = self.comparison.directory else { return Ok(()) };
        let handle = work_tree.open_directory(&directory.path)?;
        if !directory.path.is_empty()
            && handle.has_entry(b".git")
            && (self.comparison.is_separate_work_tree)(&directory.path)
        {
            self.diff.lock().nested_work_trees.push(directory.path.clone());
            directory.is_ignored = true;
        }
        if let Ok(patterns) = handle.read_file(b".gitignore", MAX_IGNORE_FILE_BYTES) {
            directory.ignore_rules.add_patterns(&patterns, &directory.path);
        }

        for name in handle.iter_names()? {
            let name = name?;
            if name == b".git" || (directory.is_ignored && !names.contains_key(&name)) {
                continue;
            }
            let Some(stat) = handle.stat_entry(&name)? else { continue };
            let versions = match names.remove(&name) {
                Some(versions) => versions,
                None if snapshot::is_safe_name(&name) => EntryVersions::default(),
                None => {
                    let path = join_path(&directory.path, &name);
                    if !directory.ignore_rules.ignores_directory(&path) {
                        self.diff.lock().invalid_paths.push(path);
                    }
                    continue;
                }
            };

            match get_entry_kind(&stat) {
                Some(kind) => {
                    let file = DirectoryEntry { parent: &handle, name: &name, stat: &stat, kind };
                    self.compare_file(directory, &file, &versions, store);
                }
                None => self.compare_absent_file(directory, &name, &versions, DiskState::Absent),
            }
            let is_directory = get_file_type(&stat) == FileType::Directory;
            let disk_state = if is_directory { DiskState::Present } else { DiskState::Absent };
            subdirectories.extend(self.get_subdirectory(directory, &name, &versions, disk_state));
        }
        Ok(())
    }

    /// Returns the subdirectory `name` if it needs a visit.
    fn get_subdirectory(
        &self,
        parent: &PendingDirectory<'a>,
        name: &[u8],
        versions: &EntryVersions<'a>,
        disk_state: DiskState,
    ) -> Option<PendingDirectory<'a>> {
        let head_tree = versions.head.filter(TreeEntry::is_tree).map(|tree| tree.id);
        let has_tracked_files = head_tree.is_some() || versions.subtree_index.is_some();
        let is_unchanged_sparse =
            matches!(versions.subtree_index, Some(IndexRange::Sparse(id)) if Some(id) == head_tree);
        if disk_state != DiskState::Present && (!has_tracked_files || is_unchanged_sparse) {
            return None;
        }

        let path = join_path(&parent.path, name);
        let is_ignored = parent.is_ignored || parent.ignore_rules.ignores_directory(&path);
        if is_ignored && !has_tracked_files && !versions.is_gitlink() {
            return None;
        }
        if get_depth(&path) >= MAX_TREE_DEPTH {
            self.diff.lock().unreadable_directories.push(path);
            return None;
        }
        let index = match parent.index {
            IndexRange::Missing => IndexRange::Missing,
            _ => versions.subtree_index.unwrap_or(IndexRange::Entries(&[])),
        };
        Some(PendingDirectory {
            path,
            head_tree,
            index,
            disk_state,
            is_ignored,
            ignore_rules: parent.ignore_rules.clone(),
        })
    }

    fn compare_file(
        &self,
        directory: &PendingDirectory,
        file: &DirectoryEntry,
        versions: &EntryVersions,
        store: &ObjectStore,
    ) {
        let old = versions.get_head_file();
        let candidates = [versions.staged, old.filter(|old| versions.staged != Some(*old))];
        let mut candidates = candidates.into_iter().flatten().filter(|entry| entry.kind == file.kind);
        let size = file.stat.st_size.unsigned_abs();
        let new = match versions.index_entry.zip(versions.staged) {
            Some((entry, staged)) if staged.kind == file.kind && self.matches_index(entry, file.stat) => Some(staged),
            _ => candidates.find(|entry| has_content_of(file.parent, file.name, size, *entry, store)),
        };
        if new.is_some() && new == old {
            return;
        }

        let path = join_path(&directory.path, file.name);
        if new.is_some() {
            self.diff.lock().changed.push(FileChange { path, old, new });
        } else if versions.is_tracked_file() {
            self.diff.lock().modified.push(DiskFile { size, path, head: old, staged: versions.staged });
        } else if !directory.is_ignored && !directory.ignore_rules.ignores_file(&path) {
            let mut diff = self.diff.lock();
            diff.untracked.push(DiskFile { size, path, head: None, staged: None });
            if diff.untracked.len() > MAX_UNTRACKED_FILES {
                diff.untracked.pop();
                diff.unlisted_count += 1;
            }
        }
    }

    /// Compares a name at which no file was found on disk.
    fn compare_absent_file(
        &self,
        directory: &PendingDirectory,
        name: &[u8],
        versions: &EntryVersions,
        disk_state: DiskState,
    ) {
        let old = versions.get_head_file();
        let new = if disk_state == DiskState::Unknown && versions.is_conflict() {
            old
        } else if disk_state == DiskState::Unknown || versions.is_sparse || versions.is_gitlink() {
            versions.staged
        } else if versions.is_conflict() {
            old.filter(TreeEntry::is_gitlink)
        } else {
            None
        };
        if new != old {
            self.diff.lock().changed.push(FileChange { path: join_path(&directory.path, name), old, new });
        }
    }

    /// Returns true if `stat` proves that the file has not changed since `entry` was written.
    fn matches_index(&self, entry: &index::Entry, stat: &Stat) -> bool {
        let modification_time = FileTime::from_mtime(stat);
        let change_time = FileTime::from_ctime(stat);
        if modification_time != FileTime::from(entry.stat.mtime) || change_time != FileTime::from(entry.stat.ctime) {
            return false;
        }

        // A file that is as new as the index may have been written again within one clock tick.
        let is_older_than_index =
            self.comparison.index.is_some_and(|index| modification_time < index.modification_time);
        let is_from_setup = self.comparison.clone_time.is_some_and(|clone_time| change_time < clone_time);
        (entry.stat.size == stat.st_size as u32 && is_older_than_index) || is_from_setup
    }
}

/// A regular file or a symlink on disk.
struct DirectoryEntry<'a> {
    parent: &'a Directory,
    name: &'a [u8],
    stat: &'a Stat,
    kind: EntryKind,
}

fn to_tree_entry(entry: &index::Entry) -> TreeEntry {
    TreeEntry { kind: entry.mode.to_tree_entry_mode().map_or(EntryKind::Blob, |mode| mode.kind()), id: entry.id }
}
