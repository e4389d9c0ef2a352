//! Vitrine is a Kubernetes operator that runs a job on one git repository, with fresh read-only snapshots of the
//! repositories that it imports.
//!
//! docs/architecture.md lists the modules in layers. Each module uses only those listed before it.

pub mod api;
pub mod cli;
pub mod csi;
pub mod error;
pub mod forge;
pub mod git;
pub mod host_runner;
pub mod k8s;
pub mod launch;
pub mod manifests;
pub mod mirror;
pub mod operator;
pub mod pod;
pub mod policy;
pub mod protocol;
pub mod relay;
pub mod remote;
pub mod run_dir;
pub mod sidecar_server;
pub mod snapshot;
pub mod unpushed;
pub mod util;
pub mod workload;
