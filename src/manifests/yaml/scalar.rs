//! Converts a YAML scalar to the JSON value that kubectl sends for it.

use std::ops::Range;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use serde_saphyr::granit_parser::{ScalarStyle, Tag};

use super::node::Content;

const STANDARD_TAG_PREFIX: &str = "tag:yaml.org,2002:";
/// The magnitudes at which kubectl formats a floating-point key without an exponent.
const DECIMAL_KEY_RANGE: Range<f32> = 1e-4..1e6;

pub fn resolve_scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, &'static str> {
    let Some(tag) = tag else {
        return if matches!(style, ScalarStyle::Plain { .. }) { resolve_plain_scalar(text) } else { Ok(text.into()) };
    };

    let has_tagged_type: fn(&Value) -> bool = match tag.suffix_in_namespace(STANDARD_TAG_PREFIX).as_deref() {
        Some("null") => Value::is_null,
        Some("bool") => Value::is_boolean,
        Some("int") => |value| value.is_i64() || value.is_u64(),
        Some("float") => Value::is_number,
        Some("binary") => return decode_binary(text),
        Some("timestamp") => return Err("the tag !!timestamp is not supported; write the time as a string"),
        _ => return Ok(text.into()),
    };

    let value = resolve_plain_scalar(text)?;
    if has_tagged_type(&value) { Ok(value) } else { Err("the value does not have the type that its tag names") }
}

/// Dates and base 60 numbers such as `1:30` are strings in kubectl, although YAML 1.1 defines types for them.
fn resolve_plain_scalar(text: &str) -> Result<Value, &'static str> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Ok(Value::Null),
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "y" | "Y" | "on" | "On" | "ON" => Ok(true.into()),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "n" | "N" | "off" | "Off" | "OFF" => Ok(false.into()),
        _ if is_non_finite_number(text) => Err("JSON has no infinity or NaN; quote the value if it is a string"),
        _ => Ok(parse_number(text).unwrap_or_else(|| text.into())),
    }
}

fn is_non_finite_number(text: &str) -> bool {
    matches!(text, ".nan" | ".NaN" | ".NAN") || matches!(text.trim_prefix(['+', '-']), ".inf" | ".Inf" | ".INF")
}

fn parse_number(text: &str) -> Option<Value> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || matches!(first, '+' | '-' | '.')) {
        return None;
    }
    // Underscores may be anywhere, except that after a leading point each must be between two digits.
    if text.starts_with('.') && !has_only_digits_around_underscores(text) {
        return None;
    }

    let digits = text.replace('_', "");
    parse_integer(&digits).or_else(|| parse_float(&digits))
}

fn has_only_digits_around_underscores(text: &str) -> bool {
    let is_digit = |character: char| character.is_ascii_digit();

    text.match_indices('_')
        .all(|(index, _)| text[..index].ends_with(is_digit) && text[index + 1..].starts_with(is_digit))
}

/// Parses an integer of 64 bits. A leading `0` makes it octal.
fn parse_integer(text: &str) -> Option<Value> {
    let unsigned = text.trim_prefix(['+', '-']);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }

    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    if text.starts_with('-') { 0_i64.checked_sub_unsigned(magnitude).map(Value::from) } else { Some(magnitude.into()) }
}

/// A whole number such as `1.0` or `1e3` becomes an integer, because kubectl sends it without a fraction.
fn parse_float(text: &str) -> Option<Value> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite())?;

    // The shortest decimal form is what kubectl sends. Beyond 2^53 it differs from the exact value.
    Some(number.to_string().parse::<i64>().map_or(number.into(), Value::from))
}

fn decode_binary(text: &str) -> Result<Value, &'static str> {
    let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).or(Err("a !!binary value must be base64"))?;

    String::from_utf8(bytes).map(Value::from).or(Err("a !!binary value must be UTF-8, because JSON has only text"))
}

/// Converts a mapping's key to a string. A key is resolved like a value first, so `on` becomes `true`.
pub fn format_key(key: &Content) -> Result<String, &'static str> {
    match key {
        Content::Scalar(Value::String(text)) => Ok(text.clone()),
        Content::Scalar(Value::Null) => Err("a key must not be null; quote the key if it is a string"),
        Content::Scalar(Value::Number(number)) if number.is_f64() => {
            let number = number.as_f64().unwrap_or_default() as f32;
            if !DECIMAL_KEY_RANGE.contains(&number.abs()) {
                return Err("the key is a floating-point number; quote it");
            }
            Ok(number.to_string())
        }
        Content::Scalar(value) => Ok(value.to_string()),
        Content::Sequence(_) | Content::Mapping(_) => {
            Err("a key must not be a list or a mapping; if the file is a template, render it first")
        }
    }
}
