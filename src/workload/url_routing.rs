//! Finds the Run in which a git helper was started, and maps a remote URL to one of the Run's Repos.

use std::{env, path::Path};

use crate::{
    api::build_history_not_granted_failure,
    error::{Failure, Reason},
    git::url_alias::{HELPER_PREFIX, NormalizedUrl, SCHEME_RULES},
    run_dir::{RunDir, RunState, UrlMatch, iter_repo_urls},
    util::Name,
};

pub enum Route {
    OwnRepo,
    Import(Name),
    /// The URL matches none of the Run's Repos.
    External,
}

/// Returns the directory of the Run in which git or git-lfs was started. Some tools clear the environment, so the
/// location of the clone and the pod's mounts are used as fallbacks.
pub fn find_current_run_dir() -> Result<RunDir, Failure> {
    RunDir::from_env()
        .or_else(find_run_dir_of_current_repository)
        .or_else(RunDir::from_pod_mounts)
        .ok_or_else(|| Reason::NotInRun.with_message("this remote works only inside a Run"))
}

fn find_run_dir_of_current_repository() -> Option<RunDir> {
    let git_dir = env::var_os("GIT_DIR").unwrap_or(".".into());
    find_enclosing_run_dir(Path::new(&git_dir))
}

/// Returns the nearest ancestor of `path`, or `path` itself, that has a tools directory.
fn find_enclosing_run_dir(path: &Path) -> Option<RunDir> {
    let path = path.canonicalize().ok()?;
    path.ancestors().map(|root| RunDir::from_root(root.into())).find(|run_dir| run_dir.get_tools_dir().exists())
}

/// Reverses the Run's rewriting of `url`. Git leaves `vitrine::` on a rewritten URL if the remote also names the helper.
pub fn restore_url(url: &str) -> String {
    let url = url.trim_start_matches(HELPER_PREFIX);

    match SCHEME_RULES.iter().find(|(_, replacement)| url.starts_with(replacement)) {
        Some((prefix, replacement)) => url.replacen(replacement, prefix, 1),
        None => url.into(),
    }
}

/// Maps the URL of a remote that git-lfs has been configured to relay. The remote helper has already decided whether
/// letter case matters for it.
pub fn resolve_route(run_dir: &RunDir, url: &str) -> Result<Route, Failure> {
    let state = run_dir.require_state()?;
    let url = restore_url(url);

    match (match_route(&state, &url)?, find_case_variant(&state, &url)) {
        (Route::External, Some(granted_url)) => match_route(&state, granted_url),
        (route, _) => Ok(route),
    }
}

/// Returns the URL of one of the Run's Repos that names the repository at `url`, if the server ignores letter case.
pub fn find_case_variant<'a>(state: &'a RunState, url: &str) -> Option<&'a str> {
    let url = NormalizedUrl::parse(url)?;
    let is_variant =
        |repo_url: &&str| NormalizedUrl::parse(repo_url).is_some_and(|other| other.is_equivalent_ignoring_case(&url));

    iter_repo_urls(state).find(is_variant)
}

/// Maps `url` to a Repo. Fails for an import whose history is not granted, which the operator would refuse too.
pub fn match_route(state: &RunState, url: &str) -> Result<Route, Failure> {
    match state.match_url(url) {
        UrlMatch::WorkRepo => Ok(Route::OwnRepo),
        UrlMatch::Import(import) if import.history => Ok(Route::Import(import.name.clone())),
        UrlMatch::Import(import) => Err(build_history_not_granted_failure(&state.work.repo, &import.name)),
        UrlMatch::External => Ok(Route::External),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn restore_url_reverses_rewriting() {
        for url in ["vitrine::vitrine::https://example.com/app", "HTTPS://example.com/app"] {
            assert_eq!(restore_url(url), "https://example.com/app");
        }
    }

    #[test]
    fn run_dir_is_found_from_work_dir() {
        let temp_dir = tempfile::tempdir().unwrap();
        let run_dir = RunDir::from_root(temp_dir.path().canonicalize().unwrap());
        fs::create_dir_all(run_dir.get_tools_dir()).unwrap();
        fs::create_dir_all(run_dir.get_work_dir()).unwrap();

        assert_eq!(find_enclosing_run_dir(&run_dir.get_work_dir()), Some(run_dir));
    }
}
