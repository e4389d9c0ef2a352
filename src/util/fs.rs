//! Replaces files atomically, and removes directory trees.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::parallel::{get_writer_thread_count, map_parallel};

/// The maximum number of directories that are queued for other threads. Each further directory is removed recursively
/// by the thread that finds it.
const MAX_QUEUED_DIRECTORIES: usize = 2048;

/// Replaces `path` with `content`, so that a reader sees either the old or the new file. The temporary file is `path`
/// with the extension `next`, so only one writer may write `path` at a time.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    replace_atomically(path, &path.with_extension("next"), |temporary_path| fs::write(temporary_path, content))
}

/// Calls `create_file(temporary_path)`, and renames that file to `path`. Removes the temporary file on failure.
/// The data is not flushed to disk unless `create_file` flushes it.
pub fn replace_atomically(
    path: &Path,
    temporary_path: &Path,
    create_file: impl FnOnce(&Path) -> io::Result<()>,
) -> io::Result<()> {
    let result = create_file(temporary_path).and_then(|()| fs::rename(temporary_path, path));
    if result.is_err() {
        let _ = fs::remove_file(temporary_path);
    }
    result
}

/// Like [`replace_atomically`], with a uniquely named temporary file in the directory of `path`, so that writers may
/// run concurrently. The umask applies to `mode`.
pub fn replace_via_unique_file<E: From<io::Error>>(
    path: &Path,
    mode: u32,
    write_content: impl FnOnce(&mut fs::File) -> Result<(), E>,
) -> Result<(), E> {
    let directory = path.parent().unwrap_or(path);
    let mut temporary_file =
        tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(directory)?;
    write_content(temporary_file.as_file_mut())?;
    temporary_file.persist(path).map_err(io::Error::from)?;
    Ok(())
}

/// Removes the file or directory tree at `path` in parallel, including read-only directories. Succeeds if `path` does
/// not exist. Symbolic links are not followed, and memory use does not grow with the size of the tree.
pub fn remove_all(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(error) => return Err(error),
        Ok(metadata) if !metadata.is_dir() => return fs::remove_file(path),
        Ok(_) => {}
    }

    // Traverse breadth-first, so that the threads work on separate directories whatever the shape of the tree.
    let thread_count = get_writer_thread_count();
    let directory_count = AtomicUsize::new(0);
    let mut levels = vec![vec![path.to_owned()]];
    while let Some(level) = levels.last().filter(|level| !level.is_empty()) {
        let results = map_parallel(thread_count, level, |directory| clear_directory(directory, &directory_count));
        let subdirectories = results.into_iter().collect::<io::Result<Vec<_>>>()?;
        levels.push(subdirectories.concat());
    }

    for level in levels.iter().rev() {
        map_parallel(thread_count, level, fs::remove_dir).into_iter().collect::<io::Result<()>>()?;
    }
    Ok(())
}

/// Removes the entries of `directory`, except the subdirectories that it returns for the next level.
/// `directory_count` counts the directories that all threads have found.
fn clear_directory(directory: &Path, directory_count: &AtomicUsize) -> io::Result<Vec<PathBuf>> {
    // This fails on another user's directory, which may still be writable.
    let _ = fs::set_permissions(directory, Permissions::from_mode(0o700));
    let directory_handle = fs::File::open(directory)?;

    let mut queued_directories = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if !entry.file_type()?.is_dir() {
            rustix::fs::unlinkat(&directory_handle, entry.file_name(), rustix::fs::AtFlags::empty())?;
        } else if directory_count.fetch_add(1, Relaxed) < MAX_QUEUED_DIRECTORIES {
            queued_directories.push(entry.path());
        } else {
            clear_directory(&entry.path(), directory_count)?;
            fs::remove_dir(entry.path())?;
        }
    }
    Ok(queued_directories)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn write_atomically_replaces_file_and_leaves_no_temporary_file() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("file");
        fs::write(&path, "old").unwrap();

        write_atomically(&path, b"new").unwrap();

        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
    }

    #[test]
    fn failed_replace_keeps_old_file_and_removes_temporary_file() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("file");
        fs::write(&path, "old").unwrap();

        let result = replace_atomically(&path, &root.path().join("next"), |temporary_path| {
            fs::write(temporary_path, "partial")?;
            Err(io::ErrorKind::StorageFull.into())
        });

        assert_eq!(result.unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
    }

    #[test]
    fn remove_all_succeeds_for_missing_path() {
        let root = tempfile::tempdir().unwrap();

        remove_all(&root.path().join("missing")).unwrap();
    }

    #[test]
    fn remove_all_removes_read_only_directories() {
        let root = tempfile::tempdir().unwrap();
        let tree = root.path().join("tree");
        fs::create_dir_all(tree.join("a/b")).unwrap();
        fs::write(tree.join("a/b/file"), "").unwrap();
        fs::set_permissions(tree.join("a/b"), Permissions::from_mode(0o555)).unwrap();

        remove_all(&tree).unwrap();

        assert!(!tree.exists());
    }

    #[test]
    fn remove_all_does_not_follow_symbolic_links() {
        let link_target = tempfile::tempdir().unwrap();
        fs::write(link_target.path().join("file"), "").unwrap();
        let tree = tempfile::tempdir().unwrap();
        symlink(link_target.path(), tree.path().join("link")).unwrap();

        remove_all(tree.path()).unwrap();

        assert!(!tree.path().exists());
        assert!(link_target.path().join("file").exists());
    }

    #[test]
    fn clear_directory_recurses_when_queue_is_full() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("a/b")).unwrap();

        let queued_directories = clear_directory(root.path(), &AtomicUsize::new(MAX_QUEUED_DIRECTORIES)).unwrap();

        assert!(queued_directories.is_empty());
        assert!(!root.path().join("a").exists());
    }
}
