//! Directory operations relative to a file descriptor. None follows a symlink, because the workload can replace any
//! path in `work/` with a symlink at any time.

use std::{
    ffi::{OsStr, OsString},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags},
    io::Errno,
};

use super::header::add_path_context;
use crate::util::text::escape_path;

pub const NOFOLLOW_FLAGS: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

/// What [`open_subdirectory`] does if a directory does not exist.
#[derive(Clone, Copy, PartialEq)]
pub enum IfMissing {
    Create,
    /// Return an error of kind `NotFound`.
    Fail,
}

pub fn open_directory(parent: impl AsFd, name: &OsStr) -> Result<OwnedFd, Errno> {
    fs::openat(parent, name, OFlags::RDONLY | OFlags::DIRECTORY | NOFOLLOW_FLAGS, Mode::empty())
}

/// Opens the directory at the relative `path` below `root`, one component at a time.
pub fn open_subdirectory(root: &OwnedFd, path: &Path, if_missing: IfMissing) -> io::Result<OwnedFd> {
    let mut directory = root.try_clone()?;
    let mut current_path = PathBuf::new();

    for name in path {
        current_path.push(name);
        if if_missing == IfMissing::Create {
            create_directory_if_missing(&directory, name).map_err(add_path_context(&current_path))?;
        }

        directory = match open_directory(&directory, name) {
            Ok(child) => child,
            Err(Errno::NOTDIR | Errno::LOOP) => {
                let path = escape_path(&current_path);
                let file_type = describe_file_type(get_file_type(&directory, name));
                let message = format!("{path} is {file_type}, but each parent of the destination must be a directory");
                return Err(io::Error::other(message));
            }
            Err(error @ Errno::NOENT) if if_missing == IfMissing::Fail => return Err(error.into()),
            Err(error) => return Err(add_path_context(&current_path)(error)),
        };
    }
    Ok(directory)
}

fn create_directory_if_missing(parent: &OwnedFd, name: &OsStr) -> Result<(), Errno> {
    match fs::mkdirat(parent, name, Mode::from_raw_mode(0o777)) {
        Err(Errno::EXIST) => Ok(()),
        result => result,
    }
}

/// Removes the directory `name` in `parent`, with all its content.
pub fn remove_tree(parent: &OwnedFd, name: &OsStr) -> Result<(), Errno> {
    let directory = open_directory(parent, name)?;
    for entry_name in list_entries(&directory)? {
        match get_file_type(&directory, &entry_name) {
            Some(FileType::Directory) => remove_tree(&directory, &entry_name)?,
            _ => fs::unlinkat(&directory, &entry_name, AtFlags::empty())?,
        }
    }
    fs::unlinkat(parent, name, AtFlags::REMOVEDIR)
}

/// Returns the names in `directory`, except `.` and `..`.
pub fn list_entries(directory: &OwnedFd) -> Result<Vec<OsString>, Errno> {
    let mut names = Vec::new();
    for entry in fs::Dir::read_from(directory)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." {
            names.push(name.to_owned());
        }
    }
    Ok(names)
}

/// Returns `None` if `name` does not exist or cannot be read.
pub fn get_file_type(directory: &OwnedFd, name: &OsStr) -> Option<FileType> {
    let stat = fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
    Some(FileType::from_raw_mode(stat.st_mode))
}

pub fn describe_file_type(file_type: Option<FileType>) -> &'static str {
    match file_type {
        Some(FileType::Directory) => "a directory",
        Some(FileType::Symlink) => "a symbolic link",
        _ => "a file",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open_root(temp_dir: &tempfile::TempDir) -> OwnedFd {
        open_directory(fs::CWD, temp_dir.path().as_os_str()).unwrap()
    }

    #[test]
    fn open_subdirectory_creates_missing_parents() {
        let temp_dir = tempfile::tempdir().unwrap();
        open_subdirectory(&open_root(&temp_dir), Path::new("a/b"), IfMissing::Create).unwrap();

        assert!(temp_dir.path().join("a/b").is_dir());
    }

    #[test]
    fn open_subdirectory_reports_missing_directory_as_not_found() {
        let temp_dir = tempfile::tempdir().unwrap();
        let error = open_subdirectory(&open_root(&temp_dir), Path::new("a"), IfMissing::Fail).unwrap_err();

        assert_eq!(error.kind(), io::ErrorKind::NotFound);
    }

    #[test]
    fn open_subdirectory_does_not_follow_symlink() {
        let temp_dir = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(".", temp_dir.path().join("link")).unwrap();

        assert!(open_subdirectory(&open_root(&temp_dir), Path::new("link"), IfMissing::Create).is_err());
    }
}
