//! Finds the work tree that a forge command refers to, and runs git in it.

use std::{
    env, fs,
    io::{self, Seek, Write},
    path::{Path, PathBuf},
    process::{Command, Output},
};

use gix::bstr::ByteSlice;

use crate::{
    error::{Failure, Reason},
    git::{Commit, ref_name},
    run_dir::RunDir,
    snapshot::bytes_to_path,
    util::text,
    workload::git,
};

/// `work/`, one of its linked work trees, or a submodule.
#[derive(Clone)]
pub struct WorkTree<'a> {
    pub run_dir: &'a RunDir,
    pub root: PathBuf,
    /// If set, git uses this file instead of the work tree's own index.
    index_file: Option<PathBuf>,
}

impl<'a> WorkTree<'a> {
    /// Returns the linked work tree that contains the current directory, or else `work/`.
    pub fn find_current(run_dir: &'a RunDir) -> Self {
        let current_dir = env::current_dir().unwrap_or_default();
        let linked_root = current_dir.ancestors().find(|directory| is_linked_work_tree(run_dir, directory));

        let root = linked_root.map_or_else(|| run_dir.get_work_dir(), PathBuf::from);
        Self { run_dir, root, index_file: None }
    }

    /// Returns the submodule at the relative `path`, or `None` if it is not checked out.
    pub fn open_submodule(&self, path: &[u8]) -> Option<Self> {
        let root = self.get_path(path);
        root.join(".git").exists().then_some(Self { run_dir: self.run_dir, root, index_file: None })
    }

    pub fn with_index_file(&self, index_file: PathBuf) -> Self {
        Self { index_file: Some(index_file), ..self.clone() }
    }

    pub fn get_path(&self, relative_path: &[u8]) -> PathBuf {
        self.root.join(bytes_to_path(relative_path))
    }

    /// Returns the directory that holds this work tree's `HEAD` and index.
    pub fn get_git_dir(&self) -> PathBuf {
        read_git_file(&self.root).unwrap_or_else(|| self.root.join(".git"))
    }

    /// Returns the git directory that all work trees of the clone share.
    pub fn get_common_dir(&self) -> PathBuf {
        self.run_dir.get_work_dir().join(".git")
    }

    /// A ref name in `arguments` is escaped as by [`ref_name::to_text`]. Add paths and other text to the result.
    pub fn build_command(&self, arguments: &[&str]) -> Command {
        let mut command = git::build_command(self.run_dir, &self.root);
        command.args(arguments.iter().copied().map(git::to_git_argument));
        if let Some(index_file) = &self.index_file {
            command.env("GIT_INDEX_FILE", index_file);
        }
        command
    }

    /// Runs git, and returns its stdout.
    pub fn run_git(&self, arguments: &[&str]) -> Result<Vec<u8>, Failure> {
        Ok(run_to_completion(&mut self.build_command(arguments))?.stdout)
    }

