//! A weighted semaphore that is shared fairly between tenants. The tenant with the least usage is served first, so a
//! long queue delays only its own tenant.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// The name of a namespace.
pub type Tenant = Arc<str>;

#[derive(Clone, Copy, Debug)]
pub struct QuotaLimits {
    /// The maximum amount that all tenants together may hold.
    pub total: u64,
    /// The maximum amount that one tenant may hold.
    pub max_per_tenant: u64,
    /// The amount that a tenant gets even when `total` is exhausted. Set it for a resource that other tenants can hold
    /// for a long time.
    pub guaranteed_per_tenant: u64,
}

pub struct FairSemaphore {
    pub limits: QuotaLimits,
    state: Mutex<SemaphoreState>,
}

#[derive(Default)]
struct SemaphoreState {
    used_amount: u64,
    grant_count: u64,
    tenants: HashMap<Tenant, TenantState>,
}

#[derive(Default)]
struct TenantState {
    used_amount: u64,
    /// The value of `grant_count` after this tenant's last grant. The lower value wins a tie in usage.
    last_grant_sequence: u64,
    waiters: VecDeque<Waiter>,
}

struct Waiter {
    amount: u64,
    sender: oneshot::Sender<Permit>,
}

impl Waiter {
    fn is_cancelled(&self) -> bool {
        self.sender.is_closed()
    }
}

/// An acquired amount, which is released when the permit is dropped.
pub struct Permit {
    semaphore: Arc<FairSemaphore>,
    tenant: Tenant,
    amount: u64,
}

impl FairSemaphore {
    pub fn new(limits: QuotaLimits) -> Arc<Self> {
        Arc::new(Self { limits, state: Mutex::default() })
    }

    /// Enqueues the request immediately, before the future is polled. `amount` is capped at `max_per_tenant`.
    pub fn acquire(self: &Arc<Self>, tenant: &Tenant, amount: u64) -> impl Future<Output = Permit> + use<> {
        let semaphore = self.clone();
        let receiver = self.enqueue_waiter(tenant, amount);

        async move {
            // The semaphore owns the sender, so the future keeps the semaphore alive.
            let _semaphore = semaphore;
            receiver.await.expect("the semaphore sends a permit to every waiter that is not cancelled")
        }
    }

    pub fn try_acquire(self: &Arc<Self>, tenant: &Tenant, amount: u64) -> Option<Permit> {
        self.enqueue_waiter(tenant, amount).try_recv().ok()
    }

    pub fn has_waiters(&self, tenant: &Tenant) -> bool {
        let state = self.state.lock();
        let Some(tenant_state) = state.tenants.get(tenant) else { return false };

        tenant_state.waiters.iter().any(|waiter| !waiter.is_cancelled())
    }

    fn enqueue_waiter(self: &Arc<Self>, tenant: &Tenant, amount: u64) -> oneshot::Receiver<Permit> {
        let (sender, receiver) = oneshot::channel();
        let waiter = Waiter { amount: amount.min(self.limits.max_per_tenant), sender };
        self.state.lock().tenants.entry(tenant.clone()).or_default().waiters.push_back(waiter);

        self.grant_permits();
        receiver
    }

    fn grant_permits(self: &Arc<Self>) {
        loop {
            let Some((tenant, waiter)) = self.state.lock().grant_next(self.limits) else { return };

            // Send without holding the lock: a failed send drops the permit, and `Permit::drop` takes the lock.
            let _ = waiter.sender.send(Permit { semaphore: self.clone(), tenant, amount: waiter.amount });
        }
    }
}

impl SemaphoreState {
    /// Dequeues the next waiter and counts its amount as used. Returns `None` if no waiter can be served now.
    fn grant_next(&mut self, limits: QuotaLimits) -> Option<(Tenant, Waiter)> {
        self.remove_cancelled_waiters_and_idle_tenants();

        let candidates = self.tenants.iter_mut().filter(|(_, state)| state.can_serve_first_waiter(limits));
        let (tenant, tenant_state) =
            candidates.min_by_key(|(_, state)| (state.used_amount, state.last_grant_sequence))?;
        let amount = tenant_state.waiters.front()?.amount;

        // If this waiter does not fit, no smaller request may overtake it, or a large request would starve.
        let exceeds_total = self.used_amount + amount > limits.total;
        if exceeds_total && tenant_state.used_amount + amount > limits.guaranteed_per_tenant {
            return None;
        }

        self.grant_count += 1;
        self.used_amount += amount;
        tenant_state.used_amount += amount;
        tenant_state.last_grant_sequence = self.grant_count;
        Some((tenant.clone(), tenant_state.waiters.pop_front()?))
    }

    fn remove_cancelled_waiters_and_idle_tenants(&mut self) {
        self.tenants.retain(|_, state| {
            while state.waiters.pop_front_if(|waiter| waiter.is_cancelled()).is_some() {}
            state.used_amount > 0 || !state.waiters.is_empty()
        });
    }
}

impl TenantState {
    /// Returns true if the tenant has a waiter, and the first waiter's amount fits within `max_per_tenant`.
    fn can_serve_first_waiter(&self, limits: QuotaLimits) -> bool {
        self.waiters.front().is_some_and(|waiter| self.used_amount + waiter.amount <= limits.max_per_tenant)
    }
}

impl Permit {
    pub fn amount(&self) -> u64 {
        self.amount
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        {
            let mut state = self.semaphore.state.lock();
            state.used_amount -= self.amount;
            if let Some(tenant_state) = state.tenants.get_mut(&self.tenant) {
                tenant_state.used_amount -= self.amount;
            }
        }
        self.semaphore.grant_permits();
    }
}

