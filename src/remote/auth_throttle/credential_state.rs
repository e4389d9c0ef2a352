//! The login history of one credential at one host, and the backoff that follows from its rejections.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use super::{keys::LoginKind, trials::Trials};
use crate::{
    error::Failure,
    remote::repo::{MirrorKey, Remote},
    util::fair_semaphore::Tenant,
};

/// The failed logins after which a credential is backed off for all Repos that use it.
const MAX_REJECTIONS: usize = 2;
/// A credential counts as verified for this long after a successful login.
const VERIFICATION_TTL: Duration = Duration::from_secs(60);
const INITIAL_BACKOFF: Duration = Duration::from_secs(30);
const BACKOFF_MULTIPLIER: u32 = 4;
pub const MAX_BACKOFF: Duration = Duration::from_secs(3600);
/// Rejections in this many namespaces, with no successful login since, suggest that a shared credential is revoked.
const MIN_REJECTED_TENANTS: usize = 3;
/// The interval between logins with such a credential, which stays below GitLab's limit for any number of namespaces.
pub const SUSPECT_LOGIN_INTERVAL: Duration = Duration::from_secs(10);
/// A backoff of several Repos is reset at most once in this interval, since a change can reset it for each Repo.
const MIN_RESET_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct CredentialState {
    pub logins: LoginActivity,
    pub trials: Trials,
    /// A GitHost's credential is shared, so one namespace's rejections must not lock out another.
    tenants: HashMap<(Tenant, LoginKind), TenantRejections>,
    shared: SharedRejections,
    /// The kinds of login that have succeeded, and have not been rejected since.
    accepted_kinds: HashSet<LoginKind>,
    last_success_at: Option<Instant>,
}

/// The number of logins in progress, and the start of the latest login.
#[derive(Default)]
pub struct LoginActivity {
    pub in_flight_count: usize,
    last_admitted_at: Option<Instant>,
}

/// The rejections of one credential for one namespace and one kind of login.
#[derive(Default)]
struct TenantRejections {
    /// A backoff for all of the namespace's repositories. See `MAX_REJECTIONS`.
    lockout: Option<Backoff>,
    by_repository: HashMap<MirrorKey, Backoff>,
    /// The number of repositories that were first rejected after the namespace's last successful login.
    new_rejection_count: usize,
    reset_limiter: ResetLimiter,
}

/// The newly rejected repositories of all namespaces, since the credential last worked for any namespace.
#[derive(Default)]
struct SharedRejections {
    count: usize,
    tenants: HashSet<Tenant>,
    /// The end of a period in which no namespace tries the credential.
    suspended_until: Option<Instant>,
    reset_limiter: ResetLimiter,
}

#[derive(Default)]
struct ResetLimiter {
    last_reset_at: Option<Instant>,
}

struct Backoff {
    expires_at: Instant,
    retry_count: u32,
    failure: Failure,
}

impl CredentialState {
    /// Returns the failure of the unexpired backoff of the repository or the namespace of `remote`, if there is one.
    pub fn find_backoff_failure(&self, remote: &Remote, kind: LoginKind, now: Instant) -> Option<&Failure> {
        let repository_backoff = self
            .get_rejections(&remote.tenant, kind)
            .and_then(|rejections| rejections.by_repository.get(&remote.mirror_key));

        // A credential that cannot fetch is invalid for every kind of login.
        let lockouts = [kind, LoginKind::Fetch]
            .into_iter()
            .filter_map(|kind| self.get_rejections(&remote.tenant, kind)?.lockout.as_ref());

        let mut backoffs = repository_backoff.into_iter().chain(lockouts);
        backoffs.find(|backoff| backoff.expires_at > now).map(|backoff| &backoff.failure)
    }

    /// Returns true if no namespace may log in for `kind`. A kind that works is exempt, so that a token that is valid
    /// only for git keeps working after the API has rejected it.
    pub fn is_suspended(&self, kind: LoginKind, now: Instant) -> bool {
        self.shared.suspended_until.is_some_and(|end| now < end) && !self.accepted_kinds.contains(&kind)
    }

    /// Returns true if a login has ever succeeded, and no rejection since then makes that unreliable for `tenant`.
    pub fn is_known_to_work(&self, tenant: &Tenant, kind: LoginKind) -> bool {
        let has_new_rejection =
            self.get_rejections(tenant, kind).is_some_and(|rejections| rejections.new_rejection_count > 0);

        self.last_success_at.is_some() && !has_new_rejection && !self.is_suspect(kind)
    }

    pub fn is_verified(&self, tenant: &Tenant, kind: LoginKind, now: Instant) -> bool {
        self.is_known_to_work(tenant, kind) && self.has_recent_success(now)
    }

    /// Returns the number of concurrent trials that can fail without exceeding `MAX_REJECTIONS`, but at least 1.
    pub fn get_max_trials(&self) -> usize {
        MAX_REJECTIONS.saturating_sub(self.shared.count).max(1)
    }

    /// Returns the earliest time of the next login if the credential is suspect.
    pub fn get_next_login_time(&self, kind: LoginKind) -> Option<Instant> {
        if self.is_suspect(kind) { Some(self.logins.last_admitted_at? + SUSPECT_LOGIN_INTERVAL) } else { None }
    }

    pub fn record_success(&mut self, remote: &Remote, kind: LoginKind, now: Instant) {
        self.last_success_at = Some(now);
        self.accepted_kinds.insert(kind);
        self.shared = SharedRejections::default();

        if let Some(rejections) = self.tenants.get_mut(&(remote.tenant.clone(), kind)) {
            rejections.by_repository.remove(&remote.mirror_key);
            rejections.lockout = None;
            rejections.new_rejection_count = 0;
        }
    }

