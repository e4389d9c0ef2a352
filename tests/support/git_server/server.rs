//! `GitServer`, with which a test starts, configures, inspects and stops a git HTTP server.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use parking_lot::Mutex;
use rustls::ServerConfig;
use tempfile::TempDir;

use super::{
    config::GitServerConfig,
    handler::handle_request,
    state::{RecordedRequest, ServerState},
};
use crate::support::{
    http::ServerHandle,
    port::ReservedPort,
    tls::{CertificateAuthority, ClientAuth, TlsIdentity},
    upstream::Upstream,
};

pub struct GitServer {
    /// `None` while the server is not listening.
    server_handle: Mutex<Option<ServerHandle>>,
    port: ReservedPort,
    /// `None` for a plain HTTP server.
    authority: Option<CertificateAuthority>,
    requires_client_certificate: Mutex<bool>,
    state: Arc<ServerState>,
}

impl GitServer {
    pub fn start_http(address: IpAddr) -> Self {
        Self::start(address, None)
    }

    /// Starts a server with a new private CA. The server certificate is valid for `address` and `localhost`.
    pub fn start_https(address: IpAddr) -> Self {
        Self::start(address, Some(CertificateAuthority::generate()))
    }

    fn start(address: IpAddr, authority: Option<CertificateAuthority>) -> Self {
        let server = Self {
            server_handle: Mutex::default(),
            port: ReservedPort::reserve_ephemeral(address),
            authority,
            requires_client_certificate: Mutex::new(false),
            state: Arc::new(ServerState::new(TempDir::new().unwrap())),
        };
        server.start_listening();
        server
    }

    /// Returns the repository at `get_repo_url(name)`. The first call creates it, with no commits.
    pub fn get_or_create_repo(&self, name: &str) -> Upstream {
        Upstream::open_or_create(self.state.root_directory.clone(), name)
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Returns the server's URL with no path, such as `https://127.0.0.1:40000`.
    pub fn get_origin(&self) -> String {
        let scheme = if self.authority.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.address())
    }

    pub fn get_repo_url(&self, name: &str) -> String {
        format!("{}/{name}.git", self.get_origin())
    }

    /// Returns the CA certificate in PEM format. Panics for a plain HTTP server.
    pub fn get_ca_pem(&self) -> String {
        self.expect_authority().to_pem()
    }

    pub fn update_config(&self, update: impl FnOnce(&mut GitServerConfig)) {
        self.state.config.send_modify(update);
    }

    /// Restarts the server with mutual TLS, and returns a client certificate that the server accepts.
    pub fn require_client_certificate(&self) -> TlsIdentity {
        *self.requires_client_certificate.lock() = true;
        self.start_listening();
        self.expect_authority().issue_certificate(&["client"])
    }

    /// Closes all connections, and refuses new connections until `start_listening` is called.
    pub fn stop_listening(&self) {
        self.server_handle.lock().take();
    }

    /// Starts to accept connections. If the server is already listening, its connections are closed first.
    pub fn start_listening(&self) {
        self.stop_listening();

        let tls_config = self.build_tls_config();
        let router =
            Router::new().fallback(handle_request).layer(DefaultBodyLimit::disable()).with_state(self.state.clone());
        *self.server_handle.lock() = Some(ServerHandle::start(&self.port, tls_config, router));
    }

    /// Returns every git request that the server has received, including those that it has not responded to.
    pub fn list_requests(&self) -> Vec<RecordedRequest> {
        self.state.request_log.lock().requests.clone()
    }

    /// Counts how many times the refs of `repo` were listed for a fetch.
    pub fn count_ref_listings(&self, repo: &str) -> usize {
        self.state.request_log.lock().ref_listing_repos.iter().filter(|name| *name == repo).count()
    }

    /// Counts the packs of `repo` that the server has started to send.
    pub fn count_packs(&self, repo: &str) -> usize {
        self.state.request_log.lock().pack_repos.iter().filter(|name| *name == repo).count()
    }

    /// Counts the responses that `pack_mode` is stalling and whose client is still connected.
    pub fn count_stalled_packs(&self) -> usize {
        // The request log itself owns one reference.
        Arc::strong_count(&self.state.request_log.lock().stalled_pack_counter) - 1
    }

    /// Returns the names of the repositories that have a request blocked by `block_mode`.
    pub fn list_blocked_repos(&self) -> BTreeSet<String> {
        self.state.list_blocked_repos()
    }

    fn build_tls_config(&self) -> Option<ServerConfig> {
        let authority = self.authority.as_ref()?;
        let client_auth =
            if *self.requires_client_certificate.lock() { ClientAuth::Required } else { ClientAuth::None };
        Some(authority.build_server_config(self.address().ip(), client_auth))
    }

    fn expect_authority(&self) -> &CertificateAuthority {
        self.authority.as_ref().expect("a plain HTTP server has no CA; use `GitServer::start_https`")
    }
}
