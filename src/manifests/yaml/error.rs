//! The error for a file that is not valid YAML or JSON.

/// `message` never quotes a value, which could be a token.
#[derive(Debug)]
pub struct YamlError {
    pub line: u64,
    pub message: String,
}
