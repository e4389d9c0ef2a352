//! Advances an attempt, which is one start or resumption of a Run, through the launch and the creation of its Job.

use std::ops::ControlFlow;

use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;

use super::{
    decision::NextAction,
    status_builder::{AttemptFlow, StatusBuilder},
};
use crate::{
    api::{Termination, TerminationKind},
    error::{Reason, RetryPolicy},
    operator::controllers::run::pod_status::{PodOutcome, PodView, with_pod_subject},
};

impl StatusBuilder<'_> {
    /// Returns `Break` with the next action of an attempt in progress, or `Continue` with the attempt's termination.
    pub fn advance_attempt(&mut self) -> ControlFlow<NextAction, Termination> {
        if let Some(termination) = &self.status.attempt.ending {
            return ControlFlow::Continue(termination.clone());
        }

        let outcome = if self.status.work.is_none() {
            self.handle_pending_launch()?
        } else if self.status.attempt.job_uid.is_none() && self.get_owned_job().is_none() {
            self.handle_pending_job()?
        } else {
            self.handle_created_job()?
        };

        if outcome.kind == TerminationKind::Lost && !self.has_admitted_pod() {
            self.exclude_waiting_time();
        }
        ControlFlow::Continue(self.record_termination(outcome))
    }

    fn handle_pending_launch(&mut self) -> AttemptFlow {
        self.park_if_requested()?;

        match self.get_remaining_start_time(SignedDuration::ZERO) {
            Some(timeout) => ControlFlow::Break(NextAction::Launch { timeout }),
            None => ControlFlow::Continue(self.handle_start_timeout(None)),
        }
    }

    fn handle_pending_job(&mut self) -> AttemptFlow {
        self.needs_live_read = true;
        self.park_if_requested()?;

        let previous_pod_name = self.find_running_previous_pod();
        if let Some(pod_name) = &previous_pod_name {
            self.report_previous_pod(pod_name);
        }

        let Some(remaining_time) = self.get_remaining_start_time(SignedDuration::ZERO) else {
            return ControlFlow::Continue(self.handle_start_timeout(None));
        };
        if previous_pod_name.is_some() {
            return ControlFlow::Break(NextAction::Wait(Some(remaining_time)));
        }
        ControlFlow::Break(NextAction::CreateJob)
    }

    /// Returns the name of a resumed Run's previous pod that has not terminated.
    ///
    /// A pod on an unreachable node may still be writing to the volume, so the Run must wait until that pod is removed.
    fn find_running_previous_pod(&self) -> Option<String> {
        let is_resumed = self.status.attempt.resume_time.is_some();
        if !is_resumed {
            return None;
        }

        let mut pods = self.observed.pods.iter().map(|pod| PodView::new(&self.run.spec.template, pod));
        pods.find(|pod| pod.has_started() && !pod.is_terminal()).map(|pod| pod.pod.name_any())
    }

    fn report_previous_pod(&mut self, pod_name: &str) {
        let message = format!(
            "pod {pod_name} may still be using the volume on its unreachable node; once that node is known to be down, \
             run `kubectl delete pod {pod_name} --force`"
        );
        let failure = Reason::PodLost.with_message(&message).with_retry_policy(RetryPolicy::NeedsPerson);

        self.set_pod_problem(Some(with_pod_subject(failure)));
        self.wait_message = Some(message);
    }

    fn handle_created_job(&mut self) -> AttemptFlow {
        // Adopt a Job whose creation was not recorded, for example because the operator restarted.
        if self.status.attempt.job_uid.is_none() {
            self.needs_live_read = true;
            self.status.attempt.job_uid = self.get_owned_job().and_then(ResourceExt::uid);
        }
        let job = self.get_recorded_job();
        let pod = self.sync_pod_status();

        // If the Job was deleted, that deletion is reported as the cause unless the workload has exited by itself.
        if let Some(pod) = &pod
            && let Some(outcome) = pod.get_outcome(self.get_recorded_disruption(), self.now)
            && (job.is_some() || outcome.kind == TerminationKind::Exited)
        {
            return ControlFlow::Continue(outcome);
        }
        let Some(job) = job else {
            self.needs_live_read = true;
            return ControlFlow::Continue(PodOutcome::new_lost(Reason::JobDeleted.with_message("the Job was deleted")));
        };

        match pod {
            Some(pod) => self.handle_pod(&pod, job),
            None => self.handle_missing_pod(job),
        }
    }
}
