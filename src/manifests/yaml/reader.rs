//! Builds [`Node`]s from the YAML parser's events, and resolves aliases and merge keys.

use std::{
    collections::{BTreeMap, HashMap},
    slice,
};

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, options};

use super::{
    error::YamlError,
    node::{Content, Node},
    scalar::{format_key, resolve_scalar},
};
use crate::util::text::{escape, to_single_line};

/// The limit on the data to which all aliases of a file expand. A few nested aliases can describe gigabytes.
const MAX_ALIAS_BYTES: usize = 32 << 20;
/// Reading, converting and dropping a value all recurse.
const MAX_DEPTH: usize = 100;
const MERGE_KEY: &str = "<<";

/// Collects the documents of one file.
#[derive(Default)]
pub struct DocumentReader {
    documents: Vec<Node>,
    /// The number of line breaks in the streams that have been read.
    line_offset: u64,
    alias_bytes: usize,
}

impl DocumentReader {
    /// Reads `text`, which is the next part of the file.
    pub fn read_stream(&mut self, text: &str) -> Result<(), YamlError> {
        let parser = Parser::new_from_str_with_options(text, options! { emit_comments: false });
        let mut stream = StreamReader {
            text,
            parser,
            anchors: HashMap::new(),
            line_offset: self.line_offset,
            alias_bytes: self.alias_bytes,
        };
        self.documents.extend(stream.read_documents()?);

        self.alias_bytes = stream.alias_bytes;
        self.line_offset += text.matches('\n').count() as u64;
        Ok(())
    }

    pub fn into_documents(self) -> Node {
        Node::new(1, Content::Sequence(self.documents))
    }
}

struct LocatedEvent<'a> {
    event: Event<'a>,
    line: u64,
}

struct StreamReader<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    /// The anchored nodes of the current document, by the parser's anchor ID.
    anchors: HashMap<usize, Node>,
    line_offset: u64,
    alias_bytes: usize,
}

impl<'a> StreamReader<'a> {
    fn read_documents(&mut self) -> Result<Vec<Node>, YamlError> {
        let mut documents = Vec::new();
        loop {
            let LocatedEvent { event, line } = self.read_event()?;
            match event {
                Event::StreamEnd { .. } => return Ok(documents),
                Event::DocumentStart { explicit: false, .. } if !documents.is_empty() => {
                    return Err(build_error(
                        line,
                        "kubectl ignores a document that follows `...`; start it with `---`",
                    ));
                }
                Event::DocumentStart { .. } => {
                    self.anchors.clear();
                    let first_event = self.read_event()?;
                    documents.push(self.read_node(first_event, 0)?);
                }
                _ => {}
            }
        }
    }

