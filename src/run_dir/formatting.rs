//! Formats commits and untrusted text for the Markdown of the context file and the refresh report.

use crate::{git::Commit, util::text};

const MAX_CODE_SPAN_BYTES: usize = 600;

/// Escapes and truncates `untrusted_text`, and wraps it in a code span.
pub fn format_code_span(untrusted_text: impl AsRef<[u8]>) -> String {
    format_escaped_code_span(&text::escape(untrusted_text), MAX_CODE_SPAN_BYTES)
}

/// Truncates `escaped_text` to `max_bytes`, and wraps it in a code span. It must be a result of [`text::escape`].
pub fn format_escaped_code_span(escaped_text: &str, max_bytes: usize) -> String {
    format!("`{}`", text::truncate(escaped_text.into(), max_bytes))
}

pub fn format_short_commit(commit: Option<Commit>) -> String {
    commit.map_or("no commit".into(), |commit| commit.to_short_hex())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backtick_and_newline_cannot_end_code_span() {
        assert_eq!(format_code_span("a`\n# b"), r"`a\x60\n# b`");
    }

    #[test]
    fn long_text_is_truncated_inside_code_span() {
        assert_eq!(format_escaped_code_span("0123456789", 8), "`01234...`");
    }
}
