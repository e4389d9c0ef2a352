//! Drives the state machine as the reconciler and the server would. Also re-exports the object fixtures.

use serde_json::Value;

pub use crate::operator::controllers::run::test_fixtures::*;
use crate::{
    api::{Run, RunStatus, UnpushedWork},
    operator::controllers::run::{
        input::{DecisionInput, ObservedState, RunEvent},
        state_machine::{Decision, NextAction, decide},
        work_status::WorkReport,
    },
};

/// Enough reconciles for any Run to reach a stable status.
const MAX_RECONCILE_COUNT: usize = 10;

pub fn decide_from_state(run: &Run, observed: &ObservedState, second: i64) -> Decision {
    decide(run, DecisionInput::Observed(observed), make_timestamp(second))
}

/// Stores the next status in `run`, and returns the action without executing it.
pub fn reconcile(run: &mut Run, observed: &ObservedState, second: i64) -> NextAction {
    let decision = decide_from_state(run, observed, second);
    run.status = Some(decision.status);
    decision.action
}

/// Applies `event` to `run` at second 8.
pub fn apply_event(mut run: Run, event: RunEvent) -> Run {
    run.status = Some(decide(&run, DecisionInput::Event(&event), make_timestamp(8)).status);
    run
}

pub fn make_final_work_event(work: UnpushedWork) -> RunEvent {
    RunEvent::WorkReported(WorkReport { work, is_checkpoint: false, sequence: 2 })
}

/// Reconciles `run` repeatedly at `second`, simulates the effect of each action, and returns the final status.
pub fn reconcile_until_stable(mut run: Run, pod: Value, second: i64) -> RunStatus {
    let mut job = Some(make_job("job"));
    let mut pods = vec![pod];

    for _ in 0..MAX_RECONCILE_COUNT {
        let action = reconcile(&mut run, &make_observed_state(job.as_ref(), &pods), second);
        let attempt = &run.status.as_ref().unwrap().attempt;
        let is_terminating = attempt.ending.is_some() && !attempt.parking;

        match action {
            NextAction::Suspend => run.spec.suspend = true,
            NextAction::DeleteJob => {
                job = None;
                pods.clear();
            }
            NextAction::StopPod(_) => {
                run = apply_event(run, make_final_work_event(UnpushedWork::default()));
                exceed_deadline(&mut pods[0]);
            }
            NextAction::Wait(_) if is_terminating => {
                run = apply_event(run, make_final_work_event(UnpushedWork::default()));
                fail_pod(&mut pods[0], make_terminated_state(0, "Completed", second));
            }
            _ => {}
        }
    }
    run.status.unwrap()
}
