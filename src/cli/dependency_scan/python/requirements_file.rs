//! Parses pip's requirements files: comments, continuation lines, and the options `-r`, `-c` and `-e`.

use std::mem;

use super::requirement::{add_git_requirements, strip_comment};
use crate::cli::dependency_scan::findings::Findings;

#[derive(Clone, Copy)]
enum OptionKind {
    Include,
    Editable,
}

struct PipOption {
    short_name: &'static str,
    long_name: &'static str,
    /// pip accepts every unambiguous prefix of `long_name`.
    shortest_prefix: &'static str,
    kind: OptionKind,
}

const OPTIONS: [PipOption; 3] = [
    PipOption {
        short_name: "-r",
        long_name: "--requirement",
        shortest_prefix: "--requirem",
        kind: OptionKind::Include,
    },
    PipOption { short_name: "-c", long_name: "--constraint", shortest_prefix: "--cons", kind: OptionKind::Include },
    PipOption { short_name: "-e", long_name: "--editable", shortest_prefix: "--ed", kind: OptionKind::Editable },
];

struct LogicalLine {
    /// The number of the last physical line.
    number: usize,
    text: String,
}

pub fn parse_requirements(text: &str, findings: &mut Findings) {
    for LogicalLine { number, text } in join_continuation_lines(text) {
        let line = strip_comment(&text);
        if !line.starts_with('-') {
            add_requirement(line, number, findings);
        } else if let Some(words) = shlex::split(line) {
            add_options(&words, number, findings);
        } else {
            findings.warnings.push(format!("skipped line {number}, which has an unterminated quote"));
        }
    }
}

/// A backslash at the end of a line continues it, unless the whole line is a comment.
fn join_continuation_lines(text: &str) -> Vec<LogicalLine> {
    let mut logical_lines = Vec::new();
    let mut pending_text = String::new();
    let mut number = 0;

    for line in text.lines().flat_map(|line| line.split('\r')) {
        number += 1;
        let is_comment = line.trim_start().starts_with('#');
        if !is_comment {
            pending_text += line.trim_end_matches('\\');
        }
        if is_comment || !line.ends_with('\\') {
            logical_lines.push(LogicalLine { number, text: mem::take(&mut pending_text) });
        }
    }

    logical_lines.push(LogicalLine { number, text: pending_text });
    logical_lines
}

fn add_requirement(requirement: &str, line_number: usize, findings: &mut Findings) {
    let location = requirement.split_once('@').map_or(requirement, |(_, location)| location.trim_start());
    if requirement.starts_with("${") || (location.starts_with("${") && !requirement.contains("://")) {
        findings.warnings.push(format!("skipped line {line_number}, whose requirement is a variable"));
    } else {
        add_git_requirements(requirement, findings);
    }
}

fn add_options(words: &[String], line_number: usize, findings: &mut Findings) {
    for (index, word) in words.iter().enumerate() {
        let Some((kind, attached_value)) = parse_option(word) else { continue };
        let mut values = attached_value.into_iter().chain(words[index + 1..].iter().map(String::as_str));

        match (kind, values.next()) {
            (OptionKind::Include, Some(path)) => findings.add_included_path(path),
            // The value of `-e name @ URL` is several words.
            (OptionKind::Editable, Some(first_word)) => {
                let requirement = [first_word].into_iter().chain(values).collect::<Vec<_>>().join(" ");
                return add_requirement(&requirement, line_number, findings);
            }
            (_, None) => findings.warnings.push(format!("skipped line {line_number}, whose option has no value")),
        }
    }
}

/// Returns the kind of the option `word`, and its value if that is part of `word`.
fn parse_option(word: &str) -> Option<(OptionKind, Option<&str>)> {
    let (name, long_value) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));

    OPTIONS.iter().find_map(|option| {
        if name.starts_with(option.shortest_prefix) && option.long_name.starts_with(name) {
            return Some((option.kind, long_value));
        }
        let short_value = word.strip_prefix(option.short_name)?;
        Some((option.kind, if short_value.is_empty() { None } else { Some(short_value) }))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_text(text: &str) -> Findings {
        let mut findings = Findings::default();
        parse_requirements(text, &mut findings);
        findings
    }

    #[test]
    fn comments_are_ignored() {
        let text = "# git+https://example.com/a\nlib==1\t# git+https://example.com/b";
        assert!(parse_text(text).expect_dependencies().is_empty());
    }

    #[test]
    fn continuation_lines_are_joined() {
        for text in [
            "lib @ git+https://example.com/\\\r\nlib \\\r\n  --hash=sha256:0",
            "# comment \\\ngit+https://example.com/lib\\",
            "# comment\rgit+https://example.com/lib\r",
        ] {
            assert_eq!(parse_text(text).expect_dependencies(), ["https://example.com/lib"], "{text}");
        }
    }

    #[test]
    fn each_spelling_of_editable_is_found() {
        for option in ["-e ", "-e", "--editable=", "--edit ", "-e lib @ ", "--pre -e "] {
            let text = format!("{option}'git+https://example.com/lib#egg=lib'");
            assert_eq!(parse_text(&text).expect_dependencies(), ["https://example.com/lib"], "{text}");
        }
    }

    #[test]
    fn each_spelling_of_include_is_found() {
        for option in ["-r ", "-r", "--requirement=", "--requirem ", "-c ", "--constraint "] {
            assert_eq!(parse_text(&format!("{option}\"a b.txt\" # comment")).included_paths, ["a b.txt"], "{option}");
        }
    }

    #[test]
    fn other_options_are_ignored() {
        let findings = parse_text("--require-hashes\n--extra-index-url https://example.com/simple\n-e .");

        assert!(findings.included_paths.is_empty());
        assert!(findings.expect_dependencies().is_empty());
    }

    #[test]
    fn lines_that_cannot_be_resolved_are_reported() {
        for text in ["-r https://example.com/a.txt", "-r ${FILE}", "-r", "-r 'a", "${LIB}", "lib @ ${URL}"] {
            assert_eq!(parse_text(text).warnings.len(), 1, "{text}");
        }
    }
}
