//! Limits the bytes per second that checkpoints write, since etcd keeps every revision until it is compacted.
//!
//! Each namespace has a backlog of bytes, and the rate is divided equally among the namespaces that have one. A
//! request is admitted when the backlog ahead of it has drained, so a namespace's pods are served in order.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

/// A namespace whose backlog takes less than this to drain is not deferred.
const BURST_DURATION: Duration = Duration::from_secs(1);
/// A deferred pod loses its queue position if it does not retry within this time after its delay has expired.
const QUEUE_POSITION_TTL: Duration = Duration::from_secs(600);

pub struct CheckpointRateLimiter {
    bytes_per_second: f64,
    last_drain_time: Instant,
    backlogs_by_namespace: HashMap<String, Backlog>,
}

#[derive(Default)]
struct Backlog {
    /// All bytes that have been charged to the namespace.
    charged_bytes: f64,
    /// The part of `charged_bytes` that has drained at the configured rate.
    drained_bytes: f64,
    /// Keyed by pod UID.
    deferred_pods: HashMap<String, QueuePosition>,
}

struct QueuePosition {
    /// The backlog's `charged_bytes` at the pod's first request.
    start_offset_bytes: f64,
    /// The bytes that have been charged for this pod's checkpoint.
    charged_bytes: f64,
    expiry_time: Instant,
}

impl Backlog {
    fn get_pending_bytes(&self) -> f64 {
        self.charged_bytes - self.drained_bytes
    }
}

impl CheckpointRateLimiter {
    pub fn new(bytes_per_second: u64, now: Instant) -> Self {
        Self { bytes_per_second: bytes_per_second as f64, last_drain_time: now, backlogs_by_namespace: HashMap::new() }
    }

    /// Charges `bytes` for an upload that cannot wait, such as the final upload.
    pub fn charge(&mut self, namespace: &str, bytes: u64, now: Instant) {
        self.drain(now);
        self.backlogs_by_namespace.entry(namespace.into()).or_default().charged_bytes += bytes as f64;
    }

    /// Admits a checkpoint of `bytes`, or returns the delay after which the pod should retry.
    pub fn admit(&mut self, namespace: &str, pod_uid: &str, bytes: u64, now: Instant) -> Result<(), Duration> {
        self.drain(now);
        let namespace_bytes_per_second = self.compute_namespace_rate(namespace);

        let backlog = self.backlogs_by_namespace.entry(namespace.into()).or_default();
        let new_position =
            QueuePosition { start_offset_bytes: backlog.charged_bytes, charged_bytes: 0.0, expiry_time: now };
        let mut position = backlog.deferred_pods.remove(pod_uid).unwrap_or(new_position);

        // The work may have grown since the pod was deferred.
        let growth_bytes = (bytes as f64 - position.charged_bytes).max(0.0);
        backlog.charged_bytes += growth_bytes;
        position.charged_bytes += growth_bytes;

        let bytes_ahead = (position.start_offset_bytes - backlog.drained_bytes).max(0.0);
        let delay = Duration::from_secs_f64(bytes_ahead / namespace_bytes_per_second);
        if delay <= BURST_DURATION {
            return Ok(());
        }

        position.expiry_time = now + delay + QUEUE_POSITION_TTL;
        backlog.deferred_pods.insert(pod_uid.into(), position);
        Err(delay)
    }

    /// Returns the bytes per second that `namespace` gets when it shares the rate with all other backlogged namespaces.
    fn compute_namespace_rate(&self, namespace: &str) -> f64 {
        let other_backlogs = self.backlogs_by_namespace.iter().filter(|(name, _)| *name != namespace);
        let competitor_count = other_backlogs.filter(|(_, backlog)| backlog.get_pending_bytes() > 0.0).count();
        self.bytes_per_second / (1 + competitor_count) as f64
    }

