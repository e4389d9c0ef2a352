//! Creates the PersistentVolumeClaim and the Job of a launched Run, and records the result in the Run's status.

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{LimitRange, PersistentVolumeClaim, ResourceQuota},
};
use kube::{Resource, ResourceExt, runtime::controller::Action};
use serde_json::Value;

use super::{
    backoff::{BackoffTracker, InputHash},
    input::RunEvent,
    job::{JobContext, build_claim, build_job},
    job_status::is_owned_by,
    status_writer::apply_event,
};
use crate::{
    api::Run,
    error::{Failure, Reason},
    operator::{
        cache::ClusterCache,
        client::{self, Compact},
        context::Operator,
    },
    util::text,
};

enum JobCreationError {
    /// The failure is recorded in the Run's status.
    Rejected(Failure),
    /// The error is returned from the reconciler, which is then retried.
    Api(kube::Error),
}

impl From<kube::Error> for JobCreationError {
    fn from(error: kube::Error) -> Self {
        Self::Api(error)
    }
}

pub async fn create_job(
    cluster_cache: &ClusterCache,
    backoff_tracker: &BackoffTracker,
    run: Run,
) -> Result<Action, kube::Error> {
    let operator = &cluster_cache.operator;
    let Some(mut full_run) = client::get_full(&operator.client, &run).await? else {
        return Ok(Action::await_change());
    };

    // The Job is built from the status that led to the decision to create it, and not from a newer status.
    full_run.object.status = run.status.clone();
    let result = create_claim_and_job(operator, &full_run.object).await;
    drop(full_run);

    match result {
        Ok(uid) => {
            apply_event(operator, run, &RunEvent::JobCreated { uid }).await?;
            Ok(Action::await_change())
        }
        Err(JobCreationError::Api(error)) => Err(error),
        Err(JobCreationError::Rejected(failure)) => {
            count_launch_failure(operator, &failure);
            let backoff_delay = backoff_tracker.record_failure(&run, InputHash::from_run(cluster_cache, &run));
            apply_event(operator, run, &RunEvent::JobCreationFailed(failure)).await?;
            Ok(Action::requeue(backoff_delay))
        }
    }
}

pub fn count_launch_failure(operator: &Operator, failure: &Failure) {
    operator.metrics.launch_failures.get_or_create(&[("reason", failure.reason.to_string())]).inc();
}

/// Returns the Job's UID.
async fn create_claim_and_job(operator: &Operator, run: &Run) -> Result<Option<String>, JobCreationError> {
    let context = JobContext {
        run_dir: &operator.get_run_dir(run),
        container_config: &operator.config.container_config,
        ca_pem: &operator.ca_pem,
        needs_cpu_limit: needs_cpu_limit(operator, run).await?,
        has_default_storage_limit: has_default_storage_limit(operator, run).await?,
    };
    let job = build_job(run, &context).map_err(JobCreationError::Rejected)?;

    if let Some(claim) = build_claim(run) {
        create_owned_object::<PersistentVolumeClaim>(operator, run, &claim).await?;
    }
    create_owned_object::<Job>(operator, run, &job).await
}

/// Returns true if a ResourceQuota on `limits.cpu` would reject the pod unless the injected containers have a CPU
/// limit.
///
/// Without such a quota, a limit would only slow down the setup.
async fn needs_cpu_limit(operator: &Operator, run: &Run) -> Result<bool, kube::Error> {
    // A template without CPU limits either violates the quota anyway, or gets a LimitRange's default, which then also
    // applies to the injected containers.
    let mut containers = run.spec.template["spec"]["containers"].as_array().into_iter().flatten();
    if containers.all(|container| container["resources"]["limits"]["cpu"].is_null()) {
        return Ok(false);
    }

    let quotas = client::list_compact(&operator.get_namespaced_api::<ResourceQuota>(run), &Default::default()).await?;
    let mut hard_limits = quotas.into_iter().filter_map(|quota| quota.spec?.hard);
    Ok(hard_limits.any(|limits| limits.contains_key("limits.cpu")))
}

/// Returns true if a LimitRange in the namespace of `run` sets a default limit on ephemeral storage.
async fn has_default_storage_limit(operator: &Operator, run: &Run) -> Result<bool, kube::Error> {
    let ranges = client::list_compact(&operator.get_namespaced_api::<LimitRange>(run), &Default::default()).await?;
    let range_items = ranges.into_iter().filter_map(|range| range.spec).flat_map(|spec| spec.limits);
    let mut default_limits = range_items.filter_map(|item| item.default);
    Ok(default_limits.any(|limits| limits.contains_key("ephemeral-storage")))
}

/// Creates `manifest` and returns its UID. An existing object with the same name is reused only if `run` owns it.
async fn create_owned_object<K: Compact>(
    operator: &Operator,
    run: &Run,
    manifest: &Value,
) -> Result<Option<String>, JobCreationError> {
    let kind = K::kind(&());
    let name = run.name_any();
    let api = operator.get_namespaced_api::<K>(run);

    let error_status = match client::create_object(&api, manifest).await {
        Ok(object) => return Ok(object.uid()),
        Err(kube::Error::Api(error_status)) => error_status,
        Err(error) => return Err(error.into()),
    };

    match error_status.code {
        400 | 422 => Err(build_rejection(Reason::InvalidTemplate, &kind, &error_status.message)),
        403 => Err(build_rejection(Reason::PodRejected, &kind, &error_status.message)),
        409 => {
            // If the conflicting object was deleted in the meantime, the next reconcile creates the object.
            let Some(existing) = client::get_maybe_invalid(&api, &name).await? else {
                return Err(kube::Error::Api(error_status).into());
            };
            if is_owned_by(&existing, run.metadata.uid.as_deref()) && existing.meta().deletion_timestamp.is_none() {
                return Ok(existing.uid());
            }
            Err(JobCreationError::Rejected(Reason::NameTaken.with_message(format!(
                "a {kind} named {name} exists that this Run does not own; delete it, or give the Run another name"
            ))))
        }
        _ => Err(kube::Error::Api(error_status).into()),
    }
}

fn build_rejection(reason: Reason, kind: &str, api_message: &str) -> JobCreationError {
    let message = format!("the cluster rejected the {kind}: {}", text::to_single_line(api_message));
    JobCreationError::Rejected(reason.with_message(message))
}
