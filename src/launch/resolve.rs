//! The launch: checks a Repo's grants, resolves the Repo and its imports concurrently, and then confirms the grants.

use std::collections::BTreeSet;

use futures::future::{OptionFuture, join, join_all};
use tokio::time::{Instant, timeout_at};

use super::{
    limits::{DiskUsage, check_import_count, check_total_size},
    object_reader::ObjectReader,
    outcome::{ImportOutcome, LaunchError, LaunchResult, check_outcomes},
    repo_resolver::{RepoResolver, ResolvedRepo, get_work_repo},
    request::{LaunchRequest, WorkRequest},
};
use crate::{
    api::{ImportStatus, WorkStatus},
    error::{Failure, FailureSubject, Reason},
    mirror::MirrorManager,
    policy::import_graph::{ImportCheck, TargetState},
    util::Name,
};

/// Resolves a Run's own Repo and its imports to commits.
pub async fn launch_run(
    object_reader: &impl ObjectReader,
    mirrors: &MirrorManager,
    request: &LaunchRequest<'_>,
    work: &WorkRequest<'_>,
) -> Result<LaunchResult, LaunchError> {
    let launcher = Launcher::new(object_reader, mirrors, request, Some(work));
    let ResolvedLaunch { work, imports, disk_bytes } = launcher.resolve_launch().await?;

    let work = work.expect("a launch with a WorkRequest has a WorkStatus");
    Ok(LaunchResult { work, imports, disk_bytes })
}

/// Resolves only the imports, for a pod that does not belong to a Run. The Repo must list `service_account`.
pub async fn launch_imports(
    object_reader: &impl ObjectReader,
    mirrors: &MirrorManager,
    request: &LaunchRequest<'_>,
    service_account: &str,
) -> Result<Vec<ImportStatus>, Failure> {
    // Check first, so that an unauthorized pod learns nothing about the imports.
    check_service_account(object_reader, request.repo, service_account).await?;

    let launcher = Launcher::new(object_reader, mirrors, request, None);
    let launch = launcher.resolve_launch().await.map_err(|error| error.failure)?;

    // Check again, because the Repo may have changed while the remotes were fetched.
    check_service_account(object_reader, request.repo, service_account).await?;
    Ok(launch.imports)
}

async fn check_service_account(
    object_reader: &impl ObjectReader,
    repo_name: &Name,
    service_account: &str,
) -> Result<(), Failure> {
    let repo = get_work_repo(object_reader, repo_name).await?;
    if repo.spec.service_accounts.iter().any(|name| &**name == service_account) {
        return Ok(());
    }
    Err(Reason::AccessDenied.with_message(format!(
        "Repo {repo_name} does not list service account {service_account}; add it to the Repo's spec.serviceAccounts"
    )))
}

struct Launcher<'a, R> {
    object_reader: &'a R,
    mirrors: &'a MirrorManager,
    request: &'a LaunchRequest<'a>,
    /// `None` for a pod that does not belong to a Run.
    work: Option<&'a WorkRequest<'a>>,
    deadline: Instant,
}

struct ResolvedLaunch {
    /// `Some` if the launch has a [`WorkRequest`].
    work: Option<WorkStatus>,
    imports: Vec<ImportStatus>,
    disk_bytes: u64,
}

impl<'a, R: ObjectReader> Launcher<'a, R> {
    fn new(
        object_reader: &'a R,
        mirrors: &'a MirrorManager,
        request: &'a LaunchRequest<'a>,
        work: Option<&'a WorkRequest<'a>>,
    ) -> Self {
        Self { object_reader, mirrors, request, work, deadline: Instant::now() + request.timeout }
    }

    /// Resolves all Repos, and starts again until the import targets are the same before and after.
    async fn resolve_launch(&self) -> Result<ResolvedLaunch, LaunchError> {
        let request = self.request;
        let mut targets = match &request.cached_targets {
            Some(cached_targets) => cached_targets.clone(),
            None => self.object_reader.get_import_set(request.repo).await?.into_keys().collect(),
        };

        loop {
            let result = self.resolve_targets(&targets).await;

            // The cache may have been stale, or a RepoImport may have been created or deleted during the fetches.
            let import_set = self.object_reader.get_import_set(request.repo).await?;
            if !import_set.keys().eq(&targets) {
                targets = import_set.into_keys().collect();
                continue;
            }

            let mut launch = result?;
            for import in &mut launch.imports {
                // History is served by the relay, which only a Run has.
                import.history = self.work.is_some() && import_set[&import.name].has_history;
            }
            check_history_grants(request, &launch.imports)?;
            return Ok(launch);
        }
    }

