//! Tracks the pod of a Run's Job through creation, scheduling, startup and execution, until the pod has an outcome.

use std::{ops::ControlFlow, time::Duration};

use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::ResourceExt;

use super::{
    decision::NextAction,
    status_builder::{AttemptFlow, StatusBuilder},
};
use crate::{
    api::Phase,
    error::{Failure, FailureSubject, RetryPolicy},
    operator::controllers::run::{
        job_status,
        pod_status::{PodOutcome, PodView, build_mount_failure, build_pod_deleted_failure, build_pod_rejected_failure},
    },
};

/// How long a pod can be unscheduled, with no message from the scheduler, before the status reports that.
const SCHEDULING_REPORT_DELAY: Duration = Duration::from_secs(5);
const MIN_EVENT_POLL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_EVENT_POLL_INTERVAL: Duration = Duration::from_secs(15);

impl<'a> StatusBuilder<'a> {
    /// Returns the attempt's current pod. Records its name, and the start of the workload if that has happened.
    pub fn sync_pod_status(&mut self) -> Option<PodView<'a>> {
        let mut pods = self.list_owned_pods();

        // A queue that suspends a Job deletes its pod. If that pod was not admitted, no work is lost, and the Job will
        // create another pod.
        if !self.has_admitted_pod() {
            let last_withdrawn_pod = pods.extract_if(.., |pod| is_withdrawn_before_start(pod)).last();
            if let Some(problem) = last_withdrawn_pod.and_then(|pod| pod.get_pod_problem()) {
                self.set_pod_problem(Some(problem));
            }
        }

