//! Polls a condition until a timeout. The timeout only turns a hang into a test failure, and does not test performance.

use std::fmt::Display;
use std::time::{Duration, Instant};

const BASE_TIMEOUT: Duration = Duration::from_secs(150);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(5);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(300);

/// Returns `VITRINE_TIMEOUT_FACTOR`, which multiplies the tests' timeouts on a slow machine. The default is 1.
pub fn get_timeout_factor() -> u32 {
    let Ok(factor) = std::env::var("VITRINE_TIMEOUT_FACTOR") else { return 1 };
    factor.parse().unwrap_or_else(|_| panic!("VITRINE_TIMEOUT_FACTOR must be an integer, but is {factor:?}"))
}

/// Returns the timeout of the wait functions in this module.
pub fn get_timeout() -> Duration {
    BASE_TIMEOUT * get_timeout_factor()
}

/// Polls `probe` until it returns `Ok`. On timeout, panics with `description` and the last error.
#[track_caller]
pub fn wait_until_ok<T, E: Display>(description: &str, mut probe: impl FnMut() -> Result<T, E>) -> T {
    let start_time = Instant::now();
    loop {
        match probe() {
            Ok(value) => return value,
            Err(error) => {
                let timeout = get_timeout();
                assert!(
                    start_time.elapsed() < timeout,
                    "timed out after {timeout:?} waiting for {description}: {error}"
                );
            }
        }

        let poll_interval = (start_time.elapsed() / 4).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
        std::thread::sleep(poll_interval);
    }
}

/// Polls `probe` until it returns `Some`. On timeout, panics with `description`.
#[track_caller]
pub fn wait_for<T>(description: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    wait_until_ok(description, || probe().ok_or("the condition was not met"))
}

/// Polls `condition` until it returns true. On timeout, panics with `description`.
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for(description, || condition().then_some(()));
}
