//! `spec.snapshot.paths`, which restricts the files of a Repo that its importers receive.

use aws_lc_rs::digest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::util::{hash::encode_hex, text};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SnapshotSpec {
    /// Directories and files to include in snapshots, relative to the repository's root. Wildcards are not supported.
    /// Importers receive no other files.
    #[schemars(length(min = 1, max = 256), inner(length(min = 1, max = 1024), regex(pattern = PATH_PATTERN)))]
    pub paths: Vec<String>,
}

/// Matches a path with no wildcard and no `.` or `..` segment. The forms `./docs`, `/docs` and `docs/` are accepted.
const PATH_PATTERN: &str = r"^(\.?/)?((\.?[^./*?]|\.\.[^/*?])[^/*?]*/)*(\.?[^./*?]|\.\.[^/*?])[^/*?]*/?$";

/// A sorted list of paths, none of which is inside another. An empty list includes every path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct PathFilter(Vec<String>);

/// Returns true if `path` is `ancestor` or is inside the directory `ancestor`.
fn is_within(path: &[u8], ancestor: &str) -> bool {
    matches!(path.strip_prefix(ancestor.as_bytes()), Some([] | [b'/', ..]))
}

impl PathFilter {
    /// Normalizes and sorts `paths`, and drops each path that another one already includes.
    pub fn new(paths: &[String]) -> Self {
        let mut sorted_paths: Vec<_> =
            paths.iter().map(|path| path.trim_start_matches("./").trim_matches('/')).collect();
        sorted_paths.sort_unstable();

        let mut outermost_paths = Vec::<String>::new();
        for path in sorted_paths {
            if !outermost_paths.iter().any(|ancestor| is_within(path.as_bytes(), ancestor)) {
                outermost_paths.push(path.into());
            }
        }
        Self(outermost_paths)
    }

    pub fn is_unrestricted(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_slice(&self) -> &[String] {
        &self.0
    }

    pub fn includes_path(&self, path: &[u8]) -> bool {
        self.is_unrestricted() || self.0.iter().any(|ancestor| is_within(path, ancestor))
    }

    pub fn is_superset_of(&self, other: &Self) -> bool {
        if other.is_unrestricted() {
            return self.is_unrestricted();
        }
        other.0.iter().all(|path| self.includes_path(path.as_bytes()))
    }

    /// Returns the suffix that identifies this filter in the name of a cache entry. It is empty for an unrestricted
    /// filter.
    pub fn compute_cache_suffix(&self) -> String {
        if self.is_unrestricted() {
            return String::new();
        }

        let hash = digest::digest(&digest::SHA256, json!(self).to_string().as_bytes());
        format!("-{}", encode_hex(&hash.as_ref()[..16]))
    }
}

/// Returns the warning for the entries of `snapshot.paths` that a commit lacks, or `None` if there are none.
pub fn describe_missing_paths(missing_paths: &[String]) -> Option<String> {
    if missing_paths.is_empty() {
        return None;
    }
    Some(format!("the commit lacks {}, which the Repo's snapshot.paths lists", text::format_paths(missing_paths)))
}

#[cfg(test)]
mod tests {
    use regex::Regex;

    use super::*;

    fn build_filter<const N: usize>(paths: [&str; N]) -> PathFilter {
        PathFilter::new(&paths.map(String::from))
    }

    #[test]
    fn new_normalizes_sorts_and_drops_nested_paths() {
        let filter = build_filter(["docs/api/v1", "./proto/", "/docs/api", "docs/api-old", "proto"]);

        assert_eq!(filter.as_slice(), ["docs/api", "docs/api-old", "proto"]);
    }

    #[test]
    fn includes_path_matches_whole_segments() {
        let filter = build_filter(["docs/api", "proto"]);

        for path in ["proto", "proto/a", "docs/api/x"] {
            assert!(filter.includes_path(path.as_bytes()), "{path}");
        }
        for path in ["protocol", "docs"] {
            assert!(!filter.includes_path(path.as_bytes()), "{path}");
        }
    }

    #[test]
    fn only_unrestricted_filter_is_superset_of_unrestricted_filter() {
        let unrestricted = PathFilter::default();
        let restricted = build_filter(["docs"]);

        assert!(unrestricted.is_superset_of(&unrestricted));
        assert!(unrestricted.is_superset_of(&restricted));
        assert!(!restricted.is_superset_of(&unrestricted));
    }

    #[test]
    fn cache_suffix_depends_only_on_normalized_paths() {
        let suffix = build_filter(["a", "b"]).compute_cache_suffix();

        assert_eq!(build_filter(["b/", "./a"]).compute_cache_suffix(), suffix);
        assert_ne!(build_filter(["a"]).compute_cache_suffix(), suffix);
    }

    #[test]
    fn path_pattern_accepts_literal_paths() {
        let pattern = Regex::new(PATH_PATTERN).unwrap();

        for path in ["a", ".github/x", "./a/b/", "/a", "..a", "a b"] {
            assert!(pattern.is_match(path), "{path}");
        }
    }

    #[test]
    fn path_pattern_rejects_wildcards_and_empty_or_dot_segments() {
        let pattern = Regex::new(PATH_PATTERN).unwrap();

        for path in ["", ".", "/", "..", "a/../b", "a//b", "a/.", "*.proto", "a/**"] {
            assert!(!pattern.is_match(path), "{path}");
        }
    }
}
