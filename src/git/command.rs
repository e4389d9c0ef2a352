//! Builds and runs git subprocesses, and reports their stderr as an error.

use std::{
    io,
    path::Path,
    process::{Command, Output, Stdio},
};

use crate::util::text;

const REPOSITORY_ENV_VARS: [&str; 9] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_WORK_TREE",
];

#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error("git could not be run: {0}")]
    Spawn(#[from] io::Error),
    /// Git failed. `message` is its stderr as a single line, and `code` is `None` if a signal terminated it.
    #[error("{message}")]
    Exit { code: Option<i32>, message: String, stdout: Vec<u8> },
}

/// Returns a `git` command for the bare repository `git_dir`. It has bounded memory use, and ignores the system and
/// user configuration.
pub fn build_isolated_command(git_dir: &Path) -> Command {
    let mut git = Command::new("git");
    git.stdin(Stdio::null());

    git.env_clear();
    if let Some(path) = std::env::var_os("PATH") {
        git.env("PATH", path);
    }
    git.env("GIT_DIR", git_dir);
    git.env("GIT_CONFIG_NOSYSTEM", "1");
    git.env("GIT_NO_REPLACE_OBJECTS", "1");
    // Git fails instead of allocating for a delta whose result is larger than any that git itself creates.
    git.env("GIT_ALLOC_LIMIT", "600m");

    for setting in [
        "core.bigFileThreshold=32m",
        "core.deltaBaseCacheLimit=32m",
        "pack.threads=2",
        "core.packedGitLimit=256m",
        "core.packedGitWindowSize=32m",
        "core.fsync=none",
    ] {
        git.args(["-c", setting]);
    }
    git
}

/// Builds a git command that reads the user's global and system configuration, and no repository's.
pub fn build_global_command() -> Command {
    let mut command = Command::new("git");
    clear_git_repository_env(&mut command).current_dir("/").stdin(Stdio::null());
    command
}

/// Unsets the variables that select a repository. A process that a git hook starts inherits them from the hook.
pub fn clear_git_repository_env(command: &mut Command) -> &mut Command {
    for name in REPOSITORY_ENV_VARS {
        command.env_remove(name);
    }
    command
}

/// Runs `command`, and returns its stdout without leading and trailing whitespace.
pub fn capture_text(command: &mut Command) -> Result<String, GitError> {
    let stdout = capture_stdout(command)?;
    Ok(String::from_utf8_lossy(&stdout).trim().into())
}

pub fn capture_stdout(command: &mut Command) -> Result<Vec<u8>, GitError> {
    check_status(command.output()?)
}

/// Returns the stdout of `output` if its exit status is success.
fn check_status(output: Output) -> Result<Vec<u8>, GitError> {
    if output.status.success() {
        return Ok(output.stdout);
    }

    let message = text::to_single_line(&String::from_utf8_lossy(&output.stderr));
    Err(GitError::Exit { code: output.status.code(), message, stdout: output.stdout })
}

#[cfg(test)]
mod tests {
    use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

    use super::*;

    #[test]
    fn failed_command_reports_exit_code_and_single_line_stderr() {
        let status = ExitStatus::from_raw(128 << 8);
        let error = check_status(Output { status, stdout: Vec::new(), stderr: b"fatal: a\nb\n".into() }).unwrap_err();

        assert!(matches!(error, GitError::Exit { code: Some(128), .. }));
        assert_eq!(error.to_string(), "fatal: a b");
    }

    #[test]
    fn clear_git_repository_env_unsets_only_repository_variables() {
        let mut command = Command::new("git");
        command.env("GIT_DIR", "other").env("GIT_AUTHOR_NAME", "name");

        clear_git_repository_env(&mut command);

        let remaining: Vec<_> = command.get_envs().filter(|(_, value)| value.is_some()).map(|(name, _)| name).collect();
        assert_eq!(remaining, ["GIT_AUTHOR_NAME"]);
    }
}
