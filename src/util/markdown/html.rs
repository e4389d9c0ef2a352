//! Finds the parts of raw HTML that a browser does not display.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

pub const HIDDEN_ELEMENTS: [&str; 3] = ["script", "style", "template"];

static MARKUP_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    let comment = r"<!--(?:-?>|.*?--!?>)";
    let unclosed_comment = r"(?<unclosed><!--.*)";
    // The HTML standard's term for a comment such as `<?text?>` or `<![CDATA[text]]>`.
    let bogus_comment = r"<[!?][^>]*>?|</[^a-z>][^>]*>?";
    let hidden_elements = HIDDEN_ELEMENTS.map(|name| format!(r"<{name}\b.*?(?:</{name}>|$)")).join("|");
    let tag = r#"</?[a-z][^\s/>]*(?<attributes>(?:"[^"]*"|'[^']*'|[^>])*)"#;

    let pattern = format!("(?si){comment}|{unclosed_comment}|{bogus_comment}|{hidden_elements}|{tag}");
    Regex::new(&pattern).expect("the pattern is valid")
});

static ATTRIBUTE_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\s*(?<name>[^\s=/]+)(?:\s*=\s*(?:"[^"]*"|'[^']*'|\S*))?"#).expect("the pattern is valid")
});

/// The attributes with the URL of a link or an image.
const URL_ATTRIBUTES: [&str; 2] = ["href", "src"];

/// Returns the ranges of `markdown` that the raw HTML at `html_range` hides: its comments, scripts and attributes. The
/// HTML is inside `quote_depth` block quotes.
pub fn find_hidden_ranges(markdown: &str, html_range: Range<usize>, quote_depth: usize) -> Vec<Range<usize>> {
    let html = blank_quote_markers(&markdown[html_range.clone()], quote_depth);
    let mut hidden_ranges = Vec::new();

    for captures in MARKUP_REGEX.captures_iter(&html) {
        if let Some(attributes) = captures.name("attributes") {
            hidden_ranges.extend(find_hidden_attributes(&html, attributes.range()));
        } else if let Some(comment) = captures.name("unclosed") {
            // The comment continues through the HTML that the rest of the Markdown becomes.
            hidden_ranges.push(comment.start()..markdown.len() - html_range.start);
        } else {
            hidden_ranges.push(captures.get_match().range());
        }
    }

    hidden_ranges.into_iter().map(|range| html_range.start + range.start..html_range.start + range.end).collect()
}

/// Replaces the `>` of each enclosing block quote with a space, because it would otherwise end a tag.
fn blank_quote_markers(html: &str, quote_depth: usize) -> String {
    let mut lines = html.split_inclusive('\n');
    let mut output = String::from(lines.next().unwrap_or_default());

    for line in lines {
        let content = line.trim_start_matches([' ', '\t', '>']);
        output.extend([&line[..line.len() - content.len()].replacen('>', " ", quote_depth), content]);
    }
    output
}

fn find_hidden_attributes(html: &str, attributes_range: Range<usize>) -> Vec<Range<usize>> {
    let offset = attributes_range.start;

    ATTRIBUTE_REGEX
        .captures_iter(&html[attributes_range])
        .filter(|attribute| !URL_ATTRIBUTES.iter().any(|name| attribute["name"].eq_ignore_ascii_case(name)))
        .map(|attribute| offset + attribute.get_match().start()..offset + attribute.get_match().end())
        .collect()
}
