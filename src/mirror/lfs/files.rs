//! Finds the Git LFS files of a commit: regular files that have the attribute `filter=lfs` and contain an LFS pointer.

use std::collections::HashMap;

use gix::{ObjectId, bstr::ByteSlice};

use crate::{
    api::PathFilter,
    error::{Failure, Reason},
    git::{Commit, LfsPointer},
    mirror::{git::MemoryLimitedGit, store::Store},
    remote::TaskContext,
};

/// The LFS pointers of a tree, by file path.
pub type LfsPointerMap = HashMap<Vec<u8>, LfsPointer>;

/// A regular file in the output of `git ls-files --stage`.
#[derive(Debug, PartialEq)]
struct IndexEntry<'a> {
    blob_id: ObjectId,
    path: &'a [u8],
}

/// Returns the LFS files of `commit` within `paths`. The caller must have checked the tree against the snapshot limits.
pub fn list_lfs_pointers(
    task: &TaskContext,
    store: &Store,
    commit: Option<Commit>,
    paths: &PathFilter,
) -> Result<LfsPointerMap, Failure> {
    let Some(commit) = commit else { return Ok(LfsPointerMap::new()) };
    let ls_files_output =
        MemoryLimitedGit::run_with_default_limit(task, |git| run_ls_files(git, store, commit, paths))?;

    let objects = store.open_objects()?;
    let mut pointers = LfsPointerMap::new();
    let mut buffer = Vec::new();
    for IndexEntry { blob_id, path } in ls_files_output.split_str("\0").filter_map(parse_index_entry) {
        if paths.includes_path(path)
            && objects.get_blob_size(blob_id)? <= LfsPointer::MAX_BYTES
            && let Some(pointer) = LfsPointer::parse(objects.read_blob(blob_id, &mut buffer)?)
        {
            pointers.insert(path.to_vec(), pointer);
        }
    }
    Ok(pointers)
}

/// Returns the output of `git ls-files --stage -z` for the files of `commit` that have the attribute `filter=lfs`.
fn run_ls_files(git: &MemoryLimitedGit, store: &Store, commit: Commit, paths: &PathFilter) -> Result<Vec<u8>, Failure> {
    // With an empty work tree, git reads `.gitattributes` files from the index.
    let work_tree = store.create_temp_dir()?;
    let read_tree: &[&str] = &["read-tree", &commit.to_string()];
    let ls_files: &[&str] = &["ls-files", "--stage", "-z", ":(attr:filter=lfs)"];

    let mut stdout = Vec::new();
    for arguments in [read_tree, ls_files] {
        let mut command = git.build_command(&store.dir);
        command.env("GIT_WORK_TREE", work_tree.path()).env("GIT_INDEX_FILE", work_tree.path().join(".git-index"));
        command.current_dir(work_tree.path()).args(arguments);
        git.run(&mut command, &mut stdout, |stderr| build_attributes_failure(&stderr, paths))?;
    }
    Ok(stdout)
}

fn build_attributes_failure(stderr: &str, paths: &PathFilter) -> Failure {
    // Git reads the full tree, so `stderr` could reveal a path outside `paths`.
    let cause = if paths.is_unrestricted() { stderr } else { "the full tree has an invalid entry" };
    Reason::InvalidTree.with_message(format!("git cannot read the tree's attributes: {cause}"))
}

/// Parses `<mode> <id> <stage>\t<path>`. Returns `None` for a symlink or a submodule.
fn parse_index_entry(line: &[u8]) -> Option<IndexEntry<'_>> {
    const REGULAR_FILE_MODE_PREFIX: &[u8] = b"100";
    const ID_RANGE: std::ops::Range<usize> = 7..47;

    if !line.starts_with(REGULAR_FILE_MODE_PREFIX) {
        return None;
    }
    let blob_id = ObjectId::from_hex(line.get(ID_RANGE)?).ok()?;
    let (_, path) = line.split_once_str("\t")?;
    Some(IndexEntry { blob_id, path })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_index_entry_keeps_tab_in_path() {
        let blob_id = ObjectId::from([1; 20]);
        let line = format!("100755 {blob_id} 0\ta\tb");

        assert_eq!(parse_index_entry(line.as_bytes()), Some(IndexEntry { blob_id, path: b"a\tb" }));
    }

    #[test]
    fn parse_index_entry_skips_symlink() {
        let line = format!("120000 {} 0\tlink", "1".repeat(40));
        assert_eq!(parse_index_entry(line.as_bytes()), None);
    }

    #[test]
    fn attributes_failure_omits_stderr_for_restricted_paths() {
        let failure = build_attributes_failure("invalid path 'private/key'", &PathFilter::new(&["api".into()]));

        assert_eq!(failure.reason, Reason::InvalidTree);
        assert!(!failure.message.contains("private"));
    }
}
