//! Edits the JSON of a Run's manifest, whose pod template comes from the user and may have any shape.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

/// Returns `object[field]`, which is an object or null, and therefore safe to index by key.
pub fn get_mapping_mut<'a>(object: &'a mut Value, field: &str) -> Result<&'a mut Value> {
    let value = &mut object[field];
    ensure!(value.is_null() || value.is_object(), "the template's {field} must be a mapping");
    Ok(value)
}

/// Sets `object[field]`, unless `value` is `None`.
pub fn set_field(object: &mut Value, field: &str, value: Option<impl Into<Value>>) {
    if let Some(value) = value {
        object[field] = value.into();
    }
}

pub fn remove_field(object: &mut Value, field: &str) {
    if let Some(fields) = object.as_object_mut() {
        fields.remove(field);
    }
}

/// Appends `items` to the list `object[field]`. Creates the list only if there is an item.
pub fn append_items(object: &mut Value, field: &str, items: impl IntoIterator<Item = Value>) -> Result<()> {
    for item in items {
        match &mut object[field] {
            Value::Array(list) => list.push(item),
            absent @ Value::Null => *absent = json!([item]),
            _ => bail!("the template's {field} must be a list"),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn append_items_without_items_creates_no_list() {
        let mut object = json!({});
        append_items(&mut object, "env", []).unwrap();
        assert_eq!(object, json!({}));
    }

    #[test]
    fn append_items_rejects_field_that_is_not_list() {
        assert!(append_items(&mut json!({"env": "A=1"}), "env", [json!({})]).is_err());
    }

    #[test]
    fn get_mapping_mut_rejects_list() {
        assert!(get_mapping_mut(&mut json!({"resources": []}), "resources").is_err());
    }
}
