//! Parses and validates a manifest's `metadata`.

use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{diagnostic::FieldError, object::Kind, schema};
use crate::util::Name;

/// The maximum length of a DNS label, and of a label's value.
const MAX_LABEL_LENGTH: usize = 63;

const METADATA_FIELDS: [&str; 15] = [
    "name",
    "generateName",
    "namespace",
    "labels",
    "annotations",
    "finalizers",
    "ownerReferences",
    "uid",
    "generation",
    "resourceVersion",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

/// Appends each problem to `errors`. Returns empty metadata if `value` cannot be deserialized.
pub fn parse_metadata(kind: Kind, value: Value, errors: &mut Vec<FieldError>) -> ObjectMeta {
    if let Some(fields) = value.as_object() {
        schema::check_unknown_fields(fields, METADATA_FIELDS.iter(), "/metadata", errors);
    }
    let value = if value.is_null() { json!({}) } else { value };
    let Some(metadata) = schema::deserialize_value::<ObjectMeta>(value, "/metadata", errors) else {
        return ObjectMeta::default();
    };

    if let Err(message) = check_name(kind, &metadata) {
        errors.push(FieldError::from_field("/metadata/name", message));
    }
    if !metadata.namespace.as_deref().is_none_or(is_valid_namespace) {
        let message = format!("must be at most {MAX_LABEL_LENGTH} lower-case letters, digits and '-'");
        errors.push(FieldError::from_field("/metadata/namespace", message));
    }
    metadata
}

fn check_name(kind: Kind, metadata: &ObjectMeta) -> Result<(), String> {
    let Some(name) = &metadata.name else {
        // No other object could reference a Repo whose name is generated.
        let is_generated = metadata.generate_name.is_some() && kind != Kind::Repo;
        return if is_generated { Ok(()) } else { Err("is required".into()) };
    };

    // The name of a Run or a RunTemplate is also used as a label's value.
    if matches!(kind, Kind::Run | Kind::RunTemplate) && name.len() > MAX_LABEL_LENGTH {
        return Err(format!("of a {kind} must have at most {MAX_LABEL_LENGTH} characters"));
    }
    name.parse::<Name>().map(drop).map_err(|error| error.to_string())
}

/// An empty `namespace` is valid, and means the default namespace.
fn is_valid_namespace(namespace: &str) -> bool {
    if namespace.is_empty() {
        return true;
    }
    namespace.len() <= MAX_LABEL_LENGTH && !namespace.contains('.') && namespace.parse::<Name>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_invalid_fields(kind: Kind, metadata: Value) -> Vec<String> {
        let mut errors = Vec::new();
        parse_metadata(kind, metadata, &mut errors);
        errors.into_iter().map(|error| error.pointer).collect()
    }

    #[test]
    fn long_name_is_valid_for_repo_but_not_for_run() {
        let metadata = json!({"name": "a".repeat(64)});

        assert!(list_invalid_fields(Kind::Repo, metadata.clone()).is_empty());
        assert_eq!(list_invalid_fields(Kind::Run, metadata), ["/metadata/name"]);
    }

    #[test]
    fn generate_name_is_valid_for_run_but_not_for_repo() {
        let metadata = json!({"generateName": "a-"});

        assert!(list_invalid_fields(Kind::Run, metadata.clone()).is_empty());
        assert_eq!(list_invalid_fields(Kind::Repo, metadata), ["/metadata/name"]);
    }

    #[test]
    fn namespace_with_dot_is_invalid() {
        assert_eq!(list_invalid_fields(Kind::Repo, json!({"name": "a", "namespace": "a.b"})), ["/metadata/namespace"]);
    }
}
