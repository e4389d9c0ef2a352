//! Reads a RunTemplate's [`ObservedState`] from the cache, the Repo probes and the API server.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::{
    controller_state::ControllerState,
    observed_state::{ObservedRun, ObservedState, TargetState},
};
use crate::{
    api::{ObservedRevision, Phase, Repo, Run, RunTemplate},
    error::{Failure, FailureSubject, Reason},
    k8s::{get_namespace, lenient::MaybeInvalid},
    operator::{
        cache::ClusterCache,
        client,
        context::Operator,
        controllers::repo::{self, ProbeResult},
    },
    util::Name,
};

/// With this many importers, a template's status stays below etcd's object size limit.
const MAX_IMPORTERS: usize = 3000;

/// Observes the watched Repo and its importers. [`observe_runs`] adds the Runs.
pub async fn observe_repos(
    template: &RunTemplate,
    cluster_cache: &ClusterCache,
    repo_state: &repo::ControllerState,
) -> ObservedState {
    let importers = match select_importers(template, cluster_cache) {
        Ok(importers) => importers,
        Err(failure) => return ObservedState::new(TargetState::Failed(failure), BTreeSet::new()),
    };
    let Some(target_name) = template.spec.get_watched_repo() else {
        return ObservedState::new(TargetState::Unwatched, BTreeSet::new());
    };

    let target = match observe_target(template, target_name, cluster_cache, repo_state).await {
        Ok(target) => target,
        Err(failure) => TargetState::Failed(failure.with_subject(FailureSubject::Repo(target_name.clone()))),
    };
    ObservedState::new(target, importers)
}

/// Adds the Runs that the status lists as unfinished to `observed`.
pub async fn observe_runs(
    template: &RunTemplate,
    cluster_cache: &ClusterCache,
    state: &ControllerState,
    observed: &mut ObservedState,
) -> Result<(), kube::Error> {
    let target_name = template.spec.when_changed.as_ref().map(|target| &target.name);
    let progress = state.get_progress(template);

    for (_, triggered_run) in template.iter_last_runs().filter(|(_, run)| !run.is_finished()) {
        let name = &triggered_run.name;
        let is_creation_recorded = triggered_run.phase.is_some();

        if let Some(run) = cluster_cache.runs.get(get_namespace(template), name) {
            if !is_creation_recorded {
                progress.lock().created_runs.insert(name.clone());
            }
            observed.runs.insert(name.clone(), ObservedRun::from_run(&run, target_name));
            continue;
        }

        // A Run that is not known to be created needs no read: if it exists, its creation fails with a conflict.
        if !is_creation_recorded && !progress.lock().created_runs.contains(name) {
            continue;
        }

        // The cache may be stale: read from the API server before treating a Run as deleted.
        let run_api = cluster_cache.operator.get_namespaced_api::<Run>(template);
        let observed_run = match client::get_maybe_invalid(&run_api, name).await? {
            Some(MaybeInvalid::Valid(run)) => ObservedRun::from_run(&run, target_name),
            Some(MaybeInvalid::Invalid(run)) => {
                ObservedRun { phase: Phase::Refused, reason: Some(run.reason), is_blocked_individually: false }
            }
            None => {
                observed.deleted_runs.insert(name.clone());
                continue;
            }
        };
        observed.runs.insert(name.clone(), observed_run);
    }
    Ok(())
}

/// Returns the selected importers of the watched Repo. Fails for an invalid `repoSelector` even if no Repo is watched.
fn select_importers(template: &RunTemplate, cluster_cache: &ClusterCache) -> Result<BTreeSet<Name>, Failure> {
    let namespace = get_namespace(template);
    let is_selected = template.spec.build_repo_predicate()?;
    let Some(target_name) = template.spec.get_watched_repo() else { return Ok(BTreeSet::new()) };

    let mut importers: BTreeSet<_> =
        cluster_cache.read_index(namespace, |index| index.import_graph.iter_importers(target_name).cloned().collect());
    importers.retain(|importer| cluster_cache.repos.get(namespace, importer).is_some_and(|repo| is_selected(&repo)));

    if importers.len() > MAX_IMPORTERS {
        return Err(Reason::LimitExceeded.with_message(format!(
            "the template selects {} importers of {target_name}, which exceeds the limit of {MAX_IMPORTERS}; divide \
             them among several templates with repoSelector",
            importers.len()
        )));
    }
    Ok(importers)
}

/// Reads the target's revision from its Repo probe, so that any number of templates share one ref listing.
async fn observe_target(
    template: &RunTemplate,
    target_name: &Name,
    cluster_cache: &ClusterCache,
    repo_state: &repo::ControllerState,
) -> Result<TargetState, Failure> {
    let operator = &cluster_cache.operator;
    let Some(repo) = cluster_cache.repos.get(get_namespace(template), target_name) else {
        return Err(
            Reason::TargetNotFound.with_message("the Repo does not exist; create it, or change spec.whenChanged")
        );
    };
    let Some(ProbeResult { request_time, tip }) = repo_state.get_probe_result(operator, &repo) else {
        return Ok(TargetState::Pending);
    };

    let mut revision = ObservedRevision {
        repo_uid: repo.uid().unwrap_or_default(),
        url: repo.spec.url.clone(),
        commit: tip?.commit,
        paths: repo.spec.get_path_filter(),
        content: None,
        time: request_time,
    };
    let last_seen = template.status.as_ref().and_then(|status| status.last_seen.as_ref());
    let previous = last_seen.filter(|previous| previous.repo_uid == revision.repo_uid && previous.url == revision.url);

    match previous {
        // The probe may predate the template. With that result as the baseline, an earlier push would trigger Runs.
        None => {
            revision.time = Timestamp::now();
            let remote = operator.resolve_remote(&repo).await?;
            revision.commit = operator.mirrors.query_default_tip(&remote).await?.commit;
        }
        // The status has a newer result than this probe, for example from another leader.
        Some(previous) if request_time < previous.time => {
            revision.time = previous.time;
            revision.commit = previous.commit;
        }
        Some(_) => {}
    }

    revision.content = match previous {
        Some(previous) if previous.commit == revision.commit && previous.paths == revision.paths => {
            previous.content.clone()
        }
        _ => compute_content_id(operator, &repo, &revision).await?,
    };
    Ok(TargetState::Observed(revision))
}

/// Returns the ID of the tree that `snapshot.paths` selects, or `None` if there is no commit or no path filter.
async fn compute_content_id(
    operator: &Operator,
    repo: &Repo,
    revision: &ObservedRevision,
) -> Result<Option<String>, Failure> {
    let Some(commit) = revision.commit else { return Ok(None) };
    if revision.paths.is_unrestricted() {
        return Ok(None);
    }

    let remote = operator.resolve_remote(repo).await?;
    let tree_id = operator.mirrors.compute_filtered_tree_id(&remote, commit, revision.paths.clone()).await?;
    Ok(Some(tree_id))
}
