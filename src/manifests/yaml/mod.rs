//! Reads YAML and JSON as kubectl does, and keeps the line of each value.
//!
//! kubectl implements a dialect of YAML 1.1, and serde-saphyr implements YAML 1.2. So this module takes only the
//! syntax from serde-saphyr's parser, and resolves scalars, aliases and merge keys itself.

mod error;
mod node;
mod reader;
mod scalar;
#[cfg(test)]
mod tests;

use serde::de::IgnoredAny;

use self::reader::DocumentReader;
pub use self::{error::YamlError, node::Node};

/// Returns a list of the documents in `text`, which is a YAML stream or a series of JSON objects.
pub fn parse_documents(text: &str) -> Result<Node, YamlError> {
    // kubectl reads each document separately, so each may start with a byte order mark.
    let text = text.replace("---\n\u{feff}", "---\n").replace("---\r\n\u{feff}", "---\r\n");

    let mut reader = DocumentReader::default();
    match split_json_objects(&text) {
        Some(objects) => objects.into_iter().try_for_each(|object| reader.read_stream(object))?,
        None => {
            reject_next_line_character(&text)?;
            reader.read_stream(&text).map_err(|error| add_no_break_space_hint(error, &text))?;
        }
    }
    Ok(reader.into_documents())
}

/// U+0085 is a line break only in YAML 1.1.
fn reject_next_line_character(text: &str) -> Result<(), YamlError> {
    let Some(line_index) = text.lines().position(|line| line.contains('\u{85}')) else { return Ok(()) };

    let message = "kubectl reads the character U+0085 as a line break; remove it".into();
    Err(YamlError { line: line_index as u64 + 1, message })
}

/// A no-break space is invisible, and the parser often fails only on the line after it.
fn add_no_break_space_hint(mut error: YamlError, text: &str) -> YamlError {
    let mut nearby_lines =
        text.lines().zip(1..).filter(|(_, number)| *number == error.line || number + 1 == error.line);
    if let Some((_, number)) = nearby_lines.find(|(line, _)| line.contains('\u{a0}')) {
        error.message += &format!("; line {number} has a no-break space (U+00A0), which is not a space in YAML");
    }
    error
}

/// Splits concatenated JSON objects, such as the output of `jq`, which have no YAML document separator between them.
/// Returns `None` if `text` is anything else.
fn split_json_objects(text: &str) -> Option<Vec<&str>> {
    if !text.trim_start().starts_with('{') {
        return None;
    }

    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut parts = Vec::new();
    let mut start = 0;
    while let Some(result) = values.next() {
        result.ok()?;
        parts.push(&text[start..values.byte_offset()]);
        start = values.byte_offset();
    }
    Some(parts)
}
