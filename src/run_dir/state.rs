//! The schema of `run.json`, which describes the content of the run directory. The context file is rendered from it.
//!
//! A parked Run keeps this file across releases, so a new field needs a default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    api::{PathFilter, PushPolicy},
    error::Failure,
    git::{Commit, url_alias::is_same_repository},
    snapshot::OmittedPaths,
    util::Name,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunState {
    pub namespace: String,
    pub run: String,
    pub work: WorkTreeState,
    pub imports: Vec<ImportState>,
    /// True if the Run was resumed on an empty volume, and was set up again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub volume_lost: bool,
}

/// Describes the clone in `work/`, as of the setup.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkTreeState {
    pub repo: Name,
    pub path: String,
    pub branch: Option<String>,
    /// The commit that the setup checked out. `None` if the remote is empty.
    pub commit: Option<Commit>,
    pub push: Option<PushPolicy>,
    /// The cause for which `push` is `None`. It is absent in a file of release 0.2.0.
    #[serde(default, rename = "pushRefusal", skip_serializing_if = "Option::is_none")]
    pub push_refusal: Option<Failure>,
    #[serde(default)]
    pub url: Option<String>,
    /// The branch that `pull-base` merges. `None` stands for the remote's default branch.
    #[serde(default)]
    pub base: Option<String>,
    /// True if the setup wrote the content of Git LFS files instead of their pointers.
    #[serde(default)]
    pub lfs: bool,
    /// True if the Repo has a forge.
    #[serde(default)]
    pub forge: bool,
    /// The number of the pull request whose head the setup checked out.
    #[serde(default, rename = "pullRequest", skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<u64>,
    /// The submodules and Git LFS files whose content the setup did not write.
    #[serde(flatten)]
    pub omitted_paths: OmittedPaths,
    /// Maps the escaped path of a submodule in `omitted_paths` to its URL.
    #[serde(default, rename = "submoduleURLs", skip_serializing_if = "BTreeMap::is_empty")]
    pub submodule_urls: BTreeMap<String, String>,
}

/// Describes the snapshot in `imports/NAME`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImportState {
    pub name: Name,
    pub path: String,
    pub branch: Option<String>,
    /// The commit that the files match. `None` if the remote is empty, and while `refreshing` is set.
    pub commit: Option<Commit>,
    #[serde(default)]
    pub url: Option<String>,
    /// True if the workload's git may fetch from `url`.
    #[serde(default)]
    pub history: bool,
    /// The paths of the commit to which the snapshot is restricted.
    #[serde(default, skip_serializing_if = "PathFilter::is_unrestricted")]
    pub paths: PathFilter,
    /// The entries of `paths` that do not exist in the commit.
    #[serde(default, rename = "missingPaths", skip_serializing_if = "Vec::is_empty")]
    pub missing_paths: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refreshing: Option<RefreshProgress>,
    /// The failure of the last refresh, which left the snapshot unchanged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stale: Option<Failure>,
    /// The submodules and Git LFS files whose content is not in the snapshot.
    #[serde(flatten)]
    pub omitted_paths: OmittedPaths,
}

/// A refresh that is being applied. Until it completes, the snapshot has files from both commits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RefreshProgress {
    pub from: Option<Commit>,
    pub to: Option<Commit>,
}

/// Which of a Run's repositories a URL refers to.
pub enum UrlMatch<'a> {
    WorkRepo,
    Import(&'a ImportState),
    External,
}

impl RunState {
    pub fn match_url(&self, url: &str) -> UrlMatch<'_> {
        let matches_url =
            |repo_url: &Option<String>| repo_url.as_ref().is_some_and(|repo_url| is_same_repository(repo_url, url));
        if matches_url(&self.work.url) {
            return UrlMatch::WorkRepo;
        }

        // Several Repos can have the same URL. Prefer an import whose history may be fetched.
        let matching_imports = self.imports.iter().filter(|import| matches_url(&import.url));
        matching_imports.max_by_key(|import| import.history).map_or(UrlMatch::External, UrlMatch::Import)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run_dir::test_support::{build_import, build_run_state};

    #[test]
    fn match_url_recognizes_ssh_alias_of_work_repo() {
        assert!(matches!(build_run_state(vec![]).match_url("git@git.example:app"), UrlMatch::WorkRepo));
    }

    #[test]
    fn match_url_prefers_import_with_history() {
        let with_history = ImportState { history: true, ..build_import("lib") };
        let state = build_run_state(vec![with_history, build_import("lib")]);

        assert!(matches!(state.match_url("https://git.example/lib"), UrlMatch::Import(import) if import.history));
    }

    #[test]
    fn match_url_returns_external_for_unknown_repository() {
        let state = build_run_state(vec![build_import("lib")]);

        assert!(matches!(state.match_url("https://git.example/other"), UrlMatch::External));
    }
}
