//! Frees storage budget for commits and tracked files. Deletes the output (logs and untracked files) of a namespace's
//! finished Runs, oldest first.

use std::{sync::Arc, time::Duration};

use kube::{ResourceExt, runtime::events::EventType};

use crate::{
    api::Run,
    k8s::{self, get_namespace},
    operator::{
        context::Operator,
        controllers::run::{RunEvent, apply_events, get_output_bytes},
    },
};

/// The maximum wait for the Run cache to show the evictions.
const CACHE_SYNC_TIMEOUT: Duration = Duration::from_secs(1);
const CACHE_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Deletes output until `required_bytes` have been freed or no output is left. Each Run's status records the deletion.
pub async fn evict_output(operator: &Operator, namespace: &str, required_bytes: u64) {
    let mut candidates = list_runs_with_output(operator, namespace);
    candidates.sort_by_key(|run| run.status.as_ref().and_then(|status| status.finish_time));

    let mut evicted_uids = Vec::new();
    let mut freed_bytes = 0;
    for cached_run in candidates {
        if freed_bytes >= required_bytes {
            break;
        }
        match evict_run_output(operator, &cached_run).await {
            Ok(()) => {
                freed_bytes += get_output_bytes(&cached_run);
                evicted_uids.push(cached_run.uid());
            }
            Err(error) => {
                let error = k8s::describe_error(&error);
                tracing::warn!(namespace, run = cached_run.name_any(), error, "could not delete a Run's stored output");
            }
        }
    }

    let wait_for_cache = async {
        while list_runs_with_output(operator, namespace).iter().any(|run| evicted_uids.contains(&run.uid())) {
            tokio::time::sleep(CACHE_POLL_INTERVAL).await;
        }
    };
    let _ = tokio::time::timeout(CACHE_SYNC_TIMEOUT, wait_for_cache).await;
}

fn list_runs_with_output(operator: &Operator, namespace: &str) -> Vec<Arc<Run>> {
    let mut runs = operator.storage_usage.list_runs();
    runs.retain(|run| get_namespace(&**run) == namespace && get_output_bytes(run) > 0);
    runs
}

async fn evict_run_output(operator: &Operator, cached_run: &Run) -> Result<(), kube::Error> {
    // The write fails with a conflict if the cached Run is stale.
    let run = apply_events(operator, cached_run.clone(), &[RunEvent::OutputEvicted]).await?;
    operator.storage_usage.release(&run);

    let note = "the Run's stored log and untracked files were deleted, because the namespace's storage budget was \
                needed for another Run's commits and tracked files";
    operator.publish_event(&run, EventType::Warning, "OutputEvicted", note);
    Ok(())
}
