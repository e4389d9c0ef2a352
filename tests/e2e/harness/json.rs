//! Helpers for Kubernetes objects that are represented as JSON values.

use serde_json::Value;

/// Merges `patch` into `base`, key by key. A null removes a key, and any other non-object value replaces the old value.
pub fn merge_json(base: &mut Value, patch: Value) {
    match (base, patch) {
        (Value::Object(base), Value::Object(patch)) => {
            for (key, value) in patch {
                if value.is_null() {
                    base.remove(&key);
                } else {
                    merge_json(base.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (base, patch) => *base = patch,
    }
}

/// Returns `value` as a string, and panics if `value` has another type.
#[track_caller]
pub fn expect_str(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

/// Returns the items of the array `value`, or an empty slice if `value` is not an array.
pub fn get_array_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns `metadata.name` of `object`.
#[track_caller]
pub fn get_name(object: &Value) -> &str {
    expect_str(&object["metadata"]["name"])
}

/// Returns the status condition of `object` that has the type `condition_type`, or null.
pub fn get_condition<'a>(object: &'a Value, condition_type: &str) -> &'a Value {
    get_array_items(&object["status"]["conditions"])
        .iter()
        .find(|condition| condition["type"] == condition_type)
        .unwrap_or(&Value::Null)
}
