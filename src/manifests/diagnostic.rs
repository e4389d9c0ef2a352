//! The validation errors of manifests, located by a JSON pointer or by a file and line.

use std::fmt;

use serde::Serialize;

use crate::util::text::escape;

/// An error at a line of a manifest file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, thiserror::Error)]
#[error("{file}:{line}: {message}")]
pub struct Diagnostic {
    pub file: String,
    pub line: u64,
    pub message: String,
}

/// An error in one field of an object. `message` must not include a value that could be a token.
#[derive(Debug)]
pub struct FieldError {
    /// A JSON pointer to the field, relative to the object.
    pub pointer: String,
    pub message: String,
}

impl FieldError {
    pub fn new(pointer: impl Into<String>, message: impl Into<String>) -> Self {
        Self { pointer: pointer.into(), message: message.into() }
    }

    /// Creates an error whose message starts with the field's path, as in "spec.url is required".
    pub fn from_field(pointer: &str, message: impl fmt::Display) -> Self {
        Self::new(pointer, format!("{} {message}", escape(to_field_path(pointer))))
    }

    /// Prefixes the message with the object's `kind` and `name`. `name` is empty for an object that has none.
    pub fn with_object_name(self, kind: impl fmt::Display, name: &str) -> Self {
        let subject = format!("{kind} {}", escape(name));

        Self { message: format!("{}: {}", subject.trim_end(), self.message), ..self }
    }
}

/// Converts a JSON pointer such as `/spec/url` to a field path such as `spec.url`.
pub fn to_field_path(pointer: &str) -> String {
    pointer.trim_start_matches('/').replace('/', ".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn message_starts_with_object_name_and_field_path() {
        let error = FieldError::from_field("/spec/url", "is required").with_object_name("Repo", "app");

        assert_eq!(error.message, "Repo app: spec.url is required");
    }

    #[test]
    fn message_omits_empty_object_name() {
        assert_eq!(FieldError::new("", "text").with_object_name("Run", "").message, "Run: text");
    }
}
