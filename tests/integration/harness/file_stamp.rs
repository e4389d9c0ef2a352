//! Detects writes to a directory tree, by comparing inode numbers and change times.

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// The metadata that changes whenever a file is written or replaced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileStamp {
    pub inode: u64,
    ctime_seconds: i64,
    ctime_nanoseconds: i64,
}

/// Keyed by relative path. The key of the root directory is the empty path.
pub type FileStamps = BTreeMap<PathBuf, FileStamp>;

/// Returns the stamps of `directory` and of every entry below it.
pub fn read_file_stamps(directory: &Path) -> FileStamps {
    let mut stamps = FileStamps::new();
    for entry in walkdir::WalkDir::new(directory) {
        let entry = entry.unwrap();
        let metadata = entry.metadata().unwrap();
        let stamp = FileStamp {
            inode: metadata.ino(),
            ctime_seconds: metadata.ctime(),
            ctime_nanoseconds: metadata.ctime_nsec(),
        };
        stamps.insert(entry.path().strip_prefix(directory).unwrap().to_owned(), stamp);
    }
    stamps
}
