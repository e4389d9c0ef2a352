//! An [`ObjectReader`] that reads a launch's objects from manifest files instead of the API server.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;

use crate::{
    api::{GitHost, Repo},
    error::{Failure, Reason},
    launch::{ImportSet, ObjectReader, build_import_set},
    manifests::NamespaceManifests,
    util::Name,
};

impl ObjectReader for NamespaceManifests {
    fn namespace(&self) -> &str {
        &self.namespace
    }

    async fn get_repo(&self, name: &Name) -> Result<Option<Repo>, Failure> {
        let Some(mut repo) = self.repos.get(name).cloned() else { return Ok(None) };

        // The UID identifies the Repo's mirror, and a manifest has no UID.
        repo.metadata.uid = Some(format!("{}/{name}", self.namespace));
        Ok(Some(repo))
    }

    async fn get_secret(&self, name: &Name) -> Result<Option<Secret>, Failure> {
        read_secret(self, &self.namespace, name).map(Some)
    }

    async fn list_git_hosts(&self, _: &Repo) -> Result<Vec<Arc<GitHost>>, Failure> {
        Ok(self.cluster_wide.git_hosts.iter().map(|git_host| Arc::new(git_host.get_current())).collect())
    }

    async fn get_git_host_secret(&self, git_host: &GitHost, name: &Name) -> Result<Option<Secret>, Failure> {
        let namespace = git_host.metadata.namespace.as_deref().unwrap_or_default();
        read_secret(self, namespace, name).map(Some)
    }

    async fn get_import_set(&self, consumer: &Name) -> Result<ImportSet, Failure> {
        let repo_imports = self.repo_imports.iter().filter(|repo_import| repo_import.spec.repo_ref.name == *consumer);
        Ok(build_import_set(repo_imports))
    }
}

fn read_secret(manifests: &NamespaceManifests, namespace: &str, name: &Name) -> Result<Secret, Failure> {
    match manifests.cluster_wide.secrets.get(&(namespace.into(), name.to_string())) {
        Some(secret) => Ok(secret.get_current()),
        None => {
            let message = format!("Secret {name} is in none of the manifests; pass its file with -f");
            Err(Reason::SecretNotFound.with_message(message))
        }
    }
}
