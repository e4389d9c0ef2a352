//! A parsed YAML value with its line. An alias shares the content of its anchor.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

#[derive(Clone)]
pub struct Node {
    /// For the value of a mapping's entry, the line of its key.
    pub line: u64,
    pub content: Arc<Content>,
    /// The approximate memory use of [`Self::to_value`], which expands aliases.
    pub expanded_bytes: usize,
    /// The number of nested collections, including those in aliases.
    pub depth: usize,
}

pub enum Content {
    Scalar(Value),
    Sequence(Vec<Node>),
    Mapping(BTreeMap<String, Node>),
}

impl Node {
    pub fn new(line: u64, content: Content) -> Self {
        let mut expanded_bytes = size_of::<Value>();
        let mut depth = 0;
        let mut add_child = |key: &str, child: &Self| {
            expanded_bytes += key.len() + child.expanded_bytes;
            depth = depth.max(child.depth + 1);
        };

        match &content {
            Content::Scalar(value) => expanded_bytes += value.as_str().map_or(0, str::len),
            Content::Sequence(items) => items.iter().for_each(|item| add_child("", item)),
            Content::Mapping(entries) => entries.iter().for_each(|(key, value)| add_child(key, value)),
        }
        Self { line, content: Arc::new(content), expanded_bytes, depth }
    }

    pub fn to_value(&self) -> Value {
        match &*self.content {
            Content::Scalar(value) => value.clone(),
            Content::Sequence(items) => items.iter().map(Self::to_value).collect(),
            Content::Mapping(entries) => entries.iter().map(|(key, value)| (key.clone(), value.to_value())).collect(),
        }
    }

    /// Returns the line of the value at the JSON `pointer`. If that value does not exist, returns the line of its
    /// nearest ancestor.
    pub fn find_line(&self, pointer: &str) -> u64 {
        let mut current = self;
        for segment in pointer.split('/').filter(|segment| !segment.is_empty()) {
            let Some(child) = current.get_child(segment) else { break };
            current = child;
        }
        current.line
    }

    fn get_child(&self, key_or_index: &str) -> Option<&Self> {
        match &*self.content {
            Content::Scalar(_) => None,
            Content::Sequence(items) => items.get(key_or_index.parse::<usize>().ok()?),
            Content::Mapping(entries) => entries.get(key_or_index),
        }
    }
}
