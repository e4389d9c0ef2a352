//! Exponential backoff delays for retry loops and for requeued reconciliations.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Bounds the work of [`Backoff::into_nth_delay`]. This many doublings take any initial delay to its maximum.
const MAX_DOUBLING_COUNT: u32 = 96;

/// An endless sequence of delays without jitter. Each is twice the previous delay, up to a maximum.
pub struct Backoff {
    delays: <ExponentialBuilder as BackoffBuilder>::Backoff,
    max_delay: Duration,
}

impl Backoff {
    pub fn new(initial_delay: Duration, max_delay: Duration) -> Self {
        let builder = ExponentialBuilder::new().with_min_delay(initial_delay).with_max_delay(max_delay);
        Self { delays: builder.without_max_times().build(), max_delay }
    }

    pub fn without_max_delay(initial_delay: Duration) -> Self {
        Self::new(initial_delay, Duration::MAX)
    }

    pub fn next_delay(&mut self) -> Duration {
        self.delays.next().unwrap_or(self.max_delay)
    }

    /// Returns the delay at `index`, where 0 is the initial delay.
    pub fn into_nth_delay(mut self, index: u32) -> Duration {
        self.delays.nth(index.min(MAX_DOUBLING_COUNT) as usize).unwrap_or(self.max_delay)
    }
}

/// Returns 2^`failure_count` seconds, capped at `max_delay`.
pub fn compute_backoff(failure_count: u32, max_delay: Duration) -> Duration {
    Backoff::new(Duration::from_secs(1), max_delay).into_nth_delay(failure_count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn next_delay_doubles_and_then_stays_at_max_delay() {
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(3));

        let delays = [(); 6].map(|()| backoff.next_delay().as_millis());

        assert_eq!(delays, [250, 500, 1000, 2000, 3000, 3000]);
    }

    #[test]
    fn compute_backoff_doubles_up_to_max_delay() {
        let delays = [0, 1, 4, 5, u32::MAX].map(|count| compute_backoff(count, Duration::from_secs(30)).as_secs());

        assert_eq!(delays, [1, 2, 16, 30, 30]);
    }
}