        let pod = pods.pop()?;
        self.status.pod_name = pod.pod.metadata.name.clone();
        if pod.has_started() {
            self.status.attempt.pod_uid = pod.pod.uid();
            self.status.phase = Phase::Running;
            self.status.start_time.get_or_insert(self.now);
        }
        Some(pod)
    }

    /// Handles a `pod` that has no outcome yet.
    pub fn handle_pod(&mut self, pod: &PodView, job: &Job) -> AttemptFlow {
        self.park_if_requested()?;
        if let Some(outcome) = self.handle_pod_problem(pod) {
            return ControlFlow::Continue(outcome);
        }

        if let Some(scheduler_message) = pod.get_unscheduled_message() {
            return ControlFlow::Break(self.handle_unscheduled_pod(pod.pod, &scheduler_message));
        }
        // The name of a healthy pod is recorded at its admission, which saves one status write per Run.
        if !self.has_admitted_pod() && self.status.failure.is_none() {
            self.defer_pod_name_update();
        }
        if pod.is_deleted() || !pod.is_awaiting_start() {
            return ControlFlow::Break(NextAction::Wait(pod.get_time_until_lost(self.now)));
        }

        let excluded_duration = job_status::get_queued_duration(job) + pod.get_excluded_duration();
        let Some(remaining_time) = self.get_remaining_start_time(excluded_duration) else {
            return ControlFlow::Continue(self.handle_start_timeout(Some(pod)));
        };
        if pod.is_awaiting_mount() {
            return ControlFlow::Break(self.schedule_event_poll(pod.pod, remaining_time));
        }
        ControlFlow::Break(NextAction::Wait(Some(remaining_time)))
    }

    /// Returns an outcome if the current problem of `pod` ends the attempt. Otherwise updates `status.failure`.
    fn handle_pod_problem(&mut self, pod: &PodView) -> Option<PodOutcome> {
        let mount_error = if pod.is_awaiting_mount() { self.observed.mount_error.as_deref() } else { None };
        let problem = pod.get_pod_problem().or_else(|| mount_error.map(build_mount_failure));

        if let Some(problem) = &problem {
            // A disrupted pod needs no abort: it terminates by itself, and a `DisruptionTarget` can even be reverted.
            if problem.retry_policy == RetryPolicy::Stop && !pod.is_disrupted() {
                return Some(self.abort_start(problem.clone()));
            }
            if pod.is_deleted() && !self.has_admitted_pod() {
                return Some(PodOutcome::new_lost(problem.clone()));
            }
        }
        if let Some(mount_error) = mount_error
            && let Some(outcome) = self.fall_back_from_node_cache(pod, mount_error)
        {
            return Some(outcome);
        }

        self.set_pod_problem(problem);
        None
    }

    /// An empty `scheduler_message` usually means that the scheduler has not processed `pod` yet.
    fn handle_unscheduled_pod(&mut self, pod: &Pod, scheduler_message: &str) -> NextAction {
        if !scheduler_message.is_empty() {
            self.wait_message = Some(format!("waiting for a node: {scheduler_message}"));
            return NextAction::Wait(None);
        }

        let age = self.get_age(pod);
        if age < SCHEDULING_REPORT_DELAY {
            self.defer_pod_name_update();
            return NextAction::Wait(Some(SCHEDULING_REPORT_DELAY - age));
        }
        self.wait_message = Some("waiting for a node".into());
        NextAction::Wait(None)
    }

    /// Clears `status.podName`, unless the stored status already has the same name.
    fn defer_pod_name_update(&mut self) {
        let stored_name = self.run.status.as_ref().and_then(|status| status.pod_name.as_ref());
        if self.status.pod_name.as_ref() != stored_name {
            self.status.pod_name = None;
        }
    }

    /// Handles a `job` whose pod has not been created yet, or no longer exists.
    pub fn handle_missing_pod(&mut self, job: &Job) -> AttemptFlow {
        if self.has_admitted_pod() || job_status::has_failed(job) || job_status::has_succeeded(job) {
            self.needs_live_read = true;
            return ControlFlow::Continue(self.infer_pod_outcome(job));
        }

        self.status.pod_name = None;
        self.park_if_requested()?;
        if job_status::is_queued(job) {
            self.set_pod_problem(None);
            self.wait_message = Some("the Job is suspended until its queue admits it".into());
            return ControlFlow::Break(NextAction::Wait(None));
        }

        if let Some(event_message) = &self.observed.pod_creation_error {
            let failure = build_pod_rejected_failure(event_message);
            if failure.retry_policy == RetryPolicy::Stop {
                return ControlFlow::Continue(self.abort_start(failure));
            }
            self.set_pod_problem(Some(failure));
        }

        match self.get_remaining_start_time(job_status::get_queued_duration(job)) {
            Some(remaining_time) => ControlFlow::Break(self.schedule_event_poll(job, remaining_time)),
            None => ControlFlow::Continue(self.handle_start_timeout(None)),
        }
    }

    /// Requeues after an interval that grows with the age of `object`, but no later than `remaining_time`.
    ///
    /// Pod rejections and mount failures appear only in Kubernetes Events, which the operator does not watch.
    fn schedule_event_poll(&self, object: &impl ResourceExt, remaining_time: Duration) -> NextAction {
        let interval = self.get_age(object).clamp(MIN_EVENT_POLL_INTERVAL, MAX_EVENT_POLL_INTERVAL);
        NextAction::Wait(Some(interval.min(remaining_time)))
    }

    /// Infers the outcome from `job`, for a pod that was removed before the operator observed its termination.
    fn infer_pod_outcome(&self, job: &Job) -> PodOutcome {
        if let Some(disruption) = self.get_recorded_disruption() {
            return PodOutcome::new_lost(disruption.clone());
        }

        // A Job also counts a deleted pod that exits with 0 as succeeded, so a Run with a claim does not rely on that.
        if self.has_admitted_pod() && job_status::has_succeeded(job) && !self.has_claim() {
            PodOutcome::new_succeeded()
        } else {
            PodOutcome::new_lost(build_pod_deleted_failure())
        }
    }

    /// Returns the eviction or deletion that an earlier reconcile observed before the workload had ended.
    pub fn get_recorded_disruption(&self) -> Option<&Failure> {
        let failure = self.status.failure.as_ref();
        failure
            .filter(|failure| failure.subject == Some(FailureSubject::Pod) && failure.retry_policy == RetryPolicy::Stop)
    }
}

/// Returns true if `pod` was deleted before its workload started, and not by preemption or eviction.
fn is_withdrawn_before_start(pod: &PodView) -> bool {
    pod.is_deleted() && !pod.is_disruption_target() && !pod.has_started()
}
