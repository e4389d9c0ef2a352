//! The state of a fake GitHub App: its private key, the permissions of its installation, and the issued tokens.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use crate::support::ssh_key::SshKey;

/// Maps a permission name, such as `contents`, to its level: `read` or `write`.
pub type PermissionLevels = BTreeMap<String, String>;

pub struct GitHubApp {
    /// An RSA key in PKCS #1 PEM format, which is the format that GitHub provides.
    pub private_key: String,
    /// The level of the installation's `contents` permission: `read` or `write`.
    pub contents_permission: Mutex<&'static str>,
    /// The lifetime of each new token.
    pub token_lifetime_seconds: Mutex<i64>,
    /// Whether the installation has the `workflows` permission.
    pub has_workflows_permission: Mutex<bool>,
    /// The levels of the installation's other permissions. The default is all that the pull request commands need.
    pub permissions: Mutex<BTreeMap<&'static str, &'static str>>,
    pub new_token_rejection: Mutex<Option<NewTokenRejection>>,
    /// If set, every other request gets this HTTP status, as if it had reached a replica that lacks the token.
    pub lagging_replica_status: Mutex<Option<u16>>,
    token_use_count: AtomicUsize,
    tokens: Mutex<Vec<InstallationToken>>,
}

#[derive(Clone, Debug)]
pub struct InstallationToken {
    pub secret: String,
    /// The names, without the owner, of the accessible repositories. `None` means all repositories of the installation.
    pub repositories: Option<Vec<String>>,
    pub can_write_contents: bool,
    pub has_workflows_permission: bool,
    /// All permissions of the token, including `contents` and `workflows`.
    pub permissions: PermissionLevels,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
}

impl InstallationToken {
    /// Returns true if the token can access `repo_name`, which does not include the owner.
    pub(in crate::support) fn can_access_repo(&self, repo_name: &str) -> bool {
        self.repositories.as_ref().is_none_or(|names| names.iter().any(|name| name == repo_name))
    }
}

/// Makes a request whose token is younger than `min_age_seconds` fail with HTTP `status`.
#[derive(Clone, Copy)]
pub struct NewTokenRejection {
    pub min_age_seconds: i64,
    pub status: u16,
}

impl GitHubApp {
    pub const ID: &str = "1234";
    pub const INSTALLATION_ID: &str = "5678";
    /// The organization in which the App is installed.
    pub const OWNER: &str = "acme";
    pub const SLUG: &str = "acme-agent";

    pub fn generate() -> Arc<Self> {
        let rsa_key = SshKey::generate_with_args(&["-t", "rsa", "-b", "2048", "-m", "PEM", "-N", ""]);
        Arc::new(Self {
            private_key: rsa_key.private_key,
            contents_permission: Mutex::new("write"),
            token_lifetime_seconds: Mutex::new(3600),
            has_workflows_permission: Mutex::new(false),
            permissions: Mutex::new(BTreeMap::from([
                ("actions", "read"),
                ("checks", "read"),
                ("issues", "read"),
                ("metadata", "read"),
                ("pull_requests", "write"),
                ("statuses", "read"),
            ])),
            new_token_rejection: Mutex::new(None),
            lagging_replica_status: Mutex::new(None),
            token_use_count: AtomicUsize::new(0),
            tokens: Mutex::default(),
        })
    }

    /// Returns all tokens that were issued, including expired and revoked tokens.
    pub fn list_tokens(&self) -> Vec<InstallationToken> {
        self.tokens.lock().clone()
    }

    /// Invalidates all issued tokens before the expiration time that the client received.
    pub fn revoke_tokens(&self) {
        for token in self.tokens.lock().iter_mut() {
            token.expires_at = Timestamp::UNIX_EPOCH;
        }
    }

    pub(in crate::support) fn find_valid_token(&self, secret: &str) -> Option<InstallationToken> {
        self.list_tokens().into_iter().find(|token| token.secret == secret && token.expires_at > Timestamp::now())
    }

    /// Counts a request with `token`, and returns the HTTP status that it gets if the token has not propagated.
    pub(in crate::support) fn find_propagation_error(&self, token: &InstallationToken) -> Option<u16> {
        let token_age_seconds = Timestamp::now().duration_since(token.issued_at).as_secs();
        if let Some(NewTokenRejection { min_age_seconds, status }) = *self.new_token_rejection.lock()
            && token_age_seconds < min_age_seconds
        {
            return Some(status);
        }

        let reaches_lagging_replica = self.token_use_count.fetch_add(1, Ordering::Relaxed).is_multiple_of(2);
        if reaches_lagging_replica { *self.lagging_replica_status.lock() } else { None }
    }

    /// Returns all permissions of the installation, including `contents` and `workflows`.
    pub(super) fn get_granted_permissions(&self) -> PermissionLevels {
        let mut permissions = self.permissions.lock().clone();
        permissions.insert("contents", *self.contents_permission.lock());
        if *self.has_workflows_permission.lock() {
            permissions.insert("workflows", "write");
        }
        permissions.into_iter().map(|(name, level)| (name.into(), level.into())).collect()
    }

    pub(super) fn issue_token(
        &self,
        repositories: Option<Vec<String>>,
        permissions: PermissionLevels,
    ) -> InstallationToken {
        let issued_at = Timestamp::now();
        let lifetime_seconds = *self.token_lifetime_seconds.lock();
        let token = InstallationToken {
            secret: format!("ghs_{:032x}", rand::random::<u128>()),
            repositories,
            can_write_contents: permissions.get("contents").is_some_and(|level| level == "write"),
            has_workflows_permission: permissions.contains_key("workflows"),
            permissions,
            issued_at,
            expires_at: Timestamp::from_second(issued_at.as_second() + lifetime_seconds).unwrap(),
        };

        self.tokens.lock().push(token.clone());
        token
    }
}
