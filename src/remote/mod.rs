//! Connections to git hosts: credentials, TLS, SSH, the host filter and login backoff.
//!
//! This module also has the per-namespace and per-host quotas for remote operations, and cancels blocking tasks whose
//! callers have stopped waiting.

mod auth_throttle;
mod connection;
mod context;
mod credentials;
mod error_chain;
mod error_classifier;
mod github_app;
pub mod host_filter;
mod http;
mod lfs;
mod monitor;
mod permission;
mod process;
mod quotas;
mod ref_list;
mod repo;
mod settings;
mod singleflight;
mod spool;
mod ssh;
mod task;
#[cfg(test)]
mod test_fixtures;

pub use connection::{Connection, FetchRequest};
pub use context::RemoteContext;
pub use credentials::{APP_ID_KEY, APP_URL_KEYS, IDENTITY_KEYS};
pub use http::{PasswordScheme, RestClient, RestError, RestResponse};
pub use lfs::LfsClient;
pub use monitor::TransferMonitor;
pub use permission::{ApiPermission, GitHubPermission};
pub use process::{StderrCapture, create_memory_file};
pub use quotas::Quotas;
pub use ref_list::{BRANCH_REF_PREFIX, RefList, RefScope, RefTarget, TAG_REF_PREFIX};
pub use repo::{MirrorKey, Remote};
pub use settings::Settings;
pub use singleflight::SingleFlight;
pub use spool::Spool;
pub use ssh::run_askpass;
pub use task::TaskContext;
