//! The soak test's node faults: a restart of the first node, and the loss of a second node.

use vitrine::{
    api::{ConditionStatus, Phase},
    error::{FailureOrigin, Reason},
};

use super::fixture::{SoakFixture, choose_webhook_mutation, create_unpushed_commit};
use crate::harness::{Run, SecondNode, Volume, operator};

impl SoakFixture<'_> {
    /// Restarts the first node while it has three Runs: two that have an unpushed commit, of which one has a volume
    /// claim, and one that is still starting.
    pub fn restart_first_node(&self, round: u64) {
        // The stream ids count down, so that they differ from those of `run_lifecycle`, which count up.
        let rng = &mut self.create_rng(u64::from(u32::MAX) - round);
        let persistent_volume = Volume::new_local(self.namespace);
        let starting_volume = Volume::new_local(self.namespace);
        let mut build_run = |name_prefix: &str| {
            self.build_run(&format!("{name_prefix}-{round}")).with_webhook_mutation(choose_webhook_mutation(rng))
        };

        let persistent_run = build_run("persistent").with_volume_claim(&persistent_volume).start();
        let ephemeral_run = build_run("ephemeral").start();
        let persistent_commit = create_unpushed_commit(&persistent_run);
        create_unpushed_commit(&ephemeral_run);
        let starting_run = build_run("starting").with_volume_claim(&starting_volume).create();
        starting_run.wait_for_pod();

        operator::restart_node();

        assert_ne!(ephemeral_run.wait_for_unpushed_work().get_condition_status(), ConditionStatus::False);
        persistent_run.wait_for_phase(Phase::Suspended);
        persistent_run.resume();
        assert_eq!(persistent_run.run_shell("git rev-parse HEAD"), persistent_commit);
        starting_run.wait_for_status("phase Running or Suspended", |status| {
            matches!(status.phase, Phase::Running | Phase::Suspended)
        });
        persistent_run.finish_workload();
        assert_eq!(persistent_run.wait_for_unpushed_work().commits, 1);

        assert_eq!(self.start_counter.count_starts(&persistent_run.name), 2);
        assert_eq!(self.start_counter.count_starts(&ephemeral_run.name), 1);
        assert!(self.start_counter.count_starts(&starting_run.name) <= 1);
        self.delete_runs_and_wait(&[persistent_run, ephemeral_run, starting_run]);
    }

    /// Kills a second node, or in odd rounds disconnects that node, while it has two Runs with a checkpointed commit.
    /// The Run with a volume claim must resume on the first node, and the other Run's commit must be fetchable.
    pub fn simulate_second_node_loss(&self, round: u64) {
        let node = SecondNode::add(self.namespace);
        let volume = Volume::new_local(self.namespace);
        let build_run = |name_prefix: &str| {
            self.build_run(&format!("{name_prefix}-{round}"))
                .with_checkpoint_interval(2)
                .with_pod_spec(node.build_fast_failover_patch())
        };

        let persistent_run = build_run("lost-persistent").with_volume_claim(&volume).start();
        let ephemeral_run = build_run("lost-ephemeral").start();
        let persistent_commit = create_checkpointed_commit_on_second_node(&persistent_run);
        let ephemeral_commit = create_checkpointed_commit_on_second_node(&ephemeral_run);

        if round.is_multiple_of(2) {
            node.kill();
        } else {
            node.disconnect();
        }

        assert_eq!(ephemeral_run.wait_for_failure(Phase::Failed, Reason::PodLost).origin, FailureOrigin::Infra);
        assert_eq!(self.fetch_kept_commit(&ephemeral_run), ephemeral_commit);
        let failure = persistent_run.wait_for_phase(Phase::Suspended).failure;
        assert_eq!(failure.map(|failure| failure.origin), Some(FailureOrigin::Infra));

        // The old pod may still be writing to the volume until its node is removed.
        drop(node);
        persistent_run.resume();
        assert_eq!(persistent_run.run_shell("git rev-parse HEAD"), persistent_commit);
        persistent_run.finish_workload();

        assert_eq!(self.start_counter.count_starts(&persistent_run.name), 2);
        assert_eq!(self.start_counter.count_starts(&ephemeral_run.name), 1);
        self.delete_runs_and_wait(&[persistent_run, ephemeral_run]);
    }

    fn delete_runs_and_wait(&self, runs: &[Run]) {
        for run in runs {
            self.namespace.run_kubectl(&["delete", "run", &run.name, "--cascade=foreground"]).expect_success();
        }
    }
}

/// Asserts that `run` is on the second node, creates a commit, and waits for its checkpoint. Returns the commit id.
fn create_checkpointed_commit_on_second_node(run: &Run) -> String {
    assert_eq!(run.wait_for_pod()["spec"]["nodeName"], SecondNode::NAME);

    let commit = create_unpushed_commit(run);
    run.wait_for_status("a checkpoint of the commit", |status| {
        status.unpushed_work.as_ref().is_some_and(|work| work.commits == 1 && work.kept.is_some())
    });
    commit
}
