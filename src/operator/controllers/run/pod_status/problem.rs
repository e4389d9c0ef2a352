//! Finds what currently blocks or is about to stop a pod that has not ended, for the Run's `status.failure`.

use k8s_openapi::api::core::v1::ContainerStatus;

use super::{
    container_view::{ContainerOwner, ContainerView},
    failures::{build_setup_failure, format_status_message, with_pod_subject},
    pod_view::PodView,
};
use crate::{
    api::{INIT_CONTAINER, SIDECAR_CONTAINER},
    error::{Failure, FailureOrigin, Reason},
    operator::controllers::run::volume_names::TOOLS_VOLUME,
};

impl PodView<'_> {
    /// Returns a disruption, or else a failure that prevents the workload from starting and may be transient.
    pub fn get_pod_problem(&self) -> Option<Failure> {
        if let Some(disruption) = self.get_disruption() {
            return Some(disruption.failure);
        }

        let failure = self.get_sidecar_setup_failure().or_else(|| self.find_waiting_failure())?;
        Some(with_pod_subject(failure))
    }

    /// The kubelet restarts the sidecar indefinitely, so a crash during the setup never fails the pod by itself.
    fn get_sidecar_setup_failure(&self) -> Option<Failure> {
        let has_setup_ended =
            self.has_started() || self.find_container(INIT_CONTAINER).is_some_and(ContainerView::has_terminated);
        if has_setup_ended {
            return None;
        }

        let terminated = self.find_container(SIDECAR_CONTAINER)?.get_latest_terminated_state()?;
        (terminated.exit_code != 0).then(|| build_setup_failure(SIDECAR_CONTAINER, terminated))
    }

    fn find_waiting_failure(&self) -> Option<Failure> {
        if !self.is_awaiting_start() {
            return None;
        }
        // A waiting container that has already run is only restarting, which does not block the start.
        self.containers.iter().filter(|container| !container.has_run()).find_map(get_waiting_failure)
    }
}

/// Converts the reason for which `container` is waiting to a failure, or returns `None` if that reason is normal.
fn get_waiting_failure(container: &ContainerView) -> Option<Failure> {
    let ContainerStatus { name, image, state, .. } = container.status;
    let waiting = state.as_ref()?.waiting.as_ref()?;
    let message = format_status_message(&waiting.message);

    let failure = match waiting.reason.as_deref()? {
        "ErrImagePull"
        | "ImagePullBackOff"
        | "InvalidImageName"
        | "ErrImageNeverPull"
        | "RegistryUnavailable"
        | "ImageInspectError" => {
            Reason::ImagePullFailed.with_message(format!("container {name}: image {image} cannot be pulled: {message}"))
        }
        "CreateContainerConfigError" if is_start_gate_error(&message) => return None,
        "CreateContainerConfigError" | "CreateContainerError" => {
            Reason::ContainerConfigError.with_message(format!("container {name} cannot be created: {message}"))
        }
        _ => return None,
    };

    // Vitrine's init container uses the workload's image and user, so the template also causes its failures.
    let is_caused_by_template = container.owner == ContainerOwner::Template || name == INIT_CONTAINER;
    Some(if is_caused_by_template { failure } else { failure.with_origin(FailureOrigin::Infra) })
}

/// Returns true if the kubelet's `message` is about the start gate's mount, which fails by design until the setup ends.
fn is_start_gate_error(message: &str) -> bool {
    message.contains(&format!("volumeMount \"{TOOLS_VOLUME}\""))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::operator::controllers::run::test_fixtures::*;

    fn get_problem(container_name: &str, state: Value) -> Option<Failure> {
        let mut pod = make_pod("pod", "job", &[], InjectedContainers::NoContainers, 0);
        set_container_state(&mut pod, container_name, state);

        let run = make_run(RunVolume::EmptyDir, &[]);
        PodView::new(&run.spec.template, &from_value(pod).unwrap()).get_pod_problem()
    }

    #[test]
    fn image_pull_failure_has_infra_origin_only_for_sidecar() {
        for (container_name, expected) in [
            ("main", FailureOrigin::Config),
            (INIT_CONTAINER, FailureOrigin::Config),
            (SIDECAR_CONTAINER, FailureOrigin::Infra),
        ] {
            let problem = get_problem(container_name, make_waiting_state("ErrImagePull")).unwrap();
            assert_eq!(problem.origin, expected, "{container_name}");
        }
    }

    #[test]
    fn closed_start_gate_is_not_problem() {
        let message = "failed to prepare subPath for volumeMount \"vitrine-tools\" of container \"main\"";
        let state = json!({"waiting": {"reason": "CreateContainerConfigError", "message": message}});

        assert_eq!(get_problem("main", state), None);
    }
}
