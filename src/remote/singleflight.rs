//! Coalesces concurrent calls with the same key into one job.
//!
//! A caller joins the next job for its key, never the job that is running. The shared result is therefore as fresh as
//! the result of a job of the caller's own.

use std::{collections::HashMap, hash::Hash, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::error::{Failure, Reason};

/// The maximum delay between two jobs with the same key.
const MAX_DELAY: Duration = Duration::from_secs(1);
const WAITER_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A running job is cancelled after this many consecutive polls find no waiter.
const MAX_POLLS_WITHOUT_WAITERS: u32 = 4;

pub struct SingleFlight<K, V> {
    pending_batches: Arc<PendingBatches<K, V>>,
    delay_step: Duration,
}

/// Has an entry for each key whose worker task is running. The value is the key's next batch, if a caller is queued.
type PendingBatches<K, V> = Mutex<HashMap<K, Option<PendingBatch<V>>>>;

/// A job that has not started, and the callers that will receive its result.
struct PendingBatch<V> {
    job: BoxFuture<'static, Result<V, Failure>>,
    waiters: Vec<oneshot::Sender<Result<V, Failure>>>,
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static, V: Clone + Send + 'static> SingleFlight<K, V> {
    /// After each job with several waiters, the delay before the next job grows by `delay_step`, up to one second, so
    /// that more callers share each job.
    pub fn new(delay_step: Duration) -> Self {
        Self { pending_batches: Arc::default(), delay_step }
    }

    /// Returns the result of the next job for `key`. That job is `job`, unless another caller has already queued one.
    ///
    /// A job is cancelled after a few seconds without waiters. The grace period lets it continue while a caller
    /// retries.
    pub async fn run(
        &self,
        key: K,
        job: impl Future<Output = Result<V, Failure>> + Send + 'static,
    ) -> Result<V, Failure> {
        let (sender, receiver) = oneshot::channel();
        {
            let mut pending_batches = self.pending_batches.lock();
            let has_worker = pending_batches.contains_key(&key);

            let entry = pending_batches.entry(key.clone()).or_default();
            let batch = entry.get_or_insert_with(|| PendingBatch { job: job.boxed(), waiters: Vec::new() });
            batch.waiters.push(sender);

            if !has_worker {
                tokio::spawn(run_batches(self.pending_batches.clone(), key, self.delay_step));
            }
        }

        receiver.await.unwrap_or_else(|_| Err(Reason::OperatorUnavailable.with_message("Vitrine is shutting down")))
    }
}

/// The worker task for `key`. Runs its batches in sequence until none is pending.
async fn run_batches<K: Eq + Hash, V: Clone>(pending_batches: Arc<PendingBatches<K, V>>, key: K, delay_step: Duration) {
    let mut delay = Duration::ZERO;

    while let Some(PendingBatch { job, waiters }) = take_next_batch(&pending_batches, &key) {
        // Waiters of the next batch count too, since a caller that retries is queued there.
        let has_waiters = || {
            let pending_batches = pending_batches.lock();
            let next_waiters = pending_batches.get(&key).into_iter().flatten().flat_map(|batch| &batch.waiters);
            waiters.iter().chain(next_waiters).any(|waiter| !waiter.is_closed())
        };
        if !has_waiters() {
            continue;
        }

        let result = tokio::select! {
            result = AssertUnwindSafe(job).catch_unwind() => result.unwrap_or_else(|_| Err(build_panic_error())),
            () = wait_until_no_waiters(has_waiters) => continue,
        };

        delay = compute_next_delay(delay, delay_step, waiters.len());
        for waiter in waiters {
            let _ = waiter.send(result.clone());
        }
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
    }
}

/// Takes the pending batch for `key`. If there is none, removes `key`, so that the next caller starts a new worker.
fn take_next_batch<K: Eq + Hash, V>(pending_batches: &PendingBatches<K, V>, key: &K) -> Option<PendingBatch<V>> {
    let mut pending_batches = pending_batches.lock();
    let batch = pending_batches.get_mut(key).and_then(Option::take);
    if batch.is_none() {
        pending_batches.remove(key);
    }

    batch
}

fn compute_next_delay(delay: Duration, delay_step: Duration, waiter_count: usize) -> Duration {
    if waiter_count > 1 { (delay + delay_step).min(MAX_DELAY) } else { delay / 2 }
}

async fn wait_until_no_waiters(has_waiters: impl Fn() -> bool) {
    let mut polls_without_waiters = 0;
    while polls_without_waiters < MAX_POLLS_WITHOUT_WAITERS {
        tokio::time::sleep(WAITER_POLL_INTERVAL).await;
        polls_without_waiters = if has_waiters() { 0 } else { polls_without_waiters + 1 };
    }
}

fn build_panic_error() -> Failure {
    Reason::OperatorUnavailable.with_message("the task stopped unexpectedly")
}

#[cfg(test)]
mod tests {
    use super::*;

    const DELAY_STEP: Duration = Duration::from_millis(100);

    #[test]
    fn delay_grows_after_job_with_several_waiters() {
        assert_eq!(compute_next_delay(Duration::from_millis(200), DELAY_STEP, 2), Duration::from_millis(300));
    }

    #[test]
    fn delay_does_not_exceed_maximum() {
        assert_eq!(compute_next_delay(Duration::from_millis(950), DELAY_STEP, 2), MAX_DELAY);
    }

    #[test]
    fn delay_halves_after_job_with_one_waiter() {
        assert_eq!(compute_next_delay(Duration::from_millis(200), DELAY_STEP, 1), Duration::from_millis(100));
    }

    #[tokio::test]
    async fn run_reports_panic_as_operator_unavailable() {
        let single_flight = SingleFlight::<_, ()>::new(Duration::ZERO);
        let result = single_flight.run("key", async { panic!("job failed") }).await;

        assert_eq!(result.unwrap_err().reason, Reason::OperatorUnavailable);
    }
}
