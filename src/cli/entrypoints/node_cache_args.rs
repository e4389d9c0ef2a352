//! `vitrine node-cache`: the flags and startup of the node cache's CSI driver.

use std::path::PathBuf;

use anyhow::Result;

use super::{client_args::OperatorClientArgs, logging::init_logging};
use crate::{cli::value_parsers::parse_size, csi};

#[derive(Debug, clap::Args)]
pub struct NodeCacheArgs {
    /// Name of the node on which the driver runs
    #[arg(long)]
    node_name: String,
    /// Root directory of the kubelet
    #[arg(long)]
    kubelet_dir: PathBuf,
    /// Directory for the cached trees
    #[arg(long)]
    cache_dir: PathBuf,
    /// Cache size above which trees that no pod uses are evicted
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    budget: u64,
    /// Percentage of the cache filesystem's bytes that must stay available
    #[arg(long, value_name = "PERCENT", default_value_t = 20)]
    min_free_bytes_percent: u8,
    /// Percentage of the cache filesystem's inodes that must stay available
    #[arg(long, value_name = "PERCENT", default_value_t = 10)]
    min_free_inodes_percent: u8,
    /// Log level: error, warn, info, debug or trace
    #[arg(long, default_value = "info")]
    log_level: tracing::Level,
    #[command(flatten)]
    client: OperatorClientArgs,
}

impl NodeCacheArgs {
    pub fn run(self) -> Result<()> {
        init_logging(self.log_level);

        csi::run_driver(csi::DriverConfig {
            node_name: self.node_name,
            kubelet_dir: self.kubelet_dir,
            cache_dir: self.cache_dir,
            cache_budget_bytes: self.budget,
            min_free: csi::MinFreeSpace {
                bytes_percent: self.min_free_bytes_percent,
                inodes_percent: self.min_free_inodes_percent,
            },
            operator: self.client.into_client(),
        })
    }
}
