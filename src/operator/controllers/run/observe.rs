//! Reads a Run's [`ObservedState`]: its Job, its pods, and the Kubernetes Events that explain a stalled start.

use std::sync::Arc;

use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::{ResourceExt, api::ListParams};

use super::{event_cache::WarningEventCache, input::ObservedState, pod_status::PodView, volume_names::RUN_VOLUME};
use crate::{
    api::{Phase, RUN_LABEL, Run},
    k8s::{NamespacedObject, get_namespace, lenient::MaybeInvalid},
    operator::{
        cache::ClusterCache,
        client,
        context::{Operator, get_current_time},
    },
};

/// Events are not listed for a Job or pod younger than this, so that a normal start needs no list request.
const EVENT_CHECK_DELAY_SECONDS: i64 = 2;

/// Reads the Job and pods of `run` from the cache, and lists Events if the pod's creation or mount is delayed.
pub async fn observe_cached(
    run: &Run,
    cluster_cache: &ClusterCache,
    event_cache: &WarningEventCache,
) -> Result<ObservedState, kube::Error> {
    let operator = &cluster_cache.operator;
    let namespace = get_namespace(run);
    let name = run.name_any();

    let mut observed = cluster_cache.read_index(namespace, |index| ObservedState {
        job: cluster_cache.jobs.get(namespace, &name),
        pods: index.pods_by_run.get(&name).filter_map(|pod_name| cluster_cache.pods.get(namespace, pod_name)).collect(),
        import_targets: index.import_graph.iter_imports(&run.spec.repo_ref.name).cloned().collect(),
        pod_creation_error: None,
        mount_error: None,
        min_unpushed_ttl: operator.config.min_unpushed_ttl,
    });

    let is_awaiting_pod = run.get_phase() == Phase::Starting && observed.pods.is_empty();
    if is_awaiting_pod
        && let Some(job) = observed.job.as_deref()
        && should_check_events(job)
    {
        observed.pod_creation_error = event_cache.list_messages(operator, job, "FailedCreate").await?.pop();
    }

    if let Some(pod) = observed.pods.iter().find(|pod| is_mount_delayed(run, pod)) {
        let messages = event_cache.list_messages(operator, &**pod, "FailedMount").await?;
        let run_volume_fragment = format!("SetUp failed for volume \"{RUN_VOLUME}\"");
        observed.mount_error = messages.into_iter().rfind(|message| message.contains(&run_volume_fragment));
    }
    Ok(observed)
}

/// Replaces the Job and pods in `observed` with those from the API server.
pub async fn observe_live(operator: &Operator, run: &Run, observed: &mut ObservedState) -> Result<(), kube::Error> {
    let name = run.name_any();

    observed.job = match client::get_maybe_invalid(&operator.get_namespaced_api::<Job>(run), &name).await? {
        Some(MaybeInvalid::Valid(job)) => Some(Arc::new(job)),
        Some(MaybeInvalid::Invalid(_)) | None => None,
    };

    let params = ListParams::default().labels(&format!("{RUN_LABEL}={name}"));
    let pods = client::list_compact(&operator.get_namespaced_api::<Pod>(run), &params).await?;
    observed.pods = pods.into_iter().map(Arc::new).collect();
    Ok(())
}

fn is_mount_delayed(run: &Run, pod: &Pod) -> bool {
    should_check_events(pod) && PodView::new(&run.spec.template, pod).is_awaiting_mount()
}

fn should_check_events(object: &impl NamespacedObject) -> bool {
    let Some(creation_time) = object.creation_timestamp() else { return false };
    get_current_time().duration_since(creation_time.0).as_secs() >= EVENT_CHECK_DELAY_SECONDS
}