    fn read_event(&mut self) -> Result<LocatedEvent<'a>, YamlError> {
        match self.parser.next_event().expect("reading stops at the end of the stream, or at its first error") {
            Ok((event, span)) => {
                let line = self.line_offset + span.start.line() as u64;
                let following_text = span.end.byte_offset().and_then(|offset| self.text.get(offset..));
                check_trailing_colon(&event, following_text.unwrap_or_default(), line)?;
                Ok(LocatedEvent { event, line })
            }
            Err(error) => {
                Err(build_error(self.line_offset + error.marker().line() as u64, to_single_line(&error.info())))
            }
        }
    }

    /// Reads the node that starts with `first_event`, and that is inside `depth` collections.
    fn read_node(&mut self, first_event: LocatedEvent<'a>, depth: usize) -> Result<Node, YamlError> {
        let LocatedEvent { event, line } = first_event;
        check_depth(depth, line)?;

        let content = match &event {
            Event::Alias { anchor_id, .. } => return self.resolve_alias(*anchor_id, line, depth),
            Event::Scalar { value, style, tag, .. } => {
                let value = resolve_scalar(value, *style, tag.as_deref()).map_err(|cause| build_error(line, cause))?;
                Content::Scalar(value)
            }
            Event::SequenceStart { .. } => Content::Sequence(self.read_items(depth + 1)?),
            Event::MappingStart { .. } => Content::Mapping(self.read_entries(depth + 1)?),
            _ => return Err(build_error(line, "expected a value")),
        };

        let node = Node::new(line, content);
        if let Some(anchor_id) = event.anchor_id() {
            self.anchors.insert(anchor_id, node.clone());
        }
        Ok(node)
    }

    fn resolve_alias(&mut self, anchor_id: usize, line: u64, depth: usize) -> Result<Node, YamlError> {
        let node =
            self.anchors.get(&anchor_id).ok_or_else(|| build_error(line, "an alias is inside its own anchor"))?;
        check_depth(depth + node.depth, line)?;

        self.alias_bytes += node.expanded_bytes;
        if self.alias_bytes > MAX_ALIAS_BYTES {
            return Err(build_error(line, format!("the aliases expand to more than {MAX_ALIAS_BYTES} bytes")));
        }
        Ok(Node { line, ..node.clone() })
    }

    fn read_items(&mut self, depth: usize) -> Result<Vec<Node>, YamlError> {
        let mut items = Vec::new();
        loop {
            let next = self.read_event()?;
            if matches!(next.event, Event::SequenceEnd { .. }) {
                return Ok(items);
            }
            items.push(self.read_node(next, depth)?);
        }
    }

    fn read_entries(&mut self, depth: usize) -> Result<BTreeMap<String, Node>, YamlError> {
        let mut entries = BTreeMap::new();
        // Only the keys that are written in this mapping can be duplicates. A merged key may be overridden.
        let mut lines_by_key = HashMap::new();
        loop {
            let key_event = self.read_event()?;
            if matches!(key_event.event, Event::MappingEnd { .. }) {
                return Ok(entries);
            }
            let line = key_event.line;
            let is_merge = is_merge_key(&key_event.event);

            let key =
                format_key(&self.read_node(key_event, depth)?.content).map_err(|cause| build_error(line, cause))?;
            let value_event = self.read_event()?;
            let value = Node { line, ..self.read_node(value_event, depth)? };

            if is_merge {
                merge_entries(&mut entries, &value)?;
            } else if let Some(first_line) = lines_by_key.insert(key.clone(), line) {
                let message = format!("the key `{}` is a duplicate of the key on line {first_line}", escape(key));
                return Err(build_error(line, to_single_line(&message)));
            } else {
                entries.insert(key, value);
            }
        }
    }
}

/// In `[a:]` and `{a:}`, kubectl reads the colon as part of the string, and YAML 1.2 reads `a` as a key.
fn check_trailing_colon(event: &Event, following_text: &str, line: u64) -> Result<(), YamlError> {
    let is_plain = matches!(event.scalar(), Some((text, ScalarStyle::Plain { .. })) if !text.is_empty());
    if is_plain && matches!(following_text.as_bytes(), [b':', b',' | b']' | b'}', ..]) {
        let message = "a colon before a comma or a bracket is ambiguous; add a space after it, or quote the string";
        return Err(build_error(line, message));
    }
    Ok(())
}

fn is_merge_key(event: &Event) -> bool {
    let Some((MERGE_KEY, style)) = event.scalar() else { return false };

    match event.tag() {
        Some(tag) => tag.suffix() == "merge",
        None => matches!(style, ScalarStyle::Plain { .. }),
    }
}

/// Copies the entries of `source`, a mapping or a list of mappings in which the first has precedence. In kubectl,
/// unlike in the YAML specification, they also replace the keys that precede the merge key.
fn merge_entries(entries: &mut BTreeMap<String, Node>, source: &Node) -> Result<(), YamlError> {
    let mappings = match &*source.content {
        Content::Sequence(items) => items,
        _ => slice::from_ref(source),
    };

    for mapping in mappings.iter().rev() {
        let Content::Mapping(merged_entries) = &*mapping.content else {
            return Err(build_error(source.line, "the value of `<<` must be a mapping or a list of mappings"));
        };
        entries.extend(merged_entries.clone());
    }
    Ok(())
}

fn check_depth(depth: usize, line: u64) -> Result<(), YamlError> {
    if depth > MAX_DEPTH {
        return Err(build_error(line, format!("the nesting depth exceeds the limit of {MAX_DEPTH}")));
    }
    Ok(())
}

fn build_error(line: u64, message: impl Into<String>) -> YamlError {
    YamlError { line, message: message.into() }
}
