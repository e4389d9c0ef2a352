//! The interface through which a launch reads Repos, RepoImports, GitHosts and Secrets. The operator implements it with
//! the API server, and the host runner with manifest files.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::Secret;

use crate::{
    api::{GitHost, Repo, RepoImport},
    error::Failure,
    util::Name,
};

/// The imports of one Repo, by the name of the target Repo.
pub type ImportSet = BTreeMap<Name, ImportGrant>;

/// The combined access that all RepoImports of one Repo grant to one target.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ImportGrant {
    /// True if any of the RepoImports sets `spec.history`.
    pub has_history: bool,
}

pub fn build_import_set<'a>(repo_imports: impl IntoIterator<Item = &'a RepoImport>) -> ImportSet {
    let mut import_set = ImportSet::new();
    for repo_import in repo_imports {
        let grant = import_set.entry(repo_import.spec.target_ref.name.clone()).or_default();
        grant.has_history |= repo_import.spec.history;
    }
    import_set
}

/// Reads the objects of one namespace, and the GitHosts. Reads must be consistent, not from a cache that may be stale.
pub trait ObjectReader: Send + Sync {
    fn namespace(&self) -> &str;

    fn get_repo(&self, name: &Name) -> impl Future<Output = Result<Option<Repo>, Failure>> + Send;

    fn get_secret(&self, name: &Name) -> impl Future<Output = Result<Option<Secret>, Failure>> + Send;

    /// Returns the imports that RepoImports grant to the Repo `consumer`.
    fn get_import_set(&self, consumer: &Name) -> impl Future<Output = Result<ImportSet, Failure>> + Send;

    /// Returns at least the GitHosts whose URL matches `repo`. A GitHost that was just created may be missing.
    fn list_git_hosts(&self, repo: &Repo) -> impl Future<Output = Result<Vec<Arc<GitHost>>, Failure>> + Send;

    /// Returns the Secret `name` that `host` refers to.
    fn get_git_host_secret(
        &self,
        host: &GitHost,
        name: &Name,
    ) -> impl Future<Output = Result<Option<Secret>, Failure>> + Send;
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn import_set_grants_history_if_any_repo_import_does() {
        let repo_imports = [true, false].map(|history| {
            let spec = json!({"repoRef": {"name": "app"}, "targetRef": {"name": "lib"}, "history": history});
            RepoImport::new("app-lib", serde_json::from_value(spec).unwrap())
        });

        let expected = ImportSet::from([("lib".parse().unwrap(), ImportGrant { has_history: true })]);
        assert_eq!(build_import_set(&repo_imports), expected);
    }
}
