//! The flags for remotes, limits and the mirror cache, which the operator and the host runner share.

use std::{path::PathBuf, time::Duration};

use clap::{Args, FromArgMatches, value_parser};

use super::value_parsers::{parse_positive_integer, parse_size};
use crate::{mirror, remote, snapshot::SnapshotLimits};

pub const MIRROR_HEADING: &str = "Remotes and limits";

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = MIRROR_HEADING)]
pub struct MirrorArgs {
    /// Additional PEM CA certificates to trust for all remotes
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// SSH host keys to trust for all remotes
    #[arg(long, value_name = "FILE")]
    known_hosts_file: Option<PathBuf>,
    /// Idle timeout of a connection to a remote
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = parse_positive_integer)]
    remote_timeout: u64,
    /// Total timeout of a fetch or push
    #[arg(long, value_name = "SECONDS", default_value_t = 1800, value_parser = parse_positive_integer)]
    fetch_timeout: u64,
    /// Maximum size of a fetch or push
    #[arg(long, value_name = "SIZE", default_value = "16Gi", value_parser = parse_size)]
    max_fetch_bytes: u64,
    /// Maximum size of a snapshot
    #[arg(long, value_name = "SIZE", default_value = SnapshotLimits::DEFAULT_MAX_BYTES, value_parser = parse_size)]
    max_snapshot_bytes: u64,
    /// Maximum files and directories per snapshot
    #[arg(
        long,
        value_name = "N",
        default_value_t = SnapshotLimits::default().max_files,
        value_parser = parse_positive_integer
    )]
    max_snapshot_files: u64,
    /// Maximum directory depth of a snapshot
    #[arg(long, value_name = "N", default_value_t = SnapshotLimits::default().max_depth)]
    #[arg(value_parser = value_parser!(u64).range(1..=1000))]
    max_snapshot_depth: u64,
    /// Maximum number of imports per Repo
    #[arg(long, value_name = "N", default_value_t = 64)]
    max_imports: u16,
    /// Maximum concurrent pack downloads per git host
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u16).range(1..))]
    max_fetches: u16,
    /// Total memory limit for Vitrine and its git subprocesses
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<u64>,
    /// Size above which mirrors are evicted
    #[arg(long, value_name = "SIZE", default_value = "20Gi", value_parser = parse_size)]
    cache_budget: u64,
    /// Interval of mirror repacking and eviction
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    maintenance_interval: u32,
}

impl MirrorArgs {
    /// Returns the values that apply when no flag is given.
    pub fn from_defaults() -> Result<Self, clap::Error> {
        let command = Self::augment_args(clap::Command::new("vitrine"));
        Self::from_arg_matches(&command.try_get_matches_from(["vitrine"])?)
    }

    pub fn into_settings(self, cache_dir: PathBuf) -> mirror::Settings {
        mirror::Settings {
            max_cache_bytes: self.cache_budget,
            gc_interval: Duration::from_secs(self.maintenance_interval.into()),
            snapshot_limits: SnapshotLimits {
                max_files: self.max_snapshot_files,
                max_bytes: self.max_snapshot_bytes,
                max_depth: self.max_snapshot_depth,
            },
            max_imports: self.max_imports.into(),
            remotes: remote::Settings {
                max_fetch_bytes: self.max_fetch_bytes,
                max_concurrent_fetches: self.max_fetches.into(),
                idle_timeout: Duration::from_secs(self.remote_timeout),
                fetch_timeout: Duration::from_secs(self.fetch_timeout),
                ca_file: self.ca_file,
                known_hosts_file: self.known_hosts_file,
                spool_dir: cache_dir.clone(),
                memory_limit_bytes: self.memory_limit,
                host_filter: None,
            },
            cache_dir,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn from_defaults_applies_flag_defaults() {
        let settings = MirrorArgs::from_defaults().unwrap().into_settings("/cache".into());

        assert_eq!(settings.max_cache_bytes, 20 << 30);
        assert_eq!(settings.remotes.idle_timeout, Duration::from_secs(30));
        assert_eq!(settings.remotes.fetch_timeout, Duration::from_secs(1800));
    }
}
