//! An [`ObjectReader`] that reads a launch's Repos, RepoImports, GitHosts and Secrets from the API server.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt, api::ListParams};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::read::{get_compact, list_maybe_invalid};
use crate::{
    api::{Conditions, GitHost, Repo, RepoImport, condition_type},
    error::{Failure, Reason},
    k8s::{
        NamespacedObject, get_namespace, get_scoped_api, is_import_active, lenient::MaybeInvalid,
        to_invalid_object_failure, to_unavailable_failure,
    },
    launch::{ImportSet, ObjectReader, build_import_set},
    util::Name,
};

/// The cached GitHosts. `None` until the GitHost watch has finished its initial list.
pub type GitHostList = Option<Vec<Arc<GitHost>>>;

pub struct ApiObjectReader {
    client: Client,
    cached_git_hosts: watch::Receiver<GitHostList>,
    namespace: String,
    /// The names of the Secrets in `namespace` that this reader was asked for.
    pub accessed_secret_names: Mutex<BTreeSet<Name>>,
}

impl ApiObjectReader {
    pub fn new(client: Client, cached_git_hosts: watch::Receiver<GitHostList>, namespace: String) -> Self {
        Self { client, cached_git_hosts, namespace, accessed_secret_names: Mutex::default() }
    }

    fn get_api<K: NamespacedObject>(&self) -> Api<K> {
        get_scoped_api(&self.client, Some(&self.namespace))
    }

    async fn wait_for_git_hosts(&self) -> Vec<Arc<GitHost>> {
        let mut receiver = self.cached_git_hosts.clone();
        let git_hosts = receiver.wait_for(Option::is_some).await;
        git_hosts.ok().and_then(|git_hosts| git_hosts.clone()).unwrap_or_default()
    }
}

impl ObjectReader for ApiObjectReader {
    fn namespace(&self) -> &str {
        &self.namespace
    }

    async fn get_repo(&self, name: &Name) -> Result<Option<Repo>, Failure> {
        let repo = get_compact(&self.get_api::<Repo>(), name).await.map_err(to_unavailable_failure)?;
        let Some(repo) = repo else { return Ok(None) };
        check_within_cache_quota(repo.status.as_ref().map(|status| &status.conditions))?;

        // Dropping the unused status saves memory, because a launch holds its Repos while it waits for their remotes.
        Ok(Some(Repo { status: None, ..repo }))
    }

    async fn get_secret(&self, name: &Name) -> Result<Option<Secret>, Failure> {
        self.accessed_secret_names.lock().insert(name.clone());
        get_compact(&self.get_api(), name).await.map_err(to_unavailable_failure)
    }

    async fn get_import_set(&self, consumer: &Name) -> Result<ImportSet, Failure> {
        let params = ListParams::default().fields(&format!("spec.repoRef.name={consumer}"));
        let objects =
            list_maybe_invalid(&self.get_api::<RepoImport>(), &params).await.map_err(to_unavailable_failure)?;

        let mut repo_imports = Vec::new();
        for object in objects {
            match object {
                MaybeInvalid::Valid(repo_import) => repo_imports.push(repo_import),
                MaybeInvalid::Invalid(invalid) if invalid.metadata.deletion_timestamp.is_some() => {}
                // Skipping an invalid RepoImport would start the Run with an import missing.
                MaybeInvalid::Invalid(invalid) => return Err(to_invalid_object_failure("RepoImport", &invalid)),
            }
        }

        repo_imports.retain(is_import_active);
        for repo_import in &repo_imports {
            check_within_cache_quota(repo_import.status.as_ref().map(|status| &status.conditions))?;
        }
        Ok(build_import_set(&repo_imports))
    }

    /// Reads only the GitHosts whose cached version matches `repo`, so a Repo with no GitHost needs no request.
    async fn list_git_hosts(&self, repo: &Repo) -> Result<Vec<Arc<GitHost>>, Failure> {
        let cached_hosts = self.wait_for_git_hosts().await;

        let mut current_hosts = Vec::new();
        for cached_host in cached_hosts.iter().filter(|git_host| git_host.matches_url_prefix(repo)) {
            let api = get_scoped_api::<GitHost>(&self.client, Some(get_namespace(&**cached_host)));
            let current_host = api.get_opt(&cached_host.name_any()).await.map_err(to_unavailable_failure)?;
            current_hosts.extend(current_host.map(Arc::new));
        }
        Ok(current_hosts)
    }

    async fn get_git_host_secret(&self, git_host: &GitHost, name: &Name) -> Result<Option<Secret>, Failure> {
        let host_namespace = get_namespace(git_host);
        if host_namespace == self.namespace {
            return self.get_secret(name).await;
        }

        let api = get_scoped_api(&self.client, Some(host_namespace));
        get_compact(&api, name).await.map_err(to_unavailable_failure)
    }
}

/// Fails if `conditions` show that the cache quota refused their object. Such an object has no finalizer and is in no
/// index, so nothing would protect a Run that used it.
fn check_within_cache_quota(conditions: Option<&Conditions>) -> Result<(), Failure> {
    match conditions.and_then(|conditions| conditions.get(condition_type::READY)) {
        Some(ready) if ready.reason == Reason::CacheQuotaExceeded.as_str() => {
            Err(Reason::CacheQuotaExceeded.with_message(&ready.message))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::operator::client::mock_server::{create_list_response, create_mock_client};

    /// Returns the import set of Repo `app` when the API server lists only `repo_import`.
    async fn read_import_set(repo_import: Value) -> Result<ImportSet, Failure> {
        let client = create_mock_client(move |_, _, _| create_list_response(std::slice::from_ref(&repo_import)));
        let (_sender, git_hosts) = watch::channel(None);
        ApiObjectReader::new(client, git_hosts, "team".into()).get_import_set(&"app".parse().unwrap()).await
    }

    fn create_invalid_import() -> Value {
        json!({"metadata": {"name": "invalid"}, "spec": {"repoRef": {"name": "app"}, "targetRef": 1}})
    }

    #[tokio::test]
    async fn get_import_set_fails_for_invalid_import() {
        let failure = read_import_set(create_invalid_import()).await.err().unwrap();
        assert_eq!(failure.reason, Reason::Unreadable);
    }

    #[tokio::test]
    async fn get_import_set_ignores_invalid_import_that_is_being_deleted() {
        let mut repo_import = create_invalid_import();
        repo_import["metadata"]["deletionTimestamp"] = json!("2027-01-01T00:00:00Z");

        assert!(read_import_set(repo_import).await.unwrap().is_empty());
    }
}
