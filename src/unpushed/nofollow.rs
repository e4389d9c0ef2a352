//! File access below a directory that never follows a symbolic link.
//!
//! Each path component is opened with `openat` and `O_NOFOLLOW`, so a link that replaces a component at any moment
//! causes an error. gVisor has no `openat2`.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::OwnedFd,
    path::Path,
};

use gix::bstr::ByteSlice;
use rustix::{
    fs::{self as sys, AtFlags, FileType, Mode, OFlags, Stat},
    io::Errno,
};

use crate::snapshot::join_path;

const READ_FLAGS: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NOCTTY);

/// An open directory. Its methods take relative paths with `/` separators.
pub struct Directory(OwnedFd);

impl Directory {
    /// Opens a trusted `path`, which may contain links.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(sys::open(path, READ_FLAGS | OFlags::DIRECTORY, Mode::empty())?))
    }

    /// Opens the directory at `path`, or this directory again if `path` is empty.
    pub fn open_directory(&self, path: &[u8]) -> io::Result<Self> {
        let mut names = path.split_str("/").filter(|name| !name.is_empty());
        let mut directory = Self(self.open_entry(names.next().unwrap_or(b"."), OFlags::DIRECTORY)?);
        for name in names {
            directory = Self(directory.open_entry(name, OFlags::DIRECTORY)?);
        }
        Ok(directory)
    }

    /// Opens the regular file at `path`. Any other file type is an error.
    pub fn open_file(&self, path: &[u8]) -> io::Result<File> {
        if let Some((parent, name)) = path.rsplit_once_str("/") {
            return self.open_directory(parent)?.open_file(name);
        }
        // Without `O_NONBLOCK`, opening a FIFO blocks.
        let descriptor = self.open_entry(path, OFlags::NONBLOCK)?;
        if get_file_type(&sys::fstat(&descriptor)?) != FileType::RegularFile {
            return Err(io::Error::other("not a regular file"));
        }
        Ok(descriptor.into())
    }

    fn open_entry(&self, name: &[u8], flags: OFlags) -> io::Result<OwnedFd> {
        if name == b".." {
            return Err(io::Error::other("path contains `..`"));
        }
        Ok(sys::openat(&self.0, name, READ_FLAGS | OFlags::NOFOLLOW | flags, Mode::empty())?)
    }

    /// Reads the regular file at `path`. Fails with `FileTooLarge` if it exceeds `max_bytes`.
    pub fn read_file(&self, path: &[u8], max_bytes: u64) -> io::Result<Vec<u8>> {
        let file = self.open_file(path)?;
        let size = sys::fstat(&file)?.st_size.unsigned_abs();
        let create_size_error =
            || io::Error::new(io::ErrorKind::FileTooLarge, format!("larger than {max_bytes} bytes"));
        if size > max_bytes {
            return Err(create_size_error());
        }

        let mut content = Vec::with_capacity(size as usize + 1);
        file.take(max_bytes + 1).read_to_end(&mut content)?;
        // The file may have grown since `fstat`.
        if content.len() as u64 > max_bytes {
            return Err(create_size_error());
        }
        Ok(content)
    }

    /// Returns the target of the symbolic link `name` in this directory.
    pub fn read_link(&self, name: &[u8]) -> io::Result<Vec<u8>> {
        Ok(sys::readlinkat(&self.0, name, Vec::new())?.into_bytes())
    }

    /// Returns the stat data of `name` in this directory, or `None` if it does not exist.
    pub fn stat_entry(&self, name: &[u8]) -> io::Result<Option<Stat>> {
        match sys::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            result => Ok(Some(result?)),
        }
    }

    pub fn has_entry(&self, name: &[u8]) -> bool {
        matches!(self.stat_entry(name), Ok(Some(_)))
    }

    /// Iterates over the entry names, except `.` and `..`, in no defined order.
    pub fn iter_names(&self) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>>> {
        let names = sys::Dir::read_from(&self.0)?.map(|entry| Ok(entry?.file_name().to_bytes().to_vec()));
        Ok(names.filter(|name| !matches!(name.as_deref(), Ok(b"." | b".."))))
    }

    /// Returns the sorted entry names of the directory at `path`, or none if it does not exist.
    pub fn list_names(&self, path: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let read_names = || self.open_directory(path)?.iter_names()?.collect::<io::Result<Vec<_>>>();
        let mut names = match read_names() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            result => result?,
        };
        names.sort_unstable();
        Ok(names)
    }

    /// Returns the sorted paths of all non-directories at or below `path`.
    pub fn list_files(&self, path: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let mut files = Vec::new();
        let mut pending = vec![path.to_vec()];
        while let Some(path) = pending.pop() {
            match self.list_names(&path) {
                Ok(names) => pending.extend(names.iter().map(|name| join_path(&path, name))),
                Err(error) if is_wrong_type(&error) => files.push(path),
                Err(error) => return Err(error),
            }
        }
        files.sort_unstable();
        Ok(files)
    }
}

