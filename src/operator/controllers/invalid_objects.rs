//! Writes a failure to the status of each object that cannot be deserialized or that exceeds a limit.
//!
//! The caches hide such objects from the reconcilers.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{repo, run};
use crate::{
    api::{Conditions, Phase, condition_type},
    error::{Failure, RetryPolicy},
    k8s::{self, NamespacedObject, lenient::InvalidObject},
    operator::{
        cache::{ClusterCache, ObjectCache},
        client,
        context::get_current_time,
    },
};

const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// Returns the status fields to set, or `None` if the status is up to date.
type BuildStatusFn = fn(&InvalidObject, Failure) -> Option<Value>;

pub async fn run_report_loop(cluster_cache: Arc<ClusterCache>) {
    loop {
        tokio::time::sleep(REPORT_INTERVAL).await;
        tokio::join!(
            report_invalid_objects(&cluster_cache, &cluster_cache.runs, build_refused_status),
            report_invalid_objects(&cluster_cache, &cluster_cache.repos, build_not_ready_status),
            report_invalid_objects(&cluster_cache, &cluster_cache.repo_imports, build_not_ready_status),
            report_invalid_objects(&cluster_cache, &cluster_cache.templates, build_not_ready_status),
        );
    }
}

async fn report_invalid_objects<K: NamespacedObject>(
    cluster_cache: &ClusterCache,
    object_cache: &ObjectCache<K>,
    build_status: BuildStatusFn,
) {
    let client = &cluster_cache.operator.client;
    let kind = K::kind(&());

    for object in object_cache.list_invalid_objects() {
        let metadata = &object.metadata;
        let status = build_status(&object, k8s::to_invalid_object_failure(&kind, &object));
        let has_finalizer = repo::has_finalizer(metadata);

        // Every replica evicts the objects that need no further write, so that they use no memory.
        if status.is_none() && !has_finalizer {
            object_cache.remove_invalid_object(&object);
        }
        if !cluster_cache.can_reconcile() {
            continue;
        }

        let result = if metadata.deletion_timestamp.is_some() && has_finalizer {
            client::remove_finalizer::<K>(client, metadata).await
        } else if let Some(status) = status {
            client::merge_status::<K>(client, metadata, status).await
        } else {
            continue;
        };

        // A failed write is retried after `REPORT_INTERVAL`.
        if result.is_ok() {
            tracing::warn!(
                kind = &*kind,
                namespace = metadata.namespace,
                name = metadata.name,
                cause = object.cause,
                "an object is invalid"
            );
        }
    }
}

fn build_refused_status(run: &InvalidObject, failure: Failure) -> Option<Value> {
    if Phase::deserialize(&run.status["phase"]).is_ok_and(Phase::is_finished) {
        return None;
    }

    let failure = failure.with_retry_policy(RetryPolicy::Stop);
    Some(json!(run::compute_invalid_run_status(&run.metadata, failure, get_current_time())))
}

fn build_not_ready_status(object: &InvalidObject, failure: Failure) -> Option<Value> {
    let generation = object.metadata.generation;
    let has_same_reason = object.status["reason"] == failure.reason.as_str();
    if has_same_reason && object.status["observedGeneration"].as_i64() == generation {
        return None;
    }

    let mut conditions = Conditions::default();
    conditions.set(condition_type::READY, false, failure.reason, failure.message, get_current_time());
    conditions.set_observed_generation(generation);
    Some(json!({"observedGeneration": generation, "conditions": conditions}))
}

#[cfg(test)]
mod tests {
    use kube::api::ObjectMeta;

    use super::*;
    use crate::error::Reason;

    /// Calls `build_status` for an unreadable object at generation 2 whose current status is `status`.
    fn build_status_for(build_status: BuildStatusFn, status: Value) -> Option<Value> {
        let metadata = ObjectMeta { generation: Some(2), ..ObjectMeta::default() };
        let object = InvalidObject { metadata, reason: Reason::Unreadable, cause: "spec".into(), status };
        build_status(&object, Reason::Unreadable.with_message("spec"))
    }

    #[test]
    fn unfinished_invalid_run_is_refused() {
        let status = build_status_for(build_refused_status, json!({"phase": "Running"})).unwrap();
        assert_eq!(status["phase"], "Refused");
        assert_eq!(status["failure"]["reason"], "Unreadable");
        assert_eq!(status["observedGeneration"], 2);
    }

    #[test]
    fn finished_invalid_run_keeps_its_status() {
        assert_eq!(build_status_for(build_refused_status, json!({"phase": "Succeeded"})), None);
    }

    #[test]
    fn reported_object_needs_no_status_write() {
        let status = json!({"reason": "Unreadable", "observedGeneration": 2});
        assert_eq!(build_status_for(build_not_ready_status, status), None);
    }

    #[test]
    fn new_generation_is_reported_again() {
        let old_status = json!({"reason": "Unreadable", "observedGeneration": 1});
        let status = build_status_for(build_not_ready_status, old_status).unwrap();
        assert_eq!(status["observedGeneration"], 2);
        assert_eq!(status["conditions"][0]["status"], "False");
    }
}
