//! Determines how a pod has ended: by the workload's own exit, by a disruption, or before the workload started.

use k8s_openapi::jiff::Timestamp;

use super::{
    container_view::{ContainerOwner, ContainerRole, ContainerView},
    disruption::Disruption,
    failures::{build_exit_failure, build_pod_lost_failure},
    pod_view::PodView,
};
use crate::{
    api::TerminationKind,
    error::{Failure, Reason},
};

pub struct PodOutcome {
    pub kind: TerminationKind,
    pub exit_code: Option<i32>,
    pub failure: Option<Failure>,
}

impl PodOutcome {
    pub fn new_lost(failure: Failure) -> Self {
        Self { kind: TerminationKind::Lost, exit_code: None, failure: Some(failure) }
    }

    pub fn new_unstarted(failure: Failure) -> Self {
        Self { kind: TerminationKind::Unstarted, exit_code: None, failure: Some(failure) }
    }

    pub fn new_succeeded() -> Self {
        Self { kind: TerminationKind::Exited, exit_code: Some(0), failure: None }
    }
}

impl<'a> PodView<'a> {
    /// Returns `None` while the outcome is not known.
    ///
    /// `recorded_disruption` is a disruption that the operator observed before the workload had ended.
    pub fn get_outcome(&self, recorded_disruption: Option<&Failure>, now: Timestamp) -> Option<PodOutcome> {
        let has_ended =
            self.is_workload_finished() || self.is_terminal() || self.find_failed_init_container().is_some();
        if !has_ended {
            return self.is_lost(now).then(|| self.build_unreachable_node_outcome());
        }

        // An exit before the disruption is the workload's own outcome. An exit in response to the signal is not.
        if let Some(disruption) = self.get_disruption()
            && (recorded_disruption.is_some() || !self.has_exited_before(&disruption))
        {
            return Some(match disruption.failure.reason {
                Reason::DeadlineExceeded => self.build_workload_failure_outcome(disruption.failure),
                _ => PodOutcome::new_lost(disruption.failure),
            });
        }

        if let Some(container) = self.find_lost_container() {
            let name = &container.status.name;
            let message = format!("the status of container {name} is unknown; its node may have restarted");
            return Some(PodOutcome::new_lost(build_pod_lost_failure(message)));
        }
        if self.may_have_unreported_eviction() {
            return None;
        }
        Some(self.build_exit_outcome())
    }

    fn build_unreachable_node_outcome(&self) -> PodOutcome {
        let node_name = self.get_node_name().unwrap_or_default();
        PodOutcome::new_lost(build_pod_lost_failure(format!(
            "the pod was deleted, and node {node_name} has not confirmed its termination; the node may be down"
        )))
    }

    /// Returns the outcome of an ended pod according to its containers' exit codes.
    fn build_exit_outcome(&self) -> PodOutcome {
        let Some(container) = self.find_failed_container() else {
            return if self.is_workload_finished() {
                PodOutcome::new_succeeded()
            } else {
                PodOutcome::new_lost(build_pod_lost_failure("the pod ended before its workload did".into()))
            };
        };

        let failure = build_exit_failure(container);
        if container.owner == ContainerOwner::Template {
            self.build_workload_failure_outcome(failure)
        } else if self.has_started() {
            PodOutcome::new_lost(failure)
        } else {
            PodOutcome::new_unstarted(failure)
        }
    }

    /// Returns the outcome for a `failure` that is attributed to the workload or its template.
    fn build_workload_failure_outcome(&self, failure: Failure) -> PodOutcome {
        if !self.has_started() {
            return PodOutcome::new_unstarted(failure);
        }

        let terminated = self.find_failed_container().and_then(ContainerView::get_terminated_state);
        let exit_code = terminated.map(|terminated| terminated.exit_code);
        PodOutcome { kind: TerminationKind::Exited, exit_code, failure: Some(failure) }
    }

    /// Returns a failed init container, or else a failed main container of the template.
    fn find_failed_container(&self) -> Option<&ContainerView<'a>> {
        self.find_failed_init_container()
            .or_else(|| self.iter_template_main_containers().find(|container| container.has_failed()))
    }

    /// Returns a container whose exit code would determine the outcome, but whose status is unknown.
    fn find_lost_container(&self) -> Option<&ContainerView<'a>> {
        // A real failure of an init container determines the outcome, regardless of the later containers.
        if self.find_failed_init_container().is_some_and(|container| !container.has_unknown_status()) {
            return None;
        }

        self.iter_containers_by_role(ContainerRole::Init)
            .chain(self.iter_template_main_containers())
            .find(|container| container.has_unknown_status())
    }

    /// The kubelet can report the exit codes of an evicted pod before it reports the eviction.
    fn may_have_unreported_eviction(&self) -> bool {
        let have_all_stopped = !self.containers.iter().any(ContainerView::is_running) && !self.needs_termination();
        self.has_started() && have_all_stopped && !self.is_terminal() && !self.is_disrupted()
    }

    /// Returns true if the containers that determine the outcome provably exited before `disruption` began.
    fn has_exited_before(&self, disruption: &Disruption) -> bool {
        let Some(start_time) = disruption.start_time else { return false };
        if let Some(init_container) = self.find_failed_init_container() {
            return init_container.has_exited_before(start_time);
        }

        self.is_workload_finished()
            && self.iter_template_main_containers().all(|container| container.has_exited_before(start_time))
    }
}
