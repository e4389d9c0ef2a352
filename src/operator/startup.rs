//! The operator's startup and graceful shutdown.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Context as _;
use futures::{FutureExt, future::join_all};
use kube::Client;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::TaskTracker;

use super::{
    cache::ClusterCache,
    config::Config,
    context::Operator,
    controllers::{git_host, runner},
    leader_election,
    listener::bind_dual_stack,
    metrics, mirror_gc,
    pki::CertificateAuthority,
    server,
};
use crate::k8s;

/// The server keeps accepting for this long after SIGTERM, because the Service still routes connections to the pod.
const ENDPOINT_REMOVAL_DELAY: Duration = Duration::from_secs(3);
/// The maximum wait for open connections at shutdown.
const CONNECTION_DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

/// Runs the operator until SIGTERM or SIGINT, or until a critical task exits.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let mut sigterm = signal(SignalKind::terminate())?;
    let mut sigint = signal(SignalKind::interrupt())?;

    let client = create_kube_client().await?;
    let cache_dir = &config.mirror_settings.cache_dir;
    std::fs::create_dir_all(cache_dir)
        .with_context(|| format!("could not create cache directory {}", cache_dir.display()))?;
    let authority =
        CertificateAuthority::load_or_create(&client, &config).await.context("could not set up the operator's CA")?;
    let operator = Arc::new(Operator::new(client, config, &authority));

    let is_ready = Arc::new(AtomicBool::new(false));
    let metrics_listener = bind_dual_stack(operator.config.metrics_listen_address)?;
    tokio::spawn(metrics::serve(metrics_listener, operator.metrics.clone(), is_ready.clone()));

    let cluster_caches = start_all_controllers(&operator);

    let connection_tasks = TaskTracker::new();
    let server_listener = bind_dual_stack(operator.config.listen_address)?;
    let server = server::serve(server_listener, authority, operator.clone(), connection_tasks.clone());
    let server_task = operator.supervisor.spawn("the server", server);

    let mut lease_task = None;
    let election = async {
        wait_for_cache_sync(&operator, &cluster_caches).await;
        is_ready.store(true, Relaxed);

        let gc_loop = mirror_gc::run_gc_loop(operator.clone(), cluster_caches.clone());
        operator.supervisor.spawn("the mirror garbage collector", gc_loop);

        let lease_manager = leader_election::acquire_lease(&operator).await?;
        let (leadership, task) = lease_manager.watch().await;
        lease_task = Some(task);
        leader_election::watch_leadership(&operator, &cluster_caches, leadership).await;
        anyhow::bail!("could not renew Lease {}", operator.config.resource_name)
    };

    // Dropping `election` drops `leadership`, which makes `lease_task` release the Lease.
    let result = tokio::select! {
        result = election => result,
        task_name = operator.supervisor.wait_for_task_exit() => {
            Err(anyhow::anyhow!("a critical task exited unexpectedly: {task_name}"))
        }
        _ = sigterm.recv() => Ok(()),
        _ = sigint.recv() => Ok(()),
    };

    tracing::info!("shutting down");
    operator.is_leader.store(false, Relaxed);
    tokio::time::sleep(ENDPOINT_REMOVAL_DELAY).await;
    if let Some(Ok(Err(error))) = lease_task.and_then(FutureExt::now_or_never) {
        tracing::warn!(%error, "could not release the Lease");
    }

    server_task.abort();
    connection_tasks.close();
    let _ = tokio::time::timeout(CONNECTION_DRAIN_TIMEOUT, connection_tasks.wait()).await;
    result
}

async fn create_kube_client() -> anyhow::Result<Client> {
    let mut config = match kube::Config::incluster() {
        Ok(config) => config,
        Err(_) => kube::Config::infer().await?,
    };
    // A proxy in the environment applies to git remotes, not to the API server.
    config.proxy_url = None;
    Ok(config.try_into()?)
}

/// Returns one cache for each watched namespace, or a single cache for the whole cluster.
fn start_all_controllers(operator: &Arc<Operator>) -> Arc<[Arc<ClusterCache>]> {
    let cluster_caches: Arc<[Arc<ClusterCache>]> = k8s::iter_scopes(&operator.config.watch_namespaces)
        .map(|namespace| runner::start_controllers(operator, namespace))
        .collect();

    for cluster_cache in cluster_caches.iter() {
        operator.storage_usage.add_cache(cluster_cache.runs.store.clone());
    }
    git_host::start_controller(operator, &cluster_caches);
    cluster_caches
}

/// Waits for the initial list of every watch, including the GitHost watch.
async fn wait_for_cache_sync(operator: &Operator, cluster_caches: &[Arc<ClusterCache>]) {
    join_all(cluster_caches.iter().map(|cluster_cache| cluster_cache.wait_until_synced())).await;
    let _ = operator.git_hosts.subscribe().wait_for(Option::is_some).await;
}
