//! The faults and lags that a test can inject into a fake forge.

use axum::http::request::Parts;

use super::server::FakeForge;

#[derive(Default)]
pub struct Faults {
    pub rate_limit: Option<RateLimit>,
    /// The fault that replaces the response to the next successful write request.
    pub dropped_response: Option<DroppedResponse>,
    pub slow_write: Option<SlowWrite>,
    /// The next request whose path contains this text gets status 502.
    pub failing_path: Option<String>,
    /// If true, the heads of pull requests do not follow their branches.
    pub are_heads_lagging: bool,
    /// This many attempts to open a pull request fail as if the head branch did not exist.
    pub missing_branch_count: usize,
}

impl Faults {
    /// Returns true if the API has not noticed the head branch yet.
    pub fn take_missing_branch(&mut self) -> bool {
        let is_missing = self.missing_branch_count > 0;
        self.missing_branch_count = self.missing_branch_count.saturating_sub(1);
        is_missing
    }
}

/// The kind of rate limit that a client has exceeded. Only GitHub responds differently to each kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RateLimit {
    Primary,
    Secondary,
    SecondaryWithoutRetryAfter,
}

/// The fault that a client sees instead of the response to a write request that succeeded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DroppedResponse {
    ConnectionClosed,
    BadGateway,
}

pub enum SlowWrite {
    AwaitingRequest,
    /// The request has timed out at a gateway, and takes effect after `remaining_read_count` reads of a comment list.
    InProgress {
        parts: Box<Parts>,
        body: Vec<u8>,
        remaining_read_count: usize,
    },
}

impl FakeForge {
    /// Replaces the response to the next successful write request with `fault`. The write still takes effect.
    pub fn drop_next_response(&self, fault: DroppedResponse) {
        self.lock_state().faults.dropped_response = Some(fault);
    }

    /// Returns true if the fault that `drop_next_response` set has been injected.
    pub fn has_dropped_response(&self) -> bool {
        self.lock_state().faults.dropped_response.is_none()
    }

    /// Makes the next write request time out, and take effect only after the client has looked for it twice.
    pub fn delay_next_write(&self) {
        self.lock_state().faults.slow_write = Some(SlowWrite::AwaitingRequest);
    }

    /// Makes the next request whose path contains `text` fail with status 502.
    pub fn fail_next_request(&self, text: &str) {
        self.lock_state().faults.failing_path = Some(text.into());
    }

    /// Makes all later API requests fail with a rate limit that resets in one hour.
    pub fn set_rate_limit(&self, limit: RateLimit) {
        self.lock_state().faults.rate_limit = Some(limit);
    }

    /// Keeps the head of each pull request at its current commit, even if its branch changes.
    pub fn freeze_pull_request_heads(&self) {
        self.lock_state().faults.are_heads_lagging = true;
    }

    /// Makes the next `attempt_count` attempts to open a pull request fail as if the head branch did not exist.
    pub fn hide_new_branches(&self, attempt_count: usize) {
        self.lock_state().faults.missing_branch_count = attempt_count;
    }
}
