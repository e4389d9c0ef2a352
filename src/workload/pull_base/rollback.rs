//! Restores the files of `work/` after a merge that failed partway.
//!
//! Git replaces a file instead of writing into it, so a hard link preserves the old content. This backup takes no disk
//! space, and restoring it runs no filter or hook.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use crate::snapshot::{bytes_to_path, is_reachable_without_symlinks};

pub struct MergeRollback {
    work_dir: PathBuf,
    /// Contains a hard link for each original file, named by the file's position in `original_files`.
    backup_dir: TempDir,
    original_files: Vec<OriginalFile>,
}

/// The state of one path before the merge.
struct OriginalFile {
    path: Vec<u8>,
    /// `None` if there was no file at `path`.
    identity: Option<FileIdentity>,
}

/// The metadata that shows whether a file was replaced or modified. It omits the ctime, which a hard link changes.
#[derive(PartialEq)]
struct FileIdentity {
    inode: u64,
    size_bytes: u64,
    mtime_seconds: i64,
    mtime_nanoseconds: i64,
    mode: u32,
}

impl MergeRollback {
    /// Backs up git's index, and the files at `paths` that the merge may write.
    pub fn prepare(work_dir: &Path, paths: impl Iterator<Item = Vec<u8>>) -> io::Result<Self> {
        let backup_dir = tempfile::Builder::new().prefix("vitrine-undo-").tempdir_in(work_dir.join(".git"))?;
        let mut rollback = Self { work_dir: work_dir.into(), backup_dir, original_files: Vec::new() };

        for (index, path) in paths.chain([b".git/index".to_vec()]).enumerate() {
            let identity = read_file_identity(work_dir, &path);
            if identity.is_some() {
                // If the link fails and the merge changes the file, `restore_files` reports the path.
                let _ = fs::hard_link(rollback.get_work_path(&path), rollback.get_backup_path(index));
            }
            rollback.original_files.push(OriginalFile { path, identity });
        }
        Ok(rollback)
    }

    /// Undoes the merge's changes, and returns the paths that could not be restored.
    pub fn restore_files(self) -> Vec<Vec<u8>> {
        self.remove_created_files();

        for (index, file) in self.original_files.iter().enumerate() {
            if self.has_changed(file) {
                let _ = self.restore_backup(index, &file.path);
            }
        }

        self.original_files.iter().filter(|file| self.has_changed(file)).map(|file| file.path.clone()).collect()
    }

    /// Removes the files that did not exist before the merge, and then their empty parent directories.
    fn remove_created_files(&self) {
        let new_files = self.original_files.iter().filter(|file| file.identity.is_none());
        for file in new_files.clone() {
            if self.has_changed(file) {
                let _ = fs::remove_file(self.get_work_path(&file.path));
            }
        }

        // This includes paths that git never wrote, because git creates a file's parent directories before it can fail.
        for file in new_files {
            if !self.has_changed(file) {
                let _ = remove_empty_parents(&self.work_dir, &file.path);
            }
        }
    }

    /// Moves the backup `index` to `path`. Fails if there is no such backup.
    fn restore_backup(&self, index: usize, path: &[u8]) -> io::Result<()> {
        let backup_path = self.get_backup_path(index);
        backup_path.symlink_metadata()?;

        let work_path = self.get_work_path(path);
        if let Some(parent) = work_path.parent() {
            fs::create_dir_all(parent)?;
        }
        fs::rename(backup_path, work_path)
    }

    fn has_changed(&self, file: &OriginalFile) -> bool {
        read_file_identity(&self.work_dir, &file.path) != file.identity
    }

    fn get_work_path(&self, path: &[u8]) -> PathBuf {
        self.work_dir.join(bytes_to_path(path))
    }

    fn get_backup_path(&self, index: usize) -> PathBuf {
        self.backup_dir.path().join(index.to_string())
    }
}

/// Returns `None` if `path` does not exist, is a directory, or has a symlink among its parent directories.
fn read_file_identity(work_dir: &Path, path: &[u8]) -> Option<FileIdentity> {
    if !is_reachable_without_symlinks(work_dir, path).ok()? {
        return None;
    }

    let metadata = fs::symlink_metadata(work_dir.join(bytes_to_path(path))).ok()?;
    if metadata.is_dir() {
        return None;
    }
    Some(FileIdentity {
        inode: metadata.ino(),
        size_bytes: metadata.len(),
        mtime_seconds: metadata.mtime(),
        mtime_nanoseconds: metadata.mtime_nsec(),
        mode: metadata.mode(),
    })
}

/// Removes the parent directories of `path`, innermost first. Fails at the first directory that is not empty.
fn remove_empty_parents(work_dir: &Path, path: &[u8]) -> io::Result<()> {
    if !is_reachable_without_symlinks(work_dir, path)? {
        return Ok(());
    }

    for parent in bytes_to_path(path).ancestors().skip(1).filter(|parent| !parent.is_empty()) {
        fs::remove_dir(work_dir.join(parent))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Creates a work tree with the file `old`, and prepares a rollback for `old` and `dir/new`.
    fn prepare_rollback(work_dir: &Path) -> MergeRollback {
        fs::create_dir(work_dir.join(".git")).unwrap();
        fs::write(work_dir.join("old"), "original").unwrap();
        MergeRollback::prepare(work_dir, [b"old".to_vec(), b"dir/new".to_vec()].into_iter()).unwrap()
    }

    #[test]
    fn replaced_file_is_restored() {
        let work_dir = tempfile::tempdir().unwrap();
        let rollback = prepare_rollback(work_dir.path());
        let path = work_dir.path().join("old");
        fs::remove_file(&path).unwrap();
        fs::write(&path, "merged").unwrap();

        assert!(rollback.restore_files().is_empty());
        assert_eq!(fs::read_to_string(path).unwrap(), "original");
    }

    #[test]
    fn created_file_and_its_directory_are_removed() {
        let work_dir = tempfile::tempdir().unwrap();
        let rollback = prepare_rollback(work_dir.path());
        fs::create_dir(work_dir.path().join("dir")).unwrap();
        fs::write(work_dir.path().join("dir/new"), "merged").unwrap();

        assert!(rollback.restore_files().is_empty());
        assert!(!work_dir.path().join("dir").exists());
    }

    #[test]
    fn file_modified_in_place_is_reported() {
        let work_dir = tempfile::tempdir().unwrap();
        let rollback = prepare_rollback(work_dir.path());
        fs::write(work_dir.path().join("old"), "modified in place").unwrap();

        assert_eq!(rollback.restore_files(), [b"old"]);
    }
}
