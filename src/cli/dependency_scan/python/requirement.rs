//! Finds the git URLs in requirement specifiers.
//!
//! The rest of a specifier is not validated. The tools extend PEP 508 in different ways, with unnamed URLs, variables
//! and options, and a URL is a dependency whichever of them reads it.

use std::sync::LazyLock;

use regex::Regex;

use crate::cli::dependency_scan::findings::Findings;

/// Matches the braces of a variable, such as `${TOKEN}`, Hatch's `{env:TOKEN}` or an f-string's `{env['TOKEN']}`.
static VARIABLE_REGEX: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{[^{}\n]*\}").expect("the pattern is valid"));

static GIT_URL_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?imx)
        \b (?<prefixed> git (?: \+ | :// ) [^\s"',;\\]+ )
        # Poetry and uv need no prefix in `name @ URL`, if the URL uses SSH or its path ends with `.git`.
        | ^ \s* [\w.-]+ \s* (?: \[ [^\]]* \] )? \s* @ \s* (?<unprefixed>
            (?: ssh:// | [\w.-]+ @ [\w.-]+ : ) [^\s;]+
            | https?:// [^\s;]+ \.git (?: [@\#] [^\s;]* )?
        ) (?: [\s;] | $ )"#;
    Regex::new(pattern).expect("the pattern is valid")
});

/// Adds the git URLs in `text`, which has any number of requirements.
pub fn add_git_requirements(text: &str, findings: &mut Findings) {
    let text = VARIABLE_REGEX.replace_all(text, "{}");

    for captures in GIT_URL_REGEX.captures_iter(&text) {
        if let Some(url) = captures.name("prefixed").or(captures.name("unprefixed")) {
            add_url_with_revision(url.as_str(), findings);
        }
    }
}

/// Adds `url` without the suffixes `@REVISION` and `[EXTRAS]` of its path.
pub fn add_url_with_revision(url: &str, findings: &mut Findings) {
    let url = url.split(['#', '?']).next().unwrap_or_default();
    let path_start = match url.split_once("://") {
        Some((_, address)) => address.find('/').map(|index| url.len() - address.len() + index),
        None => url.find([':', '/']),
    };

    let (origin, path) = url.split_at(path_start.unwrap_or(url.len()));
    let path = path.rsplit_once('@').map_or(path, |(path, _)| path);
    findings.add_git_url(&format!("{origin}{}", path.split('[').next().unwrap_or_default()));
}

/// Removes a comment, which starts with `#` at the start of `line` or after whitespace.
pub fn strip_comment(line: &str) -> &str {
    let mut indexes = line.match_indices('#').map(|(index, _)| index);
    let comment_start = indexes.find(|index| *index == 0 || line[..*index].ends_with(char::is_whitespace));

    line[..comment_start.unwrap_or(line.len())].trim()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::url_alias::is_same_repository;

    fn parse_requirement(text: &str) -> Findings {
        let mut findings = Findings::default();
        add_git_requirements(text, &mut findings);
        findings
    }

    #[test]
    fn each_spelling_of_git_requirement_is_found() {
        for text in [
            "git+https://example.com/acme/lib",
            "git+https://example.com/acme/lib.git@feature/a#egg=lib[extra]&subdirectory=b",
            "git+https://example.com/acme/lib.git[extra]",
            "git+git://example.com/acme/lib",
            "git+git@example.com:acme/lib.git@v1",
            "git://example.com/acme/lib",
            "lib@git+ssh://git@example.com/acme/lib@v1",
            "lib[a,b] @ GIT+HTTPS://example.com/acme/lib ; python_version > '3'",
            "lib @ git+https://${USER}:${TOKEN}@example.com/acme/lib@${REF}",
            "lib @ git+https://{env:TOKEN:a/b}@example.com/acme/lib",
            "lib @ https://example.com/acme/lib.git@v1",
            "lib @ git@example.com:acme/lib",
        ] {
            let urls = parse_requirement(text).expect_dependencies();
            assert!(
                matches!(&urls[..], [url] if is_same_repository(url, "git@example.com:acme/lib")),
                "{text}: {urls:?}"
            );
        }
    }

    #[test]
    fn versions_archives_and_other_version_control_systems_are_ignored() {
        for text in ["pygit2>=1", "lib==1+legit+1", "lib @ https://a.github.io/lib.whl", "hg+https://example.com/lib"] {
            assert!(parse_requirement(text).expect_dependencies().is_empty(), "{text}");
        }
    }

    #[test]
    fn variable_in_host_or_path_is_reported() {
        for text in ["git+https://${HOST}/lib", "lib @ git+${URL}", "git+https://example.com/%s"] {
            assert_eq!(parse_requirement(text).warnings.len(), 1, "{text}");
        }
    }
}
