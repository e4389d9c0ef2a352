//! The in-memory state that the RunTemplate controller keeps between reconciles.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::{api::RunTemplate, k8s, operator::cache::ClusterCache};

#[derive(Default)]
pub struct ControllerState {
    operator_username: OnceCell<Option<String>>,
    /// Keyed by the template's UID.
    progress_by_uid: Mutex<HashMap<Option<String>, Arc<Mutex<Progress>>>>,
}

/// The progress of one template since its last status write.
#[derive(Default)]
pub struct Progress {
    pub last_write_time: Option<Instant>,
    /// The Runs that were created, and that the status does not yet show as created.
    pub created_runs: HashSet<String>,
}

impl ControllerState {
    pub fn remove_deleted_templates(&self, cluster_cache: &ClusterCache) {
        let templates = cluster_cache.templates.list_objects();
        let existing_uids: HashSet<_> = templates.iter().map(|template| template.uid()).collect();
        self.progress_by_uid.lock().retain(|uid, _| existing_uids.contains(uid));
    }

    pub(super) fn get_progress(&self, template: &RunTemplate) -> Arc<Mutex<Progress>> {
        self.progress_by_uid.lock().entry(template.uid()).or_default().clone()
    }

    /// Returns the operator's Kubernetes username, or `None` if SelfSubjectReviews are forbidden. The result is cached.
    pub(super) async fn get_operator_username(&self, client: &Client) -> Result<Option<&str>, kube::Error> {
        let username = self.operator_username.get_or_try_init(|| query_own_username(client)).await?;
        Ok(username.as_deref())
    }
}

async fn query_own_username(client: &Client) -> Result<Option<String>, kube::Error> {
    let review_api = Api::<SelfSubjectReview>::all(client.clone());
    match review_api.create(&Default::default(), &Default::default()).await {
        Ok(review) => Ok(review.status.and_then(|status| status.user_info?.username)),
        Err(error) if k8s::get_status_code(&error) == Some(403) => Ok(None),
        Err(error) => Err(error),
    }
}
