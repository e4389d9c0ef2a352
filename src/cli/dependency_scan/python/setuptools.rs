//! Parses `setup.py`, without running it, and `setup.cfg`.

use std::sync::LazyLock;

use regex::Regex;

use super::requirement::{add_git_requirements, strip_comment};
use crate::cli::dependency_scan::findings::Findings;

/// Matches a Python comment or string literal. A literal's content is in one of the groups.
static PYTHON_TOKEN_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?sx)
        \# [^\r\n]*
        | (?: \b [rRuUfFbB]{1,2} )? (?:
            """ ( (?: [^\\] | \\. )*? ) """
            | ''' ( (?: [^\\] | \\. )*? ) '''
            | " ( (?: [^"\\\n] | \\. )* ) "
            | ' ( (?: [^'\\\n] | \\. )* ) '
        )"#;
    Regex::new(pattern).expect("the pattern is valid")
});

/// Searches every string literal, because `install_requires` may be computed from any of them.
pub fn parse_setup_py(text: &str, findings: &mut Findings) {
    let text = text.replace("\\\r\n", "").replace("\\\n", "");
    let mut literals = String::new();
    let mut previous_end = 0;

    for captures in PYTHON_TOKEN_REGEX.captures_iter(&text) {
        // Python concatenates the literals that have only whitespace and comments between them.
        let token = captures.get_match();
        if !text[previous_end..token.start()].trim().is_empty() {
            literals.push('\n');
        }
        previous_end = token.end();

        literals.extend(captures.iter().skip(1).flatten().map(|content| content.as_str()));
    }

    for line in literals.lines() {
        add_git_requirements(strip_comment(line), findings);
    }
}

pub fn parse_setup_cfg(text: &str, findings: &mut Findings) {
    for ConfigEntry { section, key, value } in parse_config_entries(text) {
        let is_requirement_list = section == "options.extras_require" || key.replace('-', "_") == "install_requires";

        if is_requirement_list && let Some(paths) = value.trim().strip_prefix("file:") {
            paths.split(',').for_each(|path| findings.add_included_path(path.trim()));
        } else if section != "metadata" {
            add_git_requirements(&value, findings);
        }
    }
}

struct ConfigEntry<'a> {
    section: &'a str,
    key: &'a str,
    value: String,
}

/// Parses the INI syntax of Python's `configparser`, in which a line that is indented further continues a value.
fn parse_config_entries(text: &str) -> Vec<ConfigEntry<'_>> {
    let mut entries = Vec::<ConfigEntry>::new();
    let mut section = "";
    // `None` until the section has an entry.
    let mut key_indent = None;

    for raw_line in text.split(['\r', '\n']) {
        let line = strip_comment(raw_line);
        if line.is_empty() || line.starts_with(';') {
            continue;
        }

        let indent = raw_line.len() - raw_line.trim_start().len();
        if key_indent.is_some_and(|key_indent| indent > key_indent)
            && let Some(entry) = entries.last_mut()
        {
            entry.value.extend(["\n", line]);
        } else if let Some(header) = line.strip_prefix('[') {
            section = header.split(']').next().unwrap_or_default();
            key_indent = None;
        } else {
            let (key, value) = line.split_once(['=', ':']).unwrap_or((line, ""));
            entries.push(ConfigEntry { section, key: key.trim(), value: value.into() });
            key_indent = Some(indent);
        }
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run_parser(parse: fn(&str, &mut Findings), text: &str) -> Findings {
        let mut findings = Findings::default();
        parse(text, &mut findings);
        findings
    }

    #[test]
    fn setup_py_literals_are_found() {
        for text in [
            "setup(install_requires=['a','lib @ git+https://example.com/lib','b'])",
            "requires = ['lib @ git+https://example.com/'  # it's long\n  \"lib@v1\"]",
            "requires = f\"git+https://{os.environ['TOKEN']}@example.com/lib\"",
            "requires = '''\n# git+https://example.com/old\ngit+https://example.com/lib\n'''",
            "name = 'a # b'; requires = 'git+https://example.com/lib'#'git+https://example.com/old'",
        ] {
            assert_eq!(run_parser(parse_setup_py, text).expect_dependencies(), ["https://example.com/lib"], "{text}");
        }
    }

    #[test]
    fn setup_cfg_requirements_are_found_outside_metadata_and_comments() {
        let text = "[metadata]\nurl = git+https://example.com/app\n\
                    [options]\ninstall_requires =\n  a>=1\n  ; git+https://example.com/old\n  \
                    lib @ git+https://example.com/lib\n";
        assert_eq!(run_parser(parse_setup_cfg, text).expect_dependencies(), ["https://example.com/lib"]);
    }

    #[test]
    fn setup_cfg_file_directives_are_included() {
        let text = "[metadata]\nlong_description = file: README\n\
                    [options]\ninstall_requires = file: a.txt,\n  b.txt\n\
                    [options.extras_require]\ndev = file: c.txt";
        assert_eq!(run_parser(parse_setup_cfg, text).included_paths, ["a.txt", "b.txt", "c.txt"]);
    }
}
