//! Decides whether a login may start. Every function takes the current time as an argument.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use super::{
    credential_state::{CredentialState, LoginActivity, MAX_BACKOFF},
    keys::{CredentialKey, Endpoint, LoginKind, RateLimitKey},
    rate_limit::RateLimit,
    trials::{STALL_TIMEOUT, Trial},
};
use crate::{
    error::{Failure, Reason},
    remote::repo::Remote,
    util::fair_semaphore::Tenant,
};

const MAX_CONCURRENT_VERIFIED_LOGINS: usize = 24;
/// One verified login above the concurrency limit is admitted at this interval, so that a repository that hangs does
/// not block other repositories.
pub const RAMP_UP_INTERVAL: Duration = Duration::from_millis(300);
/// The failed logins that one namespace may cause at one host within `FAILED_LOGINS_WINDOW`. GitLab bans an IP address
/// after 30 failed logins in three minutes.
const MAX_FAILED_LOGINS: usize = 10;
const FAILED_LOGINS_WINDOW: Duration = Duration::from_secs(180);
/// An entry is removed after this long without a login.
const ENTRY_TTL: Duration = MAX_BACKOFF.saturating_mul(2);

pub enum AdmissionDecision {
    /// The login is a trial if its credential is not verified.
    Allowed(Option<Trial>),
    /// The caller should ask again shortly.
    Delayed,
    Denied(Failure),
}

#[derive(Default)]
pub struct ThrottleState {
    credentials: HashMap<CredentialKey, CredentialState>,
    rate_limits: HashMap<RateLimitKey, RateLimit>,
    failure_budgets: HashMap<(Endpoint, Tenant), FailureBudget>,
}

/// The recent failed logins of one namespace at one endpoint, with any credential.
#[derive(Default)]
struct FailureBudget {
    failure_times: VecDeque<Instant>,
    logins: LoginActivity,
}

/// A request to log in at `now`, which can wait until `deadline`.
pub struct LoginRequest<'a> {
    pub remote: &'a Remote,
    pub kind: LoginKind,
    pub now: Instant,
    pub deadline: Instant,
}

impl ThrottleState {
    /// Decides whether the login may start, and counts an allowed login as in flight.
    pub fn try_admit(&mut self, request: &LoginRequest) -> AdmissionDecision {
        let LoginRequest { remote, now, .. } = *request;
        if let Some(decision) = self.check_rate_limit(request) {
            return decision;
        }

        let credential_key = CredentialKey::from_remote(remote);
        if !self.credentials.contains_key(&credential_key) {
            self.remove_expired_entries(now);
        }
        let credential = self.credentials.entry(credential_key).or_default();
        let budget = self.failure_budgets.entry(get_failure_budget_key(remote)).or_default();
        budget.remove_expired_failures(now);

        let decision = match check_backoff(credential, request) {
            Some(decision) => decision,
            None if !remote.has_credential() => AdmissionDecision::Allowed(None),
            None => check_login_limits(credential, budget, request),
        };

        if let AdmissionDecision::Allowed(trial) = &decision {
            credential.logins.record_start(now);
            budget.logins.record_start(now);
            if let Some(trial) = trial {
                credential.trials.insert(trial.clone());
            }
        }

        decision
    }

    /// Ends a login that [`Self::try_admit`] allowed.
    pub fn finish_login(&mut self, remote: &Remote, trial: Option<&Trial>) {
        if let Some(credential) = self.credentials.get_mut(&CredentialKey::from_remote(remote)) {
            credential.logins.in_flight_count -= 1;
            if let Some(trial) = trial {
                credential.trials.remove(trial);
            }
        }
        if let Some(budget) = self.failure_budgets.get_mut(&get_failure_budget_key(remote)) {
            budget.logins.in_flight_count -= 1;
        }
    }

    pub fn record_success(&mut self, remote: &Remote, kind: LoginKind, now: Instant) {
        self.get_or_create_credential(remote).record_success(remote, kind, now);
    }

    pub fn record_rejection(&mut self, remote: &Remote, kind: LoginKind, failure: &Failure, now: Instant) {
        let budget = self.failure_budgets.entry(get_failure_budget_key(remote)).or_default();
        budget.failure_times.push_back(now);

        self.get_or_create_credential(remote).record_rejection(remote, kind, failure, now);
    }

    /// Starts or extends a rate limit, and returns its failure. See [`RateLimit::from_previous`].
    pub fn record_rate_limit(
        &mut self,
        remote: &Remote,
        retry_delay: Option<Duration>,
        now: Instant,
        build_failure: impl FnOnce(Duration) -> Failure,
    ) -> Failure {
        self.rate_limits.retain(|_, rate_limit| rate_limit.is_recent(now));

        let key = RateLimitKey::from_remote(remote);
        let rate_limit = RateLimit::from_previous(self.rate_limits.get(&key), retry_delay, now, build_failure);
        let failure = rate_limit.failure.clone();

        self.rate_limits.insert(key, rate_limit);
        failure
    }

