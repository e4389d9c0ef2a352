//! Deletes a RunTemplate's oldest finished Runs beyond `spec.keepRuns`.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::{
    api::{Run, RunTemplate},
    k8s::get_namespace,
    operator::{cache::ClusterCache, client, context::get_current_time},
};

/// A finished Run beyond `spec.keepRuns`.
struct PrunableRun {
    run: Arc<Run>,
    /// How much longer the Run must be retained because of its unpushed work.
    remaining_retention: Duration,
}

/// Deletes the Runs beyond `spec.keepRuns`, and returns the time until the next retained Run can be deleted.
pub async fn prune_finished_runs(
    template: &RunTemplate,
    cluster_cache: &ClusterCache,
) -> Result<Option<Duration>, kube::Error> {
    let operator = &cluster_cache.operator;
    let namespace = get_namespace(template);

    let runs = cluster_cache.read_index(namespace, |index| {
        let run_names = index.runs_by_template.get(&template.name_any());
        run_names.filter_map(|name| cluster_cache.runs.get(namespace, name)).collect()
    });
    let history_limit = template.spec.get_run_history_limit();
    let prunable_runs = list_prunable_runs(runs, history_limit, operator.config.min_unpushed_ttl, get_current_time());

    let mut remaining_retentions = Vec::new();
    for PrunableRun { run, remaining_retention } in prunable_runs {
        if !remaining_retention.is_zero() {
            remaining_retentions.push(remaining_retention);
        } else if !template.is_awaiting_run_result(&run) {
            client::delete_object(&operator.client, &*run).await?;
        }
    }
    Ok(remaining_retentions.into_iter().min())
}

/// Returns the finished `runs` except the `history_limit` most recently finished.
fn list_prunable_runs(
    runs: Vec<Arc<Run>>,
    history_limit: usize,
    min_unpushed_ttl: Duration,
    now: Timestamp,
) -> Vec<PrunableRun> {
    let mut finished_runs: Vec<_> = runs
        .into_iter()
        .filter(|run| run.get_phase().is_finished() && run.metadata.deletion_timestamp.is_none())
        .filter_map(|run| Some((run.status.as_ref()?.finish_time?, run)))
        .collect();
    finished_runs.sort_by_key(|(finish_time, run)| Reverse((*finish_time, run.creation_timestamp())));

    let mut prunable_runs = Vec::new();
    for (finish_time, run) in finished_runs.into_iter().skip(history_limit) {
        let is_retained = run.status.as_ref().is_some_and(|status| run.spec.is_retained(status));
        let time_since_finish = now.duration_since(finish_time).try_into().unwrap_or_default();
        let remaining_retention =
            if is_retained { min_unpushed_ttl.saturating_sub(time_since_finish) } else { Duration::ZERO };
        prunable_runs.push(PrunableRun { run, remaining_retention });
    }
    prunable_runs
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::api::{Phase, RunStatus, UnpushedWork};

    const MIN_UNPUSHED_TTL: Duration = Duration::from_secs(100);

    fn make_succeeded_run(name: &str, finish_second: i64) -> Run {
        let mut run = Run::new(name, from_value(json!({"repoRef": {"name": "app"}, "template": {}})).unwrap());
        run.status = Some(RunStatus {
            phase: Phase::Succeeded,
            start_time: Some(Timestamp::UNIX_EPOCH),
            finish_time: Some(Timestamp::from_second(finish_second).unwrap()),
            ..RunStatus::default()
        });
        run
    }

    fn list_prunable_at_second_40(runs: Vec<Run>, history_limit: usize) -> Vec<PrunableRun> {
        let runs = runs.into_iter().map(Arc::new).collect();
        list_prunable_runs(runs, history_limit, MIN_UNPUSHED_TTL, Timestamp::from_second(40).unwrap())
    }

    #[test]
    fn most_recently_finished_runs_are_not_prunable() {
        let runs =
            vec![make_succeeded_run("second", 20), make_succeeded_run("third", 30), make_succeeded_run("first", 10)];

        let names: Vec<_> =
            list_prunable_at_second_40(runs, 1).iter().map(|prunable| prunable.run.name_any()).collect();
        assert_eq!(names, ["second", "first"]);
    }

    #[test]
    fn unfinished_run_is_not_prunable() {
        let mut run = make_succeeded_run("run", 10);
        run.status.as_mut().unwrap().phase = Phase::Suspended;

        assert!(list_prunable_at_second_40(vec![run], 0).is_empty());
    }

    #[test]
    fn run_with_unpushed_commit_is_retained_for_min_unpushed_ttl() {
        let mut run = make_succeeded_run("run", 10);
        run.status.as_mut().unwrap().unpushed_work = Some(UnpushedWork { commits: 1, ..UnpushedWork::default() });

        assert_eq!(list_prunable_at_second_40(vec![run], 0)[0].remaining_retention, Duration::from_secs(70));
    }
}
