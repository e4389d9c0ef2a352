//! Creates the files, directories and symlinks of a stream below a root directory. All unpack threads share one writer.
//!
//! The writer does not validate paths: the caller must do so first.

use std::{
    fs::File,
    io::{self, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::FileExt,
    },
    time::SystemTime,
};

use gix::bstr::ByteSlice;
use parking_lot::Mutex;
use rustix::fs::{self as sys, AtFlags, Mode, OFlags};

use super::{
    format::{Entry, EntryType, build_corrupt_stream_failure},
    omitted_paths::OmittedPaths,
    paths::split_path,
    write_mode::{READ_ONLY_DIRECTORY_MODE, WriteMode},
};
use crate::{
    error::{Failure, Reason, RetryPolicy},
    git::LfsPointer,
    util::text,
};

const ATTRIBUTES_FILE: &[u8] = b".gitattributes";
/// If a `.gitattributes` file contains one of these words, git may convert files on checkout.
const CONVERSION_KEYWORDS: [&str; 3] = ["crlf", "ident", "working-tree-encoding"];

#[derive(Debug, Default)]
pub struct UnpackResult {
    pub omitted_paths: OmittedPaths,
    /// True if a `.gitattributes` file may make git convert files on checkout.
    pub has_checkout_filters: bool,
}

/// An open file whose chunks are written by several threads.
pub struct LargeFile {
    path: Vec<u8>,
    file: File,
}

pub struct TreeWriter<'a> {
    root: BorrowedFd<'a>,
    write_mode: WriteMode,
    /// If set, the modification time of every file.
    mtime: Option<SystemTime>,
    result: Mutex<UnpackResult>,
    /// Receives the path of each `Removed` entry, followed by a NUL.
    removal_log: Mutex<&'a mut (dyn Write + Send)>,
}

impl<'a> TreeWriter<'a> {
    pub fn new(
        root: BorrowedFd<'a>,
        write_mode: WriteMode,
        mtime: Option<SystemTime>,
        removal_log: &'a mut (dyn Write + Send),
    ) -> Self {
        Self { root, write_mode, mtime, result: Mutex::default(), removal_log: Mutex::new(removal_log) }
    }

    pub fn write_mode(&self) -> WriteMode {
        self.write_mode
    }

    pub fn into_result(self) -> UnpackResult {
        self.result.into_inner()
    }

    pub fn create_directory(&self, path: &[u8]) -> Result<(), Failure> {
        let mode = Mode::from_raw_mode(self.write_mode.get_directory_mode());
        sys::mkdirat(self.root, path, mode).map_err(|errno| build_write_failure(path, errno.into()))
    }

    pub fn make_directory_read_only(&self, path: &[u8]) -> io::Result<()> {
        Ok(sys::chmodat(self.root, path, Mode::from_raw_mode(READ_ONLY_DIRECTORY_MODE), AtFlags::empty())?)
    }

    pub fn create_large_file(&self, entry: &Entry) -> Result<LargeFile, Failure> {
        match self.create_file(self.root, entry.path, entry.kind) {
            Ok(file) => Ok(LargeFile { path: entry.path.into(), file }),
            Err(error) => Err(build_write_failure(entry.path, error)),
        }
    }

    pub fn write_chunk(&self, target: &LargeFile, offset: u64, chunk: &[u8]) -> Result<(), Failure> {
        let (_, name) = split_path(&target.path);
        if name == ATTRIBUTES_FILE {
            // No thread sees the whole content, so assume that it contains a conversion keyword.
            self.result.lock().has_checkout_filters = true;
        }

        // Any chunk can be the last to be written, so the mtime is set after each.
        let result = target.file.write_all_at(chunk, offset).and_then(|()| self.set_mtime(&target.file));
        result.map_err(|error| build_write_failure(&target.path, error))
    }

    /// Writes `entries`, whose contents are concatenated in `body`. Their directories must already exist.
    pub fn write_batch(&self, entries: &[Entry], mut body: &[u8]) -> Result<(), Failure> {
        let mut parent_cache = ParentDirectoryCache { root: self.root, cached: None };
        for entry in entries {
            let size = usize::try_from(entry.size).unwrap_or(usize::MAX);
            let Some(content) = body.split_off(..size) else {
                return Err(build_corrupt_stream_failure("a frame's body is shorter than the sum of its entry sizes"));
            };
            self.write_entry(entry, content, &mut parent_cache)
                .map_err(|error| build_write_failure(entry.path, error))?;
        }
        Ok(())
    }

