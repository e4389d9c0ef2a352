//! A JSON parser whose memory use does not depend on the fields that its caller does not need.
//!
//! A `serde_json::Value` takes up to 90 times the size of its text, so fields are dropped during parsing, not
//! afterwards.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

/// The maximum nesting depth. It is below the 128 levels at which `serde_json` fails, and far above that of any real
/// pod.
pub const MAX_DEPTH: usize = 100;

/// Selects the fields of a JSON object. The filter of an array applies to each element.
#[derive(Clone, Copy)]
pub enum FieldFilter {
    Keep,
    Drop,
    /// Applies the listed filters, and drops the other fields.
    Only(&'static [(&'static str, FieldFilter)]),
    /// Applies the listed filters, and keeps the other fields.
    Except(&'static [(&'static str, FieldFilter)]),
}

impl FieldFilter {
    fn get_field_filter(self, key: &str) -> Self {
        let (field_filters, default_filter) = match self {
            Self::Keep | Self::Drop => return self,
            Self::Only(field_filters) => (field_filters, Self::Drop),
            Self::Except(field_filters) => (field_filters, Self::Keep),
        };
        field_filters.iter().find(|(name, _)| *name == key).map_or(default_filter, |(_, filter)| *filter)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct JsonSize {
    /// The total length of the keys and strings.
    pub bytes: usize,
    /// The number of scalars, arrays and objects.
    pub value_count: usize,
}

impl JsonSize {
    pub fn from_value(value: &Value) -> Self {
        let mut size = Self::default();
        let mut pending = vec![value];
        while let Some(value) = pending.pop() {
            size.value_count += 1;
            match value {
                Value::String(text) => size.bytes += text.len(),
                Value::Array(items) => pending.extend(items),
                Value::Object(fields) => {
                    size.bytes += fields.keys().map(String::len).sum::<usize>();
                    pending.extend(fields.values());
                }
                Value::Null | Value::Bool(_) | Value::Number(_) => {}
            }
        }
        size
    }
}

/// A Kubernetes object as JSON, after a [`FieldFilter`].
#[derive(Default)]
pub struct FilteredJson {
    pub value: Value,
    /// The size of `spec` before filtering.
    pub spec_size: JsonSize,
    /// True if values nested deeper than [`MAX_DEPTH`] were dropped.
    pub is_too_deep: bool,
    /// True if values in `spec` were dropped because of `max_spec_values`.
    pub is_truncated: bool,
}

impl FilteredJson {
    /// Parses the fields that `filter` selects, keeping at most `max_spec_values` values within `spec`.
    pub fn parse<'de, D: Deserializer<'de>>(
        deserializer: D,
        filter: FieldFilter,
        max_spec_values: usize,
    ) -> Result<Self, D::Error> {
        let mut state = ParserState { output: Self::default(), remaining_spec_values: max_spec_values };
        let value = ValueParser { state: &mut state, filter, depth: 0, is_in_spec: false }.deserialize(deserializer)?;

        Ok(Self { value: value.unwrap_or_default(), ..state.output })
    }
}

struct ParserState {
    output: FilteredJson,
    remaining_spec_values: usize,
}

/// Parses one value. The output is `None` if the value is dropped.
struct ValueParser<'a> {
    state: &'a mut ParserState,
    filter: FieldFilter,
    depth: usize,
    is_in_spec: bool,
}

impl ValueParser<'_> {
    fn create_child(&mut self, filter: FieldFilter) -> ValueParser<'_> {
        ValueParser { state: self.state, filter, depth: self.depth + 1, is_in_spec: self.is_in_spec }
    }

    fn is_dropped(&self) -> bool {
        matches!(self.filter, FieldFilter::Drop)
    }

    fn count_spec_value(&mut self) {
        self.state.output.spec_size.value_count += 1;
        if self.is_dropped() {
            return;
        }

        if let Some(remaining) = self.state.remaining_spec_values.checked_sub(1) {
            self.state.remaining_spec_values = remaining;
        } else {
            self.state.output.is_truncated = true;
            self.filter = FieldFilter::Drop;
        }
    }

    fn count_text(&mut self, text: &str) {
        if self.is_in_spec {
            self.state.output.spec_size.bytes += text.len();
        }
    }

    fn into_output(self, value: impl Into<Value>) -> Option<Value> {
        if self.is_dropped() { None } else { Some(value.into()) }
    }
}

impl<'de> DeserializeSeed<'de> for ValueParser<'_> {
    type Value = Option<Value>;

    fn deserialize<D: Deserializer<'de>>(mut self, deserializer: D) -> Result<Option<Value>, D::Error> {
        // `IgnoredAny` skips a value without recursion. A dropped value in `spec` is traversed, to measure it.
        if self.is_dropped() && !self.is_in_spec {
            return IgnoredAny::deserialize(deserializer).map(|_| None);
        }
        if self.depth >= MAX_DEPTH {
            self.state.output.is_too_deep = true;
            return IgnoredAny::deserialize(deserializer).map(|_| None);
        }

        if self.is_in_spec {
            self.count_spec_value();
        }
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),+) => {
        $(fn $method<E>(self, value: $type) -> Result<Option<Value>, E> {
            Ok(self.into_output(value))
        })+
    };
}

impl<'de> Visitor<'de> for ValueParser<'_> {
    type Value = Option<Value>;

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Option<Value>, E> {
        Ok(self.into_output(Value::Null))
    }

    fn visit_str<E>(mut self, text: &str) -> Result<Option<Value>, E> {
        self.count_text(text);
        Ok(self.into_output(text))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut input: A) -> Result<Option<Value>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = input.next_element_seed(self.create_child(self.filter))? {
            items.extend(item);
        }
        Ok(self.into_output(items))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut input: A) -> Result<Option<Value>, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = input.next_key::<String>()? {
            self.count_text(&key);

            let is_spec = self.depth == 0 && key == "spec";
            let mut child = self.create_child(self.filter.get_field_filter(&key));
            child.is_in_spec |= is_spec;

            if let Some(value) = input.next_value_seed(child)? {
                fields.insert(key, value);
            }
        }
        Ok(self.into_output(fields))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{FieldFilter::*, *};

    fn create_object() -> Value {
        json!({"kind": "K", "spec": {"list": [{"name": "a", "env": [1, null]}, {"name": "bc"}], "flag": true}})
    }

    #[test]
    fn filter_applies_to_each_array_element() {
        let filter = Except(&[("spec", Only(&[("list", Only(&[("name", Keep)]))]))]);
        let parsed = FilteredJson::parse(&create_object(), filter, usize::MAX).unwrap();

        assert_eq!(parsed.value, json!({"kind": "K", "spec": {"list": [{"name": "a"}, {"name": "bc"}]}}));
    }

    #[test]
    fn spec_size_includes_dropped_fields() {
        let object = create_object();
        for filter in [Keep, Only(&[]), Only(&[("spec", Only(&[("flag", Keep)]))])] {
            let parsed = FilteredJson::parse(&object, filter, usize::MAX).unwrap();
            assert_eq!(parsed.spec_size, JsonSize::from_value(&object["spec"]));
        }
    }

    #[test]
    fn spec_is_truncated_at_max_spec_values() {
        let parsed = FilteredJson::parse(&json!({"spec": vec![0; 1000], "status": 1}), Keep, 10).unwrap();

        assert!(parsed.is_truncated);
        assert_eq!(parsed.value, json!({"spec": vec![0; 9], "status": 1}));
    }
}
