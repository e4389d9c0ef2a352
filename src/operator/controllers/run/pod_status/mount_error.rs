//! Interprets the kubelet's `FailedMount` events for the node cache volume. They contain the gRPC status only as text.

use super::failures::with_pod_subject;
use crate::{
    error::{Failure, Reason},
    util::text,
};

/// The kubelet's message for a CSI driver that is not running on its node.
const DRIVER_NOT_REGISTERED_MESSAGE: &str = "not found in the list of registered CSI drivers";

#[derive(Debug, PartialEq)]
pub enum MountError {
    /// The driver is not registered on the node, or does not respond.
    NoDriver,
    NoSpace,
    Other,
}

pub fn classify_mount_error(event_message: &str) -> MountError {
    if event_message.contains(DRIVER_NOT_REGISTERED_MESSAGE) || event_message.contains("code = Unavailable") {
        MountError::NoDriver
    } else if event_message.contains("code = ResourceExhausted") {
        MountError::NoSpace
    } else {
        MountError::Other
    }
}

pub fn build_mount_failure(event_message: &str) -> Failure {
    let cause = if event_message.contains(DRIVER_NOT_REGISTERED_MESSAGE) {
        "its node has no running driver of the node cache; see that DaemonSet, and nodeCache.tolerations"
    } else if let Some((_, driver_message)) = event_message.split_once(" desc = ") {
        driver_message
    } else {
        event_message
    };

    let message = format!("the run directory cannot be mounted: {}", text::to_single_line(cause));
    with_pod_subject(Reason::MountFailed.with_message(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classify_mount_error_recognizes_missing_driver_and_full_cache() {
        for (event_message, expected) in [
            ("driver name imports.vitrine.dev not found in the list of registered CSI drivers", MountError::NoDriver),
            ("rpc error: code = Unavailable desc = connection refused", MountError::NoDriver),
            ("rpc error: code = ResourceExhausted desc = the disk is full", MountError::NoSpace),
            ("rpc error: code = PermissionDenied desc = denied", MountError::Other),
        ] {
            assert_eq!(classify_mount_error(event_message), expected, "{event_message}");
        }
    }

    #[test]
    fn build_mount_failure_strips_grpc_prefix() {
        let failure =
            build_mount_failure("MountVolume.SetUp failed: rpc error: code = Internal desc = the disk is full");
        assert_eq!(failure.reason, Reason::MountFailed);
        assert_eq!(failure.message, "the run directory cannot be mounted: the disk is full");
    }
}
