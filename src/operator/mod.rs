//! The operator. The leader runs the controllers; every replica runs the git mirrors and the server that pods call.

mod cache;
mod client;
mod config;
mod container_config;
mod context;
mod controllers;
mod leader_election;
mod listener;
mod metrics;
mod mirror_gc;
mod pki;
mod server;
mod startup;
mod storage;
mod supervisor;
mod token_signer;
mod uninstall;

pub use config::Config;
pub use container_config::InjectedContainerConfig;
pub use startup::run;
pub use storage::budget::StorageBudget;
pub use uninstall::{UninstallTarget, list_node_cache_pods, remove_repo_finalizers};
