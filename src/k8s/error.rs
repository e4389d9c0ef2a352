//! Converts Kubernetes client errors and invalid objects into failures.

use super::lenient::InvalidObject;
use crate::{
    error::{Failure, Reason, RetryPolicy},
    util::text,
};

/// Returns the HTTP status code, if `error` is a response from the API server.
pub fn get_status_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Returns true if a write failed because its object has been deleted or changed since it was read.
pub fn is_stale_object_error(error: &kube::Error) -> bool {
    matches!(get_status_code(error), Some(404 | 409))
}

/// Returns the failure that `error` wraps, or else `OperatorUnavailable`.
pub fn to_unavailable_failure(error: kube::Error) -> Failure {
    if let kube::Error::Service(source) = &error
        && let Some(failure) = source.downcast_ref::<Failure>()
    {
        return failure.clone();
    }
    Reason::OperatorUnavailable.with_message(format!("the Kubernetes API request failed: {}", describe_error(&error)))
}

/// Describes an invalid object of `kind`. Editing or recreating the object fixes it, so the failure is not permanent.
pub fn to_invalid_object_failure(kind: &str, object: &InvalidObject) -> Failure {
    let name = object.metadata.name.as_deref().unwrap_or_default();
    let problem = if object.reason == Reason::Unreadable { "cannot be read" } else { "is refused" };

    object
        .reason
        .with_message(format!("{kind} {name} {problem}: {}", object.cause))
        .with_retry_policy(RetryPolicy::NeedsPerson)
}

/// Formats `error` as one line. A deserialization error's text is omitted, because it quotes the input, which may be
/// part of a Secret or of a pod template.
pub fn describe_error(error: &kube::Error) -> String {
    match error {
        kube::Error::SerdeError(_) => "an object in the API server's response cannot be deserialized".into(),
        other => text::to_single_line(&other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use kube::api::ObjectMeta;
    use serde_json::Value;

    use super::*;

    fn build_deserialization_error() -> kube::Error {
        kube::Error::SerdeError(serde_json::from_str::<u32>("\"hunter2\"").unwrap_err())
    }

    #[test]
    fn describe_error_omits_undeserializable_value() {
        assert!(!describe_error(&build_deserialization_error()).contains("hunter2"));
    }

    #[test]
    fn unavailable_failure_unwraps_service_failure() {
        let failure = Reason::LimitExceeded.with_message("too large");

        assert_eq!(to_unavailable_failure(kube::Error::Service(Box::new(failure.clone()))), failure);
    }

    #[test]
    fn other_client_error_becomes_operator_unavailable() {
        assert_eq!(to_unavailable_failure(build_deserialization_error()).reason, Reason::OperatorUnavailable);
    }

    #[test]
    fn invalid_object_failure_is_not_permanent() {
        let object = InvalidObject {
            metadata: ObjectMeta::default(),
            reason: Reason::Unreadable,
            cause: "too deep".into(),
            status: Value::Null,
        };

        assert_eq!(to_invalid_object_failure("Repo", &object).retry_policy, RetryPolicy::NeedsPerson);
    }
}
