//! Validates a JSON value against a CRD's OpenAPI schema, as the API server does with strict field validation.

use std::collections::HashMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{JSONSchemaProps, JSONSchemaPropsOrArray};
use parking_lot::Mutex;
use regex::Regex;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{diagnostic::FieldError, suggest::suggest_similar_names};

/// Validates `value`, which is at `pointer` in its object, and appends each problem to `errors`. Also removes the null
/// fields from `value`, because the API server treats them as absent.
pub fn validate_value(schema: &JSONSchemaProps, value: &mut Value, pointer: &str, errors: &mut Vec<FieldError>) {
    if let Err(message) = check_type(schema, value) {
        errors.push(FieldError::from_field(pointer, message));
        return;
    }
    if let Err(message) = check_bounds(schema, value) {
        errors.push(FieldError::from_field(pointer, message));
    }

    match value {
        Value::String(text) => {
            if let Some(pattern) = &schema.pattern
                && !matches_pattern(pattern, text)
            {
                errors.push(FieldError::from_field(pointer, format!("must match {pattern}")));
            }
        }
        Value::Array(items) => {
            if let Some(JSONSchemaPropsOrArray::Schema(item_schema)) = &schema.items {
                for (index, item) in items.iter_mut().enumerate() {
                    validate_value(item_schema, item, &format!("{pointer}/{index}"), errors);
                }
            }
        }
        Value::Object(fields) => validate_fields(schema, fields, pointer, errors),
        Value::Number(_) | Value::Bool(_) | Value::Null => {}
    }
}

fn check_type(schema: &JSONSchemaProps, value: &Value) -> Result<(), &'static str> {
    let (is_match, message) = match schema.type_.as_deref() {
        Some("object") => (value.is_object(), "must be a mapping"),
        Some("array") => (value.is_array(), "must be a list"),
        Some("string") => (value.is_string(), "must be a string (quote it if YAML reads it as a number or a boolean)"),
        Some("integer") => (value.is_i64(), "must be an integer"),
        Some("boolean") => (value.is_boolean(), "must be true or false"),
        // The only fields without a type are those with `x-kubernetes-int-or-string`.
        _ => (value.is_string() || value.is_i64(), "must be a string or an integer"),
    };

    if is_match { Ok(()) } else { Err(message) }
}

/// Checks the range of a number, or the length of a string or a list.
fn check_bounds(schema: &JSONSchemaProps, value: &Value) -> Result<(), String> {
    match value {
        Value::Number(number) => {
            let minimum = schema.minimum.map(|minimum| minimum as i64);
            let maximum = schema.maximum.map(|maximum| maximum as i64);
            check_range(number.as_i64().unwrap_or_default(), minimum, maximum)
                .map_err(|bound| format!("must be {bound}"))
        }
        Value::String(text) => check_range(text.chars().count() as i64, schema.min_length, schema.max_length)
            .map_err(|bound| format!("must have {bound} character(s)")),
        Value::Array(items) => check_range(items.len() as i64, schema.min_items, schema.max_items)
            .map_err(|bound| format!("must have {bound} item(s)")),
        Value::Object(_) | Value::Bool(_) | Value::Null => Ok(()),
    }
}

/// The error describes the violated bound, as in "at least 1".
fn check_range(number: i64, minimum: Option<i64>, maximum: Option<i64>) -> Result<(), String> {
    match (minimum, maximum) {
        (Some(minimum), _) if number < minimum => Err(format!("at least {minimum}")),
        (_, Some(maximum)) if number > maximum => Err(format!("at most {maximum}")),
        _ => Ok(()),
    }
}

fn validate_fields(
    schema: &JSONSchemaProps,
    fields: &mut Map<String, Value>,
    pointer: &str,
    errors: &mut Vec<FieldError>,
) {
    let Some(properties) = &schema.properties else { return };
    check_unknown_fields(fields, properties.keys(), pointer, errors);
    fields.retain(|_, value| !value.is_null());

    for name in schema.required.iter().flatten() {
        if !fields.contains_key(name) {
            errors.push(FieldError::from_field(&format!("{pointer}/{name}"), "is required"));
        }
    }

    for (name, value) in fields {
        if let Some(field_schema) = properties.get(name) {
            validate_value(field_schema, value, &format!("{pointer}/{name}"), errors);
        }
    }
}

