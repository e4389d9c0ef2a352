//! Parses a Secret's manifest.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde_json::Value;

use super::{diagnostic::FieldError, object::get_nonempty_str, schema};

const SECRET_FIELDS: [&str; 7] = ["apiVersion", "kind", "metadata", "type", "immutable", "data", "stringData"];

/// Returns the Secret without its metadata, and appends each problem to `errors`. As in the API server, `stringData` is
/// merged into `data` and takes precedence.
pub fn parse_secret(manifest: &Value, errors: &mut Vec<FieldError>) -> Secret {
    if let Some(fields) = manifest.as_object() {
        schema::check_unknown_fields(fields, SECRET_FIELDS.iter(), "", errors);
    }

    let mut data = BTreeMap::new();
    for (key, encoded_value) in parse_string_map(manifest, "data", errors) {
        match BASE64_STANDARD.decode(encoded_value.replace(['\r', '\n'], "")) {
            Ok(bytes) => {
                data.insert(key, ByteString(bytes));
            }
            Err(_) => {
                let message = "is not base64; use stringData for plain text";
                errors.push(FieldError::from_field(&format!("/data/{key}"), message));
            }
        }
    }
    for (key, value) in parse_string_map(manifest, "stringData", errors) {
        data.insert(key, ByteString(value.into()));
    }

    Secret { data: Some(data), type_: get_nonempty_str(manifest, "/type").map(Into::into), ..Secret::default() }
}

/// Parses the optional map in `field`. A null value in the map becomes an empty string.
fn parse_string_map(manifest: &Value, field: &str, errors: &mut Vec<FieldError>) -> BTreeMap<String, String> {
    let entries: Option<BTreeMap<String, Option<String>>> =
        schema::deserialize_value(manifest[field].clone(), &format!("/{field}"), errors).flatten();

    entries.into_iter().flatten().map(|(key, value)| (key, value.unwrap_or_default())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn string_data_overrides_data() {
        let manifest =
            json!({"data": {"username": "b2xk", "password": "dG9r\nZW4="}, "stringData": {"username": "new"}});

        let data = parse_secret(&manifest, &mut Vec::new()).data.unwrap();

        assert_eq!(data["username"].0, b"new");
        assert_eq!(data["password"].0, b"token");
    }

    #[test]
    fn invalid_base64_is_reported_without_its_value() {
        let mut errors = Vec::new();

        parse_secret(&json!({"data": {"password": "hunter2!"}}), &mut errors);

        assert_eq!(errors[0].pointer, "/data/password");
        assert!(!errors[0].message.contains("hunter2"));
    }
}
