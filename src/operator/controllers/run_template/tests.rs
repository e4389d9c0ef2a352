//! Tests the state machine and the schedule together, against an in-memory model of a RunTemplate and its Runs.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, from_value, json};

use super::{
    observed_state::{ObservedRun, ObservedState, TargetState},
    schedule::{get_write_interval, select_runs_to_create},
    state_machine::compute_status,
};
use crate::{
    api::{ObservedRevision, PathFilter, Phase, RunTemplate, TriggeredRun},
    error::Reason,
    git::Commit,
    util::Name,
};

const INDIVIDUALLY_BLOCKED_RUN: ObservedRun =
    ObservedRun { phase: Phase::Blocked, reason: Some(Reason::SecretNotFound), is_blocked_individually: true };

fn make_commit(number: u32) -> Option<Commit> {
    format!("{number:040}").parse().ok()
}

fn make_revision(number: u32) -> ObservedRevision {
    ObservedRevision {
        repo_uid: "lib".into(),
        url: "url".into(),
        commit: make_commit(number),
        paths: PathFilter::default(),
        content: None,
        time: Timestamp::UNIX_EPOCH,
    }
}

/// A RunTemplate and the Runs that were created from it.
struct TemplateModel {
    template: RunTemplate,
    importers: BTreeSet<Name>,
    runs: HashMap<String, ObservedRun>,
    created_runs: Vec<(Name, TriggeredRun)>,
    /// The size of each status write, in bytes.
    write_sizes: Vec<usize>,
    time_since_write: Duration,
}

impl TemplateModel {
    fn new(importers: &[&str], max_concurrent: Value) -> Self {
        let spec = json!({"run": {}, "whenChanged": {"name": "lib"}, "maxConcurrent": max_concurrent});
        let template = from_value(json!({"metadata": {"name": "tests", "uid": "template-uid"}, "spec": spec})).unwrap();
        let importers = importers.iter().map(|name| name.parse().unwrap()).collect();
        Self {
            template,
            importers,
            runs: HashMap::new(),
            created_runs: Vec::new(),
            write_sizes: Vec::new(),
            time_since_write: Duration::ZERO,
        }
    }

    fn with_importer_count(count: usize, max_concurrent: usize) -> Self {
        let names: Vec<_> = (0..count).map(|index| format!("app-{index:04}")).collect();
        Self::new(&Vec::from_iter(names.iter().map(String::as_str)), json!(max_concurrent))
    }

    fn observe_state(&self, target: TargetState) -> ObservedState {
        let mut observed = ObservedState::new(target, self.importers.clone());
        for (_, run) in self.template.iter_last_runs().filter(|(_, run)| !run.is_finished()) {
            if let Some(observed_run) = self.runs.get(&run.name) {
                observed.runs.insert(run.name.clone(), *observed_run);
            }
        }
        observed
    }

    /// Returns true if the status was written.
    fn write_status(&mut self, target: TargetState) -> bool {
        let observed = self.observe_state(target);
        let new_status = compute_status(&self.template, &observed, Timestamp::UNIX_EPOCH);
        let is_deferred = self.time_since_write < get_write_interval(&self.template, &observed, &new_status);
        if is_deferred || self.template.status.as_ref() == Some(&new_status) {
            return false;
        }

        self.write_sizes.push(serde_json::to_vec(&new_status).unwrap().len());
        self.time_since_write = Duration::ZERO;
        self.template.status = Some(new_status);
        true
    }

    fn create_runs(&mut self, max_count: usize) {
        let pending_runs = select_runs_to_create(&self.template, &self.observe_state(TargetState::Pending));
        for (importer, run) in pending_runs.into_iter().take(max_count) {
            self.runs.insert(run.name.clone(), ObservedRun { phase: Phase::Running, ..ObservedRun::default() });
            self.created_runs.push((importer.clone(), run.clone()));
        }
    }

    fn reconcile(&mut self, revision: ObservedRevision) {
        self.create_runs(usize::MAX);
        if self.write_status(TargetState::Observed(revision.clone())) {
            self.create_runs(usize::MAX);
            self.write_status(TargetState::Observed(revision));
        }
    }

    fn finish_all_runs(&mut self) {
        for run in self.runs.values_mut() {
            run.phase = Phase::Succeeded;
        }
    }

    fn block_all_runs(&mut self) {
        for run in self.runs.values_mut() {
            *run = INDIVIDUALLY_BLOCKED_RUN;
        }
    }

    fn count_running_runs(&self) -> usize {
        self.runs.values().filter(|run| run.phase == Phase::Running).count()
    }