/// Appends an error for each of `fields` whose name is not in `known_names`.
pub fn check_unknown_fields(
    fields: &Map<String, Value>,
    known_names: impl Iterator<Item: AsRef<str>> + Clone,
    pointer: &str,
    errors: &mut Vec<FieldError>,
) {
    for name in fields.keys() {
        if known_names.clone().any(|known_name| known_name.as_ref() == name) {
            continue;
        }

        let suggestion = suggest_similar_names(name, known_names.clone());
        let hint = suggestion.as_deref().unwrap_or("remove it, or check its indentation");
        errors.push(FieldError::from_field(&format!("{pointer}/{name}"), format!("is not a known field; {hint}")));
    }
}

fn matches_pattern(pattern: &str, text: &str) -> bool {
    static REGEX_CACHE: Mutex<Option<HashMap<String, Regex>>> = Mutex::new(None);

    let mut cache = REGEX_CACHE.lock();
    let entry = cache.get_or_insert_default().entry(pattern.into());
    let regex = entry.or_insert_with(|| Regex::new(pattern).expect("the CRDs' patterns are valid"));
    regex.is_match(text)
}

/// Deserializes `value`, which is at `pointer` in its object. On failure, appends an error that names the field. The
/// message from serde is discarded, because it quotes the field's value.
pub fn deserialize_value<T: DeserializeOwned>(value: Value, pointer: &str, errors: &mut Vec<FieldError>) -> Option<T> {
    let error = match serde_path_to_error::deserialize(value) {
        Ok(deserialized) => return Some(deserialized),
        Err(error) => error,
    };

    let mut field_pointer = pointer.to_owned();
    for segment in error.path() {
        field_pointer.push('/');
        field_pointer.push_str(segment.to_string().trim_matches(['[', ']']));
    }

    let message = "has the wrong type (quote a string that YAML reads as a number or a boolean)";
    errors.push(FieldError::from_field(&field_pointer, message));
    None
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn build_schema() -> JSONSchemaProps {
        let branch = json!({"type": "string", "maxLength": 3, "pattern": "^[a-z]+$"});
        let properties = json!({
            "count": {"type": "integer", "minimum": 1.0, "maximum": 9.0},
            "branches": {"type": "array", "items": branch},
        });
        from_value(json!({"type": "object", "required": ["count"], "properties": properties})).unwrap()
    }

    fn list_error_messages(mut value: Value) -> Vec<String> {
        let mut errors = Vec::new();
        validate_value(&build_schema(), &mut value, "/spec", &mut errors);
        errors.into_iter().map(|error| error.message).collect()
    }

    #[test]
    fn integer_bounds_are_inclusive() {
        assert!(list_error_messages(json!({"count": 1})).is_empty());
        assert!(list_error_messages(json!({"count": 9})).is_empty());
        assert_eq!(list_error_messages(json!({"count": 0})), ["spec.count must be at least 1"]);
        assert_eq!(list_error_messages(json!({"count": 10})), ["spec.count must be at most 9"]);
    }

    #[test]
    fn wrong_type_is_reported() {
        assert_eq!(list_error_messages(json!({"count": "1"})), ["spec.count must be an integer"]);
    }

    #[test]
    fn null_field_counts_as_absent() {
        assert_eq!(list_error_messages(json!({"count": null, "branches": null})), ["spec.count is required"]);
    }

    #[test]
    fn invalid_list_items_are_reported_by_index() {
        let messages = list_error_messages(json!({"count": 1, "branches": ["a", "long", "B"]}));

        assert_eq!(
            messages,
            ["spec.branches.1 must have at most 3 character(s)", "spec.branches.2 must match ^[a-z]+$"]
        );
    }

    #[test]
    fn unknown_field_is_reported_with_suggestion() {
        let messages = list_error_messages(json!({"count": 1, "branchs": []}));

        assert_eq!(messages, ["spec.branchs is not a known field; did you mean branches?"]);
    }
}
