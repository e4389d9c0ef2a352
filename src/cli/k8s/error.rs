//! Formats errors of the Kubernetes client for the terminal.

use anyhow::anyhow;
use kube::core::Status;

use crate::{error::Failure, k8s::NamespacedObject, manifests::suggest_similar_names, util::text::to_single_line};

/// Builds the error for the missing object `name`, with a suggestion if `known_names` has a similar name.
pub fn build_not_found_error<K: NamespacedObject>(
    name: &str,
    namespace: &str,
    known_names: impl IntoIterator<Item: AsRef<str>>,
) -> anyhow::Error {
    let hint = suggest_similar_names(name, known_names)
        .unwrap_or_else(|| "check the name, or choose a namespace with -n".into());
    anyhow!("there is no {} {name} in namespace {namespace}; {hint}", K::kind(&()))
}

/// Joins the messages of `error` and its causes, omitting a message that its wrapper already includes.
pub fn format_error_chain(error: &anyhow::Error) -> String {
    let mut messages: Vec<String> = Vec::new();
    for cause in error.chain() {
        let cause_message = cause.to_string();
        let client_message = cause.downcast_ref().and_then(|client_error| describe_client_error(client_error, error));

        if let Some(client_message) = client_message {
            // A wrapper may already include the client's error, in its verbose debug form.
            messages.retain(|message| !message.contains(&cause_message));
            push_unless_repeated(&mut messages, client_message);
            break;
        }
        push_unless_repeated(&mut messages, cause_message);

        // A failure's message already describes its source.
        if cause.is::<Failure>() {
            break;
        }
    }
    messages.join(": ")
}

fn push_unless_repeated(messages: &mut Vec<String>, message: String) {
    if !messages.last().is_some_and(|previous| previous.contains(&message)) {
        messages.push(message);
    }
}

/// Returns a message that replaces `client_error` and its causes. `chain` is the error that wraps `client_error`.
fn describe_client_error(client_error: &kube::Error, chain: &anyhow::Error) -> Option<String> {
    match client_error {
        kube::Error::Api(status) if is_unknown_resource_type(status) => {
            Some("Vitrine's CRDs are not installed on this cluster; install the chart first".into())
        }
        kube::Error::Api(status) => Some(to_single_line(&status.message)),
        kube::Error::Service(_) | kube::Error::HyperError(_) => {
            Some(format!("cannot reach the cluster: {}", chain.root_cause()))
        }
        _ => None,
    }
}

/// The 404 for a missing object has the object's name in `details`. The 404 for an unknown resource type does not.
fn is_unknown_resource_type(status: &Status) -> bool {
    status.code == 404 && status.details.as_ref().is_none_or(|details| details.name.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn build_api_error(status: Value) -> anyhow::Error {
        kube::Error::Api(serde_json::from_value(status).unwrap()).into()
    }

    #[test]
    fn error_chain_omits_cause_that_wrapper_includes() {
        let error = anyhow!("disk full").context("write failed: disk full").context("cannot save");
        assert_eq!(format_error_chain(&error), "cannot save: write failed: disk full");
    }

    #[test]
    fn error_chain_shows_only_message_of_api_status() {
        let error = build_api_error(json!({"code": 404, "message": "no such pod", "details": {"name": "web"}}));
        assert_eq!(format_error_chain(&error.context("cannot attach")), "cannot attach: no such pod");
    }

    #[test]
    fn error_chain_reports_404_without_details_as_missing_crds() {
        let error = build_api_error(json!({"code": 404, "message": "not found"}));
        assert!(format_error_chain(&error).contains("install the chart"));
    }
}
