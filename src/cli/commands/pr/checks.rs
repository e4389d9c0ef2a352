//! `vitrine pr checks`: polls the checks of a pull request, and derives the command's exit code.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{
    client::{PullRequestArgs, print_result},
    markdown,
};
use crate::{
    cli::{
        output::{format_failure, print_note},
        value_parsers::parse_timeout,
    },
    error::{Reason, RetryPolicy},
    protocol::{CheckState, Checks, PullRequestSelector, requests::ListChecks},
    util::backoff::Backoff,
    workload::pull_request::ForgeClient,
};

/// CI systems register their checks within this time after a push, or after a pull request is opened.
const REGISTRATION_DELAY: Duration = Duration::from_secs(30);
/// A watch ends if every request has failed for this long, unless the cause is a rate limit.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(300);
const INITIAL_POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(20);

const EXIT_CODE_FAILED: u8 = 1;
/// The same as that of `gh pr checks`.
const EXIT_CODE_PENDING: u8 = 8;

/// Show the checks of a pull request's latest commit
#[derive(clap::Args)]
#[command(after_help = "\
Exit codes:
  0  every check has passed or was skipped
  1  a check has failed, or some checks cannot be read
  8  a check is pending, or the watch has timed out")]
pub struct ChecksArgs {
    #[command(flatten)]
    pull_request: PullRequestArgs,
    /// Wait until no check is pending, except blocked checks, such as one that awaits approval
    #[arg(long)]
    watch: bool,
    /// Stop watching after this time
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = parse_timeout, requires = "watch")]
    timeout: Duration,
}

struct PollResult {
    checks: Checks,
    /// False if the watch timed out.
    is_final: bool,
}

impl ChecksArgs {
    /// Runs the command, and returns the exit code.
    pub fn run(self, client: &ForgeClient) -> Result<u8> {
        let selector = client.resolve_pull_request(self.pull_request.number)?;
        let PollResult { checks, is_final } = self.poll_checks(client, &selector)?;

        print_result(&self.pull_request.output, &checks, markdown::format_checks)?;
        Ok(match get_exit_code(&checks) {
            0 if !is_final => EXIT_CODE_PENDING,
            exit_code => exit_code,
        })
    }

    fn poll_checks(&self, client: &ForgeClient, selector: &PullRequestSelector) -> Result<PollResult> {
        let start_time = Instant::now();
        let mut last_success_time = start_time;
        let mut backoff = Backoff::new(INITIAL_POLL_INTERVAL, MAX_POLL_INTERVAL);

        loop {
            let result = client.send_request(ListChecks(selector.clone()));
            let remaining_time = self.timeout.saturating_sub(start_time.elapsed());

            match result {
                Ok(checks) => {
                    last_success_time = Instant::now();
                    if self.is_final(&checks, start_time.elapsed(), || client.get_trigger_age(checks.commit)) {
                        return Ok(PollResult { checks, is_final: true });
                    }
                    if remaining_time.is_zero() {
                        print_note(format_args!("stopped watching after {} s (--timeout)", self.timeout.as_secs()));
                        return Ok(PollResult { checks, is_final: false });
                    }
                }
                Err(failure) => {
                    let is_transient = failure.retry_policy <= RetryPolicy::BackOff;
                    let is_outage =
                        last_success_time.elapsed() > OUTAGE_TIMEOUT && failure.reason != Reason::RateLimited;
                    if !self.watch || !is_transient || is_outage || remaining_time.is_zero() {
                        return Err(failure.into());
                    }
                    print_note(format_args!("retrying: {}", format_failure(&failure)));
                }
            }

            std::thread::sleep(backoff.next_delay().min(remaining_time));
        }
    }

    /// Returns false while `checks` are running, or may lack checks that are not registered yet.
    fn is_final(&self, checks: &Checks, elapsed: Duration, get_trigger_age: impl FnOnce() -> Option<Duration>) -> bool {
        let is_empty = checks.checks.is_empty();
        let is_running = checks.checks.iter().any(|check| check.state == CheckState::Pending && !check.blocked);
        if self.watch && (is_running || (is_empty && elapsed < REGISTRATION_DELAY)) {
            return false;
        }

        let may_lack_checks = (self.watch || is_empty) && get_exit_code(checks) == 0;
        !may_lack_checks || get_trigger_age().is_none_or(|age| age >= REGISTRATION_DELAY)
    }
}

fn get_exit_code(checks: &Checks) -> u8 {
    let has_state = |state| checks.checks.iter().any(|check| check.state == state);

    if has_state(CheckState::Failed) {
        EXIT_CODE_FAILED
    } else if has_state(CheckState::Pending) {
        EXIT_CODE_PENDING
    } else if checks.warnings.is_empty() {
        0
    } else {
        EXIT_CODE_FAILED
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::cli::test_args::parse_args;

    const JUST_PUSHED: Option<Duration> = Some(Duration::ZERO);

    /// The state `blocked` stands for a pending check that waits for a person.
    fn build_checks(states: &[&str]) -> Checks {
        let build_check = |state: &&str| {
            let is_blocked = *state == "blocked";
            let state = if is_blocked { "pending" } else { state };
            json!({"name": "test", "state": state, "blocked": is_blocked, "summary": "", "url": ""})
        };
        let checks: Vec<_> = states.iter().map(build_check).collect();
        from_value(json!({"commit": "1".repeat(40), "checks": checks, "unreadable": []})).unwrap()
    }

    fn is_final(flags: &str, states: &[&str], elapsed: Duration, trigger_age: Option<Duration>) -> bool {
        parse_args::<ChecksArgs>(flags).unwrap().is_final(&build_checks(states), elapsed, || trigger_age)
    }

    #[test]
    fn watch_waits_for_first_check_until_registration_delay() {
        assert!(!is_final("--watch", &[], Duration::ZERO, None));
        assert!(is_final("--watch", &[], REGISTRATION_DELAY, None));
    }

    #[test]
    fn watch_waits_for_pending_check_unless_it_is_blocked() {
        assert!(!is_final("--watch", &["failed", "pending"], 10 * REGISTRATION_DELAY, None));
        assert!(is_final("--watch", &["passed", "blocked"], Duration::ZERO, JUST_PUSHED));
    }

    #[test]
    fn watch_waits_for_more_checks_only_after_recent_push() {
        assert!(!is_final("--watch", &["passed"], Duration::ZERO, JUST_PUSHED));
        assert!(is_final("--watch", &["passed"], Duration::ZERO, Some(REGISTRATION_DELAY)));
    }

    #[test]
    fn single_listing_waits_only_for_first_check_after_recent_push() {
        assert!(!is_final("", &[], Duration::ZERO, JUST_PUSHED));
        assert!(is_final("", &[], Duration::ZERO, None));
        assert!(is_final("", &["pending"], Duration::ZERO, JUST_PUSHED));
    }

    #[test]
    fn exit_code_is_zero_only_without_failed_or_pending_checks() {
        for (states, expected) in [
            (["passed", "skipped"], 0),
            (["passed", "pending"], 8),
            (["passed", "blocked"], 8),
            (["pending", "failed"], 1),
        ] {
            assert_eq!(get_exit_code(&build_checks(&states)), expected, "{states:?}");
        }
    }

    #[test]
    fn exit_code_is_one_if_some_checks_are_unreadable() {
        let checks = Checks { warnings: vec!["HTTP 403".into()], ..build_checks(&["passed"]) };
        assert_eq!(get_exit_code(&checks), 1);
    }
}
