//! Interprets the status of one container, and classifies the container by owner and role.

use k8s_openapi::{
    api::core::v1::{ContainerState, ContainerStateTerminated, ContainerStatus, Pod},
    jiff::Timestamp,
};
use serde_json::Value;

use crate::api::{INIT_CONTAINER, SIDECAR_CONTAINER};

/// Who added a container to the pod.
#[derive(Clone, Copy, PartialEq)]
pub enum ContainerOwner {
    Template,
    Vitrine,
    Webhook,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ContainerRole {
    Init,
    /// An init container with `restartPolicy: Always`. Its exit does not end the pod.
    Sidecar,
    /// An entry of `spec.containers`.
    Main,
}

pub struct ContainerView<'a> {
    pub owner: ContainerOwner,
    pub role: ContainerRole,
    /// The index in the template's `containers`. The pod's status sorts containers by name, so its order differs.
    pub template_index: Option<usize>,
    pub status: &'a ContainerStatus,
}

/// Returns a view of each container that has a status in `pod`, init containers first.
pub fn list_containers<'a>(template: &Value, pod: &'a Pod) -> Vec<ContainerView<'a>> {
    let Some(pod_status) = &pod.status else { return Vec::new() };

    let mut containers = Vec::new();
    for status in pod_status.init_container_statuses.iter().flatten() {
        let role = if is_native_sidecar(pod, &status.name) { ContainerRole::Sidecar } else { ContainerRole::Init };
        containers.push(ContainerView::new(template, role, status));
    }
    for status in pod_status.container_statuses.iter().flatten() {
        containers.push(ContainerView::new(template, ContainerRole::Main, status));
    }
    containers
}

impl<'a> ContainerView<'a> {
    fn new(template: &Value, role: ContainerRole, status: &'a ContainerStatus) -> Self {
        let name = status.name.as_str();
        let template_index = find_container_index(&template["spec"]["containers"], name);

        let owner = if name == INIT_CONTAINER || name == SIDECAR_CONTAINER {
            ContainerOwner::Vitrine
        } else if template_index.is_some() || find_container_index(&template["spec"]["initContainers"], name).is_some()
        {
            ContainerOwner::Template
        } else {
            ContainerOwner::Webhook
        };
        Self { owner, role, template_index, status }
    }

    pub fn is_running(&self) -> bool {
        self.status.state.as_ref().is_some_and(|state| state.running.is_some())
    }

    /// Returns the terminated state of a container that is not running.
    ///
    /// The kubelet reports a container that it cannot find as waiting, with the termination in `lastState`. For a
    /// sidecar, that combination means a pending restart.
    pub fn get_terminated_state(&self) -> Option<&'a ContainerStateTerminated> {
        if self.role == ContainerRole::Sidecar || self.is_running() {
            as_terminated_state(&self.status.state)
        } else {
            self.get_latest_terminated_state()
        }
    }

    /// Returns the most recent terminated state, even if the container has restarted since.
    pub fn get_latest_terminated_state(&self) -> Option<&'a ContainerStateTerminated> {
        as_terminated_state(&self.status.state).or(as_terminated_state(&self.status.last_state))
    }

    pub fn has_terminated(&self) -> bool {
        self.get_terminated_state().is_some()
    }

    pub fn has_failed(&self) -> bool {
        self.get_terminated_state().is_some_and(|terminated| terminated.exit_code != 0)
    }

    /// Returns true if the runtime lost track of the container, in which case the exit code is synthetic.
    pub fn has_unknown_status(&self) -> bool {
        self.get_terminated_state().is_some_and(|terminated| {
            matches!(terminated.reason.as_deref(), Some("Unknown" | "ContainerStatusUnknown"))
        })
    }

    /// Returns true if the container's process is running or has ever run.
    pub fn has_run(&self) -> bool {
        let states = [&self.status.state, &self.status.last_state];
        self.is_running()
            || self.status.restart_count > 0
            || states.into_iter().filter_map(as_terminated_state).any(is_process_exit)
    }

    /// Returns true for a running init container, and for a running sidecar whose startup probe has not passed yet.
    pub fn is_initializing(&self) -> bool {
        match self.role {
            ContainerRole::Init => self.is_running(),
            ContainerRole::Sidecar => self.is_running() && self.status.started == Some(false),
            ContainerRole::Main => false,
        }
    }

    /// Returns when the container started or finished, unless it has restarted.
    ///
    /// Restarts do not count as progress, or a crash-looping sidecar would postpone the start timeout indefinitely.
    pub fn get_last_progress_time(&self) -> Option<Timestamp> {
        if self.status.restart_count > 0 {
            return None;
        }

        let state = self.status.state.as_ref()?;
        let start_time = state.running.as_ref().and_then(|running| running.started_at.as_ref());
        let finish_time = state.terminated.as_ref().and_then(|terminated| terminated.finished_at.as_ref());
        Some(start_time.or(finish_time)?.0)
    }

    /// Returns true if the container has a known exit that is earlier than `time`, on the node's clock.
    pub fn has_exited_before(&self, time: Timestamp) -> bool {
        let finish_time = self.get_terminated_state().and_then(|terminated| terminated.finished_at.as_ref());
        !self.has_unknown_status() && finish_time.is_some_and(|finish_time| finish_time.0 < time)
    }
}

fn find_container_index(containers: &Value, name: &str) -> Option<usize> {
    containers.as_array()?.iter().position(|container| container["name"] == name)
}

fn is_native_sidecar(pod: &Pod, init_container_name: &str) -> bool {
    let mut init_containers = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten());
    init_containers
        .any(|container| container.name == init_container_name && container.restart_policy.as_deref() == Some("Always"))
}

fn as_terminated_state(state: &Option<ContainerState>) -> Option<&ContainerStateTerminated> {
    state.as_ref()?.terminated.as_ref()
}

/// Returns false for the terminated states that the kubelet also reports for a container that never started.
fn is_process_exit(terminated: &ContainerStateTerminated) -> bool {
    !matches!(terminated.reason.as_deref(), Some("ContainerStatusUnknown" | "StartError"))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::operator::controllers::run::test_fixtures::{make_terminated_state, make_timestamp, make_waiting_state};

    fn make_status(state: Value, last_state: Value) -> ContainerStatus {
        ContainerStatus {
            state: from_value(state).unwrap(),
            last_state: from_value(last_state).unwrap(),
            ..ContainerStatus::default()
        }
    }

    #[test]
    fn container_that_failed_to_start_has_not_run() {
        let status = make_status(make_terminated_state(128, "StartError", 1), Value::Null);
        assert!(!ContainerView::new(&json!({}), ContainerRole::Main, &status).has_run());
    }

    #[test]
    fn waiting_container_with_last_termination_has_terminated_unless_it_is_sidecar() {
        let status = make_status(make_waiting_state("ContainerCreating"), make_terminated_state(1, "Error", 1));

        assert!(ContainerView::new(&json!({}), ContainerRole::Main, &status).has_terminated());
        assert!(!ContainerView::new(&json!({}), ContainerRole::Sidecar, &status).has_terminated());
    }

    #[test]
    fn exit_in_same_second_is_not_before_that_second() {
        let status = make_status(make_terminated_state(0, "Completed", 5), Value::Null);
        let container = ContainerView::new(&json!({}), ContainerRole::Main, &status);

        assert!(!container.has_exited_before(make_timestamp(5)));
        assert!(container.has_exited_before(make_timestamp(6)));
    }
}
