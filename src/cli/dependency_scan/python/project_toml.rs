//! Parses `pyproject.toml`, `uv.toml` and `Pipfile`.
//!
//! Each tool has its own tables, but all of them write a git dependency either as a requirement or as a table with the
//! key `git`. So every table is searched, except those that describe the project itself.

use toml::{Table, Value};

use super::requirement::{add_git_requirements, add_url_with_revision};
use crate::cli::dependency_scan::findings::{Findings, SyntaxError, parse_toml};

pub fn parse_project_toml(text: &str, findings: &mut Findings) -> Result<(), SyntaxError> {
    let table: Table = parse_toml(text, "TOML")?;
    add_value(&Value::Table(table), &mut Vec::new(), findings);
    Ok(())
}

/// `keys` is the path of `value`, without array indexes. The TOML parser limits its length.
fn add_value<'a>(value: &'a Value, keys: &mut Vec<&'a str>, findings: &mut Findings) {
    if is_project_description(keys) {
        return;
    }

    match value {
        Value::String(path) if is_requirements_path(keys) => findings.add_included_path(path),
        Value::String(text) => add_git_requirements(text, findings),
        Value::Array(items) => items.iter().for_each(|item| add_value(item, keys, findings)),
        Value::Table(table) => {
            for (key, child) in table {
                keys.push(key);
                match child.as_str() {
                    // A package that is named `git` has a version instead of a URL.
                    Some(url) if key == "git" && url.contains([':', '$']) => add_url_with_revision(url, findings),
                    _ => add_value(child, keys, findings),
                }
                keys.pop();
            }
        }
        _ => {}
    }
}

fn is_project_description(keys: &[&str]) -> bool {
    let (["project", field] | ["tool", "poetry", field]) = keys else { return false };

    matches!(*field, "urls" | "description" | "readme" | "repository" | "homepage")
}

/// Returns true for the settings with which setuptools and Hatch read dependencies from requirements files.
fn is_requirements_path(keys: &[&str]) -> bool {
    matches!(
        keys,
        ["tool", "setuptools", "dynamic", "dependencies" | "optional-dependencies", ..]
            | ["tool", "hatch", "metadata", "hooks", "requirements_txt", _, ..]
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_text(text: &str) -> Findings {
        let mut findings = Findings::default();
        parse_project_toml(text, &mut findings).unwrap();
        findings
    }

    #[test]
    fn git_dependency_is_found_in_each_table() {
        for text in [
            "project.dependencies = ['lib @ git+URL']",
            "project.optional-dependencies.git = ['lib @ git+URL']",
            "project.optional-dependencies.urls = ['lib@git+URL']",
            "build-system.requires = ['lib @ git+URL']",
            "dependency-groups.dev = [{include-group = 'a'}, 'lib @ git+URL']",
            "tool.poetry.group.dev.dependencies.lib = [{git = 'URL', python = '<3.12'}]",
            "tool.uv.sources.lib = {git = 'URL', tag = 'v1'}",
            "tool.pdm.dev-dependencies.dev = ['-e git+URL@v1#egg=lib']",
            "tool.hatch.envs.test.extra-dependencies = ['lib @ git+URL']",
            "dev-packages.lib = {git = 'git+URL@v1'}",
        ] {
            let findings = parse_text(&text.replace("URL", "https://example.com/lib"));
            assert_eq!(findings.expect_dependencies(), ["https://example.com/lib"], "{text}");
        }
    }

    #[test]
    fn project_description_and_package_named_git_are_ignored() {
        let text = "packages.git = '*'\n[project]\ndescription = 'git+https://a.org/b'\nurls.git = 'https://a.org/app'";
        assert!(parse_text(text).expect_dependencies().is_empty());
    }

    #[test]
    fn dynamic_dependency_files_are_included() {
        for text in [
            "tool.setuptools.dynamic = {dependencies.file = ['deps.txt'], version.file = 'VERSION'}",
            "tool.setuptools.dynamic.optional-dependencies.dev.file = 'deps.txt'",
            "tool.hatch.metadata.hooks.requirements_txt.files = ['deps.txt']",
        ] {
            assert_eq!(parse_text(text).included_paths, ["deps.txt"], "{text}");
        }
    }
}
