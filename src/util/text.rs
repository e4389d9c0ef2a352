//! Escapes, truncates and formats untrusted text, such as a file name or a remote's error message, for a terminal, a
//! status field or Markdown.

use std::{ffi::OsStr, fmt::Write};

use icu_properties::props::{EnumeratedProperty, GeneralCategory, GeneralCategoryGroup};
use k8s_openapi::jiff::Timestamp;

const ELLIPSIS: &str = "...";

/// Formats `name` as one unambiguous line. Backslashes, backticks, invalid UTF-8 and unprintable characters become
/// escape sequences, so the result cannot end a Markdown code span either.
pub fn escape(name: impl AsRef<[u8]>) -> String {
    let mut escaped = String::new();
    for chunk in name.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '`' => escaped.push_str("\\x60"),
                '\\' => escaped.push_str("\\\\"),
                _ if is_printable(character) => escaped.push(character),
                _ => escaped.extend(character.escape_default()),
            }
        }
        push_hex_escapes(&mut escaped, chunk.invalid());
    }
    escaped
}

/// Appends each byte to `output` in the form `\xff`.
pub fn push_hex_escapes(output: &mut String, bytes: &[u8]) {
    for byte in bytes {
        let _ = write!(output, "\\x{byte:02x}");
    }
}

/// Collapses each sequence of whitespace and unprintable characters in `message` to one space, and truncates the result
/// to 500 bytes.
pub fn to_single_line(message: &str) -> String {
    const MAX_LINE_BYTES: usize = 500;

    let printable: String =
        message.chars().map(|character| if is_printable(character) { character } else { ' ' }).collect();
    let words: Vec<&str> = printable.split_whitespace().collect();
    truncate(words.join(" "), MAX_LINE_BYTES)
}

/// Formats `path` as a single line, with escape sequences for unprintable characters and invalid UTF-8.
pub fn escape_path(path: impl AsRef<OsStr>) -> String {
    escape(path.as_ref().as_encoded_bytes())
}

/// Shortens `text` to at most `max_bytes`, including the `...` that marks a truncation.
pub fn truncate(mut text: String, max_bytes: usize) -> String {
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes - ELLIPSIS.len()));
        text.push_str(ELLIPSIS);
    }
    text
}

/// Lists the first `max_items` items and counts the others, as in "a, b, c and 4 more".
pub fn format_list<T: ToString>(items: impl IntoIterator<Item = T>, max_items: usize) -> String {
    let mut items = items.into_iter();
    let listed_items: Vec<String> = items.by_ref().take(max_items).map(|item| item.to_string()).collect();
    let list = listed_items.join(", ");

    match items.count() {
        0 => list,
        omitted_count => format!("{list} and {omitted_count} more"),
    }
}

/// Lists the first three paths, each escaped, truncated and in a Markdown code span.
pub fn format_paths(paths: &[impl AsRef<[u8]>]) -> String {
    const MAX_PATHS: usize = 3;
    const MAX_PATH_BYTES: usize = 80;

    let code_spans = paths.iter().map(|path| format!("`{}`", truncate(escape(path), MAX_PATH_BYTES)));
    format_list(code_spans, MAX_PATHS)
}

/// Escapes the unprintable characters in multi-line `text`, except newlines and tabs, so that a terminal does not
/// interpret them.
pub fn escape_for_terminal(text: &[u8]) -> String {
    let mut escaped = String::new();
    for character in String::from_utf8_lossy(text).chars() {
        if character == '\n' || character == '\t' || is_printable(character) {
            escaped.push(character);
        } else {
            escaped.extend(character.escape_default());
        }
    }
    escaped
}

/// Quotes `value` for a git config file. `value` must not contain a newline.
pub fn quote_config_value(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
}

fn is_printable(character: char) -> bool {
    const INVISIBLE_CATEGORIES: GeneralCategoryGroup =
        GeneralCategoryGroup::Other.union(GeneralCategoryGroup::Separator);

    character == ' ' || !INVISIBLE_CATEGORIES.contains(GeneralCategory::for_char(character))
}

/// Splits a line of a container log that was requested with timestamps. Returns `None` if `line` has no timestamp.
pub fn split_log_timestamp(line: &[u8]) -> Option<(Timestamp, &[u8])> {
    let space_index = line.iter().position(|byte| *byte == b' ')?;
    let timestamp = str::from_utf8(&line[..space_index]).ok()?.parse().ok()?;

    Some((timestamp, &line[space_index + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_replaces_control_chars_backticks_and_invalid_utf8() {
        assert_eq!(escape(b"a b\n\x1b`\\\xff"), r"a b\n\u{1b}\x60\\\xff");
    }

    #[test]
    fn escape_replaces_only_invisible_unicode_chars() {
        assert_eq!(escape("caf\u{e9} e\u{301} \u{202e}\u{2028}"), "caf\u{e9} e\u{301} \\u{202e}\\u{2028}");
        assert_eq!(escape("\u{7f}\u{9b}\u{a0}\u{200b}\u{e000}"), r"\u{7f}\u{9b}\u{a0}\u{200b}\u{e000}");
    }

    #[test]
    fn to_single_line_keeps_non_latin_text() {
        assert_eq!(to_single_line("हिन्दी 日本語"), "हिन्दी 日本語");
    }

    #[test]
    fn to_single_line_collapses_whitespace_and_control_chars() {
        assert_eq!(to_single_line(" a\r\n\x1b[0m\tb "), "a [0m b");
    }

    #[test]
    fn to_single_line_truncates_long_message() {
        assert!(to_single_line(&"\u{e9}".repeat(9000)).len() <= 500);
    }

    #[test]
    fn truncate_cuts_at_char_boundary() {
        assert_eq!(truncate("\u{e9}".repeat(4), 6), "\u{e9}...");
    }

    #[test]
    fn truncate_keeps_text_of_exactly_max_bytes() {
        assert_eq!(truncate("abcdef".into(), 6), "abcdef");
    }

    #[test]
    fn format_list_counts_omitted_items() {
        assert_eq!(format_list(1..=2, 2), "1, 2");
        assert_eq!(format_list(1..=5, 2), "1, 2 and 3 more");
    }

    #[test]
    fn escape_for_terminal_keeps_newlines_and_escapes_control_chars() {
        assert_eq!(escape_for_terminal(b"+\ta\x1b[2J\r\n-b\n"), "+\ta\\u{1b}[2J\\r\n-b\n");
    }

    #[test]
    fn quote_config_value_escapes_quotes_and_backslashes() {
        assert_eq!(quote_config_value(r#"a"b\c"#), r#""a\"b\\c""#);
    }

    #[test]
    fn split_log_timestamp_splits_at_first_space() {
        let (timestamp, message) = split_log_timestamp(b"1970-01-01T00:00:05Z a b").unwrap();

        assert_eq!(timestamp.as_second(), 5);
        assert_eq!(message, b"a b");
    }

    #[test]
    fn split_log_timestamp_rejects_line_without_timestamp() {
        assert_eq!(split_log_timestamp(b"a b"), None);
    }
}
