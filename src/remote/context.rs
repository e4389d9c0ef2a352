//! The settings, quotas and caches that all connections of one operator replica or host runner share.

use std::sync::Arc;

use tokio::runtime::Handle;

use super::{
    auth_throttle::{AuthThrottle, LoginPermit},
    github_app::AppTokenCache,
    http::{HttpClientCache, ResponseCache},
    quotas::Quotas,
    repo::Remote,
    settings::Settings,
};
use crate::{error::Failure, git::GitService};

pub struct RemoteContext {
    pub settings: Settings,
    pub quotas: Quotas,
    pub(super) runtime: Handle,
    pub(super) client_cache: HttpClientCache,
    pub(super) api_responses: ResponseCache,
    pub(super) app_tokens: AppTokenCache,
    pub(super) auth_throttle: AuthThrottle,
}

impl RemoteContext {
    pub fn new(settings: Settings, runtime: Handle) -> Arc<Self> {
        Arc::new(Self {
            quotas: Quotas::new(&settings),
            client_cache: HttpClientCache::default(),
            api_responses: ResponseCache::default(),
            app_tokens: AppTokenCache::default(),
            auth_throttle: AuthThrottle::default(),
            settings,
            runtime,
        })
    }

    /// Allows the rejected credential of `remote` to be retried immediately. Call it only when a user requests a retry.
    pub fn reset_backoff(&self, remote: &Remote) {
        self.auth_throttle.reset_backoff(remote);
    }

    /// Waits until a login to `remote` is allowed. Fails if a rate limit lasts longer than the idle timeout.
    pub(super) async fn acquire_login_permit<'a>(
        &'a self,
        remote: &'a Remote,
        service: GitService,
    ) -> Result<LoginPermit<'a>, Failure> {
        self.auth_throttle.acquire_permit(remote, service, self.settings.idle_timeout).await
    }
}
