//! Runs the workload's own git binary, with the workload's configuration and hooks.

use std::{
    env,
    ffi::OsString,
    fs, iter,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::{
    git::{
        command::{capture_text, clear_git_repository_env},
        ref_name,
    },
    run_dir::{CARGO_GIT_CLI_ENV, RunDir},
};

/// Sets the environment variables of a workload on `command`: the tools on `PATH`, the Run's git config and its paths.
pub fn set_workload_environment<'a>(command: &'a mut Command, run_dir: &RunDir) -> &'a mut Command {
    clear_git_repository_env(command);

    let inherited_path = env::var_os("PATH").unwrap_or_default();
    if let Ok(path) = env::join_paths(iter::once(run_dir.get_tools_dir()).chain(env::split_paths(&inherited_path))) {
        command.env("PATH", path);
    }

    let inherited_config = env::var("GIT_CONFIG_PARAMETERS").ok();
    command.env("GIT_CONFIG_PARAMETERS", run_dir.build_git_config_parameters(inherited_config.as_deref()));

    let (cargo_variable, cargo_value) = CARGO_GIT_CLI_ENV;
    if env::var_os(cargo_variable).is_none() {
        command.env(cargo_variable, cargo_value);
    }
    command.envs(run_dir.build_env_vars())
}

/// Builds a git command that runs in `work_tree`, and does not search for a repository outside `run_dir`.
pub fn build_command(run_dir: &RunDir, work_tree: &Path) -> Command {
    let mut command = Command::new("git");
    set_workload_environment(&mut command, run_dir);
    command.env("GIT_CEILING_DIRECTORIES", run_dir.root());
    command.arg("-C").arg(work_tree).stdin(Stdio::null());
    command
}

/// Builds a git command with `arguments` that runs in `work/`.
pub fn build_work_command(run_dir: &RunDir, arguments: &[&str]) -> Command {
    let mut command = build_command(run_dir, &run_dir.get_work_dir());
    command.args(arguments);
    command
}

/// Converts text with an escaped ref name, as in [`ref_name::to_text`], to the raw bytes that git expects.
pub fn to_git_argument(escaped_text: &str) -> OsString {
    OsString::from_vec(ref_name::to_bytes(escaped_text))
}

/// Returns the content of the user's global gitignore file, or no bytes if there is none.
pub fn read_global_excludes() -> Vec<u8> {
    let mut command = Command::new("git");
    clear_git_repository_env(&mut command).current_dir("/").args(["config", "--path", "core.excludesFile"]);

    let configured_path = capture_text(&mut command).ok().map(PathBuf::from);
    let Some(path) = configured_path.or_else(get_default_excludes_path) else { return Vec::new() };
    fs::read(path).unwrap_or_default()
}

/// Returns the file that git uses if `core.excludesFile` is not set.
fn get_default_excludes_path() -> Option<PathBuf> {
    let config_dir = match env::var_os("XDG_CONFIG_HOME") {
        Some(config_dir) if !config_dir.is_empty() => PathBuf::from(config_dir),
        _ => env::home_dir()?.join(".config"),
    };
    Some(config_dir.join("git/ignore"))
}

/// Removes Vitrine's settings from a clone that is kept after its Run. Git then reaches the remote directly, with the
/// user's own credentials.
pub fn remove_relay_config(run_dir: &RunDir) {
    let settings = [
        ("remote.origin.vcs", "vitrine"),
        ("remote.origin.lfsurl", "^vitrine::"),
        ("include.path", "gitconfig$"),
        ("include.path", r"work-remote\.config$"),
    ];
    for (key, value_pattern) in settings {
        let _ = capture_text(&mut build_work_command(run_dir, &["config", "--unset", key, value_pattern]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn git_argument_decodes_escaped_bytes() {
        assert_eq!(to_git_argument(r"caf\xe9").into_vec(), b"caf\xe9");
    }

    #[test]
    fn workload_environment_puts_tools_first_on_path() {
        let run_dir = RunDir::from_root("/run".into());
        let mut command = Command::new("git");
        set_workload_environment(&mut command, &run_dir);

        let (_, path) = command.get_envs().find(|(name, _)| *name == "PATH").unwrap();
        assert_eq!(env::split_paths(path.unwrap()).next(), Some(run_dir.get_tools_dir()));
    }
}