    /// Resolves `targets`, and the Run's own Repo if there is a [`WorkRequest`].
    async fn resolve_targets(&self, targets: &BTreeSet<Name>) -> Result<ResolvedLaunch, LaunchError> {
        let request = self.request;
        check_import_count(request.repo, targets.len(), self.mirrors.settings().max_imports)?;
        check_expected_imports(request, targets)?;

        let work_future = OptionFuture::from(self.work.map(|_| self.resolve_repo_with_deadline(request.repo)));
        let imports_future = join_all(targets.iter().map(|name| self.resolve_repo_with_deadline(name)));
        let (work_result, import_results) = join(work_future, imports_future).await;

        let work_result = work_result.transpose();
        let import_outcomes: Vec<_> = targets
            .iter()
            .zip(&import_results)
            .map(|(name, result)| ImportOutcome { name, result: result.as_ref().map(drop).map_err(Clone::clone) })
            .collect();
        check_outcomes(request, work_result.as_ref().err(), &import_outcomes)?;

        let work_repo = work_result?;
        let import_repos = import_results.into_iter().collect::<Result<Vec<_>, _>>()?;
        let usages = list_disk_usages(work_repo.as_ref(), &import_repos);
        let disk_bytes = check_total_size(usages, request.size_limit_bytes)?;

        Ok(ResolvedLaunch {
            work: work_repo.map(|repo| repo.into_work_status(request)),
            imports: import_repos.into_iter().map(|repo| repo.into_import_status(request)).collect(),
            disk_bytes,
        })
    }

    async fn resolve_repo_with_deadline(&self, name: &Name) -> Result<ResolvedRepo, Failure> {
        match timeout_at(self.deadline, self.resolve_repo(name)).await {
            Ok(result) => result,
            Err(_) => Err(self.build_timeout_failure()),
        }
    }

    async fn resolve_repo(&self, name: &Name) -> Result<ResolvedRepo, Failure> {
        let quotas = &self.mirrors.remote_context().quotas;
        let _permit = quotas.resolving_repos.acquire(&self.object_reader.namespace().into(), 1).await;

        // The futures are boxed, so that their state takes no memory while the launch waits for a permit.
        let resolver = RepoResolver { object_reader: self.object_reader, mirrors: self.mirrors, request: self.request };
        match self.work {
            Some(work) if name == self.request.repo => Box::pin(resolver.resolve_work_repo(work)).await,
            _ => Box::pin(resolver.resolve_import(name)).await,
        }
    }

    fn build_timeout_failure(&self) -> Failure {
        let is_queued = self.mirrors.remote_context().quotas.has_waiters(&self.object_reader.namespace().into());
        let message = if is_queued {
            "the launch timed out while this namespace's fetches were queued behind its slow fetches"
        } else {
            "the launch timed out while waiting for the remote"
        };
        Reason::RemoteTimeout.with_message(message)
    }
}

/// Fails if any of `request.expected_imports` is not among the granted `targets`.
fn check_expected_imports(request: &LaunchRequest, targets: &BTreeSet<Name>) -> Result<(), LaunchError> {
    let repo = request.repo;
    let missing_targets: BTreeSet<_> =
        request.expected_imports.iter().filter(|name| !targets.contains(*name)).collect();

    let mut outcomes = Vec::new();
    for name in missing_targets {
        let message =
            format!("it is in expectImports but no RepoImport grants it; run `vitrine import add {repo} {name}`");
        outcomes.push(ImportOutcome { name, result: Err(Reason::ImportNotGranted.with_message(message)) });
    }
    check_outcomes(request, None, &outcomes)
}

/// Fails if an import grants the history of a target that sets `snapshot.paths`, since history contains every path.
fn check_history_grants(request: &LaunchRequest, imports: &[ImportStatus]) -> Result<(), LaunchError> {
    let mut outcomes = Vec::new();
    for ImportStatus { name, history, paths, .. } in imports {
        let target_state =
            if paths.is_unrestricted() { TargetState::Unrestricted } else { TargetState::PathRestricted };
        let check = ImportCheck {
            importer: request.repo,
            target: name,
            has_history: *history,
            importer_exists: true,
            target_state,
        };
        if let Err(failure) = check.validate() {
            outcomes.push(ImportOutcome { name, result: Err(failure) });
        }
    }
    check_outcomes(request, None, &outcomes)
}

fn list_disk_usages(work_repo: Option<&ResolvedRepo>, import_repos: &[ResolvedRepo]) -> Vec<DiskUsage> {
    let mut usages = Vec::new();
    if let Some(repo) = work_repo {
        usages.push(DiskUsage { subject: FailureSubject::Repo(repo.name.clone()), bytes: repo.disk_bytes });
    }
    for repo in import_repos {
        usages.push(DiskUsage { subject: FailureSubject::Import(repo.name.clone()), bytes: repo.disk_bytes });
    }
    usages
}
