//! Builds the [`Failure`]s for a pod that was rejected, deleted, evicted or lost, and for a container that failed.

use k8s_openapi::api::core::v1::ContainerStateTerminated;

use super::container_view::{ContainerOwner, ContainerView};
use crate::{
    error::{Failure, FailureOrigin, FailureSubject, Reason, RetryPolicy},
    util::text,
};

/// Fragments of the kubelet's messages for a pod that exceeded its own storage limit. Only the message distinguishes
/// such an eviction from one caused by node pressure.
const POD_LIMIT_MESSAGES: [&str; 3] =
    ["Usage of EmptyDir volume", "exceeds the total limit", "its local ephemeral storage limit"];

/// Sets the subject of `failure` without prefixing its message, which already names the pod or the container.
pub fn with_pod_subject(failure: Failure) -> Failure {
    Failure { subject: Some(FailureSubject::Pod), ..failure }
}

/// Formats an optional text field of a pod's status as a single line.
pub fn format_status_message(message: &Option<String>) -> String {
    text::to_single_line(message.as_deref().unwrap_or_default())
}

pub fn build_pod_deleted_failure() -> Failure {
    with_pod_subject(Reason::PodDeleted.with_message("the pod was deleted"))
}

pub fn build_pod_lost_failure(message: String) -> Failure {
    with_pod_subject(Reason::PodLost.with_message(message))
}

/// Converts the message of a Job's `FailedCreate` event.
///
/// A Pod Security violation is permanent. Other causes, such as an exceeded quota, can be resolved while the Run waits.
pub fn build_pod_rejected_failure(event_message: &str) -> Failure {
    let message = format!("the cluster rejected the pod: {}", text::to_single_line(event_message));
    let failure = with_pod_subject(Reason::PodRejected.with_message(message));

    if event_message.contains("violates PodSecurity") { failure.with_retry_policy(RetryPolicy::Stop) } else { failure }
}

pub fn build_eviction_failure(reason: &Option<String>, message: &Option<String>) -> Failure {
    let reason = format_status_message(reason);
    let message = format_status_message(message);

    let has_exceeded_pod_limit = POD_LIMIT_MESSAGES.iter().any(|fragment| message.contains(fragment));
    let origin = if has_exceeded_pod_limit { FailureOrigin::Workload } else { FailureOrigin::Infra };

    let failure = Reason::Evicted.with_message(format!("the pod was evicted ({reason}): {message}"));
    with_pod_subject(failure.with_origin(origin))
}

/// Returns the failure of a `container` that has terminated with a non-zero exit code.
pub fn build_exit_failure(container: &ContainerView) -> Failure {
    let name = &container.status.name;
    let terminated = container.get_terminated_state().cloned().unwrap_or_default();

    match container.owner {
        ContainerOwner::Template => build_workload_failure(name, &terminated),
        ContainerOwner::Vitrine => build_setup_failure(name, &terminated),
        ContainerOwner::Webhook => Reason::SetupFailed.with_message(format!(
            "container {name}, which an admission webhook added, exited with code {}",
            terminated.exit_code
        )),
    }
}

fn build_workload_failure(name: &str, terminated: &ContainerStateTerminated) -> Failure {
    match terminated.reason.as_deref() {
        Some("OOMKilled") => {
            Reason::OOMKilled.with_message(format!("container {name} ran out of memory; raise its limit"))
        }
        Some("StartError") => {
            let cause = format_status_message(&terminated.message);
            Reason::ContainerConfigError
                .with_message(format!("container {name} could not be started: {cause}"))
                .with_retry_policy(RetryPolicy::Stop)
        }
        _ => Reason::WorkloadFailed.with_message(format!("container {name} exited with code {}", terminated.exit_code)),
    }
}

/// Returns the failure of Vitrine's sidecar or init container `name`.
pub fn build_setup_failure(name: &str, terminated: &ContainerStateTerminated) -> Failure {
    // When it can, the container writes its own failure to the termination message as JSON.
    if let Some(failure) = terminated.message.as_deref().and_then(|message| serde_json::from_str(message).ok()) {
        return failure;
    }

    if terminated.reason.as_deref() == Some("OOMKilled") {
        return Reason::OOMKilled
            .with_message(format!("{name} ran out of memory; raise the limit in the chart's run.resources"))
            .with_origin(FailureOrigin::Infra);
    }

    let message = format_status_message(&terminated.message);
    if message.contains("exec format error") {
        return Reason::SetupFailed.with_message(format!(
            "{name} cannot run on this node, because Vitrine's image was not built for its architecture ({message}); \
             build the image for that architecture, or set a nodeSelector on kubernetes.io/arch"
        ));
    }

    Reason::SetupFailed
        .with_message(format!("{name} exited with code {}: {message}", terminated.exit_code))
        .with_retry_policy(RetryPolicy::BackOff)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pod_security_rejection_is_permanent() {
        let failure = build_pod_rejected_failure("pods \"run\" is forbidden: violates PodSecurity \"restricted\"");
        assert_eq!(failure.retry_policy, RetryPolicy::Stop);
    }

    #[test]
    fn quota_rejection_is_retried() {
        let failure = build_pod_rejected_failure("pods \"run\" is forbidden: exceeded quota: compute");
        assert_eq!(failure.retry_policy, RetryPolicy::NeedsPerson);
    }

    #[test]
    fn unexplained_setup_failure_is_retried_with_backoff() {
        let failure =
            build_setup_failure("vitrine-sidecar", &ContainerStateTerminated { exit_code: 137, ..Default::default() });
        assert_eq!(failure.reason, Reason::SetupFailed);
        assert_eq!(failure.retry_policy, RetryPolicy::BackOff);
    }
}
