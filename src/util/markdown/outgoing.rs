//! Prepares a Run's text for a forge. No line of the result starts with a slash command, such as `/merge`, and the
//! changes that ensure this do not affect how the forge displays the text.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Tag};

use super::{create_parser, normalize_line_endings, strip_invisible_chars, to_visible_line};
use crate::util::text;

/// Below GitHub's limit of 65,536 characters, with room for the idempotency marker and for the added characters.
pub const MAX_OUTGOING_BYTES: usize = 40_000;
pub const MAX_OUTGOING_TITLE_BYTES: usize = 240;

pub struct OutgoingText {
    pub text: String,
    pub is_truncated: bool,
}

/// Sanitizes a description or a comment. If `markdown` is truncated, the result ends with a notice.
pub fn sanitize_outgoing(markdown: &str) -> OutgoingText {
    let is_truncated = markdown.len() > MAX_OUTGOING_BYTES;
    let markdown = &markdown[..markdown.floor_char_boundary(MAX_OUTGOING_BYTES)];

    // Disable commands last, because removing characters can move a slash to the start of a line.
    let markdown = close_last_fence(strip_invisible_chars(&normalize_line_endings(markdown)));
    let mut text = disable_commands(&markdown);
    if is_truncated {
        text.push_str(&format!("\n\n_Truncated to {MAX_OUTGOING_BYTES} bytes._"));
    }

    OutgoingText { text, is_truncated }
}

/// Sanitizes the title of a pull request. A title is plain text, in which no forge runs commands.
pub fn sanitize_outgoing_title(title: &str) -> OutgoingText {
    let line = to_visible_line(title);
    let is_truncated = line.len() > MAX_OUTGOING_TITLE_BYTES;

    OutgoingText { text: text::truncate(line, MAX_OUTGOING_TITLE_BYTES), is_truncated }
}

/// Ends a code block that `markdown` leaves open, which would otherwise include any text that is appended.
fn close_last_fence(markdown: String) -> String {
    let extended = format!("{markdown}\n\ntext");
    let open_block = create_parser(&extended).into_offset_iter().find(|(event, range)| {
        matches!(event, Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_)))) && range.end == extended.len()
    });
    let Some((_, block_range)) = open_block else { return markdown };

    let block = extended[block_range].trim_start();
    let fence_character = if block.starts_with('`') { '`' } else { '~' };
    let fence_length = block.len() - block.trim_start_matches(fence_character).len();
    format!("{}\n{}", markdown.trim_suffix("\n"), &block[..fence_length])
}

/// The syntax that surrounds a command. It determines which escape is invisible.
#[derive(Clone, Copy, PartialEq)]
enum Syntax {
    Prose,
    Html,
    /// A code span, or a code block that is indented or nested. The forge removes one more leading space.
    Code,
    /// A code block whose fence starts its line. The forge removes a leading space only if the fence has one too.
    UnindentedCodeBlock,
}

struct Region {
    range: Range<usize>,
    syntax: Syntax,
}

fn disable_commands(markdown: &str) -> String {
    let mut output = String::new();
    let mut offset = 0;

    for Region { range, syntax } in find_non_prose_regions(markdown) {
        append_region(&mut output, &markdown[offset..range.start], Syntax::Prose);
        offset = range.end;
        append_region(&mut output, &markdown[range], syntax);
    }
    append_region(&mut output, &markdown[offset..], Syntax::Prose);

    output
}

/// Returns the code and the HTML in `markdown`, in order.
fn find_non_prose_regions(markdown: &str) -> Vec<Region> {
    let is_unindented_fence = |offset: usize| {
        let is_line_start = offset == 0 || markdown[..offset].ends_with('\n');
        is_line_start && markdown[offset..].starts_with(['`', '~'])
    };

    let mut regions = Vec::new();
    for (event, range) in create_parser(markdown).into_offset_iter() {
        let syntax = match event {
            Event::Start(Tag::CodeBlock(_)) if is_unindented_fence(range.start) => Syntax::UnindentedCodeBlock,
            Event::Start(Tag::CodeBlock(_)) | Event::Code(_) => Syntax::Code,
            Event::Start(Tag::HtmlBlock) => Syntax::Html,
            _ => continue,
        };
        regions.push(Region { range, syntax });
    }
    regions
}

