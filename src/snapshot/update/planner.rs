//! Compares the staged files with the snapshot, and records what the update will add, modify and remove.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::Path,
};

use super::{
    entries::{are_files_equal, list_entry_names, read_metadata},
    path_list::{read_path_list, write_path},
};
use crate::{
    snapshot::{
        changes::{Change, ChangeKind, ChangeLog},
        omitted_paths::OmittedPaths,
        paths::{bytes_to_path, is_reachable_without_symlinks, join_path},
    },
    util::text,
};

#[derive(Clone, Copy, PartialEq)]
pub enum StreamKind {
    /// The stream has only the changed files, and lists the removed paths.
    Diff,
    /// The stream has every file, so the planner must find the unchanged files and the removed paths.
    FullSnapshot,
}

pub struct UpdatePlanner<'a> {
    pub staged_dir: &'a Path,
    pub snapshot_dir: &'a Path,
    pub stream_kind: StreamKind,
    /// Lists the paths to remove from the snapshot.
    pub removal_log: BufWriter<File>,
    /// Lists the staged files that are identical in the snapshot.
    pub unchanged_log: BufWriter<File>,
    pub change_log: ChangeLog,
    /// The snapshot's omitted paths that no recorded change has invalidated.
    pub omitted_paths: OmittedPaths,
}

impl UpdatePlanner<'_> {
    /// `directory` must be a directory in both `staged_dir` and `snapshot_dir`.
    pub fn diff_directory(&mut self, directory: &[u8]) -> io::Result<()> {
        if self.stream_kind == StreamKind::FullSnapshot {
            self.find_removed_entries(directory)?;
        }

        for name in list_entry_names(&self.staged_dir.join(bytes_to_path(directory)))? {
            self.diff_entry(&join_path(directory, &name?))?;
        }
        Ok(())
    }

    /// Adds the entries of `directory` that are in the snapshot, and are not staged, to `removal_log`.
    fn find_removed_entries(&mut self, directory: &[u8]) -> io::Result<()> {
        for name in list_entry_names(&self.snapshot_dir.join(bytes_to_path(directory)))? {
            let path = join_path(directory, &name?);
            if read_metadata(&self.staged_dir.join(bytes_to_path(&path)))?.is_none() {
                write_path(&mut self.removal_log, &path)?;
            }
        }
        Ok(())
    }

    /// Compares the staged entry at `path` with the snapshot's.
    fn diff_entry(&mut self, path: &[u8]) -> io::Result<()> {
        let new_path = self.staged_dir.join(bytes_to_path(path));
        let old_path = self.snapshot_dir.join(bytes_to_path(path));
        let new_metadata = fs::symlink_metadata(&new_path)?;
        let Some(old_metadata) = read_metadata(&old_path)? else {
            return self.record_subtree(self.staged_dir, path, ChangeKind::Added);
        };

        if old_metadata.is_dir() && new_metadata.is_dir() {
            return self.diff_directory(path);
        }
        if old_metadata.is_dir() || new_metadata.is_dir() {
            self.record_subtree(self.snapshot_dir, path, ChangeKind::Removed)?;
            return self.record_subtree(self.staged_dir, path, ChangeKind::Added);
        }

        let is_unchanged = self.stream_kind == StreamKind::FullSnapshot
            && are_files_equal(&old_path, &old_metadata, &new_path, &new_metadata)?;
        if is_unchanged {
            return write_path(&mut self.unchanged_log, path);
        }
        self.record_change(path, ChangeKind::Modified)
    }

    /// Records a change for every file that will be removed. `removals_path` is the file of `removal_log`.
    pub fn record_removals(&mut self, removals_path: &Path) -> io::Result<()> {
        self.removal_log.flush()?;
        for path in read_path_list(removals_path)? {
            let path = path?;
            if is_reachable_without_symlinks(self.snapshot_dir, &path)? {
                self.record_subtree(self.snapshot_dir, &path, ChangeKind::Removed)?;
            }
        }
        Ok(())
    }

    /// Deletes the unchanged files from `staged_dir`. `unchanged_path` is the file of `unchanged_log`.
    ///
    /// This is a separate pass, because some file systems skip entries of a directory that is modified while it is
    /// read.
    pub fn remove_unchanged_files(&mut self, unchanged_path: &Path) -> io::Result<()> {
        self.unchanged_log.flush()?;
        for path in read_path_list(unchanged_path)? {
            fs::remove_file(self.staged_dir.join(bytes_to_path(&path?)))?;
        }
        Ok(())
    }

    /// Records a change for every file and empty directory at or below `path` in `root`.
    fn record_subtree(&mut self, root: &Path, path: &[u8], kind: ChangeKind) -> io::Result<()> {
        let full_path = root.join(bytes_to_path(path));
        let Some(metadata) = read_metadata(&full_path)? else { return Ok(()) };

        let mut is_leaf = true;
        if metadata.is_dir() {
            for name in list_entry_names(&full_path)? {
                is_leaf = false;
                self.record_subtree(root, &join_path(path, &name?), kind)?;
            }
        }

        if is_leaf {
            self.record_change(path, kind)?;
        }
        Ok(())
    }

    fn record_change(&mut self, path: &[u8], kind: ChangeKind) -> io::Result<()> {
        let path = text::escape(path);
        self.omitted_paths.invalidate_path(&path);
        self.change_log.append_change(Change { path, change: kind })
    }
}
