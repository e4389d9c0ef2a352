//! Splits the JSON text of a Kubernetes list into its items as it arrives, so that only one item is in memory at a
//! time.

/// Tracks only nesting depth and string boundaries. The caller's JSON parser validates the items and the envelope.
#[derive(Default)]
pub struct ListSplitter {
    /// The list's text without its items.
    envelope: Vec<u8>,
    current_item: Vec<u8>,
    depth: usize,
    is_in_items: bool,
    is_in_string: bool,
    is_escaped: bool,
}

/// The depth inside `items`, which is the only array among a list's fields.
const ITEMS_DEPTH: usize = 2;

impl ListSplitter {
    /// Calls `on_item` with the text of each item that `chunk` completes.
    pub fn push_chunk<E>(&mut self, chunk: &[u8], mut on_item: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        for &byte in chunk {
            let previous_depth = self.depth;
            self.update_lexer_state(byte);

            if self.is_in_items && previous_depth.max(self.depth) > ITEMS_DEPTH {
                self.current_item.push(byte);
                if self.depth == ITEMS_DEPTH {
                    on_item(&self.current_item)?;
                    self.current_item.clear();
                }
            } else if !self.is_in_items || self.depth < ITEMS_DEPTH {
                self.envelope.push(byte);
                self.is_in_items = byte == b'[' && !self.is_in_string && self.depth == ITEMS_DEPTH;
            }
        }
        Ok(())
    }

    /// Returns the list's text with an empty `items`. The text is not valid JSON if the input was incomplete.
    pub fn into_envelope(self) -> Vec<u8> {
        self.envelope
    }

    fn update_lexer_state(&mut self, byte: u8) {
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'\\' if self.is_in_string => self.is_escaped = true,
            b'"' => self.is_in_string = !self.is_in_string,
            _ if self.is_in_string => {}
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_slice, json};

    use super::*;

    fn create_list() -> Value {
        let items = json!([{"a": "}]\"\\", "b": [{}, [1]]}, {}, {"items": ["{"]}]);
        json!({"apiVersion": "[", "items": items, "metadata": {"continue": "[x", "nested": {"list": [1]}}})
    }

    #[test]
    fn items_and_envelope_are_independent_of_chunk_size() {
        let list = create_list();
        for text in [format!("{list}"), format!("{list:#}")] {
            for chunk_size in 1..=text.len() {
                let mut splitter = ListSplitter::default();
                let mut items = Vec::<Value>::new();
                for chunk in text.as_bytes().chunks(chunk_size) {
                    splitter.push_chunk(chunk, |item| from_slice(item).map(|item| items.push(item))).unwrap();
                }

                let mut envelope: Value = from_slice(&splitter.into_envelope()).unwrap();
                assert_eq!(std::mem::replace(&mut envelope["items"], items.into()), json!([]));
                assert_eq!(envelope, list);
            }
        }
    }

    #[test]
    fn envelope_of_truncated_list_is_invalid() {
        let text = create_list().to_string();
        for length in 0..text.len() {
            let mut splitter = ListSplitter::default();
            splitter.push_chunk(&text.as_bytes()[..length], |_| Ok::<_, ()>(())).unwrap();
            assert!(from_slice::<Value>(&splitter.into_envelope()).is_err(), "{length}");
        }
    }
}
