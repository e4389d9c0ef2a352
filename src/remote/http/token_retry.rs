//! Retries a git, LFS or API request whose GitHub App token is so new that GitHub still rejects it, or has been revoked.

use std::time::Duration;

use reqwest::{Response, StatusCode, header::HeaderValue};

use super::{authorization::Authorization, client::HttpClient};
use crate::{
    error::Failure,
    remote::github_app::{TokenLookup, TokenScope},
    util::backoff::Backoff,
};

const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);

impl HttpClient {
    /// Calls `send_request` with the header from `build_authorization`, and returns the first response that is not a
    /// transient rejection of an App token. A rejected request has no effect, so a write can be repeated too.
    pub async fn send_with_token_retries(
        &self,
        mut build_authorization: impl AsyncFnMut() -> Result<Option<Authorization>, Failure>,
        send_request: impl AsyncFn(Option<&HeaderValue>) -> Result<Response, Failure>,
    ) -> Result<Response, Failure> {
        let mut authorization = build_authorization().await?;
        let mut has_replaced_token = false;
        let mut backoff = Backoff::new(INITIAL_RETRY_DELAY, MAX_RETRY_DELAY);

        loop {
            let Some(Authorization { header, app_token: Some(lookup) }) = &authorization else {
                return send_request(authorization.as_ref().map(|authorization| &authorization.header)).await;
            };

            let was_propagating = lookup.token.is_propagating();
            let response = send_request(Some(header)).await?;
            let status = response.status();
            if !self.is_same_origin(response.url()) {
                return Ok(response);
            }
            if status.is_success() || status == StatusCode::NOT_MODIFIED {
                lookup.token.record_acceptance();
            }

            if was_propagating && may_be_propagation_error(status, lookup) {
                // Dropping the response stops an unfinished upload, whose file the next attempt reads again.
                drop(response);
                // A replacement token would have its own propagation delay, so keep this token and wait.
                tokio::time::sleep(backoff.next_delay()).await;
            } else if !has_replaced_token && may_be_revoked(status, lookup) {
                drop(response);
                has_replaced_token = true;
                self.monitor.task.remote_context.app_tokens.invalidate(&self.remote, lookup.scope);
                authorization = build_authorization().await?;
            } else {
                return Ok(response);
            }
        }
    }
}

fn may_be_propagation_error(status: StatusCode, lookup: &TokenLookup) -> bool {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => true,
        // A 404 is an ordinary API response, which must not be delayed once the token is known to work.
        StatusCode::NOT_FOUND => matches!(lookup.scope, TokenScope::Git(_)) || !lookup.token.has_been_accepted(),
        _ => false,
    }
}

/// Returns true if a new token may succeed. A cached token can be revoked, or can predate a change of the repository.
fn may_be_revoked(status: StatusCode, lookup: &TokenLookup) -> bool {
    let is_rejected = match status {
        StatusCode::UNAUTHORIZED => true,
        StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => matches!(lookup.scope, TokenScope::Git(_)),
        _ => false,
    };

    is_rejected && lookup.is_cached
}
