//! The Repos and RepoImports of one namespace, read from a cluster or from manifests.

use std::collections::BTreeMap;

use anyhow::Result;
use kube::ResourceExt;

use super::k8s::{Cluster, build_not_found_error};
use crate::{
    api::{Repo, RepoImport},
    error::{Failure, Reason},
    k8s::is_import_active,
    policy::import_graph::{ImportCheck, ImportGraph},
    util::Name,
};

pub struct NamespaceGraph {
    pub namespace: String,
    pub repos: BTreeMap<Name, Repo>,
    /// The RepoImports that are not being deleted, sorted by importer and then by target.
    pub grants: Vec<RepoImport>,
    pub index: ImportGraph,
}

impl NamespaceGraph {
    pub fn new(namespace: String, repos: BTreeMap<Name, Repo>, mut grants: Vec<RepoImport>) -> Self {
        grants.retain(is_import_active);
        grants.sort_by_cached_key(|grant| (grant.spec.repo_ref.name.clone(), grant.spec.target_ref.name.clone()));

        let index = grants.iter().collect();
        Self { namespace, repos, grants, index }
    }

    pub async fn from_cluster(cluster: &Cluster) -> Result<Self> {
        let (repos, grants) = tokio::try_join!(cluster.list::<Repo>(), cluster.list::<RepoImport>())?;

        let mut repos_by_name = BTreeMap::new();
        for repo in repos {
            repos_by_name.insert(repo.name_any().parse()?, repo);
        }
        Ok(Self::new(cluster.namespace.clone(), repos_by_name, grants))
    }

    /// Fails with an error that suggests similar names if the Repo does not exist.
    pub fn get_repo(&self, name: &str) -> Result<&Repo> {
        let known_names = self.repos.keys().map(|known_name| &**known_name);
        self.repos.get(name).ok_or_else(|| build_not_found_error::<Repo>(name, &self.namespace, known_names))
    }

    /// Fails if `grant` has no effect or blocks Runs.
    pub fn validate_grant(&self, grant: &RepoImport) -> Result<(), Failure> {
        let importer = self.repos.get(&grant.spec.repo_ref.name);
        let target = self.repos.get(&grant.spec.target_ref.name);
        ImportCheck::from_spec(&grant.spec, importer, target).validate()
    }

    pub fn find_broken_grant_reason(&self, grant: &RepoImport) -> Option<Reason> {
        self.validate_grant(grant).err().map(|failure| failure.reason)
    }
}

/// Builds a graph of the Repos in `repo_names`, with a RepoImport named `REPO-TARGET` for each pair in `imports`.
#[cfg(test)]
pub fn build_test_graph(repo_names: &[&str], imports: &[(&str, &str)]) -> NamespaceGraph {
    let mut repos = BTreeMap::new();
    for name in repo_names {
        let spec = crate::api::RepoSpec { url: format!("https://example.com/{name}.git"), ..Default::default() };
        repos.insert(name.parse().unwrap(), Repo::new(name, spec));
    }

    let mut grants = Vec::new();
    for (repo, target) in imports {
        let spec = serde_json::json!({"repoRef": {"name": repo}, "targetRef": {"name": target}});
        grants.push(RepoImport::new(&format!("{repo}-{target}"), serde_json::from_value(spec).unwrap()));
    }
    NamespaceGraph::new("default".into(), repos, grants)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns why the import of `lib` by `app` is broken in a namespace with the Repos `repo_names`.
    fn find_reason(repo_names: &[&str]) -> Option<Reason> {
        let graph = build_test_graph(repo_names, &[("app", "lib")]);
        graph.find_broken_grant_reason(&graph.grants[0])
    }

    #[test]
    fn grant_between_existing_repos_is_not_broken() {
        assert_eq!(find_reason(&["app", "lib"]), None);
    }

    #[test]
    fn grant_of_missing_target_is_broken() {
        assert_eq!(find_reason(&["app"]), Some(Reason::TargetNotFound));
    }

    #[test]
    fn missing_importer_takes_precedence_over_missing_target() {
        assert_eq!(find_reason(&[]), Some(Reason::RepoNotFound));
    }
}
