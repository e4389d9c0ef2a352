//! Follows the includes and symbolic links of a commit's CI configuration.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    rc::Rc,
};

use gix::{ObjectId, bstr::ByteSlice};

use super::{
    diff::{FileVersion, ProtectedDiff},
    repository::BoundedRepository,
};
use crate::{
    error::{Failure, Reason},
    git::Commit,
    policy::{
        PathPattern, ProtectedPaths, ProtectionSource,
        ci_includes::{CiSystem, Include, list_entry_points, resolve_relative_path},
    },
    snapshot::{EntryType, TreeEntry, split_path},
    util::text,
};

const MAX_INCLUDE_COUNT: usize = 2000;
const MAX_FILE_BYTES: u64 = 2 << 20;
const MAX_TOTAL_BYTES: u64 = 32 << 20;
/// A longer chain of symbolic links is treated as a loop.
const MAX_LINK_DEPTH: u32 = 40;

pub struct IncludeSearch<'a> {
    repository: &'a BoundedRepository<'a>,
    /// The CI configuration that the forge's settings select.
    forge_include: Option<Include>,
    /// The commits of a push share most of their CI configuration.
    includes_by_file: HashMap<ParsedFile, Rc<[Include]>>,
    total_bytes: u64,
}

#[derive(PartialEq, Eq, Hash)]
struct ParsedFile {
    system: CiSystem,
    directory: String,
    blob_id: ObjectId,
}

struct PendingInclude {
    include: Include,
    /// `None` for an entry point, which the default patterns already protect.
    source: Option<ProtectionSource>,
    /// The number of symbolic links that led to this include.
    link_depth: u32,
}

/// A queue that accepts each include once.
#[derive(Default)]
struct IncludeQueue {
    pending_includes: VecDeque<PendingInclude>,
    seen_includes: HashSet<Include>,
}

impl IncludeQueue {
    fn push(&mut self, include: Include, source: Option<ProtectionSource>, link_depth: u32) -> Result<(), Failure> {
        if self.seen_includes.insert(include.clone()) {
            self.pending_includes.push_back(PendingInclude { include, source, link_depth });
        }
        if self.seen_includes.len() > MAX_INCLUDE_COUNT {
            return Err(build_limit_failure(&format!("it has more than {MAX_INCLUDE_COUNT} includes")));
        }
        Ok(())
    }
}

impl<'a> IncludeSearch<'a> {
    pub fn new(repository: &'a BoundedRepository<'a>, forge_include: Option<Include>) -> Self {
        Self { repository, forge_include, includes_by_file: HashMap::new(), total_bytes: 0 }
    }

    /// Adds the paths that the CI configuration of `commit` uses to `protected_paths`. They need not exist in `commit`.
    pub fn add_includes(
        &mut self,
        commit: Option<Commit>,
        protected_paths: &mut ProtectedPaths,
    ) -> Result<(), Failure> {
        let root = self.repository.read_root(commit)?;

        let mut queue = IncludeQueue::default();
        for include in list_entry_points() {
            queue.push(include, None, 0)?;
        }
        if let Some(include) = &self.forge_include {
            queue.push(include.clone(), Some(ProtectionSource::Forge), 0)?;
        }

        while let Some(pending) = queue.pending_includes.pop_front() {
            if let Some(source) = &pending.source {
                protected_paths.add_pattern(pending.include.pattern.clone(), source.clone());
            }
            self.visit_matching_files(root, &pending, &mut queue)?;
        }
        Ok(())
    }

    fn visit_matching_files(
        &mut self,
        root: TreeEntry,
        pending: &PendingInclude,
        queue: &mut IncludeQueue,
    ) -> Result<(), Failure> {
        let mut protected_paths = ProtectedPaths::default();
        protected_paths.add_pattern(pending.include.pattern.clone(), ProtectionSource::Forge);
        let diff = ProtectedDiff { repository: self.repository, protected_paths: &protected_paths };

        // Every matching file differs from the empty tree.
        let empty_root = self.repository.read_root(None)?;
        diff.find_rejected_version(root, &[empty_root], &mut |file| {
            self.visit_file(file, pending, queue)?;
            Ok(true)
        })?;
        Ok(())
    }

