//! Leader election through a Lease. The election only avoids duplicate work: every write is conditional on a resource
//! version, so two simultaneous leaders are safe.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Context as _;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder};
use tokio::{sync::watch, time::sleep};

use super::{cache::ClusterCache, context::Operator};

const LEASE_DURATION_SECONDS: u64 = 15;
/// The leader renews the Lease this long before the Lease expires.
const LEASE_GRACE_SECONDS: u64 = 5;
const RETRY_DELAY: Duration = Duration::from_secs(1);
const RELEASE_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Waits until this replica is the leader.
pub async fn acquire_lease(operator: &Operator) -> anyhow::Result<LeaseManager> {
    loop {
        let manager = create_lease_manager(operator).await?;

        // `changed` sleeps until the Lease would expire, even if the holder releases the Lease earlier. That would stop
        // all launches at each upgrade, so a release restarts the election.
        let result = tokio::select! {
            result = manager.changed() => result,
            () = wait_for_lease_release(operator) => continue,
        };
        match result {
            Ok(_) => return Ok(manager),
            Err(error) => tracing::warn!(%error, "could not acquire the Lease"),
        }
        sleep(RETRY_DELAY).await;
    }
}

async fn create_lease_manager(operator: &Operator) -> anyhow::Result<LeaseManager> {
    let config = &operator.config;
    LeaseManagerBuilder::new(operator.client.clone(), &config.resource_name)
        .with_namespace(&config.namespace)
        .with_identity(&config.identity)
        .with_duration(LEASE_DURATION_SECONDS)
        .with_grace(LEASE_GRACE_SECONDS)
        .build()
        .await
        .with_context(|| format!("could not create Lease {}/{}", config.namespace, config.resource_name))
}

/// Polls the Lease until it changes from having a holder to having none.
async fn wait_for_lease_release(operator: &Operator) {
    let api = Api::<Lease>::namespaced(operator.client.clone(), &operator.config.namespace);
    let mut had_holder = false;
    loop {
        if let Ok(lease) = api.get(&operator.config.resource_name).await {
            let has_holder = lease.spec.is_some_and(|spec| spec.holder_identity.is_some());
            if had_holder && !has_holder {
                return;
            }
            had_holder = has_holder;
        }
        sleep(RELEASE_POLL_INTERVAL).await;
    }
}

/// Enables the controllers while `leadership` is true. Returns only if the lease manager's task has exited.
pub async fn watch_leadership(
    operator: &Operator,
    cluster_caches: &[Arc<ClusterCache>],
    mut leadership: watch::Receiver<bool>,
) {
    loop {
        let is_leader = *leadership.borrow_and_update();
        tracing::info!(is_leader, "leadership changed");
        operator.is_leader.store(is_leader, Relaxed);
        operator.metrics.leader_status.set(is_leader.into());

        if is_leader {
            for cluster_cache in cluster_caches {
                cluster_cache.enqueue_all();
            }
        }

        if leadership.changed().await.is_err() {
            return;
        }
    }
}
