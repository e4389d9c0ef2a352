//! Finds the importers and Runs that block the deletion of a Repo.
//!
//! A blocker in the cache is enough to keep the finalizer. Only a consistent read can show that there is no blocker.

use std::{collections::HashMap, sync::Arc};

use kube::{Api, Client, Resource, ResourceExt, api::ListParams};

use crate::{
    api::{Repo, RepoImport, Run},
    error::Failure,
    k8s::{self, get_namespace, is_import_active, lenient::MaybeInvalid},
    operator::{cache::ClusterCache, client},
    policy::import_graph::{DeletionState, ImportGraph},
    remote::SingleFlight,
    util::Name,
};

const UNFINISHED_RUN_SELECTOR: &str = "status.phase!=Succeeded,status.phase!=Failed,status.phase!=Refused";

pub struct DeletionBlockers {
    pub importers: Vec<Name>,
    pub runs: Vec<String>,
}

impl DeletionBlockers {
    pub fn is_empty(&self) -> bool {
        self.importers.is_empty() && self.runs.is_empty()
    }
}

/// Keyed by namespace, so that Repos which are deleted together share one read.
pub type NamespaceReads = SingleFlight<String, Arc<NamespaceSnapshot>>;

/// The objects of one namespace that can block a deletion, as read from the API server.
pub struct NamespaceSnapshot {
    import_graph: ImportGraph,
    /// Keyed by Repo name.
    deletion_states: HashMap<String, DeletionState>,
    unfinished_runs: Vec<Run>,
}

impl NamespaceSnapshot {
    fn find_blockers(&self, repo_name: &str) -> DeletionBlockers {
        let importers = self.import_graph.find_blocking_importers(repo_name, |importer| {
            self.deletion_states.get(importer).copied().unwrap_or(DeletionState::Missing)
        });
        let runs = self.unfinished_runs.iter().filter(|run| is_using_repo(run, repo_name)).map(Run::name_any).collect();
        DeletionBlockers { importers, runs }
    }
}

pub async fn find_deletion_blockers(
    cluster_cache: &ClusterCache,
    namespace_reads: &NamespaceReads,
    repo: &Repo,
) -> Result<DeletionBlockers, Failure> {
    let namespace = get_namespace(repo);
    let repo_name = repo.name_any();

    let cached_blockers = find_cached_blockers(cluster_cache, namespace, &repo_name);
    if !cached_blockers.is_empty() {
        return Ok(cached_blockers);
    }

    let client = cluster_cache.operator.client.clone();
    let snapshot = namespace_reads.run(namespace.into(), read_namespace(client, namespace.into())).await?;
    Ok(snapshot.find_blockers(&repo_name))
}

fn find_cached_blockers(cluster_cache: &ClusterCache, namespace: &str, repo_name: &str) -> DeletionBlockers {
    cluster_cache.read_index(namespace, |index| {
        let importers = index.import_graph.find_blocking_importers(repo_name, |importer| {
            DeletionState::from_repo(cluster_cache.repos.get(namespace, importer).as_deref())
        });

        let mut runs = Vec::new();
        for run_name in index.runs_by_repo.get(repo_name) {
            if cluster_cache.runs.get(namespace, run_name).is_some_and(|run| is_using_repo(&run, repo_name)) {
                runs.push(run_name.clone());
            }
        }
        DeletionBlockers { importers, runs }
    })
}

/// Returns true if `run` is launched and unfinished, and works on or imports the Repo `repo_name`.
fn is_using_repo(run: &Run, repo_name: &str) -> bool {
    let is_active = run.status.as_ref().is_some_and(|status| status.is_active());
    is_active && run.get_repo_names().into_iter().any(|name| &**name == repo_name)
}

/// Reads `namespace` from the API server. An invalid Repo still counts as an importer, but an invalid RepoImport or Run
/// blocks no deletion.
async fn read_namespace(client: Client, namespace: String) -> Result<Arc<NamespaceSnapshot>, Failure> {
    let unfiltered = ListParams::default();

    let import_api = Api::<RepoImport>::namespaced(client.clone(), &namespace);
    let imports = client::list_compact(&import_api, &unfiltered).await.map_err(k8s::to_unavailable_failure)?;
    let import_graph = imports.iter().filter(|import| is_import_active(import)).collect();

    let repo_api = Api::namespaced(client.clone(), &namespace);
    let mut deletion_states = HashMap::new();
    let record_repo = |repo: MaybeInvalid<Repo>| {
        let is_deleted = repo.meta().deletion_timestamp.is_some();
        let state = if is_deleted { DeletionState::Terminating } else { DeletionState::Active };
        deletion_states.insert(repo.name_any(), state);
    };
    client::for_each_object(&repo_api, &unfiltered, record_repo).await.map_err(k8s::to_unavailable_failure)?;

    let run_api = Api::namespaced(client, &namespace);
    let unfinished = unfiltered.fields(UNFINISHED_RUN_SELECTOR);
    let unfinished_runs = client::list_compact(&run_api, &unfinished).await.map_err(k8s::to_unavailable_failure)?;

    Ok(Arc::new(NamespaceSnapshot { import_graph, deletion_states, unfinished_runs }))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::operator::client::mock_server::{create_invalid_repo, create_list_response, create_mock_client};

    fn make_run_of_app(status: Value) -> Run {
        let spec = json!({"repoRef": {"name": "app"}, "template": {}});
        from_value(json!({"metadata": {}, "spec": spec, "status": status})).unwrap()
    }

    #[test]
    fn launched_run_uses_only_its_repo_and_its_imports() {
        let run = make_run_of_app(json!({
            "phase": "Running",
            "work": {"path": "/work", "repoUID": "app"},
            "imports": [{"name": "lib", "path": "/imports/lib"}],
        }));

        assert_eq!(["app", "lib", "other"].map(|name| is_using_repo(&run, name)), [true, true, false]);
    }

    #[test]
    fn blocked_run_uses_no_repo() {
        assert!(!is_using_repo(&make_run_of_app(json!({"phase": "Blocked"})), "app"));
    }

    #[tokio::test]
    async fn read_namespace_succeeds_with_invalid_object_of_each_kind() {
        let client = create_mock_client(|_, uri, _| {
            if uri.path().ends_with("/repos") {
                create_list_response(&[create_invalid_repo("broken")])
            } else {
                create_list_response(&[json!({"metadata": {"name": "broken"}, "spec": {"repoRef": 1}})])
            }
        });

        let snapshot = read_namespace(client, "team".into()).await.unwrap();
        assert_eq!(snapshot.deletion_states, HashMap::from([("broken".into(), DeletionState::Active)]));
    }
}
