//! Matches paths against `.gitignore` patterns.

use std::{path::Path, sync::Arc};

use gix::{
    bstr::ByteSlice,
    glob::{pattern::Case, search::pattern::List},
    ignore::search::{Ignore, pattern_matching_relative_path},
};

use crate::snapshot::bytes_to_path;

#[derive(PartialEq)]
enum PathKind {
    File,
    Directory,
}

/// The pattern lists that apply in a directory, the outermost first.
#[derive(Clone, Default)]
pub struct IgnoreRules(Vec<Arc<List<Ignore>>>);

impl IgnoreRules {
    /// Adds the `patterns` of `directory`, which take precedence over those added before.
    pub fn add_patterns(&mut self, patterns: &[u8], directory: &[u8]) {
        let source = bytes_to_path(directory).join(".gitignore");
        self.0.extend(List::from_bytes(patterns, source, Some(Path::new("")), Ignore::default()).map(Arc::new));
    }

    pub fn ignores_file(&self, path: &[u8]) -> bool {
        self.is_ignored(path, PathKind::File)
    }

    pub fn ignores_directory(&self, path: &[u8]) -> bool {
        self.is_ignored(path, PathKind::Directory)
    }

    fn is_ignored(&self, path: &[u8], kind: PathKind) -> bool {
        let is_directory = kind == PathKind::Directory;
        let name_start = path.rfind_byte(b'/').map(|slash| slash + 1);
        let find_match =
            |list| pattern_matching_relative_path(list, path.into(), name_start, Some(is_directory), Case::Sensitive);

        let innermost_match = self.0.iter().rev().find_map(|list| find_match(&**list));
        innermost_match.is_some_and(|matched| !matched.pattern.is_negative())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn negated_pattern_in_subdirectory_overrides_parent() {
        let mut rules = IgnoreRules::default();
        rules.add_patterns(b"*.log\n", b"");
        rules.add_patterns(b"!keep.log\n", b"docs");

        assert!(rules.ignores_file(b"docs/other.log"));
        assert!(!rules.ignores_file(b"docs/keep.log"));
    }

    #[test]
    fn pattern_with_trailing_slash_matches_only_directory() {
        let mut rules = IgnoreRules::default();
        rules.add_patterns(b"build/\n", b"");

        assert!(rules.ignores_directory(b"build"));
        assert!(!rules.ignores_file(b"build"));
    }
}
