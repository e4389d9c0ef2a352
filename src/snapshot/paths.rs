//! Joins, splits and validates the paths in a git tree. They are byte strings, and need not be UTF-8.

use std::{ffi::OsStr, fs, io, os::unix::ffi::OsStrExt, path::Path};

use gix::{bstr::ByteSlice, validate::path::component};

/// The maximum length of a path in a tree. Linux's `PATH_MAX` is 4,096, and the rest is for the run directory's path.
pub const MAX_PATH_BYTES: usize = 3500;
/// Linux's `NAME_MAX`.
const MAX_NAME_BYTES: usize = 255;

/// Allows the names that only Windows forbids.
pub const NAME_VALIDATION_OPTIONS: component::Options =
    component::Options { protect_windows: false, protect_hfs: true, protect_ntfs: false };

/// Returns true if `name` is a single valid path component, and not `.`, `..` or a spelling of `.git`.
pub fn is_safe_name(name: &[u8]) -> bool {
    name.len() <= MAX_NAME_BYTES && !name.contains(&0) && component(name.into(), None, NAME_VALIDATION_OPTIONS).is_ok()
}

pub fn bytes_to_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

/// Returns `parent/name`, or `name` if `parent` is empty.
pub fn join_path(parent: &[u8], name: &[u8]) -> Vec<u8> {
    if parent.is_empty() { name.to_vec() } else { [parent, name].join(&b'/') }
}

/// Splits `path` into its parent, which is empty at the top level, and its last component.
pub fn split_path(path: &[u8]) -> (&[u8], &[u8]) {
    path.rsplit_once_str("/").unwrap_or((&[], path))
}

/// Returns true if every parent of `path` below `root` exists and is a directory, not a symlink.
pub fn is_reachable_without_symlinks(root: &Path, path: &[u8]) -> io::Result<bool> {
    let mut directory = root.to_owned();
    for name in bytes_to_path(path).parent().into_iter().flatten() {
        directory.push(name);
        match fs::symlink_metadata(&directory) {
            Ok(metadata) if metadata.is_dir() => {}
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => return Ok(false),
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_safe_name_rejects_traversal_git_directory_and_invalid_names() {
        for name in ["", ".", "..", ".git", ".GIT", "a/b", "a\0", &"n".repeat(MAX_NAME_BYTES + 1)] {
            assert!(!is_safe_name(name.as_bytes()), "{name:?}");
        }
    }

    #[test]
    fn is_safe_name_accepts_names_that_only_windows_forbids() {
        for name in ["CON", "a:b", "trailing."] {
            assert!(is_safe_name(name.as_bytes()), "{name}");
        }
    }

    #[test]
    fn join_path_reverses_split_path() {
        for path in ["name", "a/b/name"] {
            let (parent, name) = split_path(path.as_bytes());
            assert_eq!(name, b"name");
            assert_eq!(join_path(parent, name), path.as_bytes());
        }
    }

    #[test]
    fn path_below_symlink_to_directory_is_not_reachable() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("directory")).unwrap();
        std::os::unix::fs::symlink("directory", root.path().join("link")).unwrap();

        assert!(is_reachable_without_symlinks(root.path(), b"directory/file").unwrap());
        assert!(!is_reachable_without_symlinks(root.path(), b"link/file").unwrap());
    }
}
