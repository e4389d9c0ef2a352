//! `vitrine repo add --from URL`: registers a Repo for each repository of an organization.

use std::{collections::HashSet, sync::Arc};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use gix::glob::wildmatch::Mode;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::{
    add::apply_repo,
    discovery::RepoDiscovery,
    flags::AddArgs,
    names::{assign_unique_names, derive_name},
    readiness::{MAX_CONCURRENT_WRITES, create_progress_bar, wait_until_all_ready},
};
use crate::{
    api::{GitHost, Repo},
    cli::{
        global_args::GlobalArgs,
        k8s::{Cluster, secret},
        output::{ApplyOutcome, format_count, print_note},
        runtime::block_on,
        secret_data::MergeMode,
    },
    git::{RemoteUrl, url_alias::NormalizedUrl},
    manifests::validate,
    policy::{HostAuthorization, join_url},
    util::text::{escape, format_list},
};

struct OrganizationRegistration<'a> {
    args: &'a AddArgs,
    global_args: &'a GlobalArgs,
    organization_url: &'a str,
    /// The Secret that the credential flags describe, which all of the Repos share.
    new_secret: Option<Secret>,
}

struct PlannedRepo {
    desired: Repo,
    current: Option<Repo>,
}

/// A Repo that already exists in the namespace.
struct RegisteredRepo {
    url: NormalizedUrl,
    repo: Repo,
}

pub fn register_organization(args: &AddArgs, url: &str, global_args: &GlobalArgs) -> Result<()> {
    let organization_url = url.trim_end_matches('/');
    let remote_url: RemoteUrl = organization_url.parse().context("--from")?;
    ensure!(!matches!(remote_url, RemoteUrl::Local(_)), "--from takes the URL of an organization, group or user");

    let owner = derive_name(organization_url.rsplit(['/', ':']).next().unwrap_or_default());
    let new_secret = args.build_secret(remote_url, &owner, global_args)?;

    let registration = OrganizationRegistration { args, global_args, organization_url, new_secret };
    if args.export {
        registration.export_repos()
    } else {
        global_args.with_cluster(async |cluster| registration.apply_repos(cluster).await)
    }
}

