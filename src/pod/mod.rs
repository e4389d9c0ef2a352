//! The two containers that Vitrine injects into a Run's pod.
//!
//! The sidecar writes the run directory. The init container runs as the workload's user, does the steps that require
//! that user, and exits when the setup is complete, which lets the workload start. This module also has the init
//! container that downloads imports for a pod that does not belong to a Run.

mod backend;
mod checkpoints;
mod clone_delegation;
mod imports;
mod init;
mod install;
mod passwd;
mod restore;
mod setup;
mod sidecar;
mod start_gate;
mod status_files;
mod work_upload;

pub use checkpoints::send_pre_stop_signal;
pub use imports::download_imports;
pub use init::{run_init_container, run_post_start_hook};
pub use install::install_binary;
pub use sidecar::{SidecarConfig, run_sidecar};
