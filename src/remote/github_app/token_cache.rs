//! Caches GitHub App installation tokens by Repo, Secret and scope.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use secrecy::SecretString;

use crate::{
    error::Failure,
    git::GitService,
    remote::{
        permission::ApiPermission,
        repo::{MirrorKey, Remote},
    },
    util::hash::Fingerprint,
};

/// A token that expires within this time is not reused, because it could expire during a fetch.
const EXPIRY_MARGIN: SignedDuration = SignedDuration::from_mins(5);
/// GitHub may reject a token for this long after issuing it.
const PROPAGATION_DELAY: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone)]
pub struct AppToken {
    pub secret: SecretString,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
    /// True for a push token of an installation that may not change workflow files.
    pub lacks_workflows_permission: bool,
    /// Shared by all clones of the token.
    is_accepted: Arc<AtomicBool>,
}

impl AppToken {
    /// Returns a token that was issued just now.
    pub fn new(secret: SecretString, expires_at: Timestamp) -> Self {
        let issued_at = Timestamp::now();
        Self { secret, issued_at, expires_at, lacks_workflows_permission: false, is_accepted: Arc::default() }
    }

    /// Records that a request with this token has succeeded.
    pub fn record_acceptance(&self) {
        self.is_accepted.store(true, Ordering::Relaxed);
    }

    pub fn has_been_accepted(&self) -> bool {
        self.is_accepted.load(Ordering::Relaxed)
    }

    /// Returns true if the token is so new that some of GitHub's servers may still reject it.
    pub fn is_propagating(&self) -> bool {
        Timestamp::now() < self.issued_at + PROPAGATION_DELAY
    }
}

/// The operation that a token was created for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum TokenScope {
    Git(GitService),
    Api(ApiPermission),
    /// Like `Api`, but for all repositories of the owner.
    OwnerApi(ApiPermission),
}

#[derive(Clone)]
pub struct TokenLookup {
    pub token: AppToken,
    pub scope: TokenScope,
    /// False if the token was created for this lookup.
    pub is_cached: bool,
}

#[derive(Default)]
pub struct AppTokenCache {
    tokens: Mutex<HashMap<CacheKey, AppToken>>,
}

#[derive(PartialEq, Eq, Hash)]
struct CacheKey {
    mirror_key: MirrorKey,
    login_fingerprint: Fingerprint,
    scope: TokenScope,
}

impl CacheKey {
    fn new(remote: &Remote, scope: TokenScope) -> Self {
        Self { mirror_key: remote.mirror_key.clone(), login_fingerprint: remote.login_fingerprint, scope }
    }
}

impl AppTokenCache {
    /// Returns the cached token, or else awaits `mint_token` and caches its result.
    pub async fn get_or_create(
        &self,
        remote: &Remote,
        scope: TokenScope,
        mint_token: impl Future<Output = Result<AppToken, Failure>>,
    ) -> Result<TokenLookup, Failure> {
        if let Some(token) = self.get(remote, scope) {
            return Ok(TokenLookup { token, scope, is_cached: true });
        }

        let token = mint_token.await?;
        self.insert(remote, scope, token.clone());
        Ok(TokenLookup { token, scope, is_cached: false })
    }

    /// Returns the cached token unless it expires within `EXPIRY_MARGIN`.
    pub fn get(&self, remote: &Remote, scope: TokenScope) -> Option<AppToken> {
        let token = self.tokens.lock().get(&CacheKey::new(remote, scope)).cloned();
        token.filter(|token| Timestamp::now() + EXPIRY_MARGIN < token.expires_at)
    }

    pub fn invalidate(&self, remote: &Remote, scope: TokenScope) {
        self.tokens.lock().remove(&CacheKey::new(remote, scope));
    }

    /// Adds `token`, and removes all expired tokens.
    fn insert(&self, remote: &Remote, scope: TokenScope, token: AppToken) {
        let mut tokens = self.tokens.lock();
        tokens.retain(|_, cached_token| token.issued_at < cached_token.expires_at);
        tokens.insert(CacheKey::new(remote, scope), token);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::test_fixtures::create_remote;

    const REPO_URL: &str = "https://github.com/acme/app.git";
    const FETCH_SCOPE: TokenScope = TokenScope::Git(GitService::Fetch);

    /// Returns a cache with a fetch token for `REPO_URL`.
    fn create_cache(lifetime_minutes: i64) -> AppTokenCache {
        let token = AppToken::new("token".into(), Timestamp::now() + SignedDuration::from_mins(lifetime_minutes));

        let cache = AppTokenCache::default();
        cache.insert(&create_remote(REPO_URL), FETCH_SCOPE, token);
        cache
    }

    #[test]
    fn get_returns_token_only_for_same_repo_and_scope() {
        let cache = create_cache(60);

        assert!(cache.get(&create_remote(REPO_URL), FETCH_SCOPE).is_some());
        assert!(cache.get(&create_remote(REPO_URL), TokenScope::Git(GitService::Push)).is_none());
        assert!(cache.get(&create_remote("https://github.com/acme/lib.git"), FETCH_SCOPE).is_none());
    }

    #[test]
    fn get_ignores_token_within_expiry_margin() {
        assert!(create_cache(4).get(&create_remote(REPO_URL), FETCH_SCOPE).is_none());
    }

    #[test]
    fn invalidate_removes_token() {
        let cache = create_cache(60);
        let remote = create_remote(REPO_URL);
        cache.invalidate(&remote, FETCH_SCOPE);

        assert!(cache.get(&remote, FETCH_SCOPE).is_none());
    }
}
