//! `vitrine sidecar`: the flags of a Run's sidecar container.

use std::{path::PathBuf, time::Duration};

use super::client_args::OperatorClientArgs;
use crate::{api::CHECKPOINT_INTERVAL_VARIABLE, pod::SidecarConfig};

#[derive(Debug, clap::Args)]
pub struct SidecarArgs {
    /// Path of the run directory
    #[arg(long)]
    dir: PathBuf,
    #[command(flatten)]
    client: OperatorClientArgs,
    /// Let the init container write the clone, so that the workload's user owns the files
    #[arg(long)]
    init_step_clones: bool,
    /// The run directory is on a PersistentVolumeClaim, and outlives the pod
    #[arg(long)]
    durable: bool,
    /// Upload the workload's unpushed work to the operator
    #[arg(long)]
    keep_work: bool,
    /// Seconds between checkpoints of unpushed work; 0 uploads only when the workload exits
    #[arg(long, value_name = "SECONDS", env = CHECKPOINT_INTERVAL_VARIABLE, default_value_t = 0)]
    checkpoint_interval: u64,
}

impl SidecarArgs {
    pub fn into_config(self) -> SidecarConfig {
        SidecarConfig {
            run_dir: self.dir,
            operator: self.client.into_client(),
            should_delegate_clone: self.init_step_clones,
            is_durable: self.durable,
            should_keep_work: self.keep_work,
            checkpoint_interval: match self.checkpoint_interval {
                0 => None,
                seconds => Some(Duration::from_secs(seconds)),
            },
        }
    }
}
