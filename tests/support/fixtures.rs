//! Locates the golden files in `tests/fixtures`, and checks that a format is backward compatible with them.

use std::path::{Path, PathBuf};

use serde_json::Value;

pub fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// Asserts that `new` has every value of `old` at the same path. An object may gain fields, but an array must keep its
/// length.
#[track_caller]
pub fn assert_only_adds_fields(old: &Value, new: &Value) {
    if let Some(path) = find_changed_path(old, new) {
        panic!("the value at `{path}` has changed\nold: {old}\nnew: {new}");
    }
}

/// Returns the path, such as `/items/0/name`, of the first value of `old` that differs in `new`.
fn find_changed_path(old: &Value, new: &Value) -> Option<String> {
    match (old, new) {
        (Value::Object(old_fields), Value::Object(_)) => old_fields.iter().find_map(|(key, old_field)| {
            let nested_path = find_changed_path(old_field, &new[key])?;
            Some(format!("/{key}{nested_path}"))
        }),
        (Value::Array(old_items), Value::Array(new_items)) if old_items.len() == new_items.len() => {
            old_items.iter().enumerate().find_map(|(index, old_item)| {
                let nested_path = find_changed_path(old_item, &new_items[index])?;
                Some(format!("/{index}{nested_path}"))
            })
        }
        _ if old == new => None,
        _ => Some(String::new()),
    }
}
