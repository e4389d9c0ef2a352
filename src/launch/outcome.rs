//! The result of a launch, and the error that combines the failures of all its Repos.

use super::request::LaunchRequest;
use crate::{
    api::{ImportStatus, PathFilter, WorkStatus},
    error::{Failure, FailureSubject},
    util::{Name, text},
};

const MAX_IMPORT_MESSAGE_BYTES: usize = 1000;

#[derive(Clone, Debug)]
pub struct LaunchResult {
    pub work: WorkStatus,
    pub imports: Vec<ImportStatus>,
    /// The estimated size of the run directory on disk.
    pub disk_bytes: u64,
}

#[derive(Clone, Debug)]
pub struct LaunchError {
    /// The combined failure, whose message names every Repo that failed.
    pub failure: Failure,
    /// No import has a `commit`. Each import that failed has a `reason` and a `message`.
    pub imports: Vec<ImportStatus>,
}

impl From<Failure> for LaunchError {
    fn from(failure: Failure) -> Self {
        Self { failure, imports: Vec::new() }
    }
}

pub(super) struct ImportOutcome<'a> {
    pub name: &'a Name,
    pub result: Result<(), Failure>,
}

/// Fails if there is a `work_failure` or any of `imports` failed. The error then has a status for each of `imports`.
pub(super) fn check_outcomes(
    request: &LaunchRequest,
    work_failure: Option<&Failure>,
    imports: &[ImportOutcome],
) -> Result<(), LaunchError> {
    let mut failures = Vec::new();
    if let Some(failure) = work_failure {
        failures.push(failure.clone().with_subject(FailureSubject::Repo(request.repo.clone())));
    }
    for import in imports {
        if let Err(failure) = &import.result {
            failures.push(failure.clone().with_subject(FailureSubject::Import(import.name.clone())));
        }
    }
    let Some(failure) = Failure::join(&failures) else { return Ok(()) };

    let imports = imports.iter().map(|import| build_blocked_import_status(request, import)).collect();
    Err(LaunchError { failure, imports })
}

fn build_blocked_import_status(request: &LaunchRequest, import: &ImportOutcome) -> ImportStatus {
    let mut status = build_unresolved_import_status(request, import.name);
    if let Err(failure) = &import.result {
        status.reason = Some(failure.reason);
        status.message = Some(text::truncate(failure.message.clone(), MAX_IMPORT_MESSAGE_BYTES));
    }
    status
}

/// Returns a status that has only the import's name and path.
pub(super) fn build_unresolved_import_status(request: &LaunchRequest, name: &Name) -> ImportStatus {
    ImportStatus {
        name: name.clone(),
        path: request.run_dir.get_snapshot_dir(name).display().to_string(),
        repo_uid: None,
        branch: None,
        commit: None,
        launch_commit: None,
        refresh_commits: Vec::new(),
        offered_commit: None,
        url: None,
        history: false,
        lfs: false,
        paths: PathFilter::default(),
        missing_paths: Vec::new(),
        git_host: None,
        reason: None,
        message: None,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{error::Reason, run_dir::RunDir};

    fn parse_name(name: &str) -> Name {
        name.parse().unwrap()
    }

    /// Checks a launch of the Repo `app`, in which the import `docs` succeeds and the import `lib` has `lib_result`.
    fn check_launch(work_failure: Option<&Failure>, lib_result: Result<(), Failure>) -> Result<(), LaunchError> {
        let [app, docs, lib] = ["app", "docs", "lib"].map(parse_name);
        let request = LaunchRequest {
            repo: &app,
            expected_imports: &[],
            cached_targets: None,
            run_dir: &RunDir::from_root("/run".into()),
            size_limit_bytes: None,
            node_cache_may_have_trees: false,
            timeout: Duration::from_secs(60),
        };
        let imports = [ImportOutcome { name: &docs, result: Ok(()) }, ImportOutcome { name: &lib, result: lib_result }];
        check_outcomes(&request, work_failure, &imports)
    }

    #[test]
    fn launch_without_failures_succeeds() {
        assert!(check_launch(None, Ok(())).is_ok());
    }

    #[test]
    fn only_failed_import_gets_reason() {
        let error = check_launch(None, Err(Reason::TargetNotFound.with_message("missing"))).unwrap_err();

        let reasons: Vec<_> = error.imports.iter().map(|import| import.reason).collect();
        assert_eq!(reasons, [None, Some(Reason::TargetNotFound)]);
    }

    #[test]
    fn work_failure_has_repo_as_subject() {
        let error = check_launch(Some(&Reason::RefNotFound.with_message("missing")), Ok(())).unwrap_err();
        assert_eq!(error.failure.subject, Some(FailureSubject::Repo(parse_name("app"))));
    }
}
