//! Removes paths from a snapshot and renames staged files into it. Each step can be repeated after a crash.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use super::entries::{list_entry_names, read_metadata};
use crate::{
    snapshot::{
        paths::{bytes_to_path, is_reachable_without_symlinks},
        write_mode::{READ_ONLY_DIRECTORY_MODE, WriteMode},
    },
    util::fs::remove_all,
};

/// Keeps the read and execute bits of a mode.
const READ_ONLY_MASK: u32 = 0o555;

/// Removes `path` from `snapshot_dir`. Does nothing if a parent of `path` is missing or is not a directory, so that no
/// symlink is followed.
pub fn remove_path(snapshot_dir: &Path, path: &[u8], write_mode: WriteMode) -> io::Result<()> {
    let full_path = snapshot_dir.join(bytes_to_path(path));
    if let Some(parent) = full_path.parent()
        && is_reachable_without_symlinks(snapshot_dir, path)?
    {
        with_write_permission(parent, write_mode, || remove_all(&full_path))?;
    }
    Ok(())
}

/// Merges the directory `source` into the directory `destination`, and leaves `source` empty.
pub fn move_directory_entries(source: &Path, destination: &Path, write_mode: WriteMode) -> io::Result<()> {
    with_write_permission(destination, write_mode, || {
        // A listing can skip entries while the directory is modified, so repeat until the directory is empty.
        while list_entry_names(source)?.next().is_some() {
            for name in list_entry_names(source)? {
                let name = name?;
                let name = bytes_to_path(&name);
                move_entry(&source.join(name), &destination.join(name), write_mode)?;
            }
        }
        Ok(())
    })
}

fn move_entry(source: &Path, destination: &Path, write_mode: WriteMode) -> io::Result<()> {
    let is_directory = fs::symlink_metadata(source)?.is_dir();
    if let Some(existing) = read_metadata(destination)? {
        if existing.is_dir() && is_directory {
            move_directory_entries(source, destination, write_mode)?;
            return fs::remove_dir(source);
        }
        // `rename` cannot replace a file with a directory, or a directory with a file.
        if existing.is_dir() != is_directory {
            remove_all(destination)?;
        }
    }

    fs::rename(source, destination)?;
    if write_mode == WriteMode::ReadOnly {
        make_read_only(destination)?;
    }
    Ok(())
}

/// Calls `modify` while `directory` is writable. If `modify` fails, a read-only `directory` stays writable.
fn with_write_permission(
    directory: &Path,
    write_mode: WriteMode,
    modify: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    if write_mode != WriteMode::ReadOnly {
        return modify();
    }

    fs::set_permissions(directory, Permissions::from_mode(write_mode.get_directory_mode()))?;
    modify()?;
    fs::set_permissions(directory, Permissions::from_mode(READ_ONLY_DIRECTORY_MODE))
}

/// Removes the write permission from `path` and from everything below it.
fn make_read_only(path: &Path) -> io::Result<()> {
    for entry in walkdir::WalkDir::new(path).follow_root_links(false) {
        let entry = entry?;
        if !entry.path_is_symlink() {
            let mode = entry.metadata()?.permissions().mode() & READ_ONLY_MASK;
            fs::set_permissions(entry.path(), Permissions::from_mode(mode))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remove_path_does_not_follow_symlinked_parent() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("target")).unwrap();
        fs::write(root.path().join("target/file"), "").unwrap();
        std::os::unix::fs::symlink("target", root.path().join("link")).unwrap();

        remove_path(root.path(), b"link/file", WriteMode::OwnerWritable).unwrap();

        assert!(root.path().join("target/file").exists());
    }

    #[test]
    fn move_entry_replaces_directory_with_file() {
        let root = tempfile::tempdir().unwrap();
        let [source, destination] = ["source", "destination"].map(|name| root.path().join(name));
        fs::write(&source, "new").unwrap();
        fs::create_dir_all(destination.join("old")).unwrap();

        move_entry(&source, &destination, WriteMode::OwnerWritable).unwrap();

        assert_eq!(fs::read_to_string(destination).unwrap(), "new");
    }
}