    fn write_entry<'batch>(
        &self,
        entry: &Entry<'batch>,
        content: &[u8],
        parent_cache: &mut ParentDirectoryCache<'batch>,
    ) -> io::Result<()> {
        match entry.kind {
            EntryType::Directory => {}
            EntryType::Submodule => self.result.lock().omitted_paths.add_submodule(text::escape(entry.path)),
            EntryType::Removed => self.removal_log.lock().write_all(&[entry.path, &[0]].concat())?,
            EntryType::Symlink => sys::symlinkat(content, self.root, entry.path)?,
            EntryType::File | EntryType::Executable => self.write_file(entry, content, parent_cache)?,
        }
        Ok(())
    }

    fn write_file<'batch>(
        &self,
        entry: &Entry<'batch>,
        content: &[u8],
        parent_cache: &mut ParentDirectoryCache<'batch>,
    ) -> io::Result<()> {
        let (parent, name) = split_path(entry.path);
        let mut file = self.create_file(parent_cache.open_directory(parent)?, name, entry.kind)?;
        file.write_all(content)?;
        self.set_mtime(&file)?;

        if LfsPointer::is_pointer_file(content) {
            self.result.lock().omitted_paths.add_lfs_pointer(text::escape(entry.path));
        }
        if name == ATTRIBUTES_FILE && has_conversion_keyword(content) {
            self.result.lock().has_checkout_filters = true;
        }
        Ok(())
    }

    /// Creates `path` below `directory`. `O_EXCL` makes this fail if `path` exists, even as a symlink.
    fn create_file(&self, directory: BorrowedFd, path: &[u8], kind: EntryType) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = match kind {
            EntryType::Executable => self.write_mode.get_executable_mode(),
            _ => self.write_mode.get_file_mode(),
        };
        Ok(sys::openat(directory, path, flags, Mode::from_raw_mode(mode))?.into())
    }

    fn set_mtime(&self, file: &File) -> io::Result<()> {
        match self.mtime {
            Some(mtime) => file.set_modified(mtime),
            None => Ok(()),
        }
    }
}

/// Keeps the most recently used directory open, so that the kernel does not resolve the full path for each file.
struct ParentDirectoryCache<'a> {
    root: BorrowedFd<'a>,
    cached: Option<OpenDirectory<'a>>,
}

struct OpenDirectory<'a> {
    path: &'a [u8],
    descriptor: OwnedFd,
}

impl<'a> ParentDirectoryCache<'a> {
    fn open_directory(&mut self, path: &'a [u8]) -> io::Result<BorrowedFd<'_>> {
        if path.is_empty() {
            return Ok(self.root);
        }

        let directory = match self.cached.take() {
            Some(directory) if directory.path == path => directory,
            _ => {
                let descriptor = sys::openat(self.root, path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
                OpenDirectory { path, descriptor }
            }
        };
        let directory: &OpenDirectory = self.cached.insert(directory);
        Ok(directory.descriptor.as_fd())
    }
}

fn has_conversion_keyword(attributes: &[u8]) -> bool {
    CONVERSION_KEYWORDS.iter().any(|keyword| attributes.contains_str(keyword))
}

fn build_write_failure(path: &[u8], error: io::Error) -> Failure {
    let path = text::escape(path);
    if error.kind() == io::ErrorKind::AlreadyExists {
        let message =
            format!("`{path}` collides with another path in the tree; the file system may be case-insensitive");
        return Reason::InvalidTree.with_message(message).with_retry_policy(RetryPolicy::Stop);
    }
    Reason::StorageFailed.with_message(format!("could not write `{path}`: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn has_conversion_keyword_matches_crlf_but_not_lf() {
        assert!(has_conversion_keyword(b"*.bat text eol=crlf"));
        assert!(!has_conversion_keyword(b"*.sh text eol=lf"));
    }

    #[test]
    fn write_failure_for_existing_path_is_permanent_invalid_tree() {
        let failure = build_write_failure(b"a", io::ErrorKind::AlreadyExists.into());

        assert_eq!(failure.reason, Reason::InvalidTree);
        assert_eq!(failure.retry_policy, RetryPolicy::Stop);
    }

    #[test]
    fn write_failure_for_full_disk_is_storage_failed() {
        assert_eq!(build_write_failure(b"a", io::ErrorKind::StorageFull.into()).reason, Reason::StorageFailed);
    }
}
