//! Sanitizes the text that passes between a forge and a Run. Incoming text loses the content that a person cannot see
//! on the forge. Outgoing text is displayed as it was written, and cannot trigger slash commands.

mod html;
mod incoming;
mod invisible;
mod outgoing;

use pulldown_cmark::{Options, Parser};

pub use incoming::{sanitize_incoming, sanitize_incoming_line};
pub use invisible::strip_invisible_chars;
pub use outgoing::{
    MAX_OUTGOING_BYTES, MAX_OUTGOING_TITLE_BYTES, OutgoingText, sanitize_outgoing, sanitize_outgoing_title,
};

/// Creates a parser with the extensions that all forges have, and that change which text is code or is displayed.
fn create_parser(markdown: &str) -> Parser<'_> {
    Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_FOOTNOTES)
}

/// CommonMark also ends a line at a carriage return.
fn normalize_line_endings(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Removes the invisible characters of plain `text`, and replaces each sequence of whitespace with one space.
fn to_visible_line(text: &str) -> String {
    let visible_text = strip_invisible_chars(&normalize_line_endings(text));
    visible_text.split_whitespace().collect::<Vec<_>>().join(" ")
}
