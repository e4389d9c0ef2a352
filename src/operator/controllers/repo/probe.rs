//! Periodically queries the default branch of each Repo's remote in the background.
//!
//! The results feed the Repo's status, RunTemplate triggers and prefetches. A launch never uses them: it always queries
//! the remote itself.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;

use super::{background_task::spawn_repo_task, prefetch::prefetch_snapshot};
use crate::{
    api::Repo,
    error::Failure,
    git::{Commit, Tip},
    k8s::get_namespace,
    mirror::LastRefQuery,
    operator::{cache::ClusterCache, context::Operator},
    remote::MirrorKey,
    util::backoff::compute_backoff,
};

const PROBE_INTERVAL: Duration = Duration::from_secs(600);
const MAX_BACKOFF: Duration = Duration::from_secs(120);
/// The maximum delay until the next probe after a Run's query of the same remote has failed.
const RECHECK_DELAY: Duration = Duration::from_secs(15);
/// How long the reconciler waits for the first result before it writes the reason `Probing`.
const FIRST_RESULT_TIMEOUT: Duration = Duration::from_secs(2);

pub enum ProbeState {
    /// The result of the latest query of the remote, by the probe or by a Run.
    Completed(Result<Tip, Failure>),
    /// There is no result yet, and [`FIRST_RESULT_TIMEOUT`] has not elapsed.
    JustStarted,
    /// There is no result after [`FIRST_RESULT_TIMEOUT`].
    Pending,
}

pub struct ProbeStatus {
    pub state: ProbeState,
    /// The time until [`poll_probe`] must be called again.
    pub requeue_delay: Duration,
}

/// The result of the probe's own query. A Repo has one probe in flight at a time, so these results are ordered, unlike
/// those of concurrent Runs.
#[derive(Clone)]
pub struct ProbeResult {
    pub request_time: Timestamp,
    pub tip: Result<Tip, Failure>,
}

#[derive(Default)]
pub struct ProbeTracker {
    probes_by_uid: Mutex<HashMap<Option<String>, Probe>>,
}

/// The probe schedule and latest results of one Repo.
struct Probe {
    /// The value of [`Operator::compute_probe_hash`] for which the results are valid.
    probe_hash: u64,
    start_time: Instant,
    /// The latest query of the remote, by the probe or by a Run.
    last_ref_query: Option<LastRefQuery>,
    last_result: Option<ProbeResult>,
    last_result_time: Option<Instant>,
    /// `None` while a query is in flight.
    next_probe_time: Option<Instant>,
    consecutive_failure_count: u32,
    prefetched_commit: Option<Commit>,
}

#[derive(Clone, Copy, PartialEq)]
enum ProbeTrigger {
    Schedule,
    /// The Repo, its `requested-at` annotation or its GitHost has changed.
    ConfigChange,
}

impl ProbeTracker {
    /// Returns the probe's last result, or `None` if `repo` or its GitHost has changed since that probe.
    pub fn get_last_result(&self, operator: &Operator, repo: &Repo) -> Option<ProbeResult> {
        let probe_hash = operator.compute_probe_hash(repo);
        let probes_by_uid = self.probes_by_uid.lock();
        let probe = probes_by_uid.get(&repo.uid()).filter(|probe| probe.probe_hash == probe_hash)?;
        probe.last_result.clone()
    }

    pub fn remove_deleted_repos(&self, cluster_cache: &ClusterCache) {
        let existing_uids: HashSet<_> = cluster_cache.repos.list_objects().iter().map(|repo| repo.uid()).collect();
        self.probes_by_uid.lock().retain(|uid, _| existing_uids.contains(uid));
    }

    /// Records `result`, unless the probe was reset for another `probe_hash` while the query was in flight.
    fn record_result(&self, repo: &Repo, probe_hash: u64, result: ProbeResult) {
        let mut probes_by_uid = self.probes_by_uid.lock();
        if let Some(probe) = probes_by_uid.get_mut(&repo.uid())
            && probe.probe_hash == probe_hash
        {
            probe.record_result(result, Instant::now());
        }
    }
}

impl Probe {
    /// Returns a probe that is due at `now`.
    fn new(probe_hash: u64, now: Instant) -> Self {
        Self {
            probe_hash,
            start_time: now,
            last_ref_query: None,
            last_result: None,
            last_result_time: None,
            next_probe_time: Some(now),
            consecutive_failure_count: 0,
            prefetched_commit: None,
        }
    }

