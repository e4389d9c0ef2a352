//! [`PodView`], and its queries about a pod's scheduling, startup and containers.

use std::sync::LazyLock;

use k8s_openapi::{
    api::core::v1::{Pod, PodCondition, PodStatus},
    jiff::{SignedDuration, Timestamp},
};
use serde_json::Value;

use super::{
    container_view::{ContainerOwner, ContainerRole, ContainerView, list_containers},
    failures::format_status_message,
};
use crate::api::{INIT_CONTAINER, SIDECAR_CONTAINER, UnpushedWork, is_node_cache_volume};

/// The `activeDeadlineSeconds` that the operator sets to stop a pod without deleting its logs.
pub const STOP_DEADLINE_SECONDS: i64 = 1;

static EMPTY_STATUS: LazyLock<PodStatus> = LazyLock::new(PodStatus::default);

/// A pod whose containers are classified according to the Run's pod template.
pub struct PodView<'a> {
    pub pod: &'a Pod,
    pub(super) status: &'a PodStatus,
    pub(super) containers: Vec<ContainerView<'a>>,
    /// The length of the template's `containers`. The pod has no container statuses until it is scheduled.
    main_container_count: usize,
}

impl<'a> PodView<'a> {
    pub fn new(template: &Value, pod: &'a Pod) -> Self {
        Self {
            pod,
            status: pod.status.as_ref().unwrap_or(&EMPTY_STATUS),
            containers: list_containers(template, pod),
            main_container_count: template["spec"]["containers"].as_array().map_or(0, Vec::len),
        }
    }

    /// Returns true if any container of the template has run.
    pub fn has_started(&self) -> bool {
        self.iter_template_containers().any(ContainerView::has_run)
    }

    /// Returns true if the start timeout is counting. It pauses while an init container of the template is
    /// initializing.
    pub fn is_awaiting_start(&self) -> bool {
        let started_count = self.iter_template_main_containers().filter(|container| container.has_run()).count();
        started_count != self.main_container_count
            && !self.iter_template_containers().any(ContainerView::is_initializing)
    }

    /// Returns the scheduler's message, which may be empty, or `None` if the pod has a node.
    pub fn get_unscheduled_message(&self) -> Option<String> {
        if self.get_node_name().is_some() {
            return None;
        }
        let condition = self.find_condition("PodScheduled");
        Some(condition.map_or_default(|condition| format_status_message(&condition.message)))
    }

    /// Returns the part of the pod's lifetime that does not count toward the start timeout.
    ///
    /// That part lasts from the pod's creation to the last progress of a template container, or else to its scheduling.
    pub fn get_excluded_duration(&self) -> SignedDuration {
        let progress_time = self.iter_template_containers().filter_map(ContainerView::get_last_progress_time).max();
        match (progress_time.or(self.get_scheduling_time()), &self.pod.metadata.creation_timestamp) {
            (Some(end_time), Some(creation_time)) => end_time.duration_since(creation_time.0),
            _ => SignedDuration::ZERO,
        }
    }

    /// Returns the transition time of `PodScheduled`, or else the creation time. Both are on the API server's clock.
    pub fn get_scheduling_time(&self) -> Option<Timestamp> {
        let condition = self.find_condition("PodScheduled");
        let transition_time = condition.and_then(|condition| condition.last_transition_time.as_ref());
        transition_time.or(self.pod.metadata.creation_timestamp.as_ref()).map(|time| time.0)
    }

    /// Returns true if the pod is scheduled, and its status does not yet show that its node cache volume is mounted.
    pub fn is_awaiting_mount(&self) -> bool {
        let mut volumes = self.pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        let has_sandbox =
            self.find_condition("PodReadyToStartContainers").is_some_and(|condition| condition.status == "True");

        volumes.any(is_node_cache_volume)
            && self.get_node_name().is_some()
            && !has_sandbox
            && !self.containers.iter().any(ContainerView::has_run)
    }

    /// Returns true if Vitrine's containers are setting up the run directory.
    pub fn is_setting_up(&self) -> bool {
        match self.find_container(INIT_CONTAINER) {
            Some(init_container) => init_container.is_running(),
            // The kubelet does not report the sidecar as running until its `postStart` hook has returned.
            None => self.find_container(SIDECAR_CONTAINER).is_some() && !self.has_started(),
        }
    }

    pub fn is_sidecar_running(&self) -> bool {
        self.find_container(SIDECAR_CONTAINER).is_some_and(ContainerView::is_running)
    }

    /// Parses the sidecar's termination message, which holds its last scan of `work/` if it had time for a scan.
    pub fn parse_unpushed_work(&self) -> Option<UnpushedWork> {
        let terminated = self.find_container(SIDECAR_CONTAINER)?.get_terminated_state()?;
        serde_json::from_str(terminated.message.as_deref()?).ok()
    }

