//! The keys under which the throttle groups logins.

use std::fmt;

use crate::{
    git::GitService,
    remote::{
        credentials::{HttpAuth, Installation},
        repo::{EndpointKind, Remote},
    },
    util::hash::Fingerprint,
};

/// What a login is for. A credential can be valid for one kind and rejected for another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum LoginKind {
    Fetch,
    Push,
    ForgeApi,
}

impl LoginKind {
    pub fn new(remote: &Remote, service: GitService) -> Self {
        match (remote.endpoint_kind, service) {
            (EndpointKind::Git, GitService::Fetch) => Self::Fetch,
            (EndpointKind::Git, GitService::Push) => Self::Push,
            (EndpointKind::ForgeApi, _) => Self::ForgeApi,
        }
    }
}

/// The git service or the forge API of one host.
#[derive(PartialEq, Eq, Hash)]
pub struct Endpoint {
    host: String,
    kind: EndpointKind,
}

impl Endpoint {
    pub fn from_remote(remote: &Remote) -> Self {
        Self { host: remote.host.clone(), kind: remote.endpoint_kind }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            EndpointKind::Git => formatter.write_str(&self.host),
            EndpointKind::ForgeApi => write!(formatter, "the API of {}", self.host),
        }
    }
}

/// One credential at one host, for git and the forge API together, whichever Secret holds it.
#[derive(PartialEq, Eq, Hash)]
pub struct CredentialKey {
    account_host: String,
    fingerprint: Fingerprint,
}

impl CredentialKey {
    pub fn from_remote(remote: &Remote) -> Self {
        Self { account_host: remote.account_host.clone(), fingerprint: get_credential_fingerprint(remote) }
    }
}

/// The subject of a host's rate limit: a token, or one installation of a GitHub App.
#[derive(PartialEq, Eq, Hash)]
pub struct RateLimitKey {
    endpoint: Endpoint,
    fingerprint: Fingerprint,
    installation: Option<Installation>,
}

impl RateLimitKey {
    pub fn from_remote(remote: &Remote) -> Self {
        Self {
            endpoint: Endpoint::from_remote(remote),
            fingerprint: get_credential_fingerprint(remote),
            installation: resolve_installation(remote),
        }
    }
}

fn get_credential_fingerprint(remote: &Remote) -> Fingerprint {
    if remote.has_credential() { remote.credentials.login_values_fingerprint } else { remote.login_fingerprint }
}

/// Returns the installation that `remote` uses, or `None` if its credential is not a GitHub App.
fn resolve_installation(remote: &Remote) -> Option<Installation> {
    let Some(HttpAuth::GitHubApp(app)) = &remote.credentials.http_auth else { return None };

    Some(match &app.installation {
        Installation::Id(id) => Installation::Id(*id),
        Installation::Owner(owner) => Installation::Owner(owner.to_lowercase()),
        Installation::RepositoryOwner => Installation::Owner(remote.repository_owner.to_lowercase()),
    })
}
