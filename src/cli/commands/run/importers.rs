//! `vitrine run --importers-of`: creates a Run for each importer of a Repo, and follows the Runs concurrently.

use std::{future::ready, pin::pin};

use anyhow::{Result, ensure};
use futures::{FutureExt, StreamExt};
use kube::ResourceExt;

use super::{
    flags::RunArgs,
    follow::{self, RunResult},
    manifest_source::ManifestSource,
    progress::MultiRunProgress,
};
use crate::{
    api::{Phase, Run, RunStatus},
    cli::{
        import_graph::NamespaceGraph,
        k8s::{Cluster, format_error_chain},
        output::{self, format_count, print_note},
        runtime::listen_for_signals,
    },
    util::{Name, text::escape},
};

struct ImporterRun<'a> {
    run: &'a Run,
    result: Result<RunResult>,
}

/// Returns the importers of `target` that are not being deleted. If `source` is a RunTemplate, its `repoRef` and
/// `repoSelector` filter the importers, as they do for the Runs that the operator triggers.
pub async fn select_importers(cluster: &Cluster, target: &Name, source: &ManifestSource) -> Result<Vec<Name>> {
    let graph = NamespaceGraph::from_cluster(cluster).await?;
    graph.get_repo(target)?;
    let template_predicate =
        source.as_run_template().map(|template| template.spec.build_repo_predicate()).transpose()?;

    let mut importers: Vec<_> =
        graph.index.iter_importers(target).filter_map(|name| graph.repos.get_key_value(name)).collect();
    importers.retain(|(_, repo)| repo.metadata.deletion_timestamp.is_none());
    let importer_count = importers.len();
    ensure!(importer_count > 0, "nothing imports {target} in namespace {}", cluster.namespace);

    if let Some(is_selected) = template_predicate {
        importers.retain(|(_, repo)| is_selected(repo));
    }
    ensure!(
        !importers.is_empty(),
        "the RunTemplate's repoRef and repoSelector match none of the {}",
        format_count(importer_count, "importer")
    );
    Ok(importers.into_iter().map(|(name, _)| name.clone()).collect())
}

/// Creates and follows `runs`, and prints a table of the results.
/// Returns the exit code of a signal, if one was received. Otherwise returns 0 if all Runs succeeded, and else 1.
pub async fn follow_all(cluster: &Cluster, runs: &[Run], args: &RunArgs, source: &ManifestSource) -> Result<u8> {
    let template_limit = source.as_run_template().map(|template| template.spec.get_max_concurrent());
    let max_concurrent = args.cluster.max_concurrent.map(usize::from).or(template_limit).unwrap_or(runs.len());

    // Each Run in progress handles a signal itself. This listener only prevents the creation of the queued Runs.
    let mut signal = pin!(listen_for_signals()?);
    let mut signal_exit_code = None;
    let mut poll_signal = || {
        if signal_exit_code.is_none() {
            signal_exit_code = signal.as_mut().now_or_never();
        }
        signal_exit_code
    };

    let progress = MultiRunProgress::default();
    let mut importer_runs: Vec<_> = futures::stream::iter(runs)
        .take_while(|_| ready(poll_signal().is_none()))
        .map(async |run| ImporterRun {
            run,
            result: follow::create_and_follow(cluster, run, args, Some(&progress)).await,
        })
        .buffer_unordered(max_concurrent)
        .collect()
        .await;
    let interrupted_exit_code = poll_signal();
    drop(progress);

    importer_runs.sort_by_key(|importer_run| &importer_run.run.spec.repo_ref.name);
    let rows = importer_runs.iter().map(ImporterRun::format_row);
    output::write_stdout(output::format_table(["REPO", "RUN", "RESULT", "PULL REQUEST"], rows))?;

    let succeeded_count = importer_runs.iter().filter(|importer_run| importer_run.has_succeeded()).count();
    print_note(format_args!("{succeeded_count} of {} succeeded", format_count(runs.len(), "Run")));
    Ok(interrupted_exit_code.unwrap_or(u8::from(succeeded_count < runs.len())))
}

impl ImporterRun<'_> {
    fn has_succeeded(&self) -> bool {
        self.result.as_ref().is_ok_and(|result| result.status.phase == Phase::Succeeded)
    }

    fn format_row(&self) -> [String; 4] {
        let repo = self.run.spec.repo_ref.name.to_string();
        let name = self.run.name_any();

        match &self.result {
            Ok(RunResult { status, .. }) => {
                let url = status.pull_request.as_ref().map_or_default(|pull_request| escape(&pull_request.url));
                [repo, name, format_outcome(status), url]
            }
            Err(error) => [repo, name, format!("error: {}", format_error_chain(error)), String::new()],
        }
    }
}

fn format_outcome(status: &RunStatus) -> String {
    match (&status.failure, status.exit_code) {
        (_, Some(exit_code @ 1..)) => format!("{} (exit code {exit_code})", status.phase),
        (Some(failure), _) if status.phase != Phase::Succeeded => format!("{} ({})", status.phase, failure.reason),
        _ => status.phase.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Reason;

    fn build_failed_status(reason: Reason, exit_code: Option<i32>) -> RunStatus {
        RunStatus {
            phase: Phase::Failed,
            failure: Some(reason.with_message("failed")),
            exit_code,
            ..Default::default()
        }
    }

    #[test]
    fn outcome_prefers_nonzero_exit_code() {
        assert_eq!(format_outcome(&build_failed_status(Reason::WorkloadFailed, Some(3))), "Failed (exit code 3)");
    }

    #[test]
    fn outcome_without_exit_code_shows_reason() {
        assert_eq!(format_outcome(&build_failed_status(Reason::Evicted, None)), "Failed (Evicted)");
    }
}
