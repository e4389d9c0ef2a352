//! Helpers for namespaced objects, and for API clients that are scoped to one namespace or to the whole cluster.

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, Preconditions},
};
use serde::de::DeserializeOwned;

use crate::api::RepoImport;

pub trait NamespacedObject:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> NamespacedObject for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

/// Yields `Some` for each of `namespaces`. If the list is empty, yields a single `None`, which means the whole cluster.
pub fn iter_scopes(namespaces: &[String]) -> impl Iterator<Item = Option<&str>> {
    let cluster_scope = if namespaces.is_empty() { Some(None) } else { None };

    namespaces.iter().map(|namespace| Some(namespace.as_str())).chain(cluster_scope)
}

/// Returns an API client for `namespace`, or for all namespaces if it is `None`.
pub fn get_scoped_api<K: NamespacedObject>(client: &Client, namespace: Option<&str>) -> Api<K> {
    match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    }
}

pub fn get_namespace(object: &impl Resource) -> &str {
    object.meta().namespace.as_deref().unwrap_or_default()
}

/// Returns false as soon as the deletion of `repo_import` is requested, even if a finalizer keeps the object.
pub fn is_import_active(repo_import: &RepoImport) -> bool {
    repo_import.metadata.deletion_timestamp.is_none()
}

/// Returns the parameters that delete `object` in the background. A UID precondition protects a newer object with the
/// same name.
pub fn build_delete_params(object: &impl NamespacedObject) -> DeleteParams {
    DeleteParams::background().preconditions(Preconditions { uid: object.uid(), resource_version: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn iter_scopes_yields_cluster_scope_for_empty_list() {
        assert_eq!(Vec::from_iter(iter_scopes(&[])), [None]);
    }

    #[test]
    fn iter_scopes_yields_only_listed_namespaces() {
        assert_eq!(Vec::from_iter(iter_scopes(&["a".into(), "b".into()])), [Some("a"), Some("b")]);
    }
}