/// One [`FairSemaphore`] for each key, such as a host name. A semaphore is dropped when nothing references it.
pub struct KeyedSemaphore {
    limits: QuotaLimits,
    semaphores: Mutex<HashMap<String, Weak<FairSemaphore>>>,
}

impl KeyedSemaphore {
    pub fn new(limits: QuotaLimits) -> Self {
        Self { limits, semaphores: Mutex::default() }
    }

    pub fn get_or_create(&self, key: &str) -> Arc<FairSemaphore> {
        let mut semaphores = self.semaphores.lock();
        if let Some(semaphore) = semaphores.get(key).and_then(Weak::upgrade) {
            return semaphore;
        }
        semaphores.retain(|_, semaphore| semaphore.strong_count() > 0);

        let semaphore = FairSemaphore::new(self.limits);
        semaphores.insert(key.into(), Arc::downgrade(&semaphore));
        semaphore
    }

    pub fn has_waiters(&self, tenant: &Tenant) -> bool {
        self.semaphores.lock().values().filter_map(Weak::upgrade).any(|semaphore| semaphore.has_waiters(tenant))
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::BoxFuture};
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    const LIMITS: QuotaLimits = QuotaLimits { total: 2, max_per_tenant: 2, guaranteed_per_tenant: 0 };

    #[test]
    fn acquire_prefers_tenant_with_least_usage() {
        let semaphore = FairSemaphore::new(LIMITS);
        let busy_tenant = Tenant::from("busy");
        let _held_permit = semaphore.try_acquire(&busy_tenant, 1).unwrap();
        let released_permit = semaphore.try_acquire(&busy_tenant, 1).unwrap();
        let mut busy_waiters: Vec<_> = (0..100).map(|_| semaphore.acquire(&busy_tenant, 1).boxed()).collect();
        let mut idle_waiter = semaphore.acquire(&"idle".into(), 1).boxed();
        assert!((&mut idle_waiter).now_or_never().is_none());

        drop(released_permit);

        assert!((&mut busy_waiters[0]).now_or_never().is_none());
        assert!(idle_waiter.now_or_never().is_some());
    }

    #[test]
    fn acquire_grants_guaranteed_amount_when_total_is_exhausted() {
        let semaphore = FairSemaphore::new(QuotaLimits { guaranteed_per_tenant: 1, ..LIMITS });
        let _total_permit = semaphore.try_acquire(&"a".into(), 2).unwrap();

        let guaranteed_permit = semaphore.try_acquire(&"b".into(), 1);

        assert!(guaranteed_permit.is_some());
        assert!(semaphore.try_acquire(&"b".into(), 1).is_none());
    }

    #[test]
    fn acquire_caps_amount_at_max_per_tenant() {
        assert_eq!(FairSemaphore::new(LIMITS).try_acquire(&"a".into(), 100).unwrap().amount(), 2);
    }

    #[test]
    fn has_waiters_ignores_cancelled_waiter() {
        let semaphore = FairSemaphore::new(LIMITS);
        let tenant = Tenant::from("a");
        let _permit = semaphore.try_acquire(&tenant, 2).unwrap();
        let waiter = semaphore.acquire(&tenant, 1);
        assert!(semaphore.has_waiters(&tenant));

        drop(waiter);

        assert!(!semaphore.has_waiters(&tenant));
    }

    #[test]
    fn keyed_semaphore_limits_each_key_separately() {
        let semaphores = KeyedSemaphore::new(LIMITS);
        let tenant = Tenant::from("a");
        let _permit = semaphores.get_or_create("first").try_acquire(&tenant, 2).unwrap();

        assert!(semaphores.get_or_create("first").try_acquire(&tenant, 1).is_none());
        assert!(semaphores.get_or_create("second").try_acquire(&tenant, 1).is_some());
    }

    fn sum_tenant_usage(permits: &[Permit], tenant: &str) -> u64 {
        permits.iter().filter(|permit| &*permit.tenant == tenant).map(Permit::amount).sum()
    }

    #[test]
    fn random_cancellations_preserve_limits_and_starve_no_waiter() {
        const TENANTS: [&str; 3] = ["a", "b", "c"];

        for seed in 0..200 {
            let mut rng = StdRng::seed_from_u64(seed);
            let semaphore = FairSemaphore::new(QuotaLimits { total: 10, max_per_tenant: 6, guaranteed_per_tenant: 0 });
            let mut waiters = Vec::<BoxFuture<Permit>>::new();
            let mut permits = Vec::<Permit>::new();

            // The last 200 steps only release permits, so every remaining waiter must be served.
            for step in 0..400 {
                match rng.random_range(0..5) {
                    0..=2 if step < 200 => {
                        let tenant = TENANTS[rng.random_range(0..3)].into();
                        waiters.push(semaphore.acquire(&tenant, rng.random_range(1..9)).boxed());
                    }
                    3 if step < 200 && !waiters.is_empty() => drop(waiters.remove(rng.random_range(0..waiters.len()))),
                    _ if !permits.is_empty() => drop(permits.remove(rng.random_range(0..permits.len()))),
                    _ => {}
                }
                waiters.retain_mut(|waiter| {
                    let Some(permit) = waiter.now_or_never() else { return true };
                    permits.push(permit);
                    false
                });

                let usage = TENANTS.map(|tenant| sum_tenant_usage(&permits, tenant));
                assert!(usage.iter().sum::<u64>() <= 10, "seed {seed}");
                assert!(usage.iter().all(|amount| *amount <= 6), "seed {seed}");
            }

            assert!(waiters.is_empty() && permits.is_empty(), "seed {seed}");
            assert!(semaphore.state.lock().tenants.is_empty(), "seed {seed}");
        }
    }
}
