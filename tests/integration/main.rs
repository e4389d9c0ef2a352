//! Integration tests, which need no cluster and no root. Most of them start the host runner against real git remotes.

mod cli;
mod clone_history;
mod context_file;
mod crash;
mod fixtures;
mod forge;
mod formats;
mod git_host;
mod git_parity;
mod gitea;
mod gitops;
mod harness;
mod launch;
mod lfs;
mod mirrors;
mod protected_paths;
mod pull_base;
mod relay;
mod remotes;
mod run_lifecycle;
mod server_quirks;
mod singleflight;
mod snapshot;
mod snapshot_paths;
mod snapshot_stream;
#[path = "../support/mod.rs"]
pub mod support;
mod tutorial;
mod unpushed;
mod work_clone;
