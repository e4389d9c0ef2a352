//! Computes a GitHost's status from its credential and from the `Ready` conditions of the Repos that use it.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::{
    api::{Condition, GitHost, GitHostStatus, Repo, condition_reason, condition_type},
    error::{Failure, Reason},
    k8s::get_namespace,
    policy::HostAuthorization,
    util::text,
};

/// The maximum length of `status.refused`.
const MAX_REFUSED_REPOS: usize = 50;
const MAX_CONDITION_MESSAGE_BYTES: usize = 1000;

/// The reasons of a Repo's failure that its GitHost's settings or credential can cause.
const HOST_FAILURE_REASONS: [Reason; 6] = [
    Reason::CredentialRejected,
    Reason::InsecureCredential,
    Reason::HostKeyRejected,
    Reason::TlsFailed,
    Reason::RemoteUnreachable,
    Reason::RemoteNotAllowed,
];

/// A summary of the Repos whose URL matches one GitHost.
#[derive(Default)]
pub struct RepoStats {
    repo_count: i32,
    ready_count: i32,
    /// The first Repo failure whose reason is in [`HOST_FAILURE_REASONS`].
    host_failure: Option<Failure>,
    refused_repos: Vec<RefusedRepo>,
}

/// A Repo that the GitHost's `spec.access` does not permit.
pub struct RefusedRepo {
    /// In the form `NAMESPACE/NAME`.
    pub name: String,
    pub message: String,
}

pub struct StatusUpdate {
    pub status: GitHostStatus,
    /// The refused Repos that the previous status did not list.
    pub newly_refused_repos: Vec<RefusedRepo>,
}

impl RepoStats {
    fn add_authorized_repo(&mut self, repo_name: &str, ready: Option<&Condition>) {
        self.repo_count += 1;

        let Some(ready) = ready else { return };
        if ready.is_true() {
            self.ready_count += 1;
        }
        if self.host_failure.is_none()
            && let Some(reason) = HOST_FAILURE_REASONS.iter().find(|reason| reason.as_str() == ready.reason)
        {
            self.host_failure = Some(reason.with_message(format!("Repo {repo_name}: {}", ready.message)));
        }
    }
}

/// Groups `repos` by the name of their GitHost.
pub fn collect_repo_stats(hosts: &[Arc<GitHost>], repos: &[Arc<Repo>]) -> HashMap<String, RepoStats> {
    // Sorted, so that the status does not depend on the iteration order of the cache.
    let mut named_repos: Vec<_> = repos.iter().map(|repo| (format_qualified_name(repo), repo)).collect();
    named_repos.sort_by(|(left_name, _), (right_name, _)| left_name.cmp(right_name));

    let mut stats_by_host = HashMap::<String, RepoStats>::new();
    for (repo_name, repo) in named_repos {
        let ready = repo.status.as_ref().and_then(|status| status.conditions.get(condition_type::READY));
        match HostAuthorization::find(hosts, repo) {
            Some(Ok(authorization)) => {
                let stats = stats_by_host.entry(authorization.host.name_any()).or_default();
                stats.add_authorized_repo(&repo_name, ready);
            }
            // A refusal is listed only once the Repo's own status reports it.
            Some(Err(refusal)) if ready.is_some_and(|ready| ready.reason == refusal.reason.as_str()) => {
                for host in hosts.iter().filter(|host| host.matches_url_prefix(repo)) {
                    let stats = stats_by_host.entry(host.name_any()).or_default();
                    stats.refused_repos.push(RefusedRepo { name: repo_name.clone(), message: refusal.message.clone() });
                }
            }
            Some(Err(_)) | None => {}
        }
    }
    stats_by_host
}

fn format_qualified_name(repo: &Repo) -> String {
    format!("{}/{}", get_namespace(repo), repo.name_any())
}

