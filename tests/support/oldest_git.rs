//! Provides git 2.39, the oldest version that docs/git.md supports in a workload.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::installed_tools::get_dev_cache_directory;

const VERSION_PREFIX: &str = "git version 2.39.";

/// A temporary directory that contains only a symlink to git 2.39.
pub struct OldestGit(TempDir);

impl OldestGit {
    /// Uses `/usr/bin/git` if it is version 2.39, and otherwise the git that `hack/install-tools test` installs.
    pub fn locate() -> Self {
        let candidates = [PathBuf::from("/usr/bin/git"), get_dev_cache_directory().join("oldest-git/bin/git")];
        let Some(program) = candidates.iter().find(|program| has_oldest_version(program)) else {
            panic!("none of {candidates:?} is git 2.39; run `hack/install-tools test`");
        };

        let directory = TempDir::new().unwrap();
        std::os::unix::fs::symlink(program, directory.path().join("git")).unwrap();
        Self(directory)
    }

    /// Returns a value for `PATH` in which git 2.39 precedes the directories of `search_path`.
    pub fn prepend_to_path(&self, search_path: &str) -> String {
        format!("{}:{search_path}", self.0.path().display())
    }
}

fn has_oldest_version(program: &Path) -> bool {
    let result = Command::new(program).arg("version").output();
    result.is_ok_and(|output| output.stdout.starts_with(VERSION_PREFIX.as_bytes()))
}