impl OrganizationRegistration<'_> {
    fn export_repos(&self) -> Result<()> {
        // An export reads the cluster only to get a credential.
        let has_local_credential = self.new_secret.is_some() || self.args.list_token_stdin;
        let needs_cluster = !has_local_credential || self.args.forge_secret.is_some();

        let planned_repos = if needs_cluster && self.global_args.has_cluster_config() {
            self.global_args.with_cluster(async |cluster| self.plan_repos(Some(cluster), Vec::new()).await)?
        } else {
            block_on(self.plan_repos(None, Vec::new()))?
        };

        let repos: Vec<_> = planned_repos.into_iter().map(|planned| planned.desired).collect();
        secret::export_manifests(&self.args.output, self.new_secret.as_ref(), &repos)
    }

    async fn apply_repos(&self, cluster: &Cluster) -> Result<()> {
        let existing_repos = cluster.list().await?;
        let mut planned_repos = self.plan_repos(Some(cluster), existing_repos).await?;
        let differing_names = if self.args.replace { Vec::new() } else { keep_current_specs(&mut planned_repos) };

        let secret = self.new_secret.clone();
        let secret_outcome = secret::apply_secret(cluster, secret, MergeMode::NewUrl, &self.args.output).await?;
        let saved_repos = self.save_repos(cluster, planned_repos, secret_outcome).await?;

        if let Some(format) = self.args.output.format {
            format.print_list(&saved_repos)?;
        }
        if !differing_names.is_empty() {
            print_note(format_args!(
                "did not update {} with a different spec: {}; pass --replace to update",
                format_count(differing_names.len(), "Repo"),
                format_list(&differing_names, 5)
            ));
        }
        wait_until_all_ready(cluster, &saved_repos, self.args.timeout).await
    }

    async fn save_repos(
        &self,
        cluster: &Cluster,
        planned_repos: Vec<PlannedRepo>,
        secret_outcome: ApplyOutcome,
    ) -> Result<Vec<Repo>> {
        let progress_bar = create_progress_bar("registering", planned_repos.len());
        let mut results = futures::stream::iter(planned_repos)
            .map(async |planned: PlannedRepo| {
                apply_repo(cluster, planned.current, &planned.desired, secret_outcome).await
            })
            .buffered(MAX_CONCURRENT_WRITES);

        let mut saved_repos = Vec::new();
        while let Some(applied) = results.try_next().await? {
            if self.args.output.format.is_none() {
                progress_bar.suspend(|| self.args.output.print_applied(&applied))?;
            }
            progress_bar.inc(1);
            saved_repos.push(applied.object);
        }
        Ok(saved_repos)
    }

    /// Lists the organization's repositories, and returns a Repo for each repository that should be registered.
    async fn plan_repos(&self, cluster: Option<&Cluster>, existing_repos: Vec<Repo>) -> Result<Vec<PlannedRepo>> {
        let discovery =
            RepoDiscovery::from_args(self.args, self.organization_url, self.new_secret.as_ref(), cluster).await?;
        let repositories = discovery.list_repositories(self.args, self.organization_url).await?;

        // Names are assigned from the unfiltered list, so that a name does not depend on `--match`.
        let paths: Vec<_> = repositories.iter().map(|repository| &*repository.path).collect();
        let taken_names: HashSet<_> = existing_repos.iter().map(Repo::name_any).collect();
        let names = assign_unique_names(&paths, |name| taken_names.contains(&**name));
        let registered_repos: Vec<_> = existing_repos.into_iter().filter_map(RegisteredRepo::from_repo).collect();

        let mut planned_repos = Vec::new();
        let mut archived_count = 0;
        let mut paths_without_code = Vec::new();
        let mut denied_paths = Vec::new();
        for repository in &repositories {
            let path = &*repository.path;
            if !matches_patterns(&self.args.patterns, path) {
                continue;
            }
            if repository.archived {
                archived_count += 1;
                continue;
            }
            if !repository.has_readable_code() {
                paths_without_code.push(escape(path));
                continue;
            }

            let desired = self.build_repo(&names[path], path)?;
            if is_denied_by_git_host(&discovery.git_hosts, &desired, cluster) {
                denied_paths.push(escape(path));
            } else {
                planned_repos.push(self.plan_repo(desired, path, &registered_repos)?);
            }
        }

        print_skipped_repositories(archived_count, &paths_without_code, &denied_paths);
        ensure!(
            !planned_repos.is_empty(),
            "nothing to register: none of the {} repositories that the host lists is selected",
            repositories.len()
        );
        Ok(planned_repos)
    }

    /// `path` is the repository's path, relative to the organization.
    fn build_repo(&self, name: &str, path: &str) -> Result<Repo> {
        let url = join_url(self.organization_url, &format!("{path}.git"));
        let spec = self.args.build_spec(&url, self.new_secret.as_ref()).with_context(|| escape(path))?;
        Ok(Repo { metadata: self.global_args.build_metadata(name), spec, status: None })
    }

    /// Pairs `desired` with the existing Repo of the same repository, if any, and adopts that Repo's name.
    fn plan_repo(&self, mut desired: Repo, path: &str, registered_repos: &[RegisteredRepo]) -> Result<PlannedRepo> {
        let current = find_registered_repo(registered_repos, &desired, &derive_name(path)).cloned();
        if let Some(current) = &current {
            desired.metadata.name = current.metadata.name.clone();
            self.args.preserve_unset_fields(&current.spec, &mut desired.spec);
        }

        validate(&desired)?;
        Ok(PlannedRepo { desired, current })
    }
}

impl RegisteredRepo {
    fn from_repo(repo: Repo) -> Option<Self> {
        Some(Self { url: NormalizedUrl::parse(&repo.spec.url)?, repo })
    }
}

/// Returns true if `patterns` is empty, or if one of them matches `path`, ignoring case.
fn matches_patterns(patterns: &[String], path: &str) -> bool {
    patterns.is_empty()
        || patterns.iter().any(|pattern| gix::glob::wildmatch(pattern.as_str().into(), path.into(), Mode::IGNORE_CASE))
}

