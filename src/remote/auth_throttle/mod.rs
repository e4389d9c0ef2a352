//! Throttles logins to git hosts. A login waits or fails while the host is rate limiting requests, or after the host
//! has rejected the credential, because hosts lock an account or ban an IP address after a few failed logins.

mod credential_state;
mod keys;
mod rate_limit;
mod state;
mod trials;

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use self::{
    keys::LoginKind,
    state::{AdmissionDecision, LoginRequest, RAMP_UP_INTERVAL, ThrottleState},
    trials::Trial,
};
use super::repo::Remote;
use crate::{error::Failure, git::GitService};

#[derive(Default)]
pub struct AuthThrottle {
    state: Mutex<ThrottleState>,
    state_changed: Notify,
}

impl AuthThrottle {
    /// Waits until a login to `remote` is allowed. Fails immediately if the credential is in backoff, or if a rate
    /// limit ends more than `timeout` from now.
    pub async fn acquire_permit<'a>(
        &'a self,
        remote: &'a Remote,
        service: GitService,
        timeout: Duration,
    ) -> Result<LoginPermit<'a>, Failure> {
        let kind = LoginKind::new(remote, service);
        let deadline = Instant::now() + timeout;

        loop {
            let state_changed = self.state_changed.notified();
            let decision = self.state.lock().try_admit(&LoginRequest { remote, kind, now: Instant::now(), deadline });

            match decision {
                AdmissionDecision::Allowed(trial) => {
                    return Ok(LoginPermit { auth_throttle: self, remote, kind, trial });
                }
                AdmissionDecision::Denied(failure) => return Err(failure),
                AdmissionDecision::Delayed => {
                    // The decision also changes with time, which sends no notification.
                    let _ = tokio::time::timeout(RAMP_UP_INTERVAL / 4, state_changed).await;
                }
            }
        }
    }

    /// Blocks logins with the credential of `remote` for `retry_delay`, or for a growing default delay if that is
    /// `None`. Returns the result of `build_failure` for the delay, which a login that cannot wait gets too.
    pub fn record_rate_limit(
        &self,
        remote: &Remote,
        retry_delay: Option<Duration>,
        build_failure: impl FnOnce(Duration) -> Failure,
    ) -> Failure {
        self.state.lock().record_rate_limit(remote, retry_delay, Instant::now(), build_failure)
    }

    /// Clears the backoff of the repository and the namespace of `remote`. A rate limit stays in effect.
    pub fn reset_backoff(&self, remote: &Remote) {
        self.state.lock().reset_backoff(remote, Instant::now());
    }
}

/// A login in progress. Dropping the permit without recording a result counts as neither success nor rejection.
pub struct LoginPermit<'a> {
    auth_throttle: &'a AuthThrottle,
    remote: &'a Remote,
    kind: LoginKind,
    trial: Option<Trial>,
}

impl LoginPermit<'_> {
    pub fn record_success(self) {
        self.auth_throttle.state.lock().record_success(self.remote, self.kind, Instant::now());
    }

    /// Starts or extends the credential's backoff. The rejection of an anonymous request is not recorded.
    pub fn record_rejection(self, failure: &Failure) {
        if self.remote.has_credential() {
            self.auth_throttle.state.lock().record_rejection(self.remote, self.kind, failure, Instant::now());
        }
    }
}

impl Drop for LoginPermit<'_> {
    fn drop(&mut self) {
        let mut state = self.auth_throttle.state.lock();
        state.finish_login(self.remote, self.trial.as_ref());
        self.auth_throttle.state_changed.notify_waiters();
    }
}