    /// Finishes the Runs one at a time, `interval` apart, until none is left.
    fn finish_runs_in_order(&mut self, tip: u32, interval: Duration) {
        let mut index = 0;
        while let Some((_, run)) = self.created_runs.get(index) {
            self.runs.get_mut(&run.name).unwrap().phase = Phase::Succeeded;
            self.time_since_write += interval;
            self.reconcile(make_revision(tip));
            assert!(self.count_running_runs() <= self.template.spec.get_max_concurrent());
            index += 1;
        }
    }

    fn get_summary(&self) -> &str {
        self.template.status.as_ref().unwrap().summary.as_deref().unwrap()
    }

    fn list_commit_ranges(&self) -> Vec<(Option<Commit>, Option<Commit>)> {
        self.created_runs.iter().map(|(_, run)| (run.from, Some(run.to))).collect()
    }

    /// Asserts that the commit ranges of each importer's Runs are contiguous from commit 1 to commit `tip`.
    #[track_caller]
    fn assert_each_change_is_covered_once(&self, tip: u32, seed: u64) {
        for importer in &self.importers {
            let mut covered_commit = make_commit(1);
            for (_, run) in self.created_runs.iter().filter(|(name, _)| name == importer) {
                assert_eq!(run.from, covered_commit, "seed {seed}");
                covered_commit = Some(run.to);
            }
            assert_eq!(covered_commit, make_commit(tip), "seed {seed}");
        }
    }
}

/// Returns a model with the importer `app`, in which the template has recorded `revision` as its baseline.
fn make_model_with_baseline(revision: ObservedRevision) -> TemplateModel {
    let mut model = TemplateModel::new(&["app"], Value::Null);
    model.reconcile(revision);
    model
}

fn make_unreachable_target() -> TargetState {
    TargetState::Failed(Reason::RemoteUnreachable.with_message("connection refused"))
}

fn make_filtered_revision(number: u32, path: &str, content_id: &str) -> ObservedRevision {
    ObservedRevision {
        paths: PathFilter::new(&[path.into()]),
        content: Some(content_id.into()),
        ..make_revision(number)
    }
}

#[test]
fn first_successful_probe_triggers_no_run() {
    let mut model = TemplateModel::new(&["app"], Value::Null);
    model.write_status(make_unreachable_target());
    model.reconcile(make_revision(1));

    assert_eq!(model.list_commit_ranges(), []);
}

#[test]
fn recovery_from_remote_outage_triggers_no_run() {
    let mut model = make_model_with_baseline(make_revision(1));
    model.write_status(make_unreachable_target());
    model.reconcile(make_revision(1));

    assert_eq!(model.list_commit_ranges(), []);
}

#[test]
fn recreated_repo_triggers_no_run() {
    let mut model = make_model_with_baseline(make_revision(1));
    model.reconcile(ObservedRevision { repo_uid: "another".into(), ..make_revision(2) });

    assert_eq!(model.list_commit_ranges(), []);
}

#[test]
fn changed_url_triggers_no_run() {
    let mut model = make_model_with_baseline(make_revision(1));
    model.reconcile(ObservedRevision { url: "moved".into(), ..make_revision(2) });

    assert_eq!(model.list_commit_ranges(), []);
}

#[test]
fn changes_during_run_coalesce_into_one_run() {
    let mut model = make_model_with_baseline(make_revision(1));
    for number in 2..=4 {
        model.reconcile(make_revision(number));
    }
    assert_eq!(model.get_summary(), "1 Running, 1 waiting");

    model.finish_all_runs();
    model.reconcile(make_revision(4));
    assert_eq!(model.list_commit_ranges(), [(make_commit(1), make_commit(2)), (make_commit(2), make_commit(4))]);
}

#[test]
fn return_to_earlier_commit_triggers_run() {
    let mut model = make_model_with_baseline(make_revision(1));
    for number in [2, 1, 2] {
        model.finish_all_runs();
        model.reconcile(make_revision(number));
    }

    let expected = [(1, 2), (2, 1), (1, 2)].map(|(from, to)| (make_commit(from), make_commit(to)));
    assert_eq!(model.list_commit_ranges(), expected);
}

#[test]
fn only_change_within_snapshot_paths_triggers_run() {
    let mut model = make_model_with_baseline(make_filtered_revision(1, "docs", "tree-1"));
    model.reconcile(make_filtered_revision(2, "docs", "tree-1"));
    model.reconcile(make_filtered_revision(2, "src", "tree-2"));
    model.reconcile(make_filtered_revision(3, "src", "tree-2"));
    model.reconcile(make_filtered_revision(4, "src", "tree-3"));

    assert_eq!(model.list_commit_ranges(), [(make_commit(3), make_commit(4))]);
}