fn is_denied_by_git_host(git_hosts: &[Arc<GitHost>], repo: &Repo, cluster: Option<&Cluster>) -> bool {
    // Access rules depend on the namespace, which `repo` has only if `--namespace` was given.
    let mut namespaced_repo = repo.clone();
    namespaced_repo.metadata.namespace = cluster.map(|cluster| cluster.namespace.clone());

    matches!(HostAuthorization::find(git_hosts, &namespaced_repo), Some(Err(_)))
}

/// Returns the existing Repo of the same repository as `desired`, under any name and any equivalent URL.
/// A Repo with a different `spec.snapshot` counts only if it has `default_name`, which also takes precedence.
fn find_registered_repo<'a>(
    registered_repos: &'a [RegisteredRepo],
    desired: &Repo,
    default_name: &str,
) -> Option<&'a Repo> {
    let desired_url = NormalizedUrl::parse(&desired.spec.url)?;

    registered_repos
        .iter()
        .filter(|registered| registered.url.is_equivalent_to(&desired_url))
        .map(|registered| &registered.repo)
        .filter(|repo| repo.name_any() == default_name || repo.spec.snapshot == desired.spec.snapshot)
        .min_by_key(|repo| repo.name_any() != default_name)
}

/// Resets each desired spec to the current spec, and returns the names of the Repos for which the specs differed.
fn keep_current_specs(planned_repos: &mut [PlannedRepo]) -> Vec<String> {
    let mut differing_names = Vec::new();
    for PlannedRepo { desired, current } in planned_repos {
        if let Some(current) = current
            && current.spec != desired.spec
        {
            desired.spec = current.spec.clone();
            differing_names.push(current.name_any());
        }
    }
    differing_names
}

fn print_skipped_repositories(archived_count: usize, paths_without_code: &[String], denied_paths: &[String]) {
    if archived_count > 0 {
        print_note(format_args!("skipped {archived_count} archived"));
    }
    if !paths_without_code.is_empty() {
        print_note(format_args!(
            "skipped {} whose code is disabled, or hidden from the credential: {}",
            paths_without_code.len(),
            format_list(paths_without_code, 5)
        ));
    }
    if !denied_paths.is_empty() {
        print_note(format_args!(
            "skipped {} that the GitHost's access rules do not allow for this namespace: {}",
            denied_paths.len(),
            format_list(denied_paths, 5)
        ));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    const URL: &str = "https://example.com/acme/lib.git";

    fn build_repo(name: &str, spec: Value) -> Repo {
        Repo::new(name, from_value(spec).unwrap())
    }

    /// Returns the name of the Repo in `existing_repos` that represents the full repository at `URL`.
    fn find_registered_name(existing_repos: Vec<Repo>) -> Option<String> {
        let registered_repos: Vec<_> = existing_repos.into_iter().filter_map(RegisteredRepo::from_repo).collect();
        find_registered_repo(&registered_repos, &build_repo("lib", json!({"url": URL})), "lib").map(Repo::name_any)
    }

    #[test]
    fn registered_repo_is_found_by_equivalent_url() {
        let existing = build_repo("library", json!({"url": "git@example.com:acme/lib"}));
        assert_eq!(find_registered_name(vec![existing]).as_deref(), Some("library"));
    }

    #[test]
    fn registered_repo_with_default_name_is_preferred() {
        let existing_repos = ["alias", "lib"].map(|name| build_repo(name, json!({"url": URL})));
        assert_eq!(find_registered_name(existing_repos.into()).as_deref(), Some("lib"));
    }

    #[test]
    fn partial_snapshot_under_other_name_is_not_registered_repo() {
        let existing = build_repo("lib-api", json!({"url": URL, "snapshot": {"paths": ["api"]}}));
        assert_eq!(find_registered_name(vec![existing]), None);
    }

    #[test]
    fn patterns_ignore_case() {
        let patterns = ["BILLING-*".to_owned()];
        assert_eq!(["billing-api", "shop"].map(|path| matches_patterns(&patterns, path)), [true, false]);
    }

    #[test]
    fn keep_current_specs_reverts_and_reports_differing_spec() {
        let current = build_repo("lib", json!({"url": URL, "lfs": true}));
        let mut planned_repos =
            [PlannedRepo { desired: build_repo("lib", json!({"url": URL})), current: Some(current) }];

        assert_eq!(keep_current_specs(&mut planned_repos), ["lib"]);
        assert!(planned_repos[0].desired.spec.lfs);
    }
}