/// Computes the next status of `host`. `credential_failure` is set if its Secrets are missing or invalid.
pub fn compute_status_update(
    host: &GitHost,
    credential_failure: Option<Failure>,
    stats: RepoStats,
    now: Timestamp,
) -> StatusUpdate {
    let RepoStats { repo_count, ready_count, host_failure, mut refused_repos } = stats;
    let mut status = host.status.clone().unwrap_or_default();

    // One ready Repo proves that the GitHost works, regardless of other Repos' failures.
    let failure = if ready_count == 0 { credential_failure.or(host_failure) } else { credential_failure };
    if let Some(failure) = failure {
        let message = text::truncate(failure.message, MAX_CONDITION_MESSAGE_BYTES);
        status.conditions.set(condition_type::READY, false, failure.reason, message, now);
    } else if ready_count == 0 {
        status.conditions.set(
            condition_type::READY,
            true,
            condition_reason::UNTRIED,
            "no Repo has used the credential yet",
            now,
        );
    } else {
        status.conditions.set(
            condition_type::READY,
            true,
            condition_reason::REACHABLE,
            "the host accepts the credential",
            now,
        );
    }

    status.observed_generation = host.metadata.generation;
    status.conditions.set_observed_generation(host.metadata.generation);
    status.repos = repo_count;
    status.ready_repos = ready_count;

    refused_repos.truncate(MAX_REFUSED_REPOS);
    let refused_names = refused_repos.iter().map(|repo| repo.name.clone()).collect();
    let previously_refused_names = std::mem::replace(&mut status.refused, refused_names);
    refused_repos.retain(|repo| !previously_refused_names.contains(&repo.name));

    StatusUpdate { status, newly_refused_repos: refused_repos }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn make_host(refused_names: &[&str]) -> GitHost {
        let spec = json!({"url": "https://example.com", "secretRef": {"name": "credential"}});
        from_value(json!({"metadata": {"name": "example"}, "spec": spec, "status": {"refused": refused_names}}))
            .unwrap()
    }

    fn compute_ready_reason(credential_failure: Option<Failure>, stats: RepoStats) -> String {
        let update = compute_status_update(&make_host(&[]), credential_failure, stats, Timestamp::UNIX_EPOCH);
        update.status.conditions.get("Ready").unwrap().reason.clone()
    }

    fn make_stats_with_host_failure(ready_count: i32) -> RepoStats {
        let host_failure = Some(Reason::CredentialRejected.with_message("HTTP 401"));
        RepoStats { repo_count: 2, ready_count, host_failure, refused_repos: Vec::new() }
    }

    #[test]
    fn host_without_repos_is_untried() {
        assert_eq!(compute_ready_reason(None, RepoStats::default()), "Untried");
    }

    #[test]
    fn repo_failure_is_reported_if_no_repo_is_ready() {
        assert_eq!(compute_ready_reason(None, make_stats_with_host_failure(0)), "CredentialRejected");
    }

    #[test]
    fn repo_failure_is_ignored_if_another_repo_is_ready() {
        assert_eq!(compute_ready_reason(None, make_stats_with_host_failure(1)), "Reachable");
    }

    #[test]
    fn credential_failure_is_reported_even_if_repo_is_ready() {
        let failure = Reason::SecretNotFound.with_message("missing");
        assert_eq!(compute_ready_reason(Some(failure), make_stats_with_host_failure(1)), "SecretNotFound");
    }

    #[test]
    fn newly_refused_repos_exclude_those_already_in_status() {
        let refused_repos = ["team/new", "team/old"].map(|name| RefusedRepo { name: name.into(), message: "".into() });
        let stats = RepoStats { refused_repos: refused_repos.into(), ..RepoStats::default() };

        let update = compute_status_update(&make_host(&["team/old"]), None, stats, Timestamp::UNIX_EPOCH);
        let new_names: Vec<_> = update.newly_refused_repos.iter().map(|repo| repo.name.as_str()).collect();
        assert_eq!(update.status.refused, ["team/new", "team/old"]);
        assert_eq!(new_names, ["team/new"]);
    }
}
