//! Converts ref names, which are arbitrary bytes, to and from the UTF-8 text that a status can store.
//!
//! A byte that is not valid UTF-8 is written as `\xff`. This is unambiguous, because git forbids backslashes in ref
//! names.

use crate::util::text::push_hex_escapes;

const ESCAPE_PREFIX: &str = "\\x";

pub fn to_text(name: &[u8]) -> String {
    let mut text = String::new();
    for chunk in name.utf8_chunks() {
        text.push_str(chunk.valid());
        push_hex_escapes(&mut text, chunk.invalid());
    }
    text
}

/// Reverses [`to_text`]. A malformed escape sequence is copied unchanged.
pub fn to_bytes(text: &str) -> Vec<u8> {
    let mut segments = text.split(ESCAPE_PREFIX);
    let mut name = segments.next().unwrap_or_default().as_bytes().to_vec();

    for segment in segments {
        if let Some((hex, remainder)) = segment.split_at_checked(2)
            && let Ok(byte) = u8::from_str_radix(hex, 16)
        {
            name.push(byte);
            name.extend_from_slice(remainder.as_bytes());
        } else {
            name.extend_from_slice(ESCAPE_PREFIX.as_bytes());
            name.extend_from_slice(segment.as_bytes());
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ref_name_round_trips_through_text() {
        for name in [&b"main"[..], "caf\u{e9}".as_bytes(), b"caf\xe9/\xff\xfex41"] {
            assert_eq!(to_bytes(&to_text(name)), name);
        }
    }

    #[test]
    fn to_text_escapes_invalid_utf8() {
        assert_eq!(to_text(b"caf\xe9"), r"caf\xe9");
    }

    #[test]
    fn to_bytes_keeps_malformed_escape() {
        assert_eq!(to_bytes(r"a\xzz\x"), br"a\xzz\x");
    }
}
