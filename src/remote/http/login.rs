//! Runs an LFS or forge API request under the login throttle.

use super::client::HttpClient;
use crate::{
    error::{Failure, Reason},
    git::GitService,
};

/// Whether a request is sent a second time after a rate limit. The throttle allows that only if the limit ends soon.
#[derive(Clone, Copy, PartialEq)]
pub enum RateLimitRetry {
    Once,
    Never,
}

/// What a completed request shows about its credential.
pub enum LoginOutcome {
    Accepted,
    Rejected(Failure),
    Unknown,
}

impl HttpClient {
    /// Calls `send_request` under a login permit, and records the outcome that it returns with its value.
    pub async fn send_with_login_permit<T>(
        &self,
        service: GitService,
        mut rate_limit_retry: RateLimitRetry,
        send_request: impl AsyncFn() -> Result<(T, LoginOutcome), Failure>,
    ) -> Result<T, Failure> {
        loop {
            let login_permit = self.monitor.task.remote_context.acquire_login_permit(&self.remote, service).await?;

            match send_request().await {
                Ok((value, outcome)) => {
                    match outcome {
                        LoginOutcome::Accepted => login_permit.record_success(),
                        LoginOutcome::Rejected(failure) => login_permit.record_rejection(&failure),
                        LoginOutcome::Unknown => {}
                    }
                    return Ok(value);
                }
                Err(failure) if failure.reason == Reason::RateLimited && rate_limit_retry == RateLimitRetry::Once => {
                    rate_limit_retry = RateLimitRetry::Never;
                }
                Err(failure) => {
                    // GitHub rejects an App's key when it is asked for a token, before the request itself is sent.
                    if failure.reason == Reason::CredentialRejected && self.monitor.has_login_failed() {
                        login_permit.record_rejection(&failure);
                    }
                    return Err(failure);
                }
            }
        }
    }
}