#[test]
fn interrupted_reconciles_cover_each_change_once_per_importer() {
    for seed in 0..200 {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut model = TemplateModel::new(&["a", "b", "c"], json!(2));
        let mut tip = 1;
        model.reconcile(make_revision(tip));

        for _ in 0..60 {
            match rng.random_range(0..6) {
                0 => tip += 1,
                1 => _ = model.write_status(TargetState::Observed(make_revision(tip))),
                2 => _ = model.write_status(TargetState::Pending),
                3 => model.create_runs(1),
                4 => model.reconcile(make_revision(tip)),
                _ => {
                    if let Some((_, run)) = model.created_runs.iter().rev().nth(rng.random_range(0..2)) {
                        model.runs.get_mut(&run.name).unwrap().phase = Phase::Failed;
                    }
                }
            }
            assert!(model.count_running_runs() <= 2, "seed {seed}");
        }
        for _ in 0..4 {
            model.reconcile(make_revision(tip));
            model.finish_all_runs();
        }
        model.assert_each_change_is_covered_once(tip, seed);
    }
}

/// Returns a model that has just reconciled a change from commit 1 to commit 2.
fn make_model_with_change(importer_count: usize, max_concurrent: usize) -> TemplateModel {
    let mut model = TemplateModel::with_importer_count(importer_count, max_concurrent);
    model.reconcile(make_revision(1));
    model.write_sizes.clear();
    model.reconcile(make_revision(2));
    model
}

#[test]
fn blocked_runs_do_not_count_toward_max_concurrent() {
    for importer_count in [10, 100] {
        let mut model = make_model_with_change(importer_count, 4);
        model.block_all_runs();
        model.reconcile(make_revision(2));

        assert_eq!(model.count_running_runs(), 4);
    }
}

#[test]
fn importer_with_blocked_run_gets_no_second_run() {
    let mut model = make_model_with_change(1, 4);
    model.block_all_runs();
    model.reconcile(make_revision(3));

    assert_eq!(model.get_summary(), "1 Blocked, 1 waiting");
}

#[test]
fn status_writes_grow_linearly_with_importer_count() {
    for interval in [Duration::from_secs(1), Duration::from_secs(15)] {
        let [small_sizes, large_sizes] = [100, 500].map(|importer_count| {
            let mut model = make_model_with_change(importer_count, 4);
            model.finish_runs_in_order(2, interval);
            assert_eq!(model.get_summary(), format!("{importer_count} Succeeded"));
            model.write_sizes
        });

        let [small_bytes, large_bytes] = [&small_sizes, &large_sizes].map(|sizes| sizes.iter().sum::<usize>());
        assert!(large_sizes.len() <= 2 * small_sizes.len(), "{} and {} writes", small_sizes.len(), large_sizes.len());
        assert!(large_bytes <= 7 * small_bytes, "{small_bytes} and {large_bytes} bytes");
    }
}

#[test]
fn status_writes_stay_batched_when_importers_become_due_one_at_a_time() {
    let mut model = make_model_with_change(200, 200);
    model.reconcile(make_revision(3));
    model.finish_runs_in_order(3, Duration::ZERO);

    assert_eq!(model.created_runs.len(), 400);
    assert!(model.write_sizes.len() <= 30, "{} writes", model.write_sizes.len());
}

#[test]
fn deferred_status_is_written_after_interval() {
    let mut model = make_model_with_change(100, 4);
    assert_eq!(model.get_summary(), "10 Pending, 90 waiting");

    model.time_since_write = Duration::from_secs(25);
    model.reconcile(make_revision(2));
    assert_eq!(model.get_summary(), "6 Pending, 4 Running, 90 waiting");
}

#[test]
fn deleted_run_is_not_created_again_before_status_records_it() {
    let mut model = make_model_with_change(100, 4);
    let name = model.created_runs[0].1.name.clone();
    model.runs.remove(&name);
    let observed = ObservedState {
        deleted_runs: HashSet::from([name.clone()]),
        ..model.observe_state(TargetState::Observed(make_revision(2)))
    };

    assert!(select_runs_to_create(&model.template, &observed).iter().all(|(_, run)| run.name != name));
}

#[test]
fn batched_runs_cover_each_change_once() {
    for seed in 0..20 {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut model = make_model_with_change(40, 3);
        let mut tip = 2;
        for _ in 0..200 {
            match rng.random_range(0..20) {
                0 => tip += 1,
                1 => model.time_since_write += Duration::from_secs(10),
                2..=4 => _ = model.write_status(TargetState::Observed(make_revision(tip))),
                5..=7 => model.create_runs(1),
                8..=12 => model.reconcile(make_revision(tip)),
                _ => {
                    let (_, run) = model.created_runs.iter().rev().nth(rng.random_range(0..3)).unwrap();
                    model.runs.get_mut(&run.name).unwrap().phase = Phase::Failed;
                }
            }
            assert!(model.count_running_runs() <= 3, "seed {seed}");
        }
        for _ in 0..50 {
            model.finish_all_runs();
            model.reconcile(make_revision(tip));
        }

        model.assert_each_change_is_covered_once(tip, seed);
    }
}
