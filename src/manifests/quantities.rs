//! Validates the quantities in a Run's pod template and volume, which the CRD's schema does not describe.

use serde_json::Value;

use super::diagnostic::FieldError;
use crate::{api::RunSpec, util::quantity};

// In these JSON pointers, `*` matches each item of a list or each value of a mapping.
const CONTAINER_PATTERNS: [&str; 3] =
    ["/resources/requests/*", "/resources/limits/*", "/env/*/valueFrom/resourceFieldRef/divisor"];
const POD_SPEC_PATTERNS: [&str; 8] = [
    "/resources/requests/*",
    "/resources/limits/*",
    "/overhead/*",
    "/volumes/*/emptyDir/sizeLimit",
    "/volumes/*/ephemeral/volumeClaimTemplate/spec/resources/requests/*",
    "/volumes/*/ephemeral/volumeClaimTemplate/spec/resources/limits/*",
    "/volumes/*/downwardAPI/items/*/resourceFieldRef/divisor",
    "/volumes/*/projected/sources/*/downwardAPI/items/*/resourceFieldRef/divisor",
];
const VOLUME_PATTERNS: [&str; 3] = ["/sizeLimit", "/claim/resources/requests/*", "/claim/resources/limits/*"];

/// Appends an error for each invalid quantity in `spec`, which is at `pointer` in its object.
pub fn check_run_quantities(spec: &RunSpec, pointer: &str, errors: &mut Vec<FieldError>) {
    let pod_spec = &spec.template["spec"];
    let pod_spec_pointer = format!("{pointer}/template/spec");
    for list in ["initContainers", "containers"] {
        for pattern in CONTAINER_PATTERNS {
            check_matching_fields(pod_spec, &format!("/{list}/*{pattern}"), &pod_spec_pointer, errors);
        }
    }
    for pattern in POD_SPEC_PATTERNS {
        check_matching_fields(pod_spec, pattern, &pod_spec_pointer, errors);
    }

    let volume = serde_json::json!(spec.volume);
    for pattern in VOLUME_PATTERNS {
        check_matching_fields(&volume, pattern, &format!("{pointer}/volume"), errors);
    }
}

/// Checks the fields that match `pattern`, which is relative to `value`. `value` is at `pointer` in its object.
fn check_matching_fields(value: &Value, pattern: &str, pointer: &str, errors: &mut Vec<FieldError>) {
    let (prefix, child_pattern) = match pattern.split_once("/*") {
        Some((prefix, child_pattern)) => (prefix, Some(child_pattern)),
        None => (pattern, None),
    };
    let Some(field) = value.pointer(prefix) else { return };
    let pointer = format!("{pointer}{prefix}");

    match (child_pattern, field) {
        (Some(child_pattern), Value::Array(items)) => {
            for (index, item) in items.iter().enumerate() {
                check_matching_fields(item, child_pattern, &format!("{pointer}/{index}"), errors);
            }
        }
        (Some(child_pattern), Value::Object(entries)) => {
            for (key, entry) in entries {
                check_matching_fields(entry, child_pattern, &format!("{pointer}/{key}"), errors);
            }
        }
        (Some(_), _) => {}
        (None, _) => errors.extend(check_quantity(field).err().map(|cause| FieldError::from_field(&pointer, cause))),
    }
}

fn check_quantity(value: &Value) -> Result<(), String> {
    let amount = match value {
        Value::Null => return Ok(()),
        Value::String(text) => quantity::parse_quantity(text.trim()),
        _ => value.as_f64(),
    };

    match amount {
        Some(amount) if amount < 0.0 => Err("must not be negative".into()),
        Some(_) => Ok(()),
        None => {
            let suggestion = value.as_str().and_then(quantity::suggest_size);
            let hint = suggestion.map_or_default(|size| format!("; did you mean {size}?"));
            Err(format!("must be a Kubernetes quantity such as 500m, 2 or 512Mi{hint}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn list_invalid_fields(pod_spec: Value, volume: Value) -> Vec<String> {
        let spec = json!({"repoRef": {"name": "app"}, "template": {"spec": pod_spec}, "volume": volume});
        let mut errors = Vec::new();
        check_run_quantities(&from_value(spec).unwrap(), "", &mut errors);
        errors.into_iter().map(|error| error.pointer).collect()
    }

    #[test]
    fn strings_numbers_and_null_are_valid_quantities() {
        for value in [json!("500m"), json!(" 1Gi "), json!("0"), json!(2), json!(0.5), Value::Null] {
            assert_eq!(check_quantity(&value), Ok(()), "{value}");
        }
    }

    #[test]
    fn unknown_units_negative_amounts_and_other_types_are_invalid_quantities() {
        for value in [json!("4gi"), json!(""), json!("-1Gi"), json!(-1), json!(true), json!({})] {
            assert!(check_quantity(&value).is_err(), "{value}");
        }
    }

    #[test]
    fn invalid_quantities_in_pod_template_are_reported_by_pointer() {
        let pod_spec = json!({
            "initContainers": [{}, {"resources": {"requests": {"cpu": "1", "memory": "1GB"}}}],
            "volumes": [{"emptyDir": {"sizeLimit": "1g"}}],
        });

        assert_eq!(
            list_invalid_fields(pod_spec, Value::Null),
            [
                "/template/spec/initContainers/1/resources/requests/memory",
                "/template/spec/volumes/0/emptyDir/sizeLimit"
            ]
        );
    }

    #[test]
    fn invalid_quantities_in_volume_are_reported_by_pointer() {
        let volume = json!({"sizeLimit": -1, "claim": {"resources": {"requests": {"storage": "10gi"}}}});

        assert_eq!(
            list_invalid_fields(json!({}), volume),
            ["/volume/sizeLimit", "/volume/claim/resources/requests/storage"]
        );
    }
}