    pub fn record_rejection(&mut self, remote: &Remote, kind: LoginKind, failure: &Failure, now: Instant) {
        let rejections = self.tenants.entry((remote.tenant.clone(), kind)).or_default();
        let backoff = Backoff::from_previous(rejections.by_repository.get(&remote.mirror_key), failure, now);
        let is_first_rejection = rejections.by_repository.insert(remote.mirror_key.clone(), backoff).is_none();

        // Some hosts reject a valid credential for a repository that it may not access. So only the first rejection of
        // each repository counts against the credential.
        if !is_first_rejection {
            return;
        }

        rejections.new_rejection_count += 1;
        if rejections.new_rejection_count >= MAX_REJECTIONS {
            rejections.lockout = Some(Backoff::from_previous(rejections.lockout.as_ref(), failure, now));
        }

        self.accepted_kinds.remove(&kind);
        self.record_shared_rejection(&remote.tenant, now);
    }

    /// Suspends a credential that has not worked recently, at `MAX_REJECTIONS`. After that, only the first rejection in
    /// each namespace renews the suspension, so one namespace cannot keep the credential from the others.
    fn record_shared_rejection(&mut self, tenant: &Tenant, now: Instant) {
        let is_new_tenant = self.shared.tenants.insert(tenant.clone());
        self.shared.count += 1;

        let count = self.shared.count;
        let starts_suspension = count == MAX_REJECTIONS || (count > MAX_REJECTIONS && is_new_tenant);
        // A host can reject one namespace's repositories although the credential is valid.
        let is_one_tenant_of_valid_credential = self.last_success_at.is_some() && self.shared.tenants.len() == 1;
        if starts_suspension && !is_one_tenant_of_valid_credential && !self.has_recent_success(now) {
            self.shared.suspended_until = Some(now + INITIAL_BACKOFF);
        }
    }

    pub fn reset_backoff(&mut self, remote: &Remote, now: Instant) {
        if self.shared.suspended_until.is_some() && self.shared.reset_limiter.try_reset(now) {
            self.shared.suspended_until = None;
        }

        for (_, rejections) in self.tenants.iter_mut().filter(|((tenant, _), _)| *tenant == remote.tenant) {
            rejections.by_repository.remove(&remote.mirror_key);
            if rejections.lockout.is_some() && rejections.reset_limiter.try_reset(now) {
                rejections.lockout = None;
            }
        }
    }

    fn get_rejections(&self, tenant: &Tenant, kind: LoginKind) -> Option<&TenantRejections> {
        self.tenants.get(&(tenant.clone(), kind))
    }

    fn has_recent_success(&self, now: Instant) -> bool {
        self.last_success_at.is_some_and(|success_at| now - success_at < VERIFICATION_TTL)
    }

    /// Returns true if the credential may be revoked. See `MIN_REJECTED_TENANTS`.
    fn is_suspect(&self, kind: LoginKind) -> bool {
        self.shared.tenants.len() >= MIN_REJECTED_TENANTS && !self.accepted_kinds.contains(&kind)
    }
}

impl ResetLimiter {
    /// Records a reset and returns true, unless the last reset was within `MIN_RESET_INTERVAL`.
    fn try_reset(&mut self, now: Instant) -> bool {
        if self.last_reset_at.is_some_and(|reset_at| now - reset_at < MIN_RESET_INTERVAL) {
            return false;
        }

        self.last_reset_at = Some(now);
        true
    }
}

impl LoginActivity {
    pub fn record_start(&mut self, now: Instant) {
        self.in_flight_count += 1;
        self.last_admitted_at = Some(now);
    }

    /// Returns true if the latest login started less than `interval` before `now`.
    pub fn has_started_within(&self, interval: Duration, now: Instant) -> bool {
        self.last_admitted_at.is_some_and(|admitted_at| now - admitted_at < interval)
    }
}

impl Backoff {
    /// Returns the backoff after a rejection at `now`. It is longer than `previous` only if `previous` has expired, so
    /// concurrent rejections count once.
    fn from_previous(previous: Option<&Backoff>, failure: &Failure, now: Instant) -> Self {
        let retry_count = match previous {
            None => 0,
            Some(previous) if previous.expires_at <= now => previous.retry_count + 1,
            Some(previous) => previous.retry_count,
        };
        let duration = INITIAL_BACKOFF.saturating_mul(BACKOFF_MULTIPLIER.saturating_pow(retry_count)).min(MAX_BACKOFF);

        Self { expires_at: now + duration, retry_count, failure: failure.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Reason;

    #[test]
    fn backoff_does_not_grow_before_previous_backoff_expires() {
        let now = Instant::now();
        let failure = Reason::CredentialRejected.with_message("HTTP 401");
        let previous = Backoff::from_previous(None, &failure, now);

        assert_eq!(Backoff::from_previous(Some(&previous), &failure, now).expires_at, now + INITIAL_BACKOFF);
    }

    #[test]
    fn backoff_after_many_retries_is_capped() {
        let now = Instant::now();
        let failure = Reason::CredentialRejected.with_message("HTTP 401");
        let previous = Backoff { expires_at: now, retry_count: 100, failure: failure.clone() };

        assert_eq!(Backoff::from_previous(Some(&previous), &failure, now).expires_at, now + MAX_BACKOFF);
    }
}
