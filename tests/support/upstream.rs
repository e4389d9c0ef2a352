//! Creates the bare repositories that the test servers serve, and adds commits to them with the git CLI.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;

use super::{
    command::{decode_output, run_checked, run_with_stdin},
    git_command::build_git_command,
};

/// A bare repository. It starts with no commits, and with `main` as its default branch.
#[derive(Clone)]
pub struct Upstream {
    path: PathBuf,
    _root_directory: Arc<TempDir>,
}

impl Upstream {
    /// Creates a repository in a new temporary directory.
    pub fn create_empty() -> Self {
        Self::open_or_create(Arc::new(TempDir::new().unwrap()), "upstream")
    }

    /// Opens `<root_directory>/<name>.git`, creating the repository if it does not exist.
    pub(super) fn open_or_create(root_directory: Arc<TempDir>, name: &str) -> Self {
        let path = root_directory.path().join(format!("{name}.git"));
        if !path.exists() {
            let mut command = build_git_command(root_directory.path());
            command.args(["init", "--bare", "--template=", "--initial-branch=main"]).arg(&path);
            run_checked(&mut command, b"");
        }
        Self { path, _root_directory: root_directory }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Runs git in the repository, and returns its stdout. Panics if git fails.
    #[track_caller]
    pub fn run_git(&self, args: &[&str]) -> String {
        self.run_git_with_stdin(args, b"")
    }

    /// Like `run_git`, with `input` on stdin for commands such as `hash-object --stdin` and `mktree`.
    #[track_caller]
    pub fn run_git_with_stdin(&self, args: &[&str], input: &[u8]) -> String {
        let stdout = run_checked(build_git_command(&self.path).args(args), input);
        decode_output(&stdout)
    }

    /// Returns the object ID of a branch, tag or other `revision`, or `None` if the revision does not exist.
    pub fn resolve_revision(&self, revision: &str) -> Option<String> {
        let mut command = build_git_command(&self.path);
        command.args(["rev-parse", "--verify", "--quiet", revision]);

        let output = run_with_stdin(&mut command, b"");
        output.status.success().then(|| decode_output(&output.stdout))
    }

    #[track_caller]
    pub fn get_head_commit(&self) -> String {
        self.run_git(&["rev-parse", "--verify", "HEAD"])
    }

    /// Commits `files`, given as pairs of path and content, to the default branch. Returns the commit ID.
    pub fn commit_files(&self, files: &[(&str, &str)]) -> String {
        let mut builder = self.begin_commit();
        for (path, content) in files {
            builder = builder.with_file(path, content);
        }
        builder.commit()
    }

    pub fn begin_commit(&self) -> CommitBuilder<'_> {
        CommitBuilder { upstream: self, branch_ref: None, rewrites_history: false, fast_import_commands: Vec::new() }
    }

    /// Commits the tree object `tree_id` to the default branch, even if the tree is malformed. Returns the commit ID.
    pub fn commit_tree(&self, tree_id: &str) -> String {
        let parent = self.resolve_revision("HEAD");
        let mut args = vec!["commit-tree", "-m", "Change", tree_id];
        if let Some(parent) = &parent {
            args.extend(["-p", parent.as_str()]);
        }

        let commit = self.run_git(&args);
        self.run_git(&["update-ref", "HEAD", &commit]);
        commit
    }

    pub fn rename_default_branch(&self, new_name: &str) {
        self.run_git(&["branch", "--move", new_name]);
    }

    /// Installs the shell script `script` as the hook `hook_name`, such as `pre-receive`.
    pub fn install_hook(&self, hook_name: &str, script: &str) {
        let hooks_directory = self.path.join("hooks");
        fs::create_dir_all(&hooks_directory).unwrap();

        let hook_path = hooks_directory.join(hook_name);
        fs::write(&hook_path, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(&hook_path, fs::Permissions::from_mode(0o755)).unwrap();
    }
}

/// Builds one commit with `git fast-import`. Paths are byte strings, and a new entry replaces any file or directory
/// that conflicts with its path.
#[must_use]
pub struct CommitBuilder<'a> {
    upstream: &'a Upstream,
    /// The full name of the ref to update. `None` selects the default branch.
    branch_ref: Option<String>,
    rewrites_history: bool,
    fast_import_commands: Vec<u8>,
}

impl CommitBuilder<'_> {
    /// Commits to `branch`. If the branch does not exist, it is created from the default branch.
    pub fn with_branch(self, branch: &str) -> Self {
        Self { branch_ref: Some(format!("refs/heads/{branch}")), ..self }
    }

    /// Creates a root commit that replaces the branch's history and files, like a force push of an unrelated commit.
    pub fn with_history_rewrite(self) -> Self {
        Self { rewrites_history: true, ..self }
    }

    pub fn with_file(self, path: impl AsRef<[u8]>, content: impl AsRef<[u8]>) -> Self {
        self.with_blob("100644", path.as_ref(), content.as_ref())
    }

    pub fn with_executable(self, path: impl AsRef<[u8]>, content: impl AsRef<[u8]>) -> Self {
        self.with_blob("100755", path.as_ref(), content.as_ref())
    }

    pub fn with_symlink(self, path: impl AsRef<[u8]>, target: impl AsRef<[u8]>) -> Self {
        self.with_blob("120000", path.as_ref(), target.as_ref())
    }

    /// Adds a submodule entry that points to a nonexistent commit.
    pub fn with_submodule(mut self, path: impl AsRef<[u8]>) -> Self {
        let commit_id = "1".repeat(40);
        writeln!(self.fast_import_commands, "M 160000 {commit_id} {}", quote_path(path.as_ref())).unwrap();
        self
    }

    /// Removes the file or the entire directory at `path`.
    pub fn with_removed_path(mut self, path: impl AsRef<[u8]>) -> Self {
        writeln!(self.fast_import_commands, "D {}", quote_path(path.as_ref())).unwrap();
        self
    }

    /// Creates the commit, and returns its ID.
    pub fn commit(self) -> String {
        let Self { upstream, branch_ref, rewrites_history, fast_import_commands } = self;
        let branch_ref = branch_ref.unwrap_or_else(|| upstream.run_git(&["symbolic-ref", "HEAD"]));
        let parent = upstream.resolve_revision(&branch_ref).or_else(|| upstream.resolve_revision("HEAD"));

        let mut header = format!("commit {branch_ref}\nmark :1\ncommitter Test <test@example.com> now\n");
        header.push_str("data 7\nChange\n");
        if !rewrites_history && let Some(parent) = parent {
            header.push_str(&format!("from {parent}\n"));
        }

        // `get-mark` prints the ID of the new commit.
        let input = [header.as_bytes(), &fast_import_commands, b"\nget-mark :1\n"].concat();
        upstream.run_git_with_stdin(&["fast-import", "--quiet", "--force", "--date-format=now"], &input)
    }

    fn with_blob(mut self, mode: &str, path: &[u8], content: &[u8]) -> Self {
        writeln!(self.fast_import_commands, "M {mode} inline {}\ndata {}", quote_path(path), content.len()).unwrap();
        self.fast_import_commands.extend_from_slice(content);
        self.fast_import_commands.push(b'\n');
        self
    }
}

/// Quotes `path` for `git fast-import`, with an octal escape for every byte.
fn quote_path(path: &[u8]) -> String {
    let escaped_path: String = path.iter().map(|byte| format!("\\{byte:03o}")).collect();
    format!("\"{escaped_path}\"")
}
