//! Selects the namespace that a command with `-f` reads from a set of manifests.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::global_args::GlobalArgs;
use crate::{
    manifests::{ManifestSet, NamespaceManifests},
    util::text::format_list,
};

/// Returns the manifests of the namespace given with `-n`, or else of the only namespace that declares `repo` or one
/// of its imports. If `repo` is `None`, any Repo counts.
pub fn select_namespace(
    manifest_set: ManifestSet,
    global_args: &GlobalArgs,
    repo: Option<&str>,
) -> Result<NamespaceManifests> {
    let mut namespaces = manifest_set.into_namespaces();
    let namespace = match &global_args.namespace {
        Some(namespace) => namespace.clone(),
        None => infer_namespace(&namespaces, repo)?,
    };

    Ok(namespaces.remove(&namespace).unwrap_or(NamespaceManifests { namespace, ..NamespaceManifests::default() }))
}

fn infer_namespace(namespaces: &BTreeMap<String, NamespaceManifests>, repo: Option<&str>) -> Result<String> {
    match &find_namespaces_with_repo(namespaces, repo)[..] {
        [namespace] => Ok(namespace.to_string()),
        // The caller reports the missing Repo. A namespace that has other Repos lets it suggest similar names.
        [] => Ok(find_namespaces_with_repo(namespaces, None).pop().unwrap_or("default").into()),
        candidates => {
            bail!("the manifests span several namespaces ({}); choose one with -n", format_list(candidates, 8))
        }
    }
}

fn find_namespaces_with_repo<'a>(
    namespaces: &'a BTreeMap<String, NamespaceManifests>,
    repo: Option<&str>,
) -> Vec<&'a str> {
    let matching = namespaces.values().filter(|manifests| mentions_repo(manifests, repo));
    matching.map(|manifests| manifests.namespace.as_str()).collect()
}

fn mentions_repo(manifests: &NamespaceManifests, repo: Option<&str>) -> bool {
    let importers = manifests.repo_imports.iter().map(|grant| &grant.spec.repo_ref.name);
    manifests.repos.keys().chain(importers).any(|name| repo.is_none_or(|repo| **name == *repo))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{Repo, RepoSpec};

    /// Returns the namespace `one`, with the Repo `app`, and the namespace `two`, with the Repo `lib`.
    fn build_namespaces() -> BTreeMap<String, NamespaceManifests> {
        let mut namespaces = BTreeMap::new();
        for (namespace, repo) in [("one", "app"), ("two", "lib")] {
            let repos = BTreeMap::from([(repo.parse().unwrap(), Repo::new(repo, RepoSpec::default()))]);
            let manifests = NamespaceManifests { namespace: namespace.into(), repos, ..NamespaceManifests::default() };
            namespaces.insert(namespace.into(), manifests);
        }
        namespaces
    }

    #[test]
    fn infer_namespace_finds_namespace_of_repo() {
        assert_eq!(infer_namespace(&build_namespaces(), Some("app")).unwrap(), "one");
    }

    #[test]
    fn infer_namespace_fails_if_several_namespaces_match() {
        assert!(infer_namespace(&build_namespaces(), None).is_err());
    }

    #[test]
    fn infer_namespace_for_unknown_repo_picks_namespace_with_repos() {
        assert_eq!(infer_namespace(&build_namespaces(), Some("missing")).unwrap(), "two");
    }

    #[test]
    fn infer_namespace_without_repos_returns_default() {
        assert_eq!(infer_namespace(&BTreeMap::new(), Some("app")).unwrap(), "default");
    }
}
