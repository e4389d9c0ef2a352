//! Edits a pod template as JSON, so that fields which this build does not know are preserved.

use serde::Serialize;
use serde_json::{Value, json};

/// The fields of a pod spec that list containers.
pub const CONTAINER_LIST_FIELDS: [&str; 2] = ["containers", "initContainers"];

/// Iterates over the containers and init containers of `template`. Entries that are not JSON objects are skipped.
pub fn iter_containers_mut(template: &mut Value) -> impl Iterator<Item = &mut Value> {
    let spec_fields = template.get_mut("spec").and_then(Value::as_object_mut).into_iter().flatten();
    spec_fields
        .filter(|(field, _)| CONTAINER_LIST_FIELDS.contains(&field.as_str()))
        .filter_map(|(_, containers)| containers.as_array_mut())
        .flatten()
        .filter(|container| container.is_object())
}

/// Sets the environment `variables` of `container`, and removes existing entries with the same names.
///
/// The variables are prepended, because a `$(NAME)` reference in the user's values can only refer to an earlier entry.
pub fn prepend_env_vars(container: &mut Value, variables: &[(&str, impl Serialize)]) {
    let mut env: Vec<Value> = variables.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    for existing in container["env"].as_array().into_iter().flatten() {
        if variables.iter().all(|(name, _)| existing["name"] != *name) {
            env.push(existing.clone());
        }
    }
    container["env"] = Value::Array(env);
}

/// Prepends `items` to the array `list`. A `list` that is not an array is treated as empty.
pub fn prepend_items(list: &mut Value, items: impl IntoIterator<Item = Value>) {
    let existing_items = list.as_array().cloned().unwrap_or_default();
    *list = items.into_iter().chain(existing_items).collect();
}

/// Returns the field at `path`, and creates any missing parent objects.
///
/// Returns `None` if a parent exists and is not an object. The API server rejects such a template.
pub fn get_or_create_field<'a>(root: &'a mut Value, path: &[&str]) -> Option<&'a mut Value> {
    let mut field = root;
    for key in path {
        if !field.is_object() && !field.is_null() {
            return None;
        }
        field = &mut field[*key];
    }
    Some(field)
}

/// Sets the field at `path` to `default` if the field is missing or null.
pub fn set_default(root: &mut Value, path: &[&str], default: Value) {
    if let Some(field) = get_or_create_field(root, path)
        && field.is_null()
    {
        *field = default;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn iter_containers_mut_yields_only_objects_of_container_lists() {
        let mut template = json!({"spec": {
            "containers": [{"name": "main"}, "invalid"],
            "initContainers": [{"name": "prepare"}],
            "volumes": [{"name": "data"}],
        }});

        let names: Vec<Value> = iter_containers_mut(&mut template).map(|container| container["name"].take()).collect();
        assert_eq!(names, ["main", "prepare"]);
    }

    #[test]
    fn prepend_env_vars_replaces_entry_with_same_name() {
        let mut container = json!({"env": [{"name": "USER", "value": "$(A)"}, {"name": "A", "value": "old"}]});

        prepend_env_vars(&mut container, &[("A", "new")]);
        assert_eq!(container["env"], json!([{"name": "A", "value": "new"}, {"name": "USER", "value": "$(A)"}]));
    }

    #[test]
    fn set_default_creates_missing_parents() {
        let mut root = json!({});
        set_default(&mut root, &["a", "b"], json!(1));
        assert_eq!(root, json!({"a": {"b": 1}}));
    }

    #[test]
    fn set_default_keeps_existing_value() {
        let mut root = json!({"a": false});
        set_default(&mut root, &["a"], json!(true));
        assert_eq!(root, json!({"a": false}));
    }

    #[test]
    fn set_default_ignores_path_through_non_object() {
        let mut root = json!({"a": "text"});
        set_default(&mut root, &["a", "b"], json!(1));
        assert_eq!(root, json!({"a": "text"}));
    }
}
