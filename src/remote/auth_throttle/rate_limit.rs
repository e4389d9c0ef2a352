//! The period in which a host has asked for no requests with one credential.

use std::time::{Duration, Instant};

use crate::{error::Failure, util::backoff::Backoff};

/// The delay after a rate limit that specifies none. GitHub asks for at least a minute, and for more if it recurs.
const INITIAL_DEFAULT_DELAY: Duration = Duration::from_secs(60);
const MAX_DEFAULT_DELAY: Duration = Duration::from_secs(900);

pub struct RateLimit {
    pub expires_at: Instant,
    pub failure: Failure,
    /// The number of earlier rate limits that this one continues.
    repeat_count: u32,
}

impl RateLimit {
    /// Returns the rate limit after a response at `now` that specifies `retry_delay`. `build_failure` receives the time
    /// until the rate limit expires.
    pub fn from_previous(
        previous: Option<&Self>,
        retry_delay: Option<Duration>,
        now: Instant,
        build_failure: impl FnOnce(Duration) -> Failure,
    ) -> Self {
        let repeat_count = match previous {
            // The responses to concurrent requests count once.
            Some(previous) if now < previous.expires_at => previous.repeat_count,
            Some(previous) if previous.is_recent(now) => previous.repeat_count + 1,
            _ => 0,
        };

        let default_delay = Backoff::new(INITIAL_DEFAULT_DELAY, MAX_DEFAULT_DELAY).into_nth_delay(repeat_count);
        let previous_delay = previous.map_or_default(|previous| previous.expires_at.saturating_duration_since(now));
        let delay = retry_delay.unwrap_or(default_delay).max(previous_delay);

        Self { expires_at: now + delay, failure: build_failure(delay), repeat_count }
    }

    /// Returns true if the rate limit is active, or has expired so recently that another one would continue it.
    pub fn is_recent(&self, now: Instant) -> bool {
        now < self.expires_at + INITIAL_DEFAULT_DELAY
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Reason;

    /// Each response is the second at which it arrives, and its retry delay. Returns the second of each expiry.
    fn list_expiry_seconds(responses: &[(u64, Option<u64>)]) -> Vec<u64> {
        let start = Instant::now();
        let mut previous = None;
        let mut expiry_seconds = Vec::new();

        for &(second, retry_seconds) in responses {
            let now = start + Duration::from_secs(second);
            let retry_delay = retry_seconds.map(Duration::from_secs);
            let rate_limit =
                RateLimit::from_previous(previous.as_ref(), retry_delay, now, |_| Reason::RateLimited.with_message(""));

            expiry_seconds.push((rate_limit.expires_at - start).as_secs());
            previous = Some(rate_limit);
        }

        expiry_seconds
    }

    #[test]
    fn default_delay_doubles_while_rate_limit_recurs() {
        assert_eq!(list_expiry_seconds(&[(0, None), (60, None), (180, None), (1000, None)]), [60, 180, 420, 1060]);
    }

    #[test]
    fn concurrent_responses_do_not_double_default_delay() {
        assert_eq!(list_expiry_seconds(&[(0, None), (0, None)]), [60, 60]);
    }

    #[test]
    fn shorter_delay_does_not_end_active_rate_limit() {
        assert_eq!(list_expiry_seconds(&[(0, Some(3600)), (1, Some(5))]), [3600, 3600]);
    }
}
