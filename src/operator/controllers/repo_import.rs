//! The RepoImport reconciler. It writes only the status, and never modifies or deletes a RepoImport.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::{
    ResourceExt,
    runtime::{controller::Action, events::EventType},
};

use crate::{
    api::{Repo, RepoImport, RepoImportStatus, condition_reason, condition_type},
    k8s::get_namespace,
    operator::{cache::ClusterCache, client, context::get_current_time},
    policy::import_graph::ImportCheck,
    util::text,
};

const MAX_LISTED_DUPLICATES: usize = 5;

struct ObservedState {
    /// The Repo that `spec.repoRef` names.
    importer: Option<Arc<Repo>>,
    /// The Repo that `spec.targetRef` names.
    target: Option<Arc<Repo>>,
    /// The other RepoImports with the same importer and target.
    duplicate_names: Vec<String>,
}

pub async fn reconcile(repo_import: Arc<RepoImport>, cluster_cache: &ClusterCache) -> Result<Action, kube::Error> {
    let operator = &cluster_cache.operator;
    let status = compute_status(&repo_import, observe_state(&repo_import, cluster_cache), get_current_time());
    if repo_import.status.as_ref() == Some(&status) {
        return Ok(Action::await_change());
    }

    client::set_status(&operator.client, &*repo_import, &status).await?;
    if let Some(ready) = status.conditions.get(condition_type::READY)
        && ready.reason != condition_reason::GRANTED
    {
        operator.publish_event(&*repo_import, EventType::Warning, &ready.reason, &ready.message);
    }
    Ok(Action::await_change())
}

fn observe_state(repo_import: &RepoImport, cluster_cache: &ClusterCache) -> ObservedState {
    let namespace = get_namespace(repo_import);
    let name = repo_import.name_any();
    let importer_name = &repo_import.spec.repo_ref.name;
    let target_name = &repo_import.spec.target_ref.name;

    let duplicate_names = cluster_cache.read_index(namespace, |index| {
        let import_names = index.import_graph.iter_repo_imports_between(importer_name, target_name);
        import_names.filter(|other_name| **other_name != name).cloned().collect()
    });
    ObservedState {
        importer: cluster_cache.repos.get(namespace, importer_name),
        target: cluster_cache.repos.get(namespace, target_name),
        duplicate_names,
    }
}

fn compute_status(repo_import: &RepoImport, observed: ObservedState, now: Timestamp) -> RepoImportStatus {
    let spec = &repo_import.spec;
    let mut status = repo_import.status.clone().unwrap_or_default();

    let summary = format!("Runs of {} read {}", spec.repo_ref.name, spec.target_ref.name);
    match ImportCheck::from_spec(spec, observed.importer.as_deref(), observed.target.as_deref()).validate() {
        Err(failure) => status.conditions.set(condition_type::READY, false, failure.reason, failure.message, now),
        Ok(()) if observed.duplicate_names.is_empty() => {
            status.conditions.set(condition_type::READY, true, condition_reason::GRANTED, summary, now);
        }
        Ok(()) => {
            let duplicates = text::format_list(&observed.duplicate_names, MAX_LISTED_DUPLICATES);
            let message =
                format!("{summary}; {duplicates} declares the same import, which lasts until all are deleted");
            status.conditions.set(condition_type::READY, true, condition_reason::DUPLICATE, message, now);
        }
    }

    status.observed_generation = repo_import.metadata.generation;
    status.conditions.set_observed_generation(repo_import.metadata.generation);
    status
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::api::{Condition, RepoSpec};

    fn make_valid_state() -> ObservedState {
        ObservedState {
            importer: Some(Arc::new(Repo::new("app", RepoSpec::default()))),
            target: Some(Arc::new(Repo::new("lib", RepoSpec::default()))),
            duplicate_names: Vec::new(),
        }
    }

    /// Returns the `Ready` condition of a RepoImport from `app` to `lib` that sets `spec.history`.
    fn compute_ready_condition(observed: ObservedState) -> Condition {
        let spec = json!({"repoRef": {"name": "app"}, "targetRef": {"name": "lib"}, "history": true});
        let repo_import = RepoImport::new("app-lib", from_value(spec).unwrap());
        compute_status(&repo_import, observed, Timestamp::UNIX_EPOCH).conditions.get("Ready").unwrap().clone()
    }

    #[test]
    fn import_between_existing_repos_is_granted() {
        let ready = compute_ready_condition(make_valid_state());
        assert_eq!(ready.reason, "Granted");
        assert!(ready.is_true());
    }

    #[test]
    fn missing_importer_is_reported_before_missing_target() {
        let ready = compute_ready_condition(ObservedState { importer: None, target: None, ..make_valid_state() });
        assert_eq!(ready.reason, "RepoNotFound");
    }

    #[test]
    fn import_of_missing_target_is_not_ready() {
        let ready = compute_ready_condition(ObservedState { target: None, ..make_valid_state() });
        assert_eq!(ready.reason, "TargetNotFound");
        assert!(!ready.is_true());
    }

    #[test]
    fn history_of_target_with_snapshot_paths_is_refused() {
        let spec = from_value(json!({"url": "https://example.com/lib", "snapshot": {"paths": ["docs"]}})).unwrap();
        let target = Some(Arc::new(Repo::new("lib", spec)));

        assert_eq!(compute_ready_condition(ObservedState { target, ..make_valid_state() }).reason, "HistoryRefused");
    }

    #[test]
    fn duplicate_import_is_ready() {
        let ready =
            compute_ready_condition(ObservedState { duplicate_names: vec!["copy".into()], ..make_valid_state() });
        assert_eq!(ready.reason, "Duplicate");
        assert!(ready.is_true());
    }
}
