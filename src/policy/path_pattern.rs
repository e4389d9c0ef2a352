//! A glob pattern for the paths of a git tree.

use std::borrow::Cow;

use gix::{bstr::ByteSlice, glob::wildmatch::Mode};

/// A case-insensitive pattern, relative to the repository's root. `*` matches within one path segment, and `**` matches
/// across directories. A pattern that matches a directory also covers everything below it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PathPattern(String);

impl PathPattern {
    /// `dir/**` also matches `dir` itself, because a commit could replace that directory with a file or a link.
    pub fn new(glob: &str) -> Self {
        let glob = glob.trim_start_matches("./").trim_matches('/').trim_suffix("/**");
        Self(fold_text_case(glob))
    }

    /// Returns the pattern that matches only `path`.
    pub fn from_literal(path: &[u8]) -> Self {
        Self::new(&escape_glob(path))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns true if the pattern matches `path` or one of its parent directories.
    pub fn covers_path(&self, path: &[u8]) -> bool {
        let path = fold_case(path);
        let mut prefix_lengths = path.find_iter("/").chain([path.len()]);
        prefix_lengths.any(|length| matches_glob(&self.0, &path[..length]))
    }

    /// Returns true if the pattern could match a path below `directory`.
    pub fn may_match_descendant(&self, directory: &[u8]) -> bool {
        let mut pattern_segments = self.0.split('/');
        for directory_segment in fold_case(directory).split_str("/") {
            match pattern_segments.next() {
                Some("**") => return true,
                Some(pattern_segment) if matches_glob(pattern_segment, directory_segment) => {}
                _ => return false,
            }
        }
        pattern_segments.next().is_some()
    }

    /// If `directory` matches the pattern's first segments, returns the other segments. `**` matches nothing here,
    /// because every path would be a parent of `**/name`.
    pub fn strip_parent(&self, directory: &[u8]) -> Option<&str> {
        let mut remainder = self.0.as_str();
        for directory_segment in fold_case(directory).split_str("/") {
            let (pattern_segment, rest) = remainder.split_once('/')?;
            if pattern_segment == "**" || !matches_glob(pattern_segment, directory_segment) {
                return None;
            }
            remainder = rest;
        }
        Some(remainder)
    }

    /// Returns the pattern for the paths below this pattern that match `glob`.
    pub fn join(&self, glob: &str) -> Self {
        Self::new(&format!("{}/{glob}", self.0))
    }
}

/// Returns a glob that matches `path` literally. A byte that is not valid UTF-8 becomes `?`.
pub fn escape_glob(path: &[u8]) -> String {
    let mut glob = String::new();
    for chunk in path.utf8_chunks() {
        for character in chunk.valid().chars() {
            if matches!(character, '*' | '?' | '[' | '\\') {
                glob.push('\\');
            }
            glob.push(character);
        }
        glob.extend(chunk.invalid().iter().map(|_| '?'));
    }
    glob
}

fn matches_glob(glob: &str, path: &[u8]) -> bool {
    gix::glob::wildmatch(glob.into(), path.into(), Mode::NO_MATCH_SLASH_LITERAL | Mode::IGNORE_CASE)
}

/// Folds the case of non-ASCII letters, as the file system of a macOS or Windows CI runner does. `matches_glob` ignores
/// only the case of ASCII letters.
fn fold_case(path: &[u8]) -> Cow<'_, [u8]> {
    if path.is_ascii() { path.into() } else { path.to_uppercase().to_lowercase().into() }
}

fn fold_text_case(text: &str) -> String {
    String::from_utf8_lossy(&text.as_bytes().to_uppercase().to_lowercase()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_covered(glob: &str, path: &str) -> bool {
        PathPattern::new(glob).covers_path(path.as_bytes())
    }

    #[test]
    fn pattern_matches_from_root() {
        assert!(is_covered("/ci/", "ci"));
        assert!(!is_covered("ci", "src/ci"));
    }

    #[test]
    fn pattern_of_directory_covers_descendants() {
        assert!(is_covered("deploy/*/keys", "deploy/eu/keys/a/b"));
        assert!(!is_covered("deploy/*/keys", "deploy/keys"));
    }

    #[test]
    fn double_star_matches_any_number_of_directories() {
        assert!(is_covered("web/**/*.pem", "web/a/b/c.pem"));
        assert!(is_covered("web/**/*.pem", "web/c.pem"));
    }

    #[test]
    fn pattern_ignores_case() {
        for (glob, path) in [("ci", "CI"), ("[C]I", "ci"), ("déploiement", "DÉPLOIEMENT"), ("actions", "action\u{17f}")]
        {
            assert!(is_covered(glob, path), "{glob} {path}");
        }
    }

    #[test]
    fn literal_pattern_has_no_wildcards() {
        let pattern = PathPattern::from_literal(b"a*/[b]");

        assert!(pattern.covers_path(b"a*/[b]"));
        assert!(!pattern.covers_path(b"ab/b"));
    }

    #[test]
    fn may_match_descendant_is_true_only_for_ancestors_of_matches() {
        let pattern = PathPattern::new("deploy/*/keys/**");

        assert!(pattern.may_match_descendant(b"Deploy/eu"));
        assert!(!pattern.may_match_descendant(b"deploy/eu/other"));
    }

    #[test]
    fn strip_parent_expands_star() {
        assert_eq!(PathPattern::new("deploy/*/keys").strip_parent(b"Deploy/eu"), Some("keys"));
    }

    #[test]
    fn strip_parent_does_not_expand_double_star() {
        assert_eq!(PathPattern::new("**/OWNERS").strip_parent(b"src"), None);
    }
}
