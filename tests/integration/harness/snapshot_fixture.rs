//! Builds and unpacks snapshot streams by calling the library directly, without a Run.

use std::{fs, io::Read, path::PathBuf};

use tempfile::TempDir;
use vitrine::{
    error::Failure,
    git::Commit,
    snapshot::{CachePolicy, ObjectDatabase, SnapshotCache, SnapshotKey, SnapshotLimits},
    util::fs::remove_all,
};

use crate::support::Upstream;

pub struct SnapshotFixture {
    pub upstream: Upstream,
    pub limits: SnapshotLimits,
    temp_dir: TempDir,
}

impl SnapshotFixture {
    pub fn new() -> Self {
        Self {
            upstream: Upstream::create_empty(),
            limits: SnapshotLimits::default(),
            temp_dir: TempDir::new().unwrap(),
        }
    }

    pub fn get_cache_dir(&self) -> PathBuf {
        self.temp_dir.path().join("cache")
    }

    /// Returns the stream that has every file of `commit`.
    pub fn build_full_stream(&self, commit: &str) -> Result<Vec<u8>, Failure> {
        self.build_stream(None, commit)
    }

    /// Returns the stream that updates a snapshot of `old_commit` to `new_commit`.
    pub fn build_update_stream(&self, old_commit: &str, new_commit: &str) -> Result<Vec<u8>, Failure> {
        self.build_stream(Some(old_commit.parse().unwrap()), new_commit)
    }

    fn build_stream(&self, from: Option<Commit>, to: &str) -> Result<Vec<u8>, Failure> {
        let key = SnapshotKey { from, to: Some(to.parse().unwrap()), lfs: false, paths: Default::default() };
        let cache = SnapshotCache::new(&self.get_cache_dir());
        let mut objects = ObjectDatabase::open(self.upstream.path())?;
        cache.prepare_stream(&mut objects, &key, &Default::default(), &self.limits, CachePolicy::Use)?;

        let mut stream = Vec::new();
        cache.open_stream(&key, &self.limits)?.unwrap().read_to_end(&mut stream)?;
        Ok(stream)
    }

    /// Creates the directory `name` in the temporary directory, replacing any existing one.
    pub fn create_empty_dir(&self, name: &str) -> PathBuf {
        let path = self.temp_dir.path().join(name);
        remove_all(&path).unwrap();
        fs::create_dir(&path).unwrap();
        path
    }
}
