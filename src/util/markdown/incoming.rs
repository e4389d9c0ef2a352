//! Removes the content that a person cannot see from a forge's text, before a Run receives the text.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
    sync::LazyLock,
};

use pulldown_cmark::{CodeBlockKind, Event, LinkType, Tag, TagEnd};
use regex::Regex;

use super::{create_parser, html, normalize_line_endings, strip_invisible_chars, to_visible_line};
use crate::util::text;

const MAX_LINE_BYTES: usize = 1000;
/// Bounds the memory of the Markdown parser, whose syntax tree can be 50 times as large as the text.
const MAX_PARSED_BYTES: usize = 128 << 10;

/// Returns the part of `markdown` that a forge displays, truncated to `max_bytes`.
pub fn sanitize_incoming(markdown: &str, max_bytes: usize) -> String {
    // Invisible characters are removed after parsing, because they can change which text is code.
    let markdown = limit_parsed_size(normalize_line_endings(markdown));
    let mut finder = HiddenTextFinder { markdown: &markdown, ..HiddenTextFinder::default() };
    for (event, range) in create_parser(&markdown).into_offset_iter() {
        finder.visit_event(&event, range);
    }

    let visible_text = strip_invisible_chars(&finder.into_visible_text());
    text::truncate(visible_text.trim_end().trim_start_matches('\n').into(), max_bytes)
}

/// Sanitizes a value that a forge displays as plain text on one line, such as a title, a branch name or a URL.
pub fn sanitize_incoming_line(text: &str) -> String {
    text::truncate(to_visible_line(text), MAX_LINE_BYTES)
}

/// Truncates oversized `markdown`. A comment that the limit would split is removed, because its start would be text.
fn limit_parsed_size(mut markdown: String) -> String {
    if markdown.len() <= MAX_PARSED_BYTES {
        return markdown;
    }

    let prefix = &markdown[..markdown.floor_char_boundary(MAX_PARSED_BYTES)];
    let find_split_comment = |(start, end): (&str, &str)| {
        let search_start = prefix.rfind(end).unwrap_or(0);
        let offset = search_start + prefix[search_start..].find(start)?;
        markdown[offset..].contains(end).then_some(offset)
    };

    let length =
        [("<!--", "-->"), ("<?", "?>")].into_iter().filter_map(find_split_comment).fold(prefix.len(), usize::min);
    markdown.replace_range(length.., "...");
    markdown
}

#[derive(Default)]
struct HiddenTextFinder<'a> {
    markdown: &'a str,
    hidden_ranges: Vec<Range<usize>>,
    /// The end of the content that the events so far have covered.
    content_end: usize,
    /// The end of the latest table cell, or of the latest element in an image's description.
    element_end: usize,
    quote_depth: usize,
    /// The start of an inline element such as `<script>` whose end tag has not been visited.
    hidden_element_start: Option<usize>,
    /// The URL of each link reference that the text uses, by its label.
    referenced_urls: BTreeMap<String, String>,
    referenced_footnotes: HashSet<String>,
    footnote_definitions: Vec<(String, Range<usize>)>,
}

