//! Takes each Run of the soak test through launch, refresh, push and termination, and injects a fault in some steps.

use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;
use rand::{RngExt, rngs::StdRng};
use vitrine::api::{Phase, SIDECAR_CONTAINER};

use super::fixture::{HistoryIndexes, SoakFixture, choose_webhook_mutation, create_unpushed_commit};
use crate::{
    harness::{Run, cluster, manifests::build_repo_import_manifest, operator},
    support::wait_until_ok,
};

const WORKER_COUNT: usize = 4;

/// Whether a batch kills the operator during the launch of every eighth Run.
#[derive(Clone, Copy, PartialEq)]
pub enum OperatorCrashes {
    Enabled,
    Disabled,
}

impl SoakFixture<'_> {
    /// Runs the lifecycle of the Run `run-<index>` for each of `indexes`, on `WORKER_COUNT` threads.
    pub fn run_batch(&self, indexes: Range<u64>, operator_crashes: OperatorCrashes) {
        let queue = Mutex::new(indexes);
        let take_next_index = || queue.lock().next();

        std::thread::scope(|scope| {
            for _ in 0..WORKER_COUNT {
                scope.spawn(|| {
                    while let Some(index) = take_next_index() {
                        self.run_lifecycle(index, operator_crashes);
                    }
                });
            }
        });
    }

    fn run_lifecycle(&self, index: u64, operator_crashes: OperatorCrashes) {
        let rng = &mut self.create_rng(index);

        // Launch the Run.
        if rng.random_bool(0.3) {
            self.toggle_third_import();
        }
        let indexes_before_launch = self.push_random_change(rng);
        let run = self.build_run(&format!("run-{index}")).with_webhook_mutation(choose_webhook_mutation(rng)).create();
        if operator_crashes == OperatorCrashes::Enabled && index % 8 == 2 {
            let _fault_guard = self.global_fault_lock.lock();
            operator::kill_leader();
        }
        run.wait_for_phase(Phase::Running);
        self.assert_snapshots_are_fresh(&run, &indexes_before_launch);

        // Refresh the Run's imports.
        let indexes_before_refresh = self.push_random_change(rng);
        if rng.random_bool(0.25) {
            self.refresh_during_remote_outage(&run);
        }
        if index % 3 == 1 {
            kill_sidecar_during_refresh(&run, Duration::from_millis(rng.random_range(0..400)));
            self.assert_snapshots_are_fresh(&run, &HistoryIndexes::new());
        }
        retry_refresh_until_no_import_is_stale(&run);
        self.assert_snapshots_are_fresh(&run, &indexes_before_refresh);

        self.assert_push_succeeds_with_retries(&run);
        self.assert_termination_keeps_work(&run, rng);
        self.namespace.delete_object(&format!("run/{}", run.name));
    }

    /// Deletes the RepoImport `app-third` if it exists, and otherwise creates it.
    fn toggle_third_import(&self) {
        let _fault_guard = self.global_fault_lock.lock();
        let verb = if self.namespace.get_object("repoimports", "app-third").is_some() { "delete" } else { "create" };
        self.namespace
            .run_kubectl_with_objects(&[verb], &[build_repo_import_manifest("app", "third")])
            .expect_success();
    }

    fn refresh_during_remote_outage(&self, run: &Run) {
        let _fault_guard = self.global_fault_lock.lock();
        self.namespace.git_server.stop_listening();
        _ = run.try_run_shell("vitrine pull-base");
        self.namespace.git_server.start_listening();
    }

    fn assert_push_succeeds_with_retries(&self, run: &Run) {
        let branch = format!("agent/{}", run.name);
        let pushed_commit = wait_until_ok("a successful push", || {
            let output = run.commit_and_push(&branch);
            if output.is_success() { Ok(output.stdout) } else { Err(output) }
        });

        assert_eq!(self.app_upstream.resolve_revision(&branch), Some(pushed_commit));
    }

    /// Terminates `run` in a random way, with or without an unpushed commit, and checks the work that is kept.
    fn assert_termination_keeps_work(&self, run: &Run, rng: &mut StdRng) {
        let unpushed_commit = if rng.random_bool(0.5) { Some(create_unpushed_commit(run)) } else { None };

        // The lock excludes an operator crash, because a pod that is deleted during an outage cannot report its work.
        let fault_guard = self.global_fault_lock.lock();
        operator::wait_for_replicas(1);
        match rng.random_range(0..6) {
            0 => run.evict_pod(),
            1 => run.delete_pod(),
            2 => run.signal_workload("TERM"),
            _ => run.signal_workload("USR1"),
        }
        let work = run.wait_for_unpushed_work();
        drop(fault_guard);

        assert_eq!(work.commits, i64::from(unpushed_commit.is_some()), "Run {}: {work:?}", run.name);
        assert!(work.unread.is_empty(), "Run {}: {work:?}", run.name);
        if let Some(commit) = unpushed_commit {
            assert_eq!(self.fetch_kept_commit(run), commit);
        }
    }
}

/// Starts `vitrine pull-base`, and kills the sidecar after `delay`. The test must pass with any `delay`.
fn kill_sidecar_during_refresh(run: &Run, delay: Duration) {
    std::thread::scope(|scope| {
        scope.spawn(|| run.try_run_shell("vitrine pull-base"));
        std::thread::sleep(delay);
        assert!(cluster::kill_container(&run.wait_for_pod(), SIDECAR_CONTAINER));
    });
}

fn retry_refresh_until_no_import_is_stale(run: &Run) {
    wait_until_ok("a refresh with no stale import", || {
        let output = run.try_run_shell("vitrine pull-base");
        if output.is_success() && !output.stdout.contains(": stale at ") { Ok(()) } else { Err(output) }
    });
}
