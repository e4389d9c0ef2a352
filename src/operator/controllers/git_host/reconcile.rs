//! The leader's polling loop that validates each GitHost's Secrets, detects their rotation and writes the status.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use kube::{ResourceExt, runtime::events::EventType};

use super::{
    status::{RefusedRepo, StatusUpdate, collect_repo_stats, compute_status_update},
    watch::enqueue_all_objects,
};
use crate::{
    api::{GitHost, Repo, RepoSpec, condition_type},
    error::{Failure, Reason},
    forge::Forge,
    k8s, launch,
    operator::{
        cache::ClusterCache,
        context::{Operator, get_current_time},
    },
    remote::Remote,
};

/// The operator does not watch Secrets, so it polls them.
const SECRET_POLL_INTERVAL: Duration = Duration::from_secs(5);

/// The `resourceVersion` of each of a GitHost's Secrets.
#[derive(Clone, PartialEq)]
struct SecretVersions {
    git: Option<String>,
    forge: Option<String>,
}

pub async fn run_status_loop(operator: Arc<Operator>, cluster_caches: Arc<[Arc<ClusterCache>]>) {
    let mut host_updates = operator.git_hosts.subscribe();
    // The value is `None` for a GitHost whose credential was invalid at the last poll.
    let mut secret_versions_by_uid = HashMap::new();

    loop {
        let _ = tokio::time::timeout(SECRET_POLL_INTERVAL, host_updates.changed()).await;
        let hosts = host_updates.borrow_and_update().clone().unwrap_or_default();
        if hosts.is_empty() || !operator.is_leader.load(Relaxed) {
            continue;
        }

        let repos: Vec<_> = cluster_caches.iter().flat_map(|cache| cache.repos.list_objects()).collect();
        let mut stats_by_host = collect_repo_stats(&hosts, &repos);

        for host in &hosts {
            let name = host.name_any();
            let validation = validate_credential(&operator, host).await;
            // The API server is unavailable, which says nothing about the credential.
            if validation.as_ref().is_err_and(|failure| failure.reason == Reason::OperatorUnavailable) {
                continue;
            }

            let versions = validation.as_ref().ok().cloned();
            let previous_versions = secret_versions_by_uid.insert(host.uid(), versions.clone());
            if previous_versions.is_some_and(|previous| previous != versions) {
                *operator.secret_rotation_counts.lock().entry(name.clone()).or_default() += 1;
                enqueue_all_objects(&cluster_caches);
            }

            let stats = stats_by_host.remove(&name).unwrap_or_default();
            let update = compute_status_update(host, validation.err(), stats, get_current_time());
            if let Err(error) = apply_status_update(&operator, host, &update).await
                && !k8s::is_stale_object_error(&error)
            {
                tracing::warn!(kind = "GitHost", name, error = k8s::describe_error(&error), "could not reconcile");
            }
        }
    }
}

/// Reads and parses the Secrets of `host` as a Repo that uses the GitHost would. The git server is not contacted.
async fn validate_credential(operator: &Operator, host: &GitHost) -> Result<SecretVersions, Failure> {
    let object_reader = operator.create_reader_for_object(host);
    let sample_repo = Repo::new("sample", RepoSpec { url: host.build_sample_url(), ..RepoSpec::default() });

    let git_secret = launch::read_git_host_secret(&object_reader, host, &host.spec.secret_ref).await?;
    Remote::new(&sample_repo, Some(&git_secret))?;

    let Some(forge_spec) = &host.spec.forge else {
        return Ok(SecretVersions { git: git_secret.resource_version(), forge: None });
    };
    let forge_secret = match &forge_spec.secret_ref {
        Some(secret_ref) => launch::read_git_host_secret(&object_reader, host, secret_ref).await?,
        None => git_secret.clone(),
    };
    Forge::new(operator.mirrors.remote_context(), &sample_repo, forge_spec, Some(&forge_secret), None)?;

    Ok(SecretVersions { git: git_secret.resource_version(), forge: forge_secret.resource_version() })
}

/// Writes the status if it has changed, and publishes events for a new `Ready` reason and for newly refused Repos.
async fn apply_status_update(operator: &Operator, host: &GitHost, update: &StatusUpdate) -> Result<(), kube::Error> {
    if host.status.as_ref() == Some(&update.status) {
        return Ok(());
    }
    operator.set_status(host, &update.status).await?;

    let old_ready = host.status.as_ref().and_then(|status| status.conditions.get(condition_type::READY));
    if let Some(ready) = update.status.conditions.get(condition_type::READY)
        && old_ready.is_none_or(|old_ready| old_ready.reason != ready.reason)
    {
        let event_type = if ready.is_true() { EventType::Normal } else { EventType::Warning };
        operator.publish_event(host, event_type, &ready.reason, &ready.message);
    }

    for RefusedRepo { name, message } in &update.newly_refused_repos {
        operator.publish_event(host, EventType::Warning, Reason::NotPermitted, &format!("Repo {name}: {message}"));
    }
    Ok(())
}