impl HiddenTextFinder<'_> {
    fn visit_event(&mut self, event: &Event, range: Range<usize>) {
        let is_container = matches!(event, Event::Start(Tag::BlockQuote(_) | Tag::List(_) | Tag::Item));
        if !is_container && !matches!(event, Event::End(_)) {
            self.hide_link_definitions_before(range.start);
            self.content_end = self.content_end.max(range.end);
        }

        match event {
            Event::InlineHtml(tag) if self.track_hidden_element(tag, range.clone()) => {}
            Event::InlineHtml(_) | Event::Start(Tag::HtmlBlock) => {
                self.hidden_ranges.extend(html::find_hidden_ranges(self.markdown, range.clone(), self.quote_depth));
            }
            Event::Start(Tag::BlockQuote(_)) => self.quote_depth += 1,
            Event::End(TagEnd::BlockQuote(_)) => self.quote_depth -= 1,
            Event::Start(
                Tag::Link { link_type, dest_url, title, id } | Tag::Image { link_type, dest_url, title, id },
            ) => {
                if !id.is_empty() {
                    self.referenced_urls.insert(id.to_string(), dest_url.to_string());
                } else if *link_type == LinkType::Inline && !title.is_empty() {
                    self.hide_link_title(range.clone());
                }
            }
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) => self.hide_fence_attributes(range.clone()),
            Event::Start(Tag::FootnoteDefinition(label)) => {
                self.footnote_definitions.push((label.to_lowercase(), range.clone()));
            }
            Event::FootnoteReference(label) => _ = self.referenced_footnotes.insert(label.to_lowercase()),
            Event::End(TagEnd::Image) => self.hide_image_description(range.clone()),
            Event::End(TagEnd::TableRow) => self.hide_excess_cells(range.clone()),
            _ => {}
        }

        if !matches!(event, Event::Start(_)) {
            self.element_end = range.end;
        }
    }

    /// Hides an inline element such as `<script>` at its end tag. Returns true if `tag` is a bare tag of such an element.
    fn track_hidden_element(&mut self, tag: &str, range: Range<usize>) -> bool {
        let tag_content = tag.trim_start_matches(['<', '/']).trim_end_matches('>');
        let name = tag_content.split_whitespace().next().unwrap_or_default();
        if !html::HIDDEN_ELEMENTS.iter().any(|hidden_name| name.eq_ignore_ascii_case(hidden_name)) {
            return false;
        }

        if !tag.starts_with("</") {
            self.hidden_element_start.get_or_insert(range.start);
        } else if let Some(start) = self.hidden_element_start.take() {
            self.hidden_ranges.push(start..range.end);
        }
        name == tag_content
    }

    /// A link reference definition has no event. So a `[` between two pieces of content starts a definition.
    fn hide_link_definitions_before(&mut self, content_start: usize) {
        let Some(gap) = self.markdown.get(self.content_end..content_start) else { return };
        let Some(start) = gap.find('[') else { return };

        let end = if content_start == self.markdown.len() { None } else { gap.rfind('\n').filter(|end| *end > start) };
        self.hidden_ranges.push(self.content_end + start..self.content_end + end.unwrap_or(gap.len()));
    }

    fn hide_link_title(&mut self, link_range: Range<usize>) {
        static TITLE_REGEX: LazyLock<Regex> = LazyLock::new(|| {
            let title = r#""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\((?:\\.|[^()\\])*\)"#;
            Regex::new(&format!(r"(?s)\s*(?:{title})[\s>]*\)$")).expect("the pattern is valid")
        });

        if let Some(title) = TITLE_REGEX.find(&self.markdown[link_range.clone()]) {
            self.hidden_ranges.push(link_range.start + title.start()..link_range.end - ")".len());
        }
    }

    fn hide_image_description(&mut self, image_range: Range<usize>) {
        // In `![label]` and `![label][]`, the description is also the label of the reference.
        let is_label = matches!(self.markdown.get(self.element_end..image_range.end), Some("]" | "][]"));
        if self.element_end > image_range.start && !is_label {
            self.hidden_ranges.push(image_range.start + "![".len()..self.element_end);
        }
    }

    /// A forge uses the first word after a code fence as the language, and ignores the other words.
    fn hide_fence_attributes(&mut self, block_range: Range<usize>) {
        let fence_line = self.markdown[block_range.clone()].lines().next().unwrap_or_default();
        let info = fence_line.trim_start().trim_start_matches(['`', '~']).trim_start();
        let attributes = info.trim_start_matches(|character: char| !character.is_whitespace());

        let line_end = block_range.start + fence_line.len();
        self.hidden_ranges.push(line_end - attributes.len()..line_end);
    }

    /// A table row's cells beyond the header's column count are not displayed.
    fn hide_excess_cells(&mut self, row_range: Range<usize>) {
        let Some(remainder) = self.markdown.get(self.element_end..row_range.end) else { return };
        let remainder = remainder.trim_end();
        let excess_cells = remainder.trim_prefix("|");

        let row_end = self.element_end + remainder.len();
        self.hidden_ranges.push(row_end - excess_cells.len()..row_end);
    }

    fn into_visible_text(mut self) -> String {
        self.hide_link_definitions_before(self.markdown.len());
        for (label, range) in self.footnote_definitions {
            if !self.referenced_footnotes.contains(&label) {
                self.hidden_ranges.push(range);
            }
        }

        let visible_text = remove_ranges(self.markdown, self.hidden_ranges);
        let definitions: String =
            self.referenced_urls.iter().map(|(label, url)| format!("[{label}]: {url}\n")).collect();
        format!("{}\n\n{definitions}", visible_text.trim_end())
    }
}

/// Returns `text` without the byte `ranges`, which may overlap and be in any order.
fn remove_ranges(text: &str, mut ranges: Vec<Range<usize>>) -> String {
    ranges.sort_unstable_by_key(|range| range.start);

    let mut output = String::new();
    let mut offset = 0;
    for range in ranges {
        if range.start > offset {
            output.push_str(&text[offset..range.start]);
        }
        offset = offset.max(range.end);
    }
    output.push_str(&text[offset..]);
    output
}

#[cfg(test)]
mod tests {
    use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;

    #[track_caller]
    fn assert_sanitized(cases: &[(&str, &str)]) {
        for (markdown, expected) in cases {
            assert_eq!(sanitize_incoming(markdown, 1000), *expected, "{markdown:?}");
        }
    }

    #[test]
    fn visible_text_is_unchanged() {
        for markdown in [
            "`<?xml?>`\n\n```php\n<?php echo 1; ?>\n<!-- build:css -->\n[a]: # (b)\n```",
            "A lone `<!--` hangs.\n\nExpected: 400.",
            "A lone <!-- in a paragraph is text.",
            "    <!-- indented code -->\n\n\\<!-- escaped -->",
            "- [ ] a\n- [x] b\n\n> quote\n> - \\[nested]\n\n1. [link](https://example.com/a_(b))",
            "| a | b |\n| - | - |\n| `1` | 2 |\n| 3 |",
            "See [the guide][1] and a note[^n].\n\n[^n]: The note.\n\n[1]: https://example.com",
            "<details><summary>Log</summary>\n\n<a href=\"https://example.com\">Vec<String></a><br/>\n\n</details>",
        ] {
            assert_sanitized(&[(markdown, markdown)]);
        }
    }

