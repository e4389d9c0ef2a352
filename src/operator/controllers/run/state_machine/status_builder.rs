//! [`StatusBuilder`], and the lookups and updates that all stages of the state machine share.
//!
//! Each sibling module adds the methods for one stage of a Run's lifecycle.

use std::{ops::ControlFlow, time::Duration};

use k8s_openapi::{
    api::{batch::v1::Job, core::v1::Pod},
    jiff::Timestamp,
};
use kube::ResourceExt;

use super::decision::NextAction;
use crate::{
    api::{Phase, Run, RunStatus},
    error::{Failure, FailureSubject, Reason},
    operator::controllers::run::{
        input::ObservedState,
        job_status::is_owned_by,
        pod_status::{PodOutcome, PodView},
        work_status,
    },
};

/// `Break` returns an action for an attempt that is still in progress. `Continue` proceeds to the attempt's
/// termination.
pub type AttemptFlow = ControlFlow<NextAction, PodOutcome>;

/// Computes the next status of `run` from one observation.
pub struct StatusBuilder<'a> {
    pub run: &'a Run,
    pub observed: &'a ObservedState,
    pub now: Timestamp,
    /// The next status. `run.status` remains the stored one.
    pub status: RunStatus,
    /// Becomes `Decision::needs_live_read`.
    pub needs_live_read: bool,
    /// The condition message of a Run that is waiting for a queue, a node or its previous pod.
    pub wait_message: Option<String>,
}

impl<'a> StatusBuilder<'a> {
    pub fn new(run: &'a Run, observed: &'a ObservedState, now: Timestamp) -> Self {
        let status = run.status.clone().unwrap_or_default();
        Self { run, observed, now, status, needs_live_read: false, wait_message: None }
    }

    pub fn has_claim(&self) -> bool {
        self.run.spec.get_volume_claim().is_some()
    }

    /// Returns true if this attempt has admitted a pod, which may then start the workload at any time.
    pub fn has_admitted_pod(&self) -> bool {
        self.status.attempt.pod_uid.is_some()
    }

    /// Returns the Job that has the Run's name, if the Run owns that Job.
    pub fn get_owned_job(&self) -> Option<&'a Job> {
        self.observed.job.as_deref().filter(|job| is_owned_by(*job, self.run.metadata.uid.as_deref()))
    }

    /// Returns the Job in `status.attempt.jobUID`, unless that Job is being deleted.
    pub fn get_recorded_job(&self) -> Option<&'a Job> {
        self.get_owned_job()
            .filter(|job| job.uid() == self.status.attempt.job_uid && job.metadata.deletion_timestamp.is_none())
    }

    /// Returns the admitted pod, or the pods of the recorded Job if no pod has been admitted.
    pub fn list_owned_pods(&self) -> Vec<PodView<'a>> {
        let pods = self.observed.pods.iter().filter(|pod| self.is_pod_of_attempt(pod));
        pods.map(|pod| PodView::new(&self.run.spec.template, pod)).collect()
    }

    fn is_pod_of_attempt(&self, pod: &Pod) -> bool {
        let attempt = &self.status.attempt;
        if self.has_admitted_pod() {
            pod.uid() == attempt.pod_uid
        } else {
            is_owned_by(pod, attempt.job_uid.as_deref())
        }
    }

    /// Returns the time from `time` until now, or zero if `time` is in the future.
    pub fn get_time_since(&self, time: Timestamp) -> Duration {
        self.now.duration_since(time).try_into().unwrap_or_default()
    }

    pub fn get_age(&self, object: &impl ResourceExt) -> Duration {
        object.creation_timestamp().map_or_default(|creation_time| self.get_time_since(creation_time.0))
    }

    /// Records `problem` in `status.failure`. `None` clears a recorded failure only if its subject is the pod.
    pub fn set_pod_problem(&mut self, problem: Option<Failure>) {
        let keeps_recorded_failure = match (&self.status.failure, &problem) {
            (None, _) => false,
            (Some(recorded), None) => recorded.subject != Some(FailureSubject::Pod),
            // The kubelet alternates between two messages for one failed image pull, so the first message is kept.
            (Some(recorded), Some(problem)) => {
                problem.reason == recorded.reason && problem.reason != Reason::MountFailed
            }
        };
        if !keeps_recorded_failure {
            self.status.failure = problem;
        }
    }

    /// Finalizes `status.unpushedWork`, once the sidecar of `pod` can send no further report.
    pub fn finalize_work_status(&mut self, pod: Option<&PodView>) {
        // If the workload did not run in this attempt, the record of the previous attempt is still accurate.
        let has_run = self.status.phase == Phase::Running || pod.is_some_and(PodView::has_started);
        let is_record_current = !has_run && self.status.unpushed_work.is_some();

        if self.run.spec.should_keep_work() && self.status.start_time.is_some() && !is_record_current {
            work_status::finalize_unpushed_status(&mut self.status, pod.and_then(PodView::parse_unpushed_work));
        }
        self.status.attempt.packing = false;
    }
}

/// Moves `status` to the final `phase`.
pub fn finish_run(status: &mut RunStatus, phase: Phase, failure: Option<Failure>, now: Timestamp) {
    status.phase = phase;
    status.failure = failure;
    status.finish_time = Some(now);
    status.attempt.ending = None;
}
