//! Computes the merged tree of two commits without modifying the files or the index of `work/`.

use std::path::Path;

use gix::bstr::ByteSlice;

use crate::{
    git::{
        Commit,
        command::{GitError, capture_text},
    },
    run_dir::RunDir,
    util::text,
    workload::{git, git_identity::set_fallback_identity},
};

const CONFLICT_EXIT_CODE: i32 = 1;
const USAGE_ERROR_EXIT_CODE: i32 = 129;

const DISABLE_HOOKS_ARGUMENTS: [&str; 2] = ["-c", "core.hooksPath=/dev/null"];

pub enum MergeTreeResult {
    /// The id of the merged tree.
    Tree(String),
    /// The escaped paths of the conflicting files.
    Conflicts(Vec<String>),
}

pub fn merge_trees(run_dir: &RunDir, head: Commit, base: Commit) -> Result<MergeTreeResult, GitError> {
    let mut command =
        git::build_work_command(run_dir, &["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z"]);
    command.args([head.to_string(), base.to_string()]);

    match capture_text(&mut command) {
        Ok(stdout) => Ok(MergeTreeResult::Tree(stdout.trim_end_matches('\0').into())),
        Err(GitError::Exit { code: Some(CONFLICT_EXIT_CODE), stdout, .. }) if !stdout.is_empty() => {
            let (_tree_id, paths) = stdout.split_once_str("\0").unwrap_or_default();
            Ok(MergeTreeResult::Conflicts(parse_paths(paths)))
        }
        // Git before 2.38 does not have `--write-tree`.
        Err(GitError::Exit { code: Some(USAGE_ERROR_EXIT_CODE), .. }) => merge_in_temp_work_tree(run_dir, head, base),
        Err(error) => Err(error),
    }
}

/// Runs `git merge` in a temporary linked work tree, without hooks or Git LFS downloads.
fn merge_in_temp_work_tree(run_dir: &RunDir, head: Commit, base: Commit) -> Result<MergeTreeResult, GitError> {
    let temp_dir = tempfile::tempdir_in(run_dir.get_work_dir().join(".git"))?;
    let work_tree = temp_dir.path();

    let mut add_command = git::build_work_command(run_dir, &DISABLE_HOOKS_ARGUMENTS);
    add_command.args(["worktree", "add", "--detach"]).arg(work_tree).arg(head.to_string());
    capture_text(add_command.env("GIT_LFS_SKIP_SMUDGE", "1"))?;

    let result = run_merge(run_dir, work_tree, base);

    let mut remove_command = git::build_work_command(run_dir, &["worktree", "remove", "--force"]);
    capture_text(remove_command.arg(work_tree))?;
    result
}

fn run_merge(run_dir: &RunDir, work_tree: &Path, base: Commit) -> Result<MergeTreeResult, GitError> {
    match run_in_work_tree(run_dir, work_tree, &["merge", "--no-ff", "--no-commit", &base.to_string()]) {
        Ok(_) => Ok(MergeTreeResult::Tree(run_in_work_tree(run_dir, work_tree, &["write-tree"])?)),
        Err(GitError::Exit { code: Some(CONFLICT_EXIT_CODE), .. }) => {
            let stdout = run_in_work_tree(run_dir, work_tree, &["diff", "--name-only", "--diff-filter=U", "-z"])?;
            Ok(MergeTreeResult::Conflicts(parse_paths(stdout.as_bytes())))
        }
        Err(error) => Err(error),
    }
}

fn run_in_work_tree(run_dir: &RunDir, work_tree: &Path, arguments: &[&str]) -> Result<String, GitError> {
    let mut command = git::build_command(run_dir, work_tree);
    command.env("GIT_LFS_SKIP_SMUDGE", "1").args(DISABLE_HOOKS_ARGUMENTS).args(arguments);
    set_fallback_identity(&mut command, run_dir);
    capture_text(&mut command)
}

/// Splits NUL-terminated paths, and escapes each path for display.
fn parse_paths(stdout: &[u8]) -> Vec<String> {
    stdout.split_str("\0").filter(|path| !path.is_empty()).map(text::escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_paths_escapes_newlines_and_skips_empty_fields() {
        assert_eq!(parse_paths(b"a\nb\0c\0\0"), [r"a\nb", "c"]);
    }
}
