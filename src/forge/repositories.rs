//! Collects the repositories of one owner from one or more list routes.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::{client::RepositoryClient, pagination::Page, repository_summary::RepositorySummary};
use crate::remote::{ApiPermission, RestError};

pub struct RepositoryCollector<'a> {
    pub client: &'a RepositoryClient,
    owner: &'a str,
    /// Keyed by the repository's path relative to `owner`.
    repositories: BTreeMap<String, RepositorySummary>,
}

impl<'a> RepositoryCollector<'a> {
    pub fn new(client: &'a RepositoryClient, owner: &'a str) -> Self {
        Self { client, owner, repositories: BTreeMap::new() }
    }

    /// Adds the owner's repositories from the list at `route`, which is relative to the API's URL.
    pub fn add_from_route(&mut self, route: &str, permission: ApiPermission) -> Result<(), RestError> {
        self.add_from_pages::<Vec<RepositorySummary>>(route, permission)
    }

    /// Like [`Self::add_from_route`], for a list whose pages have the type `P`.
    pub fn add_from_pages<P: Page<Item = RepositorySummary> + DeserializeOwned>(
        &mut self,
        route: &str,
        permission: ApiPermission,
    ) -> Result<(), RestError> {
        let client = self.client;

        client.for_each_item_from_api_root::<P>(route, permission, |mut repository| {
            if let Some(relative_path) = strip_owner(&repository.path, self.owner) {
                repository.path = relative_path.to_owned();
                self.repositories.insert(repository.path.clone(), repository);
            }
            Ok(())
        })
    }

    /// Returns the repositories in sorted order, with paths that are relative to the owner.
    pub fn into_repositories(self) -> Vec<RepositorySummary> {
        self.repositories.into_values().collect()
    }
}

/// Returns `path` relative to `owner`, or `None` if it belongs to another owner. Forges ignore the case of names.
fn strip_owner<'a>(path: &'a str, owner: &str) -> Option<&'a str> {
    let (prefix, remainder) = path.split_at_checked(owner.len())?;
    if prefix.eq_ignore_ascii_case(owner) { remainder.strip_prefix('/') } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strip_owner_ignores_case_and_keeps_subgroups() {
        assert_eq!(strip_owner("Acme/team/app", "acme"), Some("team/app"));
    }

    #[test]
    fn strip_owner_rejects_other_owners() {
        for path in ["acme-labs/app", "beta/app", "a/b"] {
            assert_eq!(strip_owner(path, "acme"), None, "{path}");
        }
    }
}
