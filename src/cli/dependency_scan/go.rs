//! Extracts the required and the replacement modules from `go.mod` and `go.work`.

use std::sync::LazyLock;

use regex::Regex;

use super::findings::{Dependency, Findings, SyntaxError};

/// Matches a comment, a quoted string, a parenthesis, a word, or the quote of an unterminated string.
static TOKEN_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"//.*|"(?:[^"\\]|\\.)*"|`[^`]*`|[()]|(?:/?[^\s()"`/])+|["`]"#).expect("the pattern is valid")
});

pub fn parse_go_mod(text: &str, findings: &mut Findings) -> Result<(), SyntaxError> {
    let mut block_directive = None;
    let mut line_number = 0;

    for line in text.lines() {
        line_number += 1;
        let tokens = split_tokens(line).ok_or_else(|| build_error(line_number))?;

        let (directive, arguments) = match (block_directive, &tokens[..]) {
            (_, []) | (None, [_, "(", ")"]) => continue,
            (None, [directive, "("]) => {
                block_directive = Some(*directive);
                continue;
            }
            (Some(_), [")"]) => {
                block_directive = None;
                continue;
            }
            (Some(directive), arguments) => (directive, arguments),
            (None, [directive, arguments @ ..]) => (*directive, arguments),
        };

        match (directive, arguments) {
            ("require", [module, _]) | ("replace", [.., "=>", module, _]) => {
                findings.dependencies.push(Dependency::GoModule(module.trim_matches(['"', '`']).into()));
            }
            // A replacement without a version is a directory.
            ("replace", [.., "=>", _]) => {}
            ("require" | "replace", _) => findings.warnings.push(format!("skipped the invalid line {line_number}")),
            _ => {}
        }
    }

    if block_directive.is_some() { Err(build_error(line_number)) } else { Ok(()) }
}

/// Returns the tokens before any comment, or `None` if `line` has an unterminated string or a bare carriage return.
fn split_tokens(line: &str) -> Option<Vec<&str>> {
    let all_tokens = TOKEN_REGEX.find_iter(line).map(|token| token.as_str());
    let tokens: Vec<_> = all_tokens.take_while(|token| !token.starts_with("//")).collect();

    let is_valid = !line.trim_end().contains('\r') && !tokens.iter().any(|token| matches!(*token, "\"" | "`"));
    is_valid.then_some(tokens)
}

fn build_error(line_number: usize) -> SyntaxError {
    SyntaxError { syntax: "a Go module file", line: Some(line_number) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_text(text: &str) -> Findings {
        let mut findings = Findings::default();
        parse_go_mod(text, &mut findings).unwrap();
        findings
    }

    #[test]
    fn each_spelling_of_require_is_found() {
        for text in [
            "require a.org/lib v1.0.0// indirect",
            "require (\r\n\ta.org/lib v1.0.0 // indirect\r\n)\r\n",
            "require(// comment\n\"a.org/lib\" \"v1.0.0\"\n)",
            "require ()\n  require a.org/lib v1.0.0",
        ] {
            assert_eq!(parse_text(text).expect_dependencies(), ["a.org/lib"], "{text}");
        }
    }

    #[test]
    fn replacement_modules_are_found_and_directories_are_ignored() {
        let text = "replace (\na.org/old v1.0.0 => a.org/new v2.0.0\na.org/local => ../local\n)";
        assert_eq!(parse_text(text).expect_dependencies(), ["a.org/new"]);
    }

    #[test]
    fn other_directives_are_ignored() {
        let text = "module a.org/app\nexclude (\na.org/lib v1.0.0\n)\nretract [v1.0.0, v1.0.1]\n// require a.org/b v1";
        assert!(parse_text(text).expect_dependencies().is_empty());
    }

    #[test]
    fn require_without_version_is_reported() {
        assert_eq!(parse_text("require a.org/lib").warnings, ["skipped the invalid line 1"]);
    }

    #[test]
    fn unterminated_block_is_rejected() {
        assert!(parse_go_mod("exclude (\nrequire a.org/lib v1.0.0", &mut Findings::default()).is_err());
    }
}