    fn visit_file(
        &mut self,
        file: &FileVersion,
        pending: &PendingInclude,
        queue: &mut IncludeQueue,
    ) -> Result<(), Failure> {
        let Some(TreeEntry { kind, id }) = file.entry else { return Ok(()) };
        let source = Some(ProtectionSource::Reference(file.path.clone()));

        match (kind, pending.include.system) {
            (EntryType::Symlink, _) if pending.link_depth < MAX_LINK_DEPTH => {
                let target = self.read_blob(&file.path, id)?;
                if let Some(include) = redirect_include(&pending.include, &file.path, &target) {
                    queue.push(include, source, pending.link_depth + 1)?;
                }
            }
            (EntryType::File | EntryType::Executable, Some(system)) => {
                for include in self.parse_file(system, &file.path, id)?.iter() {
                    queue.push(include.clone(), source.clone(), 0)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn parse_file(&mut self, system: CiSystem, path: &[u8], blob_id: ObjectId) -> Result<Rc<[Include]>, Failure> {
        let (directory, _) = split_path(path);
        let file = ParsedFile { system, directory: directory.to_str_lossy().into(), blob_id };
        if let Some(includes) = self.includes_by_file.get(&file) {
            return Ok(includes.clone());
        }

        let content = self.read_blob(path, blob_id)?;
        let unique_includes: HashSet<_> =
            system.list_includes(&file.directory, &content.to_str_lossy()).into_iter().collect();

        let includes: Rc<[Include]> = unique_includes.into_iter().collect();
        self.includes_by_file.insert(file, includes.clone());
        Ok(includes)
    }

    fn read_blob(&mut self, path: &[u8], id: ObjectId) -> Result<Vec<u8>, Failure> {
        let objects = self.repository.objects;
        let size = objects.get_blob_size(id)?;
        if size > MAX_FILE_BYTES {
            let path = text::format_paths(&[path]);
            return Err(build_limit_failure(&format!("{path} is larger than {MAX_FILE_BYTES} bytes")));
        }

        self.total_bytes += size;
        if self.total_bytes > MAX_TOTAL_BYTES {
            return Err(build_limit_failure(&format!("its files are larger than {MAX_TOTAL_BYTES} bytes in total")));
        }
        Ok(objects.read_blob(id, &mut Vec::new())?.to_vec())
    }
}

/// Returns the files that `include` reaches through the symbolic link at `link_path`. Returns `None` if they are outside
/// the repository, or are the whole repository.
fn redirect_include(include: &Include, link_path: &[u8], target: &[u8]) -> Option<Include> {
    if target.starts_with(b"/") {
        return None;
    }
    let (directory, _) = split_path(link_path);
    let target_path = resolve_relative_path(directory, target)?;

    let target_pattern = PathPattern::from_literal(&target_path);
    let pattern = match include.pattern.strip_parent(link_path) {
        Some(remainder) => target_pattern.join(remainder),
        None if target_path.is_empty() => return None,
        None => target_pattern,
    };
    Some(Include { pattern, system: include.system })
}

fn build_limit_failure(cause: &str) -> Failure {
    Reason::LimitExceeded.with_message(format!(
        "the includes of the CI configuration cannot be followed, because {cause}; list the paths to protect in \
         push.protectedPaths"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redirect_glob(glob: &str, link_path: &str, target: &str) -> Option<String> {
        let include = Include { pattern: PathPattern::new(glob), system: None };
        redirect_include(&include, link_path.as_bytes(), target.as_bytes())
            .map(|include| include.pattern.as_str().into())
    }

    #[test]
    fn link_in_protected_directory_redirects_to_its_target() {
        assert_eq!(redirect_glob(".github/actions/**", ".github/actions/a", "../../tools/a").unwrap(), "tools/a");
    }

    #[test]
    fn link_in_place_of_parent_redirects_remainder_of_pattern() {
        assert_eq!(redirect_glob(".github/actions/**", ".github", "meta").unwrap(), "meta/actions");
    }

    #[test]
    fn link_to_root_or_outside_repository_is_not_followed() {
        for target in ["..", "../../a", "/etc"] {
            assert_eq!(redirect_glob("ci", "ci/link", target), None, "{target}");
        }
    }
}