    pub fn reset_backoff(&mut self, remote: &Remote, now: Instant) {
        if let Some(credential) = self.credentials.get_mut(&CredentialKey::from_remote(remote)) {
            credential.reset_backoff(remote, now);
        }
    }

    /// Returns a decision if the host's rate limit is active.
    fn check_rate_limit(&self, request: &LoginRequest) -> Option<AdmissionDecision> {
        let rate_limit = self.rate_limits.get(&RateLimitKey::from_remote(request.remote))?;
        request.delay_until(rate_limit.expires_at, || rate_limit.failure.clone())
    }

    fn get_or_create_credential(&mut self, remote: &Remote) -> &mut CredentialState {
        self.credentials.entry(CredentialKey::from_remote(remote)).or_default()
    }

    fn remove_expired_entries(&mut self, now: Instant) {
        let is_active =
            |logins: &LoginActivity| logins.in_flight_count > 0 || logins.has_started_within(ENTRY_TTL, now);

        self.failure_budgets.retain(|_, budget| is_active(&budget.logins));
        self.credentials.retain(|_, credential| is_active(&credential.logins));
    }
}

impl LoginRequest<'_> {
    /// Returns `None` if `start_time` has passed. Denies a login that would have to wait beyond its deadline.
    fn delay_until(&self, start_time: Instant, build_failure: impl FnOnce() -> Failure) -> Option<AdmissionDecision> {
        if start_time <= self.now {
            None
        } else if start_time <= self.deadline {
            Some(AdmissionDecision::Delayed)
        } else {
            Some(AdmissionDecision::Denied(build_failure()))
        }
    }
}

/// Returns a decision if earlier rejections of the credential prevent the login.
fn check_backoff(credential: &CredentialState, request: &LoginRequest) -> Option<AdmissionDecision> {
    let LoginRequest { remote, kind, now, .. } = *request;
    if let Some(failure) = credential.find_backoff_failure(remote, kind, now) {
        return Some(AdmissionDecision::Denied(failure.clone()));
    }

    // The recorded failures are not used, because they can belong to another namespace.
    let build_failure = || remote.build_rejection_error("for other Repos that have the same credential");
    if credential.is_suspended(kind, now) {
        return Some(AdmissionDecision::Denied(build_failure()));
    }

    request.delay_until(credential.get_next_login_time(kind)?, build_failure)
}

/// Applies the namespace's budget of failed logins, and the credential's concurrency limit.
fn check_login_limits(
    credential: &CredentialState,
    budget: &FailureBudget,
    request: &LoginRequest,
) -> AdmissionDecision {
    let LoginRequest { remote, kind, now, deadline } = *request;

    if credential.is_verified(&remote.tenant, kind, now) {
        let is_at_limit = credential.logins.in_flight_count >= MAX_CONCURRENT_VERIFIED_LOGINS
            && credential.logins.has_started_within(RAMP_UP_INTERVAL, now);
        return if is_at_limit { AdmissionDecision::Delayed } else { AdmissionDecision::Allowed(None) };
    }

    if budget.failure_times.len() >= MAX_FAILED_LOGINS && !credential.is_known_to_work(&remote.tenant, kind) {
        return AdmissionDecision::Denied(build_exhausted_budget_error(remote));
    }

    if credential.trials.count_pending(&remote.tenant, now) >= credential.get_max_trials() {
        if now > deadline && credential.trials.has_stalled(now) {
            return AdmissionDecision::Denied(build_stalled_trial_error(remote));
        }
        return AdmissionDecision::Delayed;
    }

    if budget.could_be_exhausted() && budget.logins.has_started_within(STALL_TIMEOUT, now) {
        return AdmissionDecision::Delayed;
    }

    AdmissionDecision::Allowed(Some(Trial { tenant: remote.tenant.clone(), started_at: now }))
}

fn build_exhausted_budget_error(remote: &Remote) -> Failure {
    Reason::RateLimited.with_message(format!(
        "{} has rejected {MAX_FAILED_LOGINS} logins of this namespace in three minutes, and more could get the IP \
         address banned; fix the Secrets of the Repos that are not Ready",
        Endpoint::from_remote(remote)
    ))
}

fn build_stalled_trial_error(remote: &Remote) -> Failure {
    Reason::RemoteTimeout.with_message(format!(
        "{} has not responded to earlier logins with the credential in Secret {}",
        remote.account_host,
        remote.secret_name()
    ))
}

fn get_failure_budget_key(remote: &Remote) -> (Endpoint, Tenant) {
    (Endpoint::from_remote(remote), remote.tenant.clone())
}

impl FailureBudget {
    fn remove_expired_failures(&mut self, now: Instant) {
        while self.failure_times.pop_front_if(|failed_at| now - *failed_at > FAILED_LOGINS_WINDOW).is_some() {}
    }

    /// Returns true if logins are in flight, and the budget is exhausted if they all fail.
    fn could_be_exhausted(&self) -> bool {
        let in_flight_count = self.logins.in_flight_count;
        in_flight_count > 0 && self.failure_times.len() + in_flight_count >= MAX_FAILED_LOGINS
    }
}

#[cfg(test)]
mod tests;