    /// Returns true if the pod keeps running unless the operator stops it, because of the workload or of a container
    /// that a webhook added.
    pub fn needs_termination(&self) -> bool {
        let is_stopping = self.is_deleted() || self.get_active_deadline_seconds() == Some(STOP_DEADLINE_SECONDS);
        let have_main_containers_terminated = self.is_workload_finished()
            && self.iter_containers_by_role(ContainerRole::Main).all(ContainerView::has_terminated);

        !is_stopping
            && !self.is_terminal()
            && !have_main_containers_terminated
            && self.find_failed_init_container().is_none()
    }

    /// Returns the name of the template container whose log best explains the Run's end.
    ///
    /// In order of preference: a failed container that is not a sidecar, the first main container that has run, and the
    /// last init container that has run.
    pub fn get_log_container(&self) -> Option<&'a str> {
        let started: Vec<_> = self.iter_template_containers().filter(|container| container.has_run()).collect();

        let failed =
            started.iter().find(|container| container.role != ContainerRole::Sidecar && container.has_failed());
        let main_containers = started.iter().filter(|container| container.role == ContainerRole::Main);
        let first_main = main_containers.min_by_key(|container| container.template_index);

        let container = failed.or(first_main).or(started.last())?;
        Some(container.status.name.as_str())
    }

    /// Returns true if the pod's phase is `Failed` or `Succeeded`.
    pub fn is_terminal(&self) -> bool {
        matches!(self.status.phase.as_deref(), Some("Failed" | "Succeeded"))
    }

    /// Returns true if the pod has a `deletionTimestamp`.
    pub fn is_deleted(&self) -> bool {
        self.pod.metadata.deletion_timestamp.is_some()
    }

    /// Returns true if all main containers of the template have terminated.
    pub(super) fn is_workload_finished(&self) -> bool {
        let terminated_count =
            self.iter_template_main_containers().filter(|container| container.has_terminated()).count();
        self.main_container_count > 0 && terminated_count == self.main_container_count
    }

    pub(super) fn get_node_name(&self) -> Option<&'a str> {
        self.pod.spec.as_ref()?.node_name.as_deref()
    }

    pub(super) fn get_active_deadline_seconds(&self) -> Option<i64> {
        self.pod.spec.as_ref()?.active_deadline_seconds
    }

    pub(super) fn find_condition(&self, condition_type: &str) -> Option<&'a PodCondition> {
        self.status.conditions.iter().flatten().find(|condition| condition.type_ == condition_type)
    }

    pub(super) fn find_container(&self, name: &str) -> Option<&ContainerView<'a>> {
        self.containers.iter().find(|container| container.status.name == name)
    }

    pub(super) fn find_failed_init_container(&self) -> Option<&ContainerView<'a>> {
        self.iter_containers_by_role(ContainerRole::Init).find(|container| container.has_failed())
    }

    pub(super) fn iter_containers_by_role(&self, role: ContainerRole) -> impl Iterator<Item = &ContainerView<'a>> {
        self.containers.iter().filter(move |container| container.role == role)
    }

    pub(super) fn iter_template_main_containers(&self) -> impl Iterator<Item = &ContainerView<'a>> {
        self.iter_template_containers().filter(|container| container.role == ContainerRole::Main)
    }

    fn iter_template_containers(&self) -> impl Iterator<Item = &ContainerView<'a>> {
        self.containers.iter().filter(|container| container.owner == ContainerOwner::Template)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;
    use crate::operator::controllers::run::test_fixtures::*;

    /// Returns the log container of a pod that also has a webhook's container, given the states of its own containers.
    fn get_log_container(prepare_state: Value, main_state: Value) -> Option<String> {
        let mut pod = make_initialized_pod(&["prepare"], InjectedContainers::BeforeMain);
        set_container_state(&mut pod, "prepare", prepare_state);
        set_main_state(&mut pod, main_state);

        let run = make_run(RunVolume::EmptyDir, &["prepare"]);
        PodView::new(&run.spec.template, &from_value(pod).unwrap()).get_log_container().map(String::from)
    }

    #[test]
    fn log_container_is_main_container_of_template_by_default() {
        let name = get_log_container(make_terminated_state(0, "Completed", 6), make_running_state(7));
        assert_eq!(name.as_deref(), Some("main"));
    }

    #[test]
    fn log_container_is_failed_init_container() {
        let name = get_log_container(make_terminated_state(1, "Error", 6), make_waiting_state("PodInitializing"));
        assert_eq!(name.as_deref(), Some("prepare"));
    }

    #[test]
    fn log_container_is_none_before_workload_starts() {
        assert_eq!(
            get_log_container(make_waiting_state("PodInitializing"), make_waiting_state("PodInitializing")),
            None
        );
    }
}
