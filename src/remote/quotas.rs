//! Per-namespace quotas for every resource that one namespace could exhaust. docs/limits.md lists the same values.
//!
//! To prevent deadlocks, a task acquires permits in the order in which the fields of [`Quotas`] are declared.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::settings::Settings;
use crate::util::fair_semaphore::{FairSemaphore, KeyedSemaphore, Permit, QuotaLimits, Tenant};

const MIB: u64 = 1 << 20;
/// The memory limit that is assumed when the process has none.
const DEFAULT_MEMORY_LIMIT_BYTES: u64 = 64 << 30;
/// Memory that is reserved for the operator itself, and is not available to jobs.
const RESERVED_MEMORY_BYTES: u64 = 192 * MIB;

pub struct Quotas {
    /// Requests from pods that are in progress.
    pub pod_requests: Arc<FairSemaphore>,
    /// Bytes of kept work that are being uploaded.
    pub upload_bytes: Arc<FairSemaphore>,
    /// Repos that launches are resolving. Each has its spec and its credential in memory.
    pub resolving_repos: Arc<FairSemaphore>,
    /// Requests to remotes that only update a Repo's status.
    pub probes: Arc<FairSemaphore>,
    /// Fetches that fill a mirror before a Run needs it.
    pub prefetches: Arc<FairSemaphore>,
    /// Git requests from Runs that are large enough for their memory to count.
    pub large_git_requests: Arc<FairSemaphore>,
    /// Writes to a forge, keyed by Repo.
    pub forge_writes: KeyedSemaphore,
    /// Forge API requests. Each may hold one response page in memory.
    pub forge_requests: Arc<FairSemaphore>,
    /// Threads that each hold a connection to a remote or operate on a mirror.
    pub blocking_tasks: Arc<FairSemaphore>,
    /// SSH handshakes, keyed by host. By default, sshd drops new connections when ten are unauthenticated.
    pub ssh_handshakes: KeyedSemaphore,
    /// Ref listings that are large enough for their memory to count.
    pub large_ref_lists: Arc<FairSemaphore>,
    /// Downloads of packs and LFS objects, keyed by host.
    pub downloads: KeyedSemaphore,
    /// Packs that are indexed during their download. A pack that gets no permit immediately is indexed afterwards.
    pub streaming_indexers: Arc<FairSemaphore>,
    /// Bytes of memory for jobs, which must not wait for the network while they hold a permit. Small jobs have their
    /// own semaphore, so that they never queue behind large jobs.
    small_job_memory: Arc<FairSemaphore>,
    large_job_memory: Arc<FairSemaphore>,
    /// The disk space that each tenant has reserved for spool files.
    pub(super) spooled_bytes: Mutex<HashMap<Tenant, u64>>,
}

impl Quotas {
    /// The maximum memory of a job that counts as small.
    pub const MAX_SMALL_JOB_BYTES: u64 = 64 * MIB;

    pub(super) fn new(settings: &Settings) -> Self {
        let max_fetches = settings.max_concurrent_fetches;

        let memory_limit_bytes = settings.memory_limit_bytes.unwrap_or(DEFAULT_MEMORY_LIMIT_BYTES);
        let min_pool_bytes = 2 * Self::MAX_SMALL_JOB_BYTES;
        let small_pool_bytes = (memory_limit_bytes / 4).clamp(min_pool_bytes, 1024 * MIB);
        let remaining_bytes = memory_limit_bytes.saturating_sub(small_pool_bytes + RESERVED_MEMORY_BYTES);
        let large_pool_bytes = remaining_bytes.max(min_pool_bytes);

        // The arguments are the total, the maximum for one tenant, and the amount that each tenant is guaranteed.
        Self {
            pod_requests: FairSemaphore::new(build_limits(512, 256, 32)),
            upload_bytes: FairSemaphore::new(build_limits(64 * MIB, 32 * MIB, 6 * MIB)),
            resolving_repos: FairSemaphore::new(build_limits(512, 128, 16)),
            probes: FairSemaphore::new(build_limits(64, 32, 4)),
            prefetches: FairSemaphore::new(build_limits(4, 2, 1)),
            large_git_requests: FairSemaphore::new(build_limits(2, 1, 1)),
            forge_writes: KeyedSemaphore::new(build_limits(1, 1, 0)),
            forge_requests: FairSemaphore::new(build_limits(32, 16, 2)),
            blocking_tasks: FairSemaphore::new(build_limits(512, 128, 16)),
            ssh_handshakes: KeyedSemaphore::new(build_limits(8, 7, 1)),
            large_ref_lists: FairSemaphore::new(build_limits(4, 2, 1)),
            downloads: KeyedSemaphore::new(build_limits(4 * max_fetches, max_fetches, max_fetches.div_ceil(2))),
            streaming_indexers: FairSemaphore::new(build_limits(2, 2, 0)),
            small_job_memory: FairSemaphore::new(build_limits(small_pool_bytes, small_pool_bytes / 2, 0)),
            large_job_memory: FairSemaphore::new(build_limits(large_pool_bytes, large_pool_bytes, 0)),
            spooled_bytes: Mutex::default(),
        }
    }

    /// Acquires `bytes` of memory for `tenant`. If `bytes` exceeds a tenant's maximum, the permit is for that maximum.
    pub fn acquire_memory(&self, tenant: &Tenant, bytes: u64) -> impl Future<Output = Permit> + use<> {
        let is_small_job = bytes <= Self::MAX_SMALL_JOB_BYTES;
        let semaphore = if is_small_job { &self.small_job_memory } else { &self.large_job_memory };

        semaphore.acquire(tenant, bytes)
    }

    /// Returns the maximum memory that one job can acquire.
    pub fn get_max_memory_bytes(&self) -> u64 {
        self.large_job_memory.limits.max_per_tenant
    }

    /// Returns true if `tenant` is queued for a permit to resolve a Repo, run a blocking task or download.
    pub fn has_waiters(&self, tenant: &Tenant) -> bool {
        self.resolving_repos.has_waiters(tenant)
            || self.blocking_tasks.has_waiters(tenant)
            || self.downloads.has_waiters(tenant)
    }
}

fn build_limits(total: u64, max_per_tenant: u64, guaranteed_per_tenant: u64) -> QuotaLimits {
    QuotaLimits { total, max_per_tenant, guaranteed_per_tenant }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::remote::test_fixtures::create_settings;

    fn create_quotas(memory_limit_bytes: u64) -> Quotas {
        Quotas::new(&Settings { memory_limit_bytes: Some(memory_limit_bytes), ..create_settings() })
    }

    #[test]
    fn max_memory_excludes_small_job_pool_and_reserved_memory() {
        assert_eq!(create_quotas(1024 * MIB).get_max_memory_bytes(), (1024 - 256 - 192) * MIB);
    }

    #[test]
    fn max_memory_has_lower_bound_under_low_memory_limit() {
        assert_eq!(create_quotas(100 * MIB).get_max_memory_bytes(), 128 * MIB);
    }

    #[test]
    fn small_job_does_not_wait_for_large_job() {
        let quotas = create_quotas(1024 * MIB);
        let tenant = Tenant::from("team");
        let _large_permit = quotas.acquire_memory(&tenant, 1024 * MIB).now_or_never().unwrap();

        assert!(quotas.acquire_memory(&tenant, Quotas::MAX_SMALL_JOB_BYTES).now_or_never().is_some());
    }
}
