//! Authentication and authorization. Authentication resolves a token to the pod that it is bound to, and authorization
//! checks that the pod belongs to an active Run. A token outlives its pod, so the Run is read again for every request.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::token_review::{self, TokenClaims};
use crate::{
    api::{RUN_LABEL, Run},
    error::{Failure, Reason},
    k8s::{get_scoped_api, to_unavailable_failure},
    operator::{
        client::get_compact,
        context::Operator,
        controllers::run::{check_pod_admission, is_owned_by},
    },
};

/// A pod's setup sends one request for each import concurrently. Those requests share one token review.
const TOKEN_REVIEW_TTL: Duration = Duration::from_secs(5);
/// A token must be shorter than this.
const TOKEN_LENGTH_LIMIT: usize = 16 << 10;

/// The pod that a token is bound to.
#[derive(Clone)]
pub struct PodIdentity {
    pub namespace: String,
    pub service_account: String,
    pub pod_name: String,
    pub pod_uid: String,
    /// True if the pod has `RUN_LABEL`. Such a pod gets only the access of its Run.
    pub has_run_label: bool,
    /// The name of the pod's Job, or else the value of `RUN_LABEL`. `authorize_pod` verifies the Run of this name.
    run_name: Option<String>,
    /// `None` if no Job owns the pod, as after an orphaning deletion of the Job.
    pub job_uid: Option<String>,
}

impl PodIdentity {
    fn new(claims: TokenClaims, pod: &Pod) -> Self {
        let job = pod.owner_references().iter().find(|owner| owner.controller == Some(true) && owner.kind == "Job");
        let run_label = pod.labels().get(RUN_LABEL);

        Self {
            namespace: claims.namespace,
            service_account: claims.service_account.name,
            pod_name: claims.pod.name,
            pod_uid: claims.pod.uid,
            has_run_label: run_label.is_some(),
            run_name: job.map(|job| &job.name).or(run_label).cloned(),
            job_uid: job.map(|job| job.uid.clone()),
        }
    }
}

/// A pod that may act for `run`.
pub struct AuthorizedPod {
    pub run: Run,
    pub identity: PodIdentity,
}

#[derive(Default)]
pub struct TokenReviewCache {
    reviews_by_token: Mutex<HashMap<String, CachedReview>>,
}

struct CachedReview {
    start_time: Instant,
    identity: Arc<OnceCell<PodIdentity>>,
}

impl CachedReview {
    /// Returns true if the review has not expired, and has either succeeded or is still in progress.
    fn is_reusable(&self) -> bool {
        self.start_time.elapsed() < TOKEN_REVIEW_TTL
            && (self.identity.initialized() || Arc::strong_count(&self.identity) > 1)
    }
}

impl TokenReviewCache {
    pub async fn authenticate_token(&self, operator: &Operator, token: &str) -> Result<PodIdentity, Failure> {
        if token.is_empty() || token.len() >= TOKEN_LENGTH_LIMIT {
            return Err(build_invalid_token_failure());
        }

        let identity = self.get_or_create_entry(token);
        identity.get_or_try_init(|| resolve_pod_identity(operator, token)).await.cloned()
    }

    fn get_or_create_entry(&self, token: &str) -> Arc<OnceCell<PodIdentity>> {
        let mut reviews = self.reviews_by_token.lock();
        reviews.retain(|_, review| review.is_reusable());

        let create_review = || CachedReview { start_time: Instant::now(), identity: Arc::default() };
        reviews.entry(token.into()).or_insert_with(create_review).identity.clone()
    }
}

async fn resolve_pod_identity(operator: &Operator, token: &str) -> Result<PodIdentity, Failure> {
    let watch_namespaces = &operator.config.watch_namespaces;
    let is_cluster_wide = watch_namespaces.is_empty();

    let result = if is_cluster_wide {
        token_review::review_token(&operator.client, token).await
    } else {
        token_review::verify_token_signature(&operator.client, token).await
    };
    let claims = result.map_err(to_unavailable_failure)?.ok_or_else(build_invalid_token_failure)?;

    let namespace = &claims.namespace;
    if !is_cluster_wide && !watch_namespaces.contains(namespace) {
        return Err(build_access_denied_failure(&format!("the pod's namespace {namespace} is not watched")));
    }

    let api = get_scoped_api::<Pod>(&operator.client, Some(namespace));
    match get_compact(&api, &claims.pod.name).await.map_err(to_unavailable_failure)? {
        Some(pod) if pod.metadata.uid.as_ref() == Some(&claims.pod.uid) => Ok(PodIdentity::new(claims, &pod)),
        _ => Err(build_pod_deleted_failure(&claims.pod.name)),
    }
}

