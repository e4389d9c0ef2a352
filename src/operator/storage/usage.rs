//! Tracks storage usage. The usage is the sum of the sizes in the cached Runs' status, plus reservations for the
//! uploads that the cache may not show yet.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use kube::{ResourceExt, runtime::reflector::Store};
use parking_lot::Mutex;

use super::budget::{ContentClass, StorageBudget, StorageUsage};
use crate::{
    api::{Run, RunStatus},
    k8s::get_namespace,
};

/// Longer than the combined duration of an upload, its status write and the resulting watch event.
const RESERVATION_TTL: Duration = Duration::from_secs(90);

/// A Run stores at most one item of each kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StoredKind {
    Work,
    Log,
}

impl StoredKind {
    fn get_bytes(self, status: &RunStatus) -> u64 {
        match self {
            Self::Work => status.get_kept_work().map_or(0, |stored_work| stored_work.get_stored_bytes()),
            Self::Log => status.log.as_ref().map_or(0, |log| log.bytes.unsigned_abs()),
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct ReservationKey {
    run_uid: String,
    kind: StoredKind,
}

impl ReservationKey {
    fn new(run: &Run, kind: StoredKind) -> Self {
        Self { run_uid: run.uid().unwrap_or_default(), kind }
    }
}

struct Reservation {
    bytes: u64,
    creation_time: Instant,
}

impl Reservation {
    fn is_expired(&self) -> bool {
        self.creation_time.elapsed() >= RESERVATION_TTL
    }
}

type Reservations = HashMap<ReservationKey, Reservation>;

pub struct UsageTracker {
    budget: StorageBudget,
    run_caches: Mutex<Vec<Store<Run>>>,
    reservations: Mutex<Reservations>,
}

impl UsageTracker {
    pub fn new(budget: StorageBudget) -> Self {
        Self { budget, run_caches: Mutex::default(), reservations: Mutex::default() }
    }

    pub fn add_cache(&self, cache: Store<Run>) {
        self.run_caches.lock().push(cache);
    }

    pub fn list_runs(&self) -> Vec<Arc<Run>> {
        self.run_caches.lock().iter().flat_map(Store::state).collect()
    }

    /// Reserves `bytes` for content that replaces the stored `kind` of `run`. If the budget is too small, the error is
    /// the number of bytes available.
    pub fn reserve(&self, run: &Run, kind: StoredKind, class: ContentClass, bytes: u64) -> Result<(), u64> {
        let mut reservations = self.reservations.lock();
        let key = ReservationKey::new(run, kind);
        reservations.retain(|other_key, reservation| *other_key != key && !reservation.is_expired());

        let usage = self.compute_usage(&reservations, get_namespace(run), &key);
        let available_bytes = self.budget.get_available_bytes(usage, class);
        if bytes > available_bytes {
            return Err(available_bytes);
        }

        reservations.insert(key, Reservation { bytes, creation_time: Instant::now() });
        Ok(())
    }

    /// Sums the stored or reserved bytes of all cached Runs, except the content that `excluded_key` identifies.
    fn compute_usage(
        &self,
        reservations: &Reservations,
        namespace: &str,
        excluded_key: &ReservationKey,
    ) -> StorageUsage {
        let mut usage = StorageUsage::default();
        for run in self.list_runs() {
            for kind in [StoredKind::Work, StoredKind::Log] {
                let key = ReservationKey::new(&run, kind);
                if key == *excluded_key {
                    continue;
                }

                let stored_bytes = run.status.as_ref().map_or(0, |status| kind.get_bytes(status));
                let reserved_bytes = reservations.get(&key).map_or(0, |reservation| reservation.bytes);
                let used_bytes = stored_bytes.max(reserved_bytes);

                usage.total_bytes += used_bytes;
                if get_namespace(&*run) == namespace {
                    usage.namespace_bytes += used_bytes;
                }
            }
        }
        usage
    }

    /// Removes the reservations of `run`, after its stored output has been deleted.
    pub fn release(&self, run: &Run) {
        let run_uid = run.uid().unwrap_or_default();
        self.reservations.lock().retain(|key, _| key.run_uid != run_uid);
    }
}

#[cfg(test)]
mod tests {
    use kube::runtime::{reflector, watcher::Event};
    use serde_json::json;

    use super::*;

    fn create_run(namespace: &str, name: &str, stored_bytes: u64) -> Run {
        serde_json::from_value(json!({
            "metadata": {"namespace": namespace, "name": name, "uid": name},
            "spec": {"repoRef": {"name": "app"}, "template": {}},
            "status": {"unpushedWork": {"kept": {"bundleBytes": stored_bytes}}},
        }))
        .unwrap()
    }

    fn create_tracker(runs: &[&Run]) -> UsageTracker {
        let (store, mut writer) = reflector::store();
        for run in runs {
            writer.apply_watcher_event(&Event::Apply((*run).clone()));
        }
        let tracker = UsageTracker::new(StorageBudget { namespace_bytes: 100, total_bytes: 1000 });
        tracker.add_cache(store);
        tracker
    }

    #[test]
    fn reserve_counts_other_runs_in_namespace_but_not_replaced_work() {
        let run = create_run("team", "own", 50);
        let tracker =
            create_tracker(&[&run, &create_run("team", "other", 30), &create_run("elsewhere", "foreign", 90)]);
        assert_eq!(tracker.reserve(&run, StoredKind::Work, ContentClass::Source, 71), Err(70));
        assert_eq!(tracker.reserve(&run, StoredKind::Log, ContentClass::Source, 21), Err(20));
    }

    #[test]
    fn reserve_counts_uploads_not_yet_in_cache() {
        let first = create_run("team", "first", 0);
        let second = create_run("team", "second", 0);
        let tracker = create_tracker(&[&first, &second]);
        assert_eq!(tracker.reserve(&first, StoredKind::Work, ContentClass::Source, 60), Ok(()));
        assert_eq!(tracker.reserve(&second, StoredKind::Work, ContentClass::Source, 60), Err(40));
    }
}
