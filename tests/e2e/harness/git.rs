//! Runs git in a local clone, and generates large trees directly in an upstream repository's object database.

use std::path::Path;

use crate::support::{Upstream, build_git_command, decode_output, run_checked};

/// Runs git in `directory`, asserts that git succeeds, and returns its stdout.
#[track_caller]
pub fn run_git(directory: &Path, args: &[&str]) -> String {
    decode_output(&run_checked(build_git_command(directory).args(args), b""))
}

/// Writes a blob, and returns its object id.
pub fn write_blob(upstream: &Upstream, content: &[u8]) -> String {
    upstream.run_git_with_stdin(&["hash-object", "-w", "--stdin"], content)
}

/// Writes a tree in which each of `file_names` is the blob `blob_id`, and returns the tree's object id.
pub fn write_tree_of_files(upstream: &Upstream, blob_id: &str, file_names: impl Iterator<Item = String>) -> String {
    let entries: String = file_names.map(|name| format!("100644 blob {blob_id}\t{name}\n")).collect();
    upstream.run_git_with_stdin(&["mktree"], entries.as_bytes())
}

/// Writes a tree in which each of `directory_names` is the tree `tree_id`, and returns the new tree's object id.
pub fn write_tree_of_directories(
    upstream: &Upstream,
    tree_id: &str,
    directory_names: impl Iterator<Item = String>,
) -> String {
    let entries: String = directory_names.map(|name| format!("040000 tree {tree_id}\t{name}\n")).collect();
    upstream.run_git_with_stdin(&["mktree"], entries.as_bytes())
}

/// Returns the names `0`, `1`, and so on, up to `count - 1`.
pub fn generate_numeric_names(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|index| index.to_string())
}

/// The dimensions of a generated tree of identical directories.
pub struct GeneratedTree {
    pub directory_count: usize,
    pub files_per_directory: usize,
    pub bytes_per_file: usize,
}

impl GeneratedTree {
    /// Commits the tree on the default branch of `upstream`, replacing all files. Returns the commit id.
    pub fn commit_to(&self, upstream: &Upstream) -> String {
        let blob_id = write_blob(upstream, &vec![b'x'; self.bytes_per_file]);
        let directory_id = write_tree_of_files(upstream, &blob_id, generate_numeric_names(self.files_per_directory));
        let root_id = write_tree_of_directories(upstream, &directory_id, generate_numeric_names(self.directory_count));
        upstream.commit_tree(&root_id)
    }
}
