//! The operator's configuration, which the CLI builds from its flags.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use super::{container_config::InjectedContainerConfig, storage::budget::StorageBudget};
use crate::mirror;

pub struct Config {
    /// The namespace in which the operator is installed.
    pub namespace: String,
    /// This replica's holder identity in the Lease.
    pub identity: String,
    /// The name of the Lease, and the prefix of the name of the CA's Secret.
    pub resource_name: String,
    pub listen_address: SocketAddr,
    pub metrics_listen_address: SocketAddr,
    /// If empty, the operator watches all namespaces.
    pub watch_namespaces: Vec<String>,
    /// The validity period of each server certificate.
    pub certificate_lifetime: Duration,
    /// The directory under which a Run's pod mounts its run directory.
    pub state_dir: PathBuf,
    /// The minimum TTL of a finished Run that has unpushed work.
    pub min_unpushed_ttl: Duration,
    pub storage_budget: StorageBudget,
    /// The limit on this replica's average write rate for checkpoints.
    pub checkpoint_bytes_per_second: u64,
    pub container_config: InjectedContainerConfig,
    pub mirror_settings: mirror::Settings,
}
