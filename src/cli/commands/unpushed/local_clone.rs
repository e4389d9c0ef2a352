//! Runs the user's git in a local clone, or in a repository that is nested in that clone.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Result, anyhow, bail, ensure};
use gix::{ObjectId, bstr::ByteSlice};

use crate::{
    git::{
        LfsPointer, VerifyingWriter,
        command::{GitError, capture_stdout, clear_git_repository_env},
    },
    snapshot::{bytes_to_path, is_reachable_without_symlinks, is_safe_name},
    unpushed::{Bundle, get_lfs_path},
    util::fs::write_atomically,
};

pub struct LocalClone {
    /// A nested repository's work tree. `None` for the repository of the current directory.
    nested_path: Option<PathBuf>,
}

impl LocalClone {
    pub fn open_current() -> Result<Self> {
        let clone = Self { nested_path: None };
        clone.run_git(&["rev-parse", "--git-dir"])?;
        Ok(clone)
    }

    /// Returns the repository that is checked out at `path`, which is untrusted and is relative to the top level.
    pub fn find_nested_repository(&self, path: &[u8]) -> Option<Self> {
        let top_level = self.read_path(&["rev-parse", "--show-toplevel"]).ok()?;
        let dot_git = [path, b"/.git"].concat();
        let is_repository = path.split_str("/").all(is_safe_name)
            && is_reachable_without_symlinks(&top_level, &dot_git).ok()?
            && top_level.join(bytes_to_path(&dot_git)).exists();
        if !is_repository {
            return None;
        }
        Some(Self { nested_path: Some(top_level.join(bytes_to_path(path))) })
    }

    pub fn run_git(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let mut command = Command::new("git");
        if let Some(path) = &self.nested_path {
            clear_git_repository_env(&mut command).current_dir(path);
        }

        capture_stdout(command.args(arguments).stdin(Stdio::null())).map_err(|error| match error {
            GitError::Spawn(error) => anyhow!(error).context("cannot run git"),
            GitError::Exit { message, .. } => anyhow!("git {}: {message}", arguments[0]),
        })
    }

    /// Runs a git command that prints one path.
    fn read_path(&self, arguments: &[&str]) -> Result<PathBuf> {
        let output = self.run_git(arguments)?;
        Ok(bytes_to_path(output.strip_suffix(b"\n").unwrap_or(&output)).into())
    }

    /// Returns the commit of the local `branch`, or `None` if the branch does not exist.
    pub fn resolve_branch(&self, branch: &str) -> Option<ObjectId> {
        let output = self.run_git(&["rev-parse", "--verify", "--quiet", &format!("refs/heads/{branch}")]).ok()?;
        ObjectId::from_hex(output.trim()).ok()
    }

    pub fn read_blob(&self, id: ObjectId) -> Result<Vec<u8>> {
        self.run_git(&["cat-file", "blob", &id.to_string()])
    }

    /// Adds the objects of `bytes` to the repository, after fetching missing prerequisites from `remote`.
    /// Changes no local ref.
    pub fn unbundle(&self, bytes: &[u8], remote: &str) -> Result<()> {
        let bundle = Bundle::parse(bytes)?;
        let missing_commits = self.list_missing_prerequisites(&bundle);
        if !missing_commits.is_empty() {
            self.fetch_commits(remote, &missing_commits)?;
        }
        if let Some(commit) = self.list_missing_prerequisites(&bundle).first() {
            bail!(
                "the work requires commit {commit}, which neither this clone nor its remote has; is this a clone of \
                 the Run's Repo?"
            );
        }

        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(bytes)?;
        self.run_git(&["bundle", "unbundle", &file.path().to_string_lossy()])?;
        Ok(())
    }

    fn list_missing_prerequisites(&self, bundle: &Bundle) -> Vec<String> {
        let commits = bundle.prerequisites.iter().map(ObjectId::to_string);
        commits.filter(|commit| self.run_git(&["cat-file", "-e", commit]).is_err()).collect()
    }

    fn fetch_commits(&self, remote: &str, commits: &[String]) -> Result<()> {
        let mut arguments = vec!["fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--", remote];
        arguments.extend(commits.iter().map(String::as_str));

        if self.run_git(&arguments).is_err() {
            // Some hosts do not serve a commit by id, so all branches are fetched instead.
            self.run_git(&["fetch", "--quiet", "--", remote])?;
        }
        Ok(())
    }

    /// Stores the content of `blob` in the local LFS storage, where git-lfs looks for `pointer` before any server.
    pub fn store_lfs_object(&self, pointer: &LfsPointer, blob: ObjectId) -> Result<()> {
        let content = self.read_blob(blob)?;
        let mut verifier = VerifyingWriter::new(std::io::sink());
        verifier.write_all(&content)?;
        ensure!(
            verifier.matches_pointer(pointer),
            "the content of LFS object {} does not match its id",
            pointer.oid.as_str()
        );

        let git_dir = self.read_path(&["rev-parse", "--path-format=absolute", "--git-common-dir"])?;
        let storage_dir = self.read_path(&["config", "--path", "lfs.storage"]).unwrap_or("lfs".into());
        let path = git_dir.join(storage_dir).join(Path::new(&get_lfs_path(pointer)).strip_prefix("lfs")?);
        if path.exists() {
            return Ok(());
        }

        fs::create_dir_all(path.parent().unwrap_or(&git_dir))?;
        Ok(write_atomically(&path, &content)?)
    }
}
