//! Parses a YAML file, and searches it for the values of a key.

use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Options};

/// These limits bound the memory of a parsed file, including its expanded aliases.
const MAX_NODE_COUNT: usize = 200_000;
const MAX_SCALAR_BYTES: usize = 8 << 20;

/// Returns an array of the file's documents, or `None` if `content` is invalid or exceeds a limit.
pub fn parse_documents(content: &str) -> Option<Value> {
    let mut options = Options::default();
    options.with_snippet = false;
    options.emit_comments = false;
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options.alias_limits.max_total_replayed_events = MAX_NODE_COUNT;
    if let Some(budget) = &mut options.budget {
        budget.max_nodes = MAX_NODE_COUNT;
        budget.max_total_scalar_bytes = MAX_SCALAR_BYTES;
        budget.enforce_alias_anchor_ratio = false;
    }

    serde_saphyr::from_multiple_with_options(content, options).ok().map(Value::Array)
}

/// Returns all mappings in `root`, at any depth.
pub fn list_mappings(root: &Value) -> Vec<&Value> {
    let mut mappings = Vec::new();
    let mut stack = vec![root];
    while let Some(value) = stack.pop() {
        match value {
            Value::Array(items) => stack.extend(items.iter().rev()),
            Value::Object(fields) => {
                mappings.push(value);
                stack.extend(fields.values());
            }
            _ => {}
        }
    }
    mappings
}

/// Returns the values of `key` at any depth. A sequence is replaced by its items.
pub fn find_values<'a>(root: &'a Value, key: &str) -> Vec<&'a Value> {
    list_mappings(root).into_iter().filter_map(|mapping| mapping.get(key)).flat_map(list_items).collect()
}

/// Returns the strings among the results of [`find_values`].
pub fn find_strings<'a>(root: &'a Value, key: &str) -> Vec<&'a str> {
    find_values(root, key).into_iter().filter_map(Value::as_str).collect()
}

/// Returns the items of a sequence, with nested sequences flattened. Any other value is its own only item.
pub fn list_items(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().flat_map(list_items).collect(),
        _ => vec![value],
    }
}

/// Splits `content` at whitespace, quotes and the punctuation of YAML's flow style.
pub fn split_words(content: &str) -> impl Iterator<Item = &str> {
    content.split(|character: char| character.is_whitespace() || "\"',[]{}".contains(character))
}

pub fn has_yaml_extension(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, extension)| matches!(&*extension.to_ascii_lowercase(), "yml" | "yaml"))
}
