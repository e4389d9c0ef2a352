//! Converts file content as `.gitattributes` requires: line endings, `ident` and encodings. No filter program is run.

use std::{collections::HashSet, path::Path};

use gix::{
    attrs::{
        Search,
        search::{Attributes, MetadataCollection, Outcome},
    },
    bstr::{BStr, ByteSlice},
    filter::plumbing::{
        Pipeline,
        pipeline::{CrlfRoundTripCheck, Options, convert::ToGitOutcome},
    },
    glob::{pattern::Case, search::pattern::List},
};

use super::object_store::SHA1;
use crate::{
    snapshot::{bytes_to_path, join_path, split_path},
    unpushed::nofollow::Directory,
};

const MAX_ATTRIBUTES_BYTES: u64 = 1 << 20;

pub struct AttributeConverter<'a> {
    rules: AttributeRules<'a>,
    pipeline: Pipeline,
}

/// The attribute files of a work tree, each read when a path first needs it.
struct AttributeRules<'a> {
    work_tree: &'a Directory,
    loaded_directories: HashSet<Vec<u8>>,
    collection: MetadataCollection,
    tree_patterns: Search,
    /// From `info/attributes`, which takes precedence.
    info_patterns: Search,
    /// True while no attribute file has been found.
    is_empty: bool,
}

impl<'a> AttributeConverter<'a> {
    pub fn new(work_tree: &'a Directory, info_attributes: &[u8]) -> Self {
        let mut collection = MetadataCollection::default();
        let no_files: [&Path; 0] = [];
        let tree_patterns = Search::new_globals(no_files, &mut Vec::new(), &mut collection).unwrap_or_default();
        let mut info_patterns = Search::default();
        if let Ok(list) = List::from_bytes(info_attributes, "info/attributes".into(), None, Attributes) {
            info_patterns.add_pattern_list(list, &mut collection, true);
        }

        let options = Options { crlf_roundtrip_check: CrlfRoundTripCheck::Skip, ..Options::default() };
        Self {
            rules: AttributeRules {
                work_tree,
                loaded_directories: HashSet::new(),
                collection,
                tree_patterns,
                info_patterns,
                is_empty: info_attributes.is_empty(),
            },
            pipeline: Pipeline::new(Default::default(), SHA1, options),
        }
    }

    /// Returns true if `path` has the attribute `filter=lfs`.
    pub fn uses_lfs(&mut self, path: &[u8]) -> bool {
        if !self.rules.load_for_path(path) {
            return false;
        }
        let mut outcome = Outcome::default();
        outcome.initialize_with_selection(&self.rules.collection, ["filter"]);
        self.rules.match_path(path.into(), &mut outcome);
        outcome.iter_selected().any(|attribute| attribute.assignment.state.as_bstr().is_some_and(|name| name == "lfs"))
    }

    /// Converts `content` as `git add` does, or returns it unchanged if that fails.
    /// `read_indexed` returns the indexed version, whose CRLF line endings `text=auto` preserves.
    pub fn convert_to_git(
        &mut self,
        path: &[u8],
        content: Vec<u8>,
        read_indexed: impl Fn() -> Option<Vec<u8>>,
    ) -> Vec<u8> {
        if !self.rules.load_for_path(path) {
            return content;
        }
        let converted = self.pipeline.convert_to_git(
            content.as_slice(),
            bytes_to_path(path),
            &mut |path, outcome| self.rules.match_path(path, outcome),
            &mut |buffer| Ok(read_indexed().map(|indexed| *buffer = indexed)),
        );
        if let Ok(ToGitOutcome::Buffer(converted)) = converted {
            return converted.to_vec();
        }
        drop(converted);
        content
    }

    /// Converts `content` as `git checkout` does, or returns it unchanged if that fails.
    pub fn convert_to_work_tree(&mut self, path: &[u8], content: Vec<u8>) -> Vec<u8> {
        if !self.rules.load_for_path(path) {
            return content;
        }
        let match_path = &mut |path: &BStr, outcome: &mut Outcome| self.rules.match_path(path, outcome);
        let outcome = self.pipeline.convert_to_worktree(&content, path.into(), match_path, Default::default());
        let converted = outcome.ok().and_then(|outcome| outcome.as_bytes().map(<[u8]>::to_vec));
        converted.unwrap_or(content)
    }
}

impl AttributeRules<'_> {
    /// Reads the attribute files above `path`. Returns false if no pattern has been found so far.
    fn load_for_path(&mut self, path: &[u8]) -> bool {
        let (parent, _) = split_path(path);
        if !self.loaded_directories.contains(parent) {
            for end in std::iter::once(0).chain(path.find_iter("/")) {
                self.load_directory(&path[..end]);
            }
        }
        !self.is_empty
    }

    fn load_directory(&mut self, directory: &[u8]) {
        let source = join_path(directory, b".gitattributes");
        if self.loaded_directories.insert(directory.to_vec())
            && let Ok(content) = self.work_tree.read_file(&source, MAX_ATTRIBUTES_BYTES)
            && let Ok(list) = List::from_bytes(&content, bytes_to_path(&source).into(), Some(Path::new("")), Attributes)
        {
            // Git allows macro definitions only in the top-level file.
            let allows_macros = directory.is_empty();
            self.tree_patterns.add_pattern_list(list, &mut self.collection, allows_macros);
            self.is_empty = false;
        }
    }

    fn match_path(&self, path: &BStr, outcome: &mut Outcome) {
        outcome.initialize(&self.collection);
        for patterns in [&self.info_patterns, &self.tree_patterns] {
            if !outcome.is_done() {
                patterns.pattern_matching_relative_path(path, Case::Sensitive, Some(false), outcome);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Calls `check` with a converter for a work tree whose `.gitattributes` has `attributes`.
    fn with_converter(attributes: &str, check: impl FnOnce(AttributeConverter)) {
        let path = tempfile::tempdir().unwrap();
        std::fs::write(path.path().join(".gitattributes"), attributes).unwrap();
        check(AttributeConverter::new(&Directory::open(path.path()).unwrap(), b""));
    }

    #[test]
    fn uses_lfs_is_true_only_for_matching_path() {
        with_converter("*.bin filter=lfs\n", |mut converter| {
            assert!(converter.uses_lfs(b"models/a.bin"));
            assert!(!converter.uses_lfs(b"models/a.txt"));
        });
    }

    #[test]
    fn convert_to_git_normalizes_line_endings_of_text_file() {
        with_converter("*.txt text\n", |mut converter| {
            assert_eq!(converter.convert_to_git(b"a.txt", b"line\r\n".into(), || None), b"line\n");
        });
    }
}
