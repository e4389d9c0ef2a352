//! Timeouts, size limits and trust settings for connections to remotes, as set by the administrator.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use super::host_filter::HostFilter;
use crate::error::{Failure, Reason};

#[derive(Clone, Debug)]
pub struct Settings {
    /// The maximum size of one fetch or push.
    pub max_fetch_bytes: u64,
    /// The maximum number of packs that one namespace downloads from one host concurrently. Ref listings do not count.
    pub max_concurrent_fetches: u64,
    /// The maximum time without data from a remote. It does not apply while the remote builds a pack or checks a push.
    pub idle_timeout: Duration,
    /// The maximum total time of one ref listing or one transfer.
    pub fetch_timeout: Duration,
    /// A PEM bundle of CA certificates that all Repos trust.
    pub ca_file: Option<PathBuf>,
    /// SSH host keys that all Repos trust.
    pub known_hosts_file: Option<PathBuf>,
    /// The directory for temporary files that buffer incoming and outgoing packs.
    pub spool_dir: PathBuf,
    /// The memory limit of this process and its children together.
    pub memory_limit_bytes: Option<u64>,
    /// Set in the operator. The host runner has no filter, and can reach every host that its user can.
    pub host_filter: Option<HostFilter>,
}

impl Settings {
    /// Fails in the operator, where a Repo with a local path could read the operator's own files.
    pub(super) fn check_local_path_allowed(&self) -> Result<(), Failure> {
        if self.host_filter.is_some() {
            return Err(Reason::RemoteNotAllowed.with_message("a local path works on the host runner only"));
        }

        Ok(())
    }
}

/// Returns the contents of `path`, or an empty string if `path` is `None`. The file is read on every call, so that a
/// change takes effect without a restart.
pub(super) fn read_optional_file(path: Option<&Path>) -> io::Result<String> {
    let Some(path) = path else { return Ok(String::new()) };
    fs::read_to_string(path).map_err(|error| io::Error::other(format!("could not read {}: {error}", path.display())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::test_fixtures::create_settings;

    #[test]
    fn local_path_is_rejected_with_host_filter() {
        let settings = Settings { host_filter: Some(HostFilter::default()), ..create_settings() };
        assert_eq!(settings.check_local_path_allowed().unwrap_err().reason, Reason::RemoteNotAllowed);
    }

    #[test]
    fn read_optional_file_without_path_returns_empty_string() {
        assert_eq!(read_optional_file(None).unwrap(), "");
    }

    #[test]
    fn read_optional_file_names_missing_path_in_error() {
        let directory = tempfile::tempdir().unwrap();
        let error = read_optional_file(Some(&directory.path().join("missing.pem"))).unwrap_err();

        assert!(error.to_string().contains("missing.pem"), "{error}");
    }
}
