//! The mirror settings of the operator or the host runner.

use std::{path::PathBuf, time::Duration};

use crate::{remote, snapshot::SnapshotLimits};

#[derive(Clone, Debug)]
pub struct Settings {
    /// The directory that has one subdirectory for each mirror.
    pub cache_dir: PathBuf,
    /// The size to which garbage collection shrinks `cache_dir`.
    pub max_cache_bytes: u64,
    pub gc_interval: Duration,
    pub snapshot_limits: SnapshotLimits,
    /// The maximum number of imports of one Repo.
    pub max_imports: usize,
    pub remotes: remote::Settings,
}
