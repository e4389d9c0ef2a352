//! The trials of one credential: the logins in progress that started while the credential was not known to work.

use std::time::{Duration, Instant};

use crate::util::fair_semaphore::Tenant;

/// After this time without a response, a trial no longer delays the logins of other namespaces.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// After this time, it no longer delays those of its own namespace. The difference gives other namespaces priority.
pub const OWN_TENANT_STALL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq)]
pub struct Trial {
    pub tenant: Tenant,
    pub started_at: Instant,
}

#[derive(Default)]
pub struct Trials(Vec<Trial>);

impl Trials {
    pub fn insert(&mut self, trial: Trial) {
        self.0.push(trial);
    }

    pub fn remove(&mut self, trial: &Trial) {
        if let Some(index) = self.0.iter().position(|candidate| candidate == trial) {
            self.0.swap_remove(index);
        }
    }

    /// Counts the trials whose result a login of `tenant` must wait for.
    pub fn count_pending(&self, tenant: &Tenant, now: Instant) -> usize {
        let is_pending = |trial: &&Trial| {
            let timeout = if trial.tenant == *tenant { OWN_TENANT_STALL_TIMEOUT } else { STALL_TIMEOUT };
            now - trial.started_at < timeout
        };

        self.0.iter().filter(is_pending).count()
    }

    pub fn has_stalled(&self, now: Instant) -> bool {
        self.0.iter().any(|trial| now - trial.started_at >= STALL_TIMEOUT)
    }
}