    /// Adopts a Run's `query` of the same remote, if the probe has a result and `query` is newer.
    fn merge_ref_query(&mut self, query: LastRefQuery, now: Instant) {
        let is_newer = self.last_ref_query.as_ref().is_some_and(|last| last.completed_at < query.completed_at);
        if !is_newer {
            return;
        }

        if query.tip.is_err() {
            self.schedule_no_later_than(now + RECHECK_DELAY);
        }
        self.last_ref_query = Some(query);
    }

    /// Schedules the next query at most `poll_interval` after the last result.
    fn apply_poll_interval(&mut self, poll_interval: Duration) {
        if let Some(last_result_time) = self.last_result_time {
            self.schedule_no_later_than(last_result_time + poll_interval);
        }
    }

    fn schedule_no_later_than(&mut self, deadline: Instant) {
        self.next_probe_time = self.next_probe_time.map(|time| time.min(deadline));
    }

    /// Marks a query as in flight and returns true, if one is due at `now`.
    fn try_start_query(&mut self, now: Instant) -> bool {
        self.next_probe_time.take_if(|time| *time <= now).is_some()
    }

    /// Marks the latest commit as prefetched and returns true, if that commit has not been prefetched yet.
    fn try_start_prefetch(&mut self) -> bool {
        let commit = self.last_ref_query.as_ref().and_then(|query| query.tip.as_ref().ok()?.commit);
        if commit.is_none() || commit == self.prefetched_commit {
            return false;
        }

        self.prefetched_commit = commit;
        true
    }

    fn record_result(&mut self, result: ProbeResult, now: Instant) {
        let delay = if result.tip.is_ok() {
            self.consecutive_failure_count = 0;
            // The jitter spreads out the probes of Repos that were created together.
            PROBE_INTERVAL.mul_f64(rand::random_range(0.8..1.2))
        } else {
            self.consecutive_failure_count += 1;
            compute_backoff(self.consecutive_failure_count - 1, MAX_BACKOFF)
        };

        self.last_ref_query = Some(LastRefQuery { tip: result.tip.clone(), completed_at: now });
        self.last_result = Some(result);
        self.last_result_time = Some(now);
        self.next_probe_time = Some(now + delay);
    }

    fn get_status(&self, now: Instant) -> ProbeStatus {
        match &self.last_ref_query {
            Some(query) => ProbeStatus {
                state: ProbeState::Completed(query.tip.clone()),
                requeue_delay: self.next_probe_time.map_or(PROBE_INTERVAL, |time| time - now),
            },
            None if now - self.start_time < FIRST_RESULT_TIMEOUT => {
                ProbeStatus { state: ProbeState::JustStarted, requeue_delay: FIRST_RESULT_TIMEOUT }
            }
            None => ProbeStatus { state: ProbeState::Pending, requeue_delay: PROBE_INTERVAL },
        }
    }
}

/// Starts a probe or a prefetch of `repo` if one is due, and returns the latest result without waiting.
pub fn poll_probe(cluster_cache: &Arc<ClusterCache>, tracker: &Arc<ProbeTracker>, repo: &Arc<Repo>) -> ProbeStatus {
    let operator = &cluster_cache.operator;
    let namespace = get_namespace(&**repo);
    let name = repo.name_any();

    let is_imported =
        cluster_cache.read_index(namespace, |index| index.import_graph.iter_importers(&name).next().is_some());
    let now = Instant::now();
    let probe_hash = operator.compute_probe_hash(repo);
    let watching_templates = cluster_cache.list_watching_templates(namespace, &name);
    let poll_interval = watching_templates.iter().map(|template| template.spec.get_poll_interval()).min();

    let mut probes_by_uid = tracker.probes_by_uid.lock();
    let probe = probes_by_uid.entry(repo.uid()).or_insert_with(|| Probe::new(probe_hash, now));
    let trigger = if probe.probe_hash == probe_hash { ProbeTrigger::Schedule } else { ProbeTrigger::ConfigChange };
    if trigger == ProbeTrigger::ConfigChange {
        *probe = Probe::new(probe_hash, now);
    }

    if let Some(query) = operator.mirrors.get_last_ref_query(&MirrorKey::from_repo(repo)) {
        probe.merge_ref_query(query, now);
    }
    if let Some(poll_interval) = poll_interval {
        probe.apply_poll_interval(poll_interval);
    }

    if probe.try_start_query(now) {
        let task = run_probe(cluster_cache.clone(), tracker.clone(), repo.clone(), probe_hash, trigger);
        spawn_repo_task(cluster_cache, repo, task);
    }
    if is_imported && probe.try_start_prefetch() {
        spawn_repo_task(cluster_cache, repo, prefetch_snapshot(cluster_cache.clone(), repo.clone()));
    }
    probe.get_status(now)
}