    /// Drains the backlogs for the time since the last call, with max-min fairness: each backlog gets an equal share,
    /// and the unused share of a small backlog goes to the larger backlogs.
    fn drain(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.last_drain_time);
        let mut available_bytes = elapsed.as_secs_f64() * self.bytes_per_second;
        self.last_drain_time = self.last_drain_time.max(now);

        let mut backlogs: Vec<&mut Backlog> = self.backlogs_by_namespace.values_mut().collect();
        backlogs.sort_by(|a, b| a.get_pending_bytes().total_cmp(&b.get_pending_bytes()));

        let backlog_count = backlogs.len();
        for (index, backlog) in backlogs.into_iter().enumerate() {
            let fair_share_bytes = available_bytes / (backlog_count - index) as f64;
            let newly_drained_bytes = backlog.get_pending_bytes().min(fair_share_bytes);
            backlog.drained_bytes = (backlog.drained_bytes + newly_drained_bytes).min(backlog.charged_bytes);
            available_bytes -= newly_drained_bytes;
            backlog.deferred_pods.retain(|_, position| position.expiry_time > now);
        }

        self.backlogs_by_namespace
            .retain(|_, backlog| backlog.get_pending_bytes() >= 1.0 || !backlog.deferred_pods.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BYTES_PER_SECOND: u64 = 10_000;
    const SIMULATION_SECONDS: u64 = 1000;

    /// `pods` has each pod's namespace and checkpoint size. Every pod retries as soon as its delay expires. Returns the
    /// admitted bytes of each pod.
    fn simulate_uploads(pods: &[(&str, u64)]) -> Vec<u64> {
        let start = Instant::now();
        let mut limiter = CheckpointRateLimiter::new(BYTES_PER_SECOND, start);
        let mut next_request_times = vec![start; pods.len()];
        let mut admitted = vec![0; pods.len()];
        for tick in 0..SIMULATION_SECONDS * 2 {
            let now = start + Duration::from_millis(500 * tick);
            for (index, (namespace, bytes)) in pods.iter().enumerate() {
                if next_request_times[index] > now {
                    continue;
                }
                match limiter.admit(namespace, &index.to_string(), *bytes, now) {
                    Ok(()) => admitted[index] += bytes,
                    Err(delay) => next_request_times[index] = now + delay,
                }
            }
        }
        admitted
    }

    #[track_caller]
    fn assert_within_five_percent(actual: u64, expected: u64) {
        assert!(actual.abs_diff(expected) <= expected / 20, "{actual} is not near {expected}");
    }

    #[test]
    fn admitted_bytes_match_configured_rate() {
        let admitted = simulate_uploads(&[("team", 20_000); 100]);
        assert_within_five_percent(admitted.iter().sum(), BYTES_PER_SECOND * SIMULATION_SECONDS);
    }

    #[test]
    fn namespaces_get_equal_rate_regardless_of_pod_count() {
        let mut pods = vec![("many-pods", 20_000); 50];
        pods.push(("one-pod", 20_000));
        let admitted = simulate_uploads(&pods);
        assert_within_five_percent(admitted[50], BYTES_PER_SECOND * SIMULATION_SECONDS / 2);
        assert_within_five_percent(admitted[..50].iter().sum(), BYTES_PER_SECOND * SIMULATION_SECONDS / 2);
    }

    #[test]
    fn large_checkpoint_is_not_starved_by_small_checkpoints() {
        let mut pods = vec![("team", 5_000); 20];
        pods.push(("team", 400_000));
        assert!(simulate_uploads(&pods)[20] >= 10 * 400_000);
    }

    #[test]
    fn final_upload_delays_only_its_own_namespace() {
        let now = Instant::now();
        let mut limiter = CheckpointRateLimiter::new(BYTES_PER_SECOND, now);
        limiter.charge("team", 10 * BYTES_PER_SECOND, now);
        assert_eq!(limiter.admit("team", "first", 1, now), Err(Duration::from_secs(10)));
        assert_eq!(limiter.admit("other", "second", 1, now), Ok(()));
    }
}
