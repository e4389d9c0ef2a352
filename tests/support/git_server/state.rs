//! The state that a `GitServer` shares with its request handlers: the configuration and the request log.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::watch;

use super::config::{BlockMode, GitServerConfig};

#[derive(Clone, Debug)]
pub struct RecordedRequest {
    pub repo: String,
    pub uri: String,
    /// The value of the `Authorization` header.
    pub authorization: Option<String>,
    pub body_bytes: usize,
    pub received_at: Instant,
}

#[derive(Default)]
pub struct RequestLog {
    pub requests: Vec<RecordedRequest>,
    /// The repository name of each ref listing for a fetch.
    pub ref_listing_repos: Vec<String>,
    /// The repository name of each pack that the server started to send.
    pub pack_repos: Vec<String>,
    /// The repository name of each blocked request. The request's handler owns the strong reference, so an entry
    /// expires when the request is unblocked or the client disconnects.
    blocked_repos: Vec<Weak<str>>,
    /// Each stalled response owns a clone of this `Arc`, so the reference count gives the number of stalled responses.
    pub stalled_pack_counter: Arc<()>,
}

pub struct ServerState {
    /// Contains the repositories.
    pub root_directory: Arc<TempDir>,
    pub config: watch::Sender<GitServerConfig>,
    pub request_log: Mutex<RequestLog>,
}

impl ServerState {
    pub fn new(root_directory: TempDir) -> Self {
        let root_directory = Arc::new(root_directory);
        Self { root_directory, config: watch::Sender::default(), request_log: Mutex::default() }
    }

    pub fn list_blocked_repos(&self) -> BTreeSet<String> {
        let request_log = self.request_log.lock();
        request_log.blocked_repos.iter().filter_map(Weak::upgrade).map(|repo| repo.to_string()).collect()
    }

    /// Blocks a request for `repo` until `block_mode` is `Disabled`, and returns the configuration at that time.
    pub async fn wait_until_unblocked(&self, repo: &str) -> GitServerConfig {
        // `list_blocked_repos` includes `repo` until this reference is dropped.
        let blocked_repo: Arc<str> = repo.into();
        let block_mode = self.config.borrow().block_mode;
        if block_mode != BlockMode::Disabled {
            self.request_log.lock().blocked_repos.push(Arc::downgrade(&blocked_repo));
        }

        if let BlockMode::UntilRepoCount(repo_count) = block_mode
            && self.list_blocked_repos().len() >= repo_count
        {
            self.config.send_modify(|config| config.block_mode = BlockMode::Disabled);
        }

        self.wait_for_config(|config| config.block_mode == BlockMode::Disabled).await
    }

    /// Waits until the configuration satisfies `predicate`, and returns a copy of that configuration.
    pub async fn wait_for_config(&self, predicate: impl FnMut(&GitServerConfig) -> bool) -> GitServerConfig {
        let mut receiver = self.config.subscribe();
        let config = receiver.wait_for(predicate).await.unwrap();
        config.clone()
    }
}