    /// Runs git with `input` on stdin, and returns its stdout.
    pub fn run_git_with_input(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>, Failure> {
        // A file, unlike a pipe, cannot block while git waits for its stdout to be read.
        let mut stdin = tempfile::tempfile_in(self.get_git_dir())?;
        stdin.write_all(input)?;
        stdin.rewind()?;
        Ok(run_to_completion(self.build_command(arguments).stdin(stdin))?.stdout)
    }

    /// Runs a git command that exits with code 1 if it finds nothing. Returns its stdout, or `None` for that code.
    pub fn query_git(&self, arguments: &[&str]) -> Result<Option<Vec<u8>>, Failure> {
        let output = self.build_command(arguments).output().map_err(to_spawn_failure)?;
        if output.status.code() == Some(1) {
            return Ok(None);
        }
        Ok(Some(check_exit_status(output)?.stdout))
    }

    /// Returns `None` if `HEAD` is detached or git fails.
    pub fn get_current_branch(&self) -> Option<String> {
        let stdout = self.run_git(&["symbolic-ref", "--quiet", "HEAD"]).ok()?;
        Some(ref_name::to_text(stdout.strip_circumfix(b"refs/heads/", b"\n")?))
    }

    /// Returns `None` if `revision` does not resolve to a commit that the repository has.
    pub fn resolve_commit(&self, revision: &str) -> Result<Option<Commit>, Failure> {
        let stdout = self.query_git(&["rev-parse", "--quiet", "--verify", &format!("{revision}^{{commit}}")])?;
        stdout.as_deref().map(parse_commit).transpose()
    }

    /// Returns the commit that `branch` of `origin` had at the last fetch or push.
    pub fn resolve_remote_branch(&self, branch: &str) -> Result<Option<Commit>, Failure> {
        self.resolve_commit(&format!("refs/remotes/origin/{branch}"))
    }

    /// Returns `None` if the commits have no common ancestor.
    pub fn find_merge_base(&self, first: Commit, second: Commit) -> Result<Option<Commit>, Failure> {
        if first == second {
            return Ok(Some(first));
        }
        let stdout = self.query_git(&["merge-base", &first.to_string(), &second.to_string()])?;
        stdout.as_deref().map(parse_commit).transpose()
    }

    /// Returns true if `ancestor` is `descendant` or one of its ancestors.
    pub fn is_ancestor(&self, ancestor: Commit, descendant: Commit) -> Result<bool, Failure> {
        Ok(self.find_merge_base(ancestor, descendant)? == Some(ancestor))
    }

    /// Returns the id of the tree of `commit`.
    pub fn resolve_tree(&self, commit: Commit) -> Result<String, Failure> {
        Ok(to_trimmed_text(&self.run_git(&["rev-parse", &format!("{commit}^{{tree}}")])?))
    }
}

/// Returns true if `directory` is the root of a linked work tree of the Run's clone.
pub fn is_linked_work_tree(run_dir: &RunDir, directory: &Path) -> bool {
    let Some(git_dir) = read_git_file(directory) else { return false };
    let work_trees_dir = run_dir.get_work_dir().join(".git/worktrees").canonicalize();
    work_trees_dir.is_ok_and(|work_trees_dir| git_dir.parent() == Some(&work_trees_dir))
}

/// Returns the canonical path that `.git` in `directory` names, or `None` if `.git` is not a file.
fn read_git_file(directory: &Path) -> Option<PathBuf> {
    let content = fs::read(directory.join(".git")).ok()?;
    directory.join(bytes_to_path(content.strip_prefix(b"gitdir:")?.trim())).canonicalize().ok()
}

/// Runs the git `command`. If it fails, the failure has all of its stderr.
pub fn run_to_completion(command: &mut Command) -> Result<Output, Failure> {
    check_exit_status(command.output().map_err(to_spawn_failure)?)
}

fn check_exit_status(output: Output) -> Result<Output, Failure> {
    if output.status.success() {
        return Ok(output);
    }
    let stderr = text::escape_for_terminal(output.stderr.trim());
    Err(Reason::WorkloadFailed.with_message(format!("git failed with {}:\n{stderr}", output.status)))
}

pub fn to_spawn_failure(error: io::Error) -> Failure {
    Reason::WorkloadFailed.with_message(format!("git could not be run: {error}")).with_source(error)
}

pub fn parse_commit(stdout: &[u8]) -> Result<Commit, Failure> {
    to_trimmed_text(stdout).parse().map_err(|message: String| Reason::WorkloadFailed.with_message(message))
}

pub fn to_trimmed_text(stdout: &[u8]) -> String {
    stdout.trim().to_str_lossy().into_owned()
}

/// Splits the output of a git command with `-z` into its NUL-terminated fields.
pub fn split_fields(stdout: &[u8]) -> impl Iterator<Item = &[u8]> {
    stdout.split_inclusive(|byte| *byte == 0).map(|field| field.strip_suffix(b"\0").unwrap_or(field))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn split_fields_keeps_empty_field_before_last_terminator() {
        assert_eq!(Vec::from_iter(split_fields(b"a\0\0")), [&b"a"[..], b""]);
    }
}