/// Queries the remote, records the result, and requeues the Repo and the RunTemplates that watch it.
async fn run_probe(
    cluster_cache: Arc<ClusterCache>,
    tracker: Arc<ProbeTracker>,
    repo: Arc<Repo>,
    probe_hash: u64,
    trigger: ProbeTrigger,
) {
    let operator = &cluster_cache.operator;
    let namespace = get_namespace(&*repo);
    let name = repo.name_any();

    let _permit = operator.mirrors.remote_context().quotas.probes.acquire(&namespace.into(), 1).await;
    let request_time = Timestamp::now();
    let tip = query_default_tip(operator, &repo, trigger).await;
    tracker.record_result(&repo, probe_hash, ProbeResult { request_time, tip });

    for template in cluster_cache.list_watching_templates(namespace, &name) {
        cluster_cache.templates.enqueue(namespace, &template.name_any());
    }
    cluster_cache.repos.enqueue(namespace, &name);
}

async fn query_default_tip(operator: &Operator, repo: &Repo, trigger: ProbeTrigger) -> Result<Tip, Failure> {
    let remote = operator.resolve_remote(repo).await?;
    if trigger == ProbeTrigger::ConfigChange {
        operator.mirrors.remote_context().reset_backoff(&remote);
    }
    operator.mirrors.query_default_tip(&remote).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Reason;

    fn make_success() -> Result<Tip, Failure> {
        Ok(Tip { branch: Some("main".into()), commit: Some("1".repeat(40).parse().unwrap()) })
    }

    fn make_failure() -> Result<Tip, Failure> {
        Err(Reason::RemoteUnreachable.with_message("connection refused"))
    }

    /// Returns a probe that has recorded each of `tips` at `now`.
    fn make_probe(tips: impl IntoIterator<Item = Result<Tip, Failure>>, now: Instant) -> Probe {
        let mut probe = Probe::new(0, now);
        for tip in tips {
            probe.record_result(ProbeResult { request_time: Timestamp::UNIX_EPOCH, tip }, now);
        }
        probe
    }

    #[test]
    fn probe_starts_no_second_query_while_one_is_in_flight() {
        let now = Instant::now();
        let mut probe = Probe::new(0, now);

        assert!(probe.try_start_query(now));
        assert!(!probe.try_start_query(now + PROBE_INTERVAL));
    }

    #[test]
    fn probe_without_result_becomes_pending_after_first_result_timeout() {
        let now = Instant::now();
        let probe = Probe::new(0, now);

        assert!(matches!(probe.get_status(now).state, ProbeState::JustStarted));
        assert!(matches!(probe.get_status(now + FIRST_RESULT_TIMEOUT).state, ProbeState::Pending));
    }

    #[test]
    fn consecutive_failures_back_off_exponentially() {
        let now = Instant::now();
        let probe = make_probe([make_failure(), make_failure(), make_failure()], now);

        assert_eq!(probe.get_status(now).requeue_delay, Duration::from_secs(4));
    }

    #[test]
    fn template_poll_interval_shortens_probe_interval() {
        let now = Instant::now();
        let mut probe = make_probe([make_success()], now);

        probe.apply_poll_interval(Duration::from_secs(60));
        assert_eq!(probe.get_status(now).requeue_delay, Duration::from_secs(60));
    }

    #[test]
    fn failed_query_of_run_schedules_recheck() {
        let probe_time = Instant::now();
        let query_time = probe_time + Duration::from_secs(1);
        let mut probe = make_probe([make_success()], probe_time);

        probe.merge_ref_query(LastRefQuery { tip: make_failure(), completed_at: query_time }, query_time);
        assert_eq!(probe.get_status(query_time).requeue_delay, RECHECK_DELAY);
    }

    #[test]
    fn commit_is_prefetched_once() {
        let mut probe = make_probe([make_success()], Instant::now());

        assert!(probe.try_start_prefetch());
        assert!(!probe.try_start_prefetch());
    }
}
