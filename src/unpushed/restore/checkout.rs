//! Writes the differences between two trees to a work tree.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, symlink},
    path::Path,
};

use gix::{bstr::ByteSlice, objs::tree::EntryKind};

use crate::{
    git::LfsPointer,
    snapshot::{WriteMode, bytes_to_path, is_reachable_without_symlinks, is_safe_name, split_path},
    unpushed::{
        git::{
            attributes::AttributeConverter,
            object_store::{ObjectStore, get_lfs_path},
            tree::{FileChange, TreeEntry},
        },
        nofollow::Directory,
    },
    util::{fs::remove_all, text},
};

pub fn apply_changes(work_dir: &Path, store: &ObjectStore, changes: &[FileChange]) -> io::Result<()> {
    if let Some(change) = changes.iter().find(|change| !is_safe_path(&change.path)) {
        return Err(io::Error::other(format!("path `{}` is not safe to write", text::escape(&change.path))));
    }
    for change in changes.iter().filter(|change| change.new.is_none()) {
        remove_file(work_dir, &change.path)?;
    }

    // The attribute files are written first, because they determine how the others are converted.
    let mut additions: Vec<_> = changes.iter().filter_map(|change| Some((&change.path, change.new?))).collect();
    additions.sort_by_key(|(path, _)| !is_attribute_file(path));
    let directory = Directory::open(work_dir)?;
    let mut converter = AttributeConverter::new(&directory, b"");
    for (path, entry) in additions {
        write_entry(work_dir, store, &mut converter, path, entry)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot write `{}`: {error}", text::escape(path))))?;
    }
    Ok(())
}

pub fn is_safe_path(path: &[u8]) -> bool {
    path.split_str("/").all(is_safe_name)
}

fn is_attribute_file(path: &[u8]) -> bool {
    let (_, name) = split_path(path);
    name == b".gitattributes"
}

/// Removes the file or empty submodule directory at `path`, and the parent directories that become empty.
fn remove_file(work_dir: &Path, path: &[u8]) -> io::Result<()> {
    if !is_reachable_without_symlinks(work_dir, path)? {
        return Ok(());
    }
    let full_path = work_dir.join(bytes_to_path(path));
    if full_path.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir()) {
        fs::remove_file(&full_path)?;
    }
    for directory in full_path.ancestors().take_while(|directory| *directory != work_dir) {
        if fs::remove_dir(directory).is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
            break;
        }
    }
    Ok(())
}

/// Creates the directory `path` and its parents below `work_dir`, and replaces any file or symlink at those paths.
pub fn create_directories(work_dir: &Path, path: &[u8]) -> io::Result<()> {
    let mut directory = work_dir.to_owned();
    for name in bytes_to_path(path) {
        directory.push(name);
        match directory.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => continue,
            Ok(_) => fs::remove_file(&directory)?,
            Err(_) => {}
        }
        fs::create_dir(&directory)?;
    }
    Ok(())
}

fn write_entry(
    work_dir: &Path,
    store: &ObjectStore,
    converter: &mut AttributeConverter,
    path: &[u8],
    entry: TreeEntry,
) -> io::Result<()> {
    if entry.is_gitlink() {
        return create_directories(work_dir, path);
    }

    let (parent, _) = split_path(path);
    create_directories(work_dir, parent)?;
    let full_path = work_dir.join(bytes_to_path(path));
    remove_all(&full_path)?;

    let content = store.read_object(entry.id)?.data;
    if entry.kind == EntryKind::Link {
        return symlink(bytes_to_path(&content), full_path);
    }

    let mode = match entry.kind {
        EntryKind::BlobExecutable => WriteMode::WorldWritable.get_executable_mode(),
        _ => WriteMode::WorldWritable.get_file_mode(),
    };
    let mut file = File::options().write(true).create_new(true).mode(mode).open(full_path)?;
    if is_attribute_file(path) {
        return file.write_all(&content);
    }
    if let Some(pointer) = LfsPointer::parse(&content)
        && converter.uses_lfs(path)
        && let Ok(mut object) = File::open(work_dir.join(".git").join(get_lfs_path(&pointer)))
    {
        return io::copy(&mut object, &mut file).map(drop);
    }
    file.write_all(&converter.convert_to_work_tree(path, content))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_safe_path_checks_every_component() {
        assert!(is_safe_path(b"a/b"));
        for path in ["/a", "a/../b", "a/.git/config", "a//b"] {
            assert!(!is_safe_path(path.as_bytes()), "{path}");
        }
    }

    #[test]
    fn remove_file_also_removes_empty_parents_below_work_dir() {
        let work_dir = tempfile::tempdir().unwrap();
        create_directories(work_dir.path(), b"a/b").unwrap();
        fs::write(work_dir.path().join("a/b/file"), "").unwrap();

        remove_file(work_dir.path(), b"a/b/file").unwrap();

        assert_eq!(fs::read_dir(work_dir.path()).unwrap().count(), 0);
    }

    #[test]
    fn create_directories_replaces_symlink_instead_of_following_it() {
        let work_dir = tempfile::tempdir().unwrap();
        fs::create_dir(work_dir.path().join("target")).unwrap();
        symlink("target", work_dir.path().join("link")).unwrap();

        create_directories(work_dir.path(), b"link/new").unwrap();

        assert!(work_dir.path().join("link/new").is_dir());
        assert!(!work_dir.path().join("target/new").exists());
    }
}
