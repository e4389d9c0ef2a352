//! Launches a Run: validates its pod template, resolves its Repo and imports to commits, and records them in the
//! status.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use kube::runtime::controller::Action;

use super::{
    backoff::{BackoffTracker, InputHash},
    input::RunEvent,
    job_creation::{count_launch_failure, create_job},
    status_writer::apply_event,
    template_validation,
    volume_mode::uses_node_cache,
};
use crate::{
    api::{Phase, Run},
    error::Failure,
    k8s::get_namespace,
    launch::{self, LaunchRequest, WorkRequest},
    operator::{
        cache::ClusterCache,
        client::{self, ApiObjectReader, FullObject},
    },
};

/// How often a launch in progress checks whether its inputs have changed.
const INPUT_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The facts that a launch needs from the pod template. The template itself is dropped before any remote is queried,
/// because it can be large.
struct TemplateSummary {
    uses_node_cache: bool,
    secret_names: Vec<String>,
}

/// Launches `run` within `timeout`, and creates its Job if the launch succeeds.
pub async fn launch_run(
    cluster_cache: &ClusterCache,
    backoff_tracker: &BackoffTracker,
    mut run: Run,
    timeout: Duration,
) -> Result<Action, kube::Error> {
    let operator = &cluster_cache.operator;
    let start_time = Instant::now();
    let input_hash = InputHash::from_run(cluster_cache, &run);
    let object_reader = operator.create_reader_for_object(&run);

    let Some(full_run) = client::get_full(&operator.client, &run).await? else { return Ok(Action::await_change()) };
    let template_summary = match validate_full_run(cluster_cache, &object_reader, full_run) {
        Ok(summary) => summary,
        Err(failure) => {
            apply_event(operator, run, &RunEvent::LaunchFailed(failure.into())).await?;
            return Ok(Action::await_change());
        }
    };

    operator.record_activity();
    let run_dir = operator.get_run_dir(&run);
    let spec = run.spec.clone();
    let cached_targets = cluster_cache.read_index(get_namespace(&run), |index| {
        index.import_graph.iter_imports(&spec.repo_ref.name).cloned().collect()
    });
    let launch_request = LaunchRequest {
        repo: &spec.repo_ref.name,
        expected_imports: &spec.expect_imports,
        cached_targets: Some(cached_targets),
        run_dir: &run_dir,
        size_limit_bytes: spec.get_size_limit_bytes(),
        node_cache_may_have_trees: template_summary.uses_node_cache,
        timeout,
    };
    let work_request = WorkRequest {
        reference: spec.get_work_ref(),
        base: spec.get_work_base(),
        pull_request: spec.get_pull_request_number(),
    };

    let mut launch_future = pin!(launch::launch_run(&object_reader, &operator.mirrors, &launch_request, &work_request));
    let mut result = loop {
        if let Ok(result) = tokio::time::timeout(INPUT_POLL_INTERVAL, &mut launch_future).await {
            break result;
        }
        // Restart the launch, so that an unresponsive remote does not delay a corrected URL or a deleted RepoImport.
        if InputHash::from_run(cluster_cache, &run) != input_hash {
            return Ok(Action::requeue(Duration::ZERO));
        }
        run = apply_event(operator, run, &RunEvent::Launching).await?;
    };

    // The first check relied on the cache. The launch has now read the Repos and their Secrets from the API server.
    if result.is_ok()
        && let Err(failure) = validate_secrets(cluster_cache, &object_reader, &run, &template_summary.secret_names)
    {
        result = Err(failure.into());
    }

    match result {
        Ok(launch_result) => {
            operator.metrics.resolve_seconds.observe(start_time.elapsed().as_secs_f64());
            let run = apply_event(operator, run, &RunEvent::Launched(launch_result)).await?;
            create_job(cluster_cache, backoff_tracker, run).await
        }
        // Keep the recorded failure, which is more informative than that of a retry interrupted by the start timeout.
        Err(_) if start_time.elapsed() >= timeout && run.get_phase() == Phase::Blocked => {
            Ok(Action::requeue(Duration::ZERO))
        }
        Err(error) => {
            count_launch_failure(operator, &error.failure);
            let backoff_delay = backoff_tracker.record_failure(&run, input_hash);
            apply_event(operator, run, &RunEvent::LaunchFailed(error)).await?;

            let remaining_time = timeout.saturating_sub(start_time.elapsed());
            Ok(Action::requeue(backoff_delay.min(remaining_time)))
        }
    }
}

/// Validates the pod template of `full_run`, and consumes `full_run` to release its memory.
fn validate_full_run(
    cluster_cache: &ClusterCache,
    object_reader: &ApiObjectReader,
    full_run: FullObject<Run>,
) -> Result<TemplateSummary, Failure> {
    let operator = &cluster_cache.operator;
    let run = &full_run.object;
    template_validation::validate_template(run, &operator.get_run_dir(run))?;

    let secret_names = template_validation::list_secret_names(run);
    validate_secrets(cluster_cache, object_reader, run, &secret_names)?;

    Ok(TemplateSummary { uses_node_cache: uses_node_cache(run, &operator.config.container_config), secret_names })
}

/// Fails if one of `secret_names` is the credential of a cached Repo, or was read by `object_reader` as a credential.
fn validate_secrets(
    cluster_cache: &ClusterCache,
    object_reader: &ApiObjectReader,
    run: &Run,
    secret_names: &[String],
) -> Result<(), Failure> {
    template_validation::validate_secrets(secret_names, |secret_name| {
        let cached_repo_name = cluster_cache
            .read_index(get_namespace(run), |index| index.repos_by_secret.get(secret_name).next().cloned());
        if let Some(repo_name) = cached_repo_name {
            return Some(format!("Repo {repo_name}"));
        }

        let was_read_by_launch = object_reader.accessed_secret_names.lock().contains(secret_name);
        was_read_by_launch.then(|| "one of its Repos".into())
    })
}
