//! Converts a path in a CI configuration file to a pattern that is relative to the repository's root.

use std::sync::LazyLock;

use gix::bstr::ByteSlice;
use regex::Regex;

use super::{CiSystem, Include, document::has_yaml_extension};
use crate::policy::{PathPattern, path_pattern::escape_glob};

/// Matches `${{ expression }}`, `$[[ input ]]`, `${NAME}`, `$(NAME)`, `$NAME`, `%NAME%` and `<< parameter >>`.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{\{.*?\}\}|\$\[\[.*?\]\]|\$\{.*?\}|\$\(.*?\)|\$[0-9A-Za-z_]+|%[0-9A-Za-z_]+%|<<.*?>>")
        .expect("the pattern is valid")
});

/// Resolves `path` against `directory`, or against the repository's root if `path` starts with a slash. Returns `None`
/// if the result is outside the repository. The root itself is the empty path.
pub fn resolve_relative_path(directory: &[u8], path: &[u8]) -> Option<Vec<u8>> {
    let directory = if path.starts_with(b"/") { &[] } else { directory };

    let mut segments = Vec::new();
    for segment in directory.split_str("/").chain(path.split_str("/")) {
        match segment {
            b"" | b"." => {}
            b".." => {
                segments.pop()?;
            }
            name => segments.push(name),
        }
    }
    Some(segments.join(&b'/'))
}

/// Returns the pattern for `reference`, a path relative to `directory` that may contain variables, `*` and `**`.
///
/// Returns `None` for a URL, for a path outside the repository, and for a reference that has only variables.
pub fn parse_reference(directory: &str, reference: &str) -> Option<PathPattern> {
    let reference = reference.trim();
    if reference.contains("://") || VARIABLE.replace_all(reference, "").trim_matches(['.', '/']).is_empty() {
        return None;
    }

    let reference = VARIABLE.replace_all(reference, "*");
    let path = resolve_relative_path(directory.as_bytes(), reference.as_bytes())?;
    if path.is_empty() {
        return None;
    }

    let glob = path.split_str("*").map(escape_glob).collect::<Vec<_>>().join("*");
    Some(PathPattern::new(&expand_double_star(&glob)))
}

/// Like [`parse_reference`], for a YAML file of `system`. Returns `None` if `reference` cannot name a YAML file.
pub fn parse_yaml_reference(system: CiSystem, directory: &str, reference: &str) -> Option<Include> {
    let reference = reference.trim();
    // A variable or a wildcard at the end may contain the extension.
    let is_open_ended = VARIABLE.replace_all(reference, "*").ends_with('*');

    let pattern = parse_reference(directory, reference)?;
    if has_yaml_extension(reference) {
        return Some(Include { pattern, system: Some(system) });
    }
    if !is_open_ended {
        return None;
    }

    Some(Include { pattern: PathPattern::new(&format!("{}.y*ml", pattern.as_str())), system: Some(system) })
}

/// In GitLab, `**` also matches slashes if it is only a part of a segment, as in `ci/**.yml`. Returns a glob in git's
/// syntax that matches at least the same paths.
fn expand_double_star(glob: &str) -> String {
    let (Some((prefix, _)), Some((_, suffix))) = (glob.split_once("**"), glob.rsplit_once("**")) else {
        return glob.into();
    };

    let directory = prefix.rsplit_once('/').map_or("", |(directory, _)| directory);
    match suffix.strip_prefix('/') {
        Some(suffix) => format!("{directory}/**/{suffix}"),
        None => format!("{directory}/**/*{suffix}"),
    }
}
