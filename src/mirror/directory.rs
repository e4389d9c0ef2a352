//! The layout of one mirror's directory, and the `flock` on that directory.
//!
//! Each user of a mirror holds a shared lock. Garbage collection needs the exclusive lock to evict the mirror.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::Path,
    time::SystemTime,
};

use super::{lfs::cache::LfsCache, store::Store};
use crate::snapshot::SnapshotCache;

pub struct MirrorLayout {
    pub history_store: Store,
    pub tips_store: Store,
    pub snapshot_cache: SnapshotCache,
    pub lfs_cache: LfsCache,
}

impl MirrorLayout {
    pub fn new(mirror_dir: &Path) -> Self {
        Self {
            history_store: Store { dir: mirror_dir.join("history") },
            tips_store: Store { dir: mirror_dir.join("tips") },
            snapshot_cache: SnapshotCache::new(&mirror_dir.join("streams")),
            lfs_cache: LfsCache { dir: mirror_dir.join("lfs") },
        }
    }
}

/// Creates `mirror_dir` if needed, takes a shared lock on it, and sets its mtime to record the use.
pub fn create_and_lock_shared(mirror_dir: &Path) -> io::Result<File> {
    loop {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(mirror_dir)?;
        let lock = match File::open(mirror_dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            result => result?,
        };
        lock.lock_shared()?;

        // Garbage collection may have evicted the directory between the open and the lock.
        let locked_inode = lock.metadata()?.ino();
        if fs::metadata(mirror_dir).is_ok_and(|metadata| metadata.ino() == locked_inode) {
            // This fails if another UID owns the directory. The mtime affects only the eviction order.
            let _ = lock.set_modified(SystemTime::now());
            return Ok(lock);
        }
    }
}

/// Takes the exclusive lock on `mirror_dir`. Returns `None` if the mirror is in use or cannot be opened.
pub fn try_lock_exclusive(mirror_dir: &Path) -> Option<File> {
    let lock = File::open(mirror_dir).ok()?;
    lock.try_lock().ok()?;
    Some(lock)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exclusive_lock_succeeds_on_unused_mirror() {
        let dir = tempfile::tempdir().unwrap();
        assert!(try_lock_exclusive(dir.path()).is_some());
    }

    #[test]
    fn exclusive_lock_fails_while_shared_lock_is_held() {
        let dir = tempfile::tempdir().unwrap();
        let _lock = create_and_lock_shared(dir.path()).unwrap();

        assert!(try_lock_exclusive(dir.path()).is_none());
    }
}
