//! The CSI driver's startup, gRPC server and shutdown. Mounted volumes stay mounted after the driver exits.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::Context;
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
};
use tonic::{service::Routes, transport::Server};

use super::{driver::Driver, free_space::MinFreeSpace, h2_authority::rewrite_authority, service};
use crate::{api::CSI_DRIVER, protocol::Client, util::fs::remove_all};

/// The name of the cache's subdirectory. A release with an incompatible file format must change this value.
const CACHE_FORMAT_VERSION: &str = "v1";
const GC_INTERVAL: Duration = Duration::from_secs(5);

pub struct DriverConfig {
    pub node_name: String,
    /// The kubelet's root directory, which must have the same path in the driver's container as on the node.
    pub kubelet_dir: PathBuf,
    pub cache_dir: PathBuf,
    /// Unused layers are evicted while the cache exceeds this size.
    pub cache_budget_bytes: u64,
    pub min_free: MinFreeSpace,
    pub operator: Client,
}

/// Serves the kubelet until SIGTERM.
pub fn run_driver(config: DriverConfig) -> anyhow::Result<()> {
    let _cache_lock = lock_and_enter_cache_dir(&config.cache_dir)
        .with_context(|| format!("could not use cache directory {}", config.cache_dir.display()))?;
    let (driver, orphaned_dirs) = Driver::open(config.operator, config.min_free).context("could not open the cache")?;
    let driver = Arc::new(driver);

    let gc_driver = driver.clone();
    thread::spawn(move || run_gc_loop(&gc_driver, &orphaned_dirs, config.cache_budget_bytes));

    let socket_path = config.kubelet_dir.join(format!("plugins_registry/{CSI_DRIVER}.sock"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve_grpc(&socket_path, service::build_routes(driver, config.node_name)));

    // Removing the socket unregisters the driver. The kubelet retries unfinished calls with the next driver process.
    remove_all(&socket_path)?;
    runtime.shutdown_background();
    result
}

/// Changes the working directory to the cache. Returns a file that holds an exclusive lock on `cache_dir`.
fn lock_and_enter_cache_dir(cache_dir: &Path) -> io::Result<File> {
    // Cached trees are owned by the workloads' UIDs, so only this mode hides them from node users with the same UIDs.
    fs::set_permissions(cache_dir, Permissions::from_mode(0o700))?;

    let lock = File::open(cache_dir)?;
    lock.lock()?;

    let versioned_dir = cache_dir.join(CACHE_FORMAT_VERSION);
    fs::create_dir_all(&versioned_dir)?;
    std::env::set_current_dir(versioned_dir)?;
    Ok(lock)
}

async fn serve_grpc(socket_path: &Path, routes: Routes) -> anyhow::Result<()> {
    let mut sigterm = signal(SignalKind::terminate())?;

    remove_all(socket_path)?;
    let listener =
        UnixListener::bind(socket_path).with_context(|| format!("could not listen on {}", socket_path.display()))?;
    let connections = futures::stream::poll_fn(|context| {
        listener.poll_accept(context).map_ok(|(socket, _)| rewrite_authority(socket)).map(Some)
    });

    tokio::select! {
        result = Server::builder().add_routes(routes).serve_with_incoming(connections) => Ok(result?),
        _ = sigterm.recv() => Ok(()),
    }
}

/// Removes `orphaned_dirs`, and then garbage-collects the cache periodically. Never returns.
fn run_gc_loop(driver: &Driver, orphaned_dirs: &[PathBuf], budget_bytes: u64) {
    if let Err(error) = orphaned_dirs.iter().try_for_each(|path| remove_all(path)) {
        tracing::warn!(%error, "could not remove an orphaned layer directory");
    }

    loop {
        thread::sleep(GC_INTERVAL);
        if let Err(error) = driver.collect_garbage(budget_bytes) {
            tracing::warn!(%error, "could not garbage-collect the cache");
        }
    }
}