/// Reads the pod's Run from the API server, and fails unless the pod may act for that Run.
pub async fn authorize_pod(operator: &Operator, identity: PodIdentity) -> Result<AuthorizedPod, Failure> {
    let Some(run_name) = &identity.run_name else {
        return Err(build_access_denied_failure(&format!("pod {} does not belong to a Run", identity.pod_name)));
    };

    let api = get_scoped_api::<Run>(&operator.client, Some(&identity.namespace));
    let Some(run) = get_compact(&api, run_name).await.map_err(to_unavailable_failure)? else {
        return Err(build_access_denied_failure(&format!("the pod's Run {run_name} does not exist")));
    };
    authorize_pod_for_run(&run, &identity)?;

    // Until the status records the Job's UID, only the Job's owner reference links the pod to the Run.
    let has_recorded_job = run.status.as_ref().is_some_and(|status| status.attempt.job_uid.is_some());
    if !has_recorded_job {
        check_job_ownership(operator, &run, &identity).await?;
    }
    Ok(AuthorizedPod { run, identity })
}

/// Fails unless `run` owns the Job that owns the pod.
async fn check_job_ownership(operator: &Operator, run: &Run, identity: &PodIdentity) -> Result<(), Failure> {
    let run_name = run.name_any();
    let api = operator.get_namespaced_api::<Job>(run);

    match get_compact(&api, &run_name).await.map_err(to_unavailable_failure)? {
        Some(job) if job.uid() == identity.job_uid && is_owned_by(&job, run.metadata.uid.as_deref()) => Ok(()),
        _ => Err(build_access_denied_failure(&format!("the pod's Job does not belong to Run {run_name}"))),
    }
}

/// Fails unless `run` is active, and its status either names the pod or can still admit the pod.
pub fn authorize_pod_for_run(run: &Run, identity: &PodIdentity) -> Result<(), Failure> {
    check_pod_admission(run, identity.job_uid.as_deref(), &identity.pod_uid).map_err(build_access_denied_failure)
}

pub fn build_access_denied_failure(cause: &str) -> Failure {
    Reason::AccessDenied.with_message(format!("the operator refused the request: {cause}"))
}

pub fn build_pod_deleted_failure(pod_name: &str) -> Failure {
    build_access_denied_failure(&format!("pod {pod_name} no longer exists"))
}

fn build_invalid_token_failure() -> Failure {
    build_access_denied_failure("the token is not valid")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn create_identity(pod_metadata: Value) -> PodIdentity {
        let claims = json!({"namespace": "team", "pod": {"name": "pod", "uid": "1"}, "serviceaccount": {"name": "ci"}});
        let pod: Pod = from_value(json!({"metadata": pod_metadata})).unwrap();
        PodIdentity::new(from_value(claims).unwrap(), &pod)
    }

    #[test]
    fn pod_identity_prefers_job_name_over_run_label() {
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": "2", "controller": true});
        let identity = create_identity(json!({"ownerReferences": [owner], "labels": {RUN_LABEL: "other"}}));

        assert_eq!(identity.run_name.as_deref(), Some("job"));
        assert_eq!(identity.job_uid.as_deref(), Some("2"));
    }

    #[test]
    fn pod_identity_of_orphaned_pod_uses_run_label() {
        let identity = create_identity(json!({"labels": {RUN_LABEL: "run"}}));

        assert_eq!(identity.run_name.as_deref(), Some("run"));
        assert_eq!(identity.job_uid, None);
    }

    #[test]
    fn concurrent_requests_share_one_token_review() {
        let cache = TokenReviewCache::default();
        let first_entry = cache.get_or_create_entry("token");

        assert!(Arc::ptr_eq(&first_entry, &cache.get_or_create_entry("token")));
    }

    #[test]
    fn failed_token_review_is_removed_from_cache() {
        let cache = TokenReviewCache::default();
        drop(cache.get_or_create_entry("invalid"));
        cache.get_or_create_entry("other");

        assert!(!cache.reviews_by_token.lock().contains_key("invalid"));
    }
}
