//! Tracks the retry backoff of blocked Runs. The state is in memory, so an operator restart only causes an earlier
//! retry.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    time::{Duration, Instant},
};

use kube::ResourceExt;
use parking_lot::Mutex;

use crate::{api::Run, k8s::get_namespace, operator::cache::ClusterCache, util::backoff::compute_backoff};

const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// An entry whose retry time passed this long ago belongs to a Run that is no longer being retried.
const ENTRY_TTL: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct BackoffTracker {
    entries_by_uid: Mutex<HashMap<Option<String>, BackoffEntry>>,
}

struct BackoffEntry {
    input_hash: InputHash,
    /// The number of failures with `input_hash` after the first.
    failed_retry_count: u32,
    retry_time: Instant,
}

/// A hash of the inputs of a launch: the Run, its Repo, that Repo's imports and their GitHosts.
#[derive(Clone, Copy, PartialEq)]
pub struct InputHash(u64);

impl InputHash {
    pub fn from_run(cluster_cache: &ClusterCache, run: &Run) -> Self {
        let namespace = get_namespace(run);
        let repo_name = &run.spec.repo_ref.name;
        let mut hasher = DefaultHasher::new();

        let cached_run = cluster_cache.runs.get(namespace, &run.name_any());
        cached_run.map(|run| (run.uid(), run.metadata.generation)).hash(&mut hasher);

        cluster_cache.read_index(namespace, |index| {
            for name in index.import_graph.iter_imports(repo_name).chain([repo_name]) {
                let repo = cluster_cache.repos.get(namespace, name);
                let probe_hash = repo.map(|repo| cluster_cache.operator.compute_probe_hash(&repo));
                name.hash(&mut hasher);
                probe_hash.hash(&mut hasher);
            }
        });
        Self(hasher.finish())
    }
}

impl BackoffTracker {
    /// Returns the time until the next retry of `run`, or `None` if a retry is due or the Run's inputs have changed.
    pub fn get_remaining_delay(&self, cluster_cache: &ClusterCache, run: &Run) -> Option<Duration> {
        let entries_by_uid = self.entries_by_uid.lock();
        let &BackoffEntry { input_hash, retry_time, .. } = entries_by_uid.get(&run.uid())?;
        drop(entries_by_uid);

        let remaining_delay = retry_time.checked_duration_since(Instant::now())?;
        (input_hash == InputHash::from_run(cluster_cache, run)).then_some(remaining_delay)
    }

    /// Records a failure of `run` with the inputs `input_hash`, and returns the delay until the next retry.
    pub fn record_failure(&self, run: &Run, input_hash: InputHash) -> Duration {
        let mut entries_by_uid = self.entries_by_uid.lock();
        let previous_entry = entries_by_uid.get(&run.uid()).filter(|entry| entry.input_hash == input_hash);
        let failed_retry_count = previous_entry.map_or(0, |entry| entry.failed_retry_count + 1);

        let delay = compute_backoff(failed_retry_count, MAX_BACKOFF);
        let retry_time = Instant::now() + delay;
        entries_by_uid.insert(run.uid(), BackoffEntry { input_hash, failed_retry_count, retry_time });
        delay
    }

    pub fn remove_expired_entries(&self) {
        self.entries_by_uid.lock().retain(|_, entry| entry.retry_time.elapsed() < ENTRY_TTL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::controllers::run::test_fixtures::make_starting_run;

    /// Records one failure for each of `input_hashes`, and returns the delays in seconds.
    fn record_failures<const COUNT: usize>(input_hashes: [u64; COUNT]) -> [u64; COUNT] {
        let tracker = BackoffTracker::default();
        let run = make_starting_run();
        input_hashes.map(|hash| tracker.record_failure(&run, InputHash(hash)).as_secs())
    }

    #[test]
    fn delay_doubles_up_to_max_backoff() {
        assert_eq!(record_failures([7; 6]), [1, 2, 4, 8, 15, 15]);
    }

    #[test]
    fn changed_inputs_reset_delay() {
        assert_eq!(record_failures([7, 7, 8]), [1, 2, 1]);
    }
}