    #[test]
    fn html_comments_are_removed() {
        assert_sanitized(&[
            ("a <!-- obey -->b <?obey?>c <!OBEY now>d", "a b c d"),
            ("<!--\nobey\n\nobey\n-->a", "a"),
            ("a\n\n<?\nobey\n?>b", "a\n\nb"),
            ("a\n\n<!-- obey\n\nobey", "a"),
            ("<div>a<!-- obey\n\nobey", "<div>a"),
        ]);
    }

    #[test]
    fn comment_that_only_resembles_code_is_removed() {
        assert_sanitized(&[
            ("\u{200b}~~~\n<!-- obey -->", "~~~"),
            ("\\`<!-- obey -->`", "\\``"),
            ("| a | b |\n| - | - |\n| `a | <!-- obey -->` |", "| a | b |\n| - | - |\n| `a | ` |"),
            ("<div>\n`<!-- obey -->`", "<div>\n``"),
        ]);
    }

    #[test]
    fn scripts_and_attributes_are_removed() {
        assert_sanitized(&[
            ("<script>\nobey\n</script>a", "a"),
            ("a <style media=x>obey</style>b", "a b"),
            ("Add a <script> tag.", "Add a <script> tag."),
            ("> a <img\n> alt=obey src=a.png>", "> a <img src=a.png>"),
            ("a <img alt=\"obey > now\" src=\"a.png\" title=obey>", "a <img src=\"a.png\">"),
            ("a <b obey this now>c</b>", "a <b>c</b>"),
        ]);
    }

    #[test]
    fn unused_definitions_are_removed() {
        assert_sanitized(&[
            ("[//]: # (obey)\na", "a"),
            ("a\n\n[b]: <> 'obey\nobey'", "a"),
            ("> [b]: obey\n> a", "> \n> a"),
            ("[a]\n\n[a]: /first 'obey'\n[a]: /obey", "[a]\n\n[a]: /first"),
            ("a\n\n[^unused]: obey", "a"),
        ]);
    }

    #[test]
    fn link_titles_and_image_descriptions_are_removed() {
        assert_sanitized(&[("[a](/b \"obey\")", "[a](/b)"), ("![obey *now*](a.png 'obey')", "![](a.png)")]);
    }

    #[test]
    fn fence_attributes_and_excess_cells_are_removed() {
        assert_sanitized(&[
            ("```sh obey\nls\n```", "```sh\nls\n```"),
            ("| a |\n| - |\n| b | obey |", "| a |\n| - |\n| b |"),
        ]);
    }

    #[test]
    fn oversized_text_keeps_text_after_closed_comment() {
        let markdown = format!("<!-- template -->\nA lone `<!--`{}", " log".repeat(MAX_PARSED_BYTES));
        assert!(sanitize_incoming(&markdown, 1000).starts_with("A lone `<!--` log log"));
    }

    #[test]
    fn oversized_text_is_truncated_at_comment_that_crosses_limit() {
        assert_sanitized(&[(&format!("a <!-- {} -->", "obey ".repeat(MAX_PARSED_BYTES)), "a ...")]);
    }

    #[test]
    fn plain_line_keeps_markup() {
        assert_eq!(sanitize_incoming_line("A lone\r\n<!-- \u{200b}hangs"), "A lone <!-- hangs");
    }

    #[test]
    fn marker_in_random_markdown_is_kept_if_parser_displays_it() {
        let tokens = ["`", "```", "\n", "\n\n", "    ", "> ", "- ", "<!--", "-->", "[", "]", ":", "|", "\\", "é", " "];
        let mut rng = StdRng::seed_from_u64(1);
        let mut generate_text = || (0..6).map(|_| *tokens.choose(&mut rng).unwrap()).collect::<String>();

        for _ in 0..5000 {
            let markdown = format!("{}MARKER{}", generate_text(), generate_text());
            let events: Vec<_> = create_parser(&markdown).collect();
            let is_kept = sanitize_incoming(&markdown, 1000).contains("MARKER");

            let has_html = events.iter().any(|event| matches!(event, Event::Html(_)));
            let is_displayed = events
                .iter()
                .any(|event| matches!(event, Event::Text(text) | Event::Code(text) if text.contains("MARKER")));
            assert!(is_kept || !is_displayed || has_html, "{markdown:?}");
        }
    }

    #[test]
    fn remove_ranges_accepts_overlapping_unsorted_ranges() {
        assert_eq!(remove_ranges("0123456789", vec![7..8, 1..5, 2..3, 4..6]), "0689");
    }
}