/// Appends `region` to `output`, with its commands disabled. Bots also run the commands in code blocks, so those lines
/// are indented.
fn append_region(output: &mut String, region: &str, syntax: Syntax) {
    if syntax == Syntax::UnindentedCodeBlock {
        append_unindented_code_block(output, region);
        return;
    }

    for (index, line) in region.split_inclusive('\n').enumerate() {
        let content = line.trim_start();
        let is_line_start = index > 0 || output.is_empty() || output.ends_with('\n');
        if !is_line_start || !is_command(content) {
            output.push_str(line);
            continue;
        }

        let indent = &line[..line.len() - content.len()];
        let replacement = match syntax {
            Syntax::Prose => "\\/",
            Syntax::Html => "&#47;",
            _ if indent.is_empty() => " /",
            _ => "/",
        };
        output.extend([indent, replacement, &content[1..]]);
    }
}

fn append_unindented_code_block(output: &mut String, block: &str) {
    match block.rsplit_once('\n') {
        Some((opening_fence_and_code, closing_fence)) if block.lines().any(is_command) => {
            output.extend([" ", &opening_fence_and_code.replace('\n', "\n "), "\n", closing_fence]);
        }
        _ => output.push_str(block),
    }
}

/// Returns true if `line` starts with a slash and a word. A path such as `/usr/bin` is not a command.
fn is_command(line: &str) -> bool {
    let Some(name_and_arguments) = line.strip_prefix('/') else { return false };
    let is_name_character = |character: char| character.is_alphanumeric() || matches!(character, '-' | '_');

    name_and_arguments.starts_with(char::is_alphabetic)
        && !name_and_arguments.trim_start_matches(is_name_character).starts_with('/')
}

#[cfg(test)]
mod tests {
    use pulldown_cmark::TextMergeStream;
    use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;

    fn generate_texts(tokens: &[&str]) -> Vec<String> {
        let mut rng = StdRng::seed_from_u64(1);
        (0..5000).map(|_| (0..10).map(|_| *tokens.choose(&mut rng).unwrap()).collect()).collect()
    }

    #[test]
    fn command_in_prose_is_escaped() {
        assert_eq!(sanitize_outgoing("Fixes #1\n/approve\n and/or").text, "Fixes #1\n\\/approve\n and/or");
    }

    #[test]
    fn text_without_command_is_unchanged() {
        let markdown = "/etc/hosts has `a`/b\n\n```c\n// once\n/* twice */\n/usr/bin/env python3\n```\n\n    /tmp";
        assert_eq!(sanitize_outgoing(markdown).text, markdown);
    }

    #[test]
    fn code_block_with_command_is_indented() {
        assert_eq!(sanitize_outgoing("```\n/merge\nnow\n```").text, " ```\n /merge\n now\n```");
    }

    #[test]
    fn command_in_html_becomes_character_reference() {
        assert_eq!(sanitize_outgoing("<pre>\n/merge\n</pre>").text, "<pre>\n&#47;merge\n</pre>");
    }

    #[test]
    fn truncated_code_block_is_closed_before_notice() {
        let outgoing = sanitize_outgoing(&format!("````\n{}", "é".repeat(MAX_OUTGOING_BYTES)));

        assert!(outgoing.is_truncated);
        assert!(outgoing.text.ends_with("é\n````\n\n_Truncated to 40000 bytes._"));
    }

    #[test]
    fn title_is_one_line_without_escapes() {
        assert_eq!(sanitize_outgoing_title("/health\r\nfails").text, "/health fails");
    }

    #[test]
    fn no_line_of_random_text_starts_with_command() {
        let tokens = [
            "/", "merge", "/merge", "\n", "\n", "\r", " ", "\t", "\u{200b}", "\u{2028}", "\x1b[0m", "\0", "\\", "`",
            "```", "~~~", "> ", "- ", "<div>", "<a ", ">", "|",
        ];

        for markdown in generate_texts(&tokens) {
            let text = sanitize_outgoing(&markdown).text;
            assert!(!text.contains('\r') && !text.lines().any(is_command), "{markdown:?} became {text:?}");
        }
    }

    #[test]
    fn disabled_commands_of_random_text_are_displayed_unchanged() {
        for markdown in generate_texts(&["/merge\n", "text\n", "\n", " ", "  ", "```\n", "~~~\n", "> ", "- "]) {
            let markdown = close_last_fence(markdown);
            let text = disable_commands(&markdown);

            let is_equal =
                TextMergeStream::new(create_parser(&text)).eq(TextMergeStream::new(create_parser(&markdown)));
            assert!(is_equal, "{markdown:?} became {text:?}");
        }
    }
}
