//! The paths in a run directory, and the environment variables that pass them to the workload.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;

use super::state::RunState;
use crate::error::{Failure, Reason};

/// Makes Cargo fetch with the git CLI, because its built-in git library does not support remote helpers.
/// A workload that sets this variable keeps its own value.
pub const CARGO_GIT_CLI_ENV: (&str, &str) = ("CARGO_NET_GIT_FETCH_WITH_CLI", "true");
/// The executable name that git runs for `vitrine::` URLs.
pub const GIT_REMOTE_HELPER_NAME: &str = "git-remote-vitrine";
pub(super) const AGENTS_FILE: &str = "AGENTS.md";
pub(super) const CLAUDE_FILE: &str = "CLAUDE.md";
pub(super) const DIGEST_FILE: &str = "DIGEST.md";
pub(super) const STATE_FILE: &str = "run.json";

pub const RUN_DIR_ENV: &str = "VITRINE_RUN_DIR";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunDir {
    root: PathBuf,
}

impl RunDir {
    /// The subdirectory of the tools directory that the init container also mounts with `subPath`.
    pub const SUB_PATH_PROBE_DIR: &str = "probe";
    /// A regular file in the tools directory until the setup is complete. It makes a `subPath` mount below it fail.
    pub const START_GATE_FILE: &str = "gate";
    pub const GIT_CONFIG_FILE: &str = "gitconfig";
    /// The path of the `vitrine` binary in a run directory that the node cache has mounted.
    pub const CACHED_BINARY_PATH: &str = ".bin/vitrine";

    pub fn new(state_dir: &Path, namespace: &str, run_name: &str) -> Self {
        Self::from_root(state_dir.join(namespace).join(run_name))
    }

    pub fn from_root(root: PathBuf) -> Self {
        Self { root }
    }

    /// Returns the directory in `$VITRINE_RUN_DIR`, or `None` if this process is not in a Run.
    pub fn from_env() -> Option<Self> {
        std::env::var_os(RUN_DIR_ENV).map(|root| Self::from_root(root.into()))
    }

    /// Returns the directory whose tools volume is mounted in this container.
    pub fn from_pod_mounts() -> Option<Self> {
        let mount_table = fs::read_to_string("/proc/self/mounts").ok()?;
        find_root_in_mount_table(&mount_table).map(|root| Self::from_root(root.into()))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn get_git_config_path(&self) -> PathBuf {
        self.root.join(Self::GIT_CONFIG_FILE)
    }

    /// Returns the home directory for a pod whose user has none.
    pub fn get_home_dir(&self) -> PathBuf {
        self.root.join("home")
    }

    pub fn get_work_dir(&self) -> PathBuf {
        self.root.join("work")
    }

    pub fn get_imports_dir(&self) -> PathBuf {
        self.root.join("imports")
    }

    pub fn get_snapshot_dir(&self, import_name: &str) -> PathBuf {
        self.get_imports_dir().join(import_name)
    }

    /// Returns the directory of the binary and the socket. In a pod it is a separate volume, deleted with the pod.
    pub fn get_tools_dir(&self) -> PathBuf {
        self.root.join(".tools")
    }

    /// Returns the directory for the lock, staged updates and other internal files.
    pub(super) fn get_private_dir(&self) -> PathBuf {
        self.root.join(".state")
    }

    /// Returns the directory that exists only while the setup runs checkout filters for `work/`.
    pub fn get_filter_output_dir(&self) -> PathBuf {
        self.get_private_dir().join("converted")
    }

    /// Returns the names and values of the workload's `VITRINE_*` environment variables.
    pub fn build_env_vars(&self) -> [(&'static str, PathBuf); 3] {
        [
            (RUN_DIR_ENV, self.root.clone()),
            ("VITRINE_IMPORTS", self.get_imports_dir()),
            ("VITRINE_CONTEXT", self.root.join(AGENTS_FILE)),
        ]
    }

    /// Returns a value for `GIT_CONFIG_PARAMETERS`: `inherited`, then settings that make `work/` a safe directory and
    /// include the Run's git configuration.
    ///
    /// `GIT_CONFIG_COUNT` is not used, because the user may set it, and some tools drop variables named `*KEY*`.
    pub fn build_git_config_parameters(&self, inherited: Option<&str>) -> String {
        let safe_directory = quote_config_parameter("safe.directory", &self.get_work_dir());
        let include_path = quote_config_parameter("include.path", &self.get_git_config_path());
        let run_parameters = format!("{safe_directory} {include_path}");

        match inherited.unwrap_or_default() {
            "" => run_parameters,
            inherited if inherited.contains(&run_parameters) => inherited.into(),
            inherited => format!("{inherited} {run_parameters}"),
        }
    }

    /// Reads `run.json`. Returns `None` until the setup is complete.
    pub fn read_state(&self) -> io::Result<Option<RunState>> {
        read_json(&self.root.join(STATE_FILE))
    }

    /// Reads `run.json`. Fails until the setup is complete.
    pub fn require_state(&self) -> Result<RunState, Failure> {
        self.read_state()?.ok_or_else(|| {
            let root = self.root.display();
            Reason::SetupFailed.with_message(format!("the Run is not set up yet: {root} has no {STATE_FILE}"))
        })
    }
}

/// `mount_table` has the format of `/proc/self/mounts`, whose second field is the mount point.
fn find_root_in_mount_table(mount_table: &str) -> Option<&str> {
    mount_table.lines().find_map(|line| line.split(' ').nth(1)?.strip_suffix("/.tools"))
}

fn quote_config_parameter(key: &str, value: &Path) -> gix::bstr::BString {
    gix::quote::single(format!("{key}={}", value.display()).as_str().into())
}

/// Returns `None` if `path` does not exist.
pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(serde_json::from_slice(&bytes)?)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUN_PARAMETERS: &str = "'safe.directory=/run/work' 'include.path=/run/gitconfig'";

    fn build_parameters(inherited: Option<&str>) -> String {
        RunDir::from_root("/run".into()).build_git_config_parameters(inherited)
    }

    #[test]
    fn git_config_parameters_follow_inherited_value() {
        assert_eq!(build_parameters(Some("'a.b=c'")), format!("'a.b=c' {RUN_PARAMETERS}"));
    }

    #[test]
    fn git_config_parameters_are_not_repeated_if_inherited() {
        assert_eq!(build_parameters(Some(&build_parameters(None))), RUN_PARAMETERS);
    }

    #[test]
    fn root_is_parent_of_tools_mount_point() {
        let mount_table = "proc /proc proc rw 0 0\n/dev/sda1 /vitrine/.tools ext4 ro 0 0\n";

        assert_eq!(find_root_in_mount_table(mount_table), Some("/vitrine"));
    }

    #[test]
    fn require_state_fails_before_setup() {
        let root = tempfile::tempdir().unwrap();

        let failure = RunDir::from_root(root.path().into()).require_state().unwrap_err();

        assert_eq!(failure.reason, Reason::SetupFailed);
    }
}