pub fn get_file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// Returns true if an open failed on a symbolic link, or on a file where a directory is required.
pub fn is_wrong_type(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOTDIR | Errno::LOOP))
}

/// A file timestamp with nanosecond precision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileTime {
    pub seconds: i64,
    pub nanoseconds: i64,
}

impl FileTime {
    pub fn from_mtime(stat: &Stat) -> Self {
        Self { seconds: stat.st_mtime, nanoseconds: stat.st_mtime_nsec as i64 }
    }

    pub fn from_ctime(stat: &Stat) -> Self {
        Self { seconds: stat.st_ctime, nanoseconds: stat.st_ctime_nsec as i64 }
    }
}

impl From<gix::index::entry::stat::Time> for FileTime {
    fn from(time: gix::index::entry::stat::Time) -> Self {
        Self { seconds: time.secs.into(), nanoseconds: time.nsecs.into() }
    }
}

/// The clone's root directory.
pub struct CloneRoot {
    pub directory: Directory,
    canonical_path: Vec<u8>,
}

impl CloneRoot {
    pub fn open(path: &Path) -> io::Result<Self> {
        let canonical_path = path.canonicalize()?.into_os_string().into_encoded_bytes();
        Ok(Self { directory: Directory::open(path)?, canonical_path })
    }

    /// Resolves `target` lexically against `base`. Both `base` and the result are relative to the root.
    /// Returns `None` if the result is outside the root.
    pub fn resolve_path(&self, base: &[u8], target: &[u8]) -> Option<Vec<u8>> {
        let absolute = match target {
            [b'/', ..] => target.to_vec(),
            _ => [&self.canonical_path, base, target].join(&b'/'),
        };

        let mut names = Vec::new();
        for name in absolute.split_str("/") {
            match name {
                b"" | b"." => {}
                b".." => _ = names.pop(),
                _ => names.push(name),
            }
        }

        let root_names: Vec<_> = self.canonical_path.split_str("/").filter(|name| !name.is_empty()).collect();
        Some(names.strip_prefix(root_names.as_slice())?.join(&b'/'))
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use tempfile::TempDir;

    use super::*;

    /// Creates `directory/file` with four bytes, and symlinks to both.
    fn create_root() -> (TempDir, CloneRoot) {
        let path = TempDir::new().unwrap();
        fs::create_dir(path.path().join("directory")).unwrap();
        fs::write(path.path().join("directory/file"), "text").unwrap();
        symlink("directory", path.path().join("directory-link")).unwrap();
        symlink("directory/file", path.path().join("file-link")).unwrap();

        let root = CloneRoot::open(path.path()).unwrap();
        (path, root)
    }

    #[test]
    fn open_file_rejects_symlink_in_any_component() {
        let (_path, root) = create_root();

        for path in ["file-link", "directory-link/file"] {
            assert!(is_wrong_type(&root.directory.open_file(path.as_bytes()).unwrap_err()), "{path}");
        }
    }

    #[test]
    fn read_file_enforces_max_bytes() {
        let (_path, root) = create_root();

        assert_eq!(root.directory.read_file(b"directory/file", 4).unwrap(), b"text");
        assert_eq!(root.directory.read_file(b"directory/file", 3).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
    }

    #[test]
    fn resolve_path_normalizes_target_inside_root() {
        let (_path, root) = create_root();

        assert_eq!(root.resolve_path(b"vendor/lib", b"../../.git/modules/lib").unwrap(), b".git/modules/lib");
    }

    #[test]
    fn resolve_path_returns_none_for_target_outside_root() {
        let (_path, root) = create_root();

        assert_eq!(root.resolve_path(b"vendor", b"../../other"), None);
    }
}
