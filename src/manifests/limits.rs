//! The size limits of a tenant's objects. The operator and `vitrine check` both apply them, and docs/limits.md lists
//! them.

use serde_json::Value;

use super::diagnostic::to_field_path;
use crate::k8s::lenient::JsonSize;

/// The byte limit equals that of the annotation in which client-side `kubectl apply` stores a manifest.
pub const MAX_SPEC_SIZE: JsonSize = JsonSize { bytes: 256 << 10, value_count: 10_000 };
const MAX_FIELD_SIZE: JsonSize = JsonSize { bytes: 16 << 10, value_count: 1000 };
const MAX_CONTAINERS: usize = 64;

/// JSON pointers to the fields that are limited to `MAX_FIELD_SIZE`.
const LIMITED_FIELDS: [&str; 6] = [
    "/metadata/labels",
    "/metadata/finalizers",
    "/metadata/ownerReferences",
    "/spec/repoSelector",
    "/spec/volume/sizeLimit",
    "/spec/run/volume/sizeLimit",
];
const POD_SPEC_POINTERS: [&str; 2] = ["/spec/template/spec", "/spec/run/template/spec"];

#[derive(Debug)]
pub struct LimitViolation {
    /// A JSON pointer to the field.
    pub pointer: &'static str,
    pub message: String,
}

/// Checks a Repo, RepoImport, Run or RunTemplate. `spec_size` is a parameter because `object` may have been filtered.
pub fn check_object_limits(object: &Value, spec_size: JsonSize) -> Result<(), LimitViolation> {
    check_size("/spec", spec_size, MAX_SPEC_SIZE).map_err(|violation| LimitViolation {
        message: format!("{}; move large content into a ConfigMap or the image", violation.message),
        ..violation
    })?;
    check_field_limits(object)?;

    POD_SPEC_POINTERS.into_iter().try_for_each(|pointer| check_container_count(object, pointer, MAX_CONTAINERS))
}

/// Checks the size of each field in `object` that the operator caches and that no schema bounds.
pub fn check_field_limits(object: &Value) -> Result<(), LimitViolation> {
    for pointer in LIMITED_FIELDS {
        if let Some(field) = object.pointer(pointer) {
            check_size(pointer, JsonSize::from_value(field), MAX_FIELD_SIZE)?;
        }
    }
    Ok(())
}

/// Checks the number of containers and init containers of the pod spec at `pointer`, if there is one.
pub fn check_container_count(object: &Value, pointer: &'static str, limit: usize) -> Result<(), LimitViolation> {
    let Some(pod_spec) = object.pointer(pointer) else { return Ok(()) };
    let lists = ["containers", "initContainers"].into_iter().filter_map(|list| pod_spec[list].as_array());
    let container_count = lists.map(Vec::len).sum();

    check_count(pointer, container_count, limit, "containers")
}

fn check_size(pointer: &'static str, size: JsonSize, limit: JsonSize) -> Result<(), LimitViolation> {
    check_count(pointer, size.bytes, limit.bytes, "bytes of keys and strings")?;
    check_count(pointer, size.value_count, limit.value_count, "JSON values")
}

fn check_count(pointer: &'static str, count: usize, limit: usize, unit: &str) -> Result<(), LimitViolation> {
    if count <= limit {
        return Ok(());
    }
    let field = to_field_path(pointer);
    Err(LimitViolation { pointer, message: format!("{field} has {count} {unit}, which exceeds the limit of {limit}") })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn spec_size_limit_is_inclusive() {
        let oversized = JsonSize { bytes: MAX_SPEC_SIZE.bytes + 1, ..MAX_SPEC_SIZE };

        assert!(check_object_limits(&json!({}), MAX_SPEC_SIZE).is_ok());
        assert_eq!(check_object_limits(&json!({}), oversized).unwrap_err().pointer, "/spec");
    }

    #[test]
    fn container_count_includes_init_containers() {
        let pod = json!({"spec": {"containers": [{}, {}], "initContainers": [{}]}});

        assert!(check_container_count(&pod, "/spec", 3).is_ok());
        assert!(check_container_count(&pod, "/spec", 2).is_err());
    }

    #[test]
    fn oversized_field_is_reported_by_pointer() {
        let object = json!({"metadata": {"finalizers": ["a".repeat(MAX_FIELD_SIZE.bytes + 1)]}});

        assert_eq!(check_field_limits(&object).unwrap_err().pointer, "/metadata/finalizers");
    }
}
