//! Supplies an author and a committer if the workload's git has none. Git cannot commit without them.

use std::{env, fs, io, process::Command};

use gix::bstr::ByteSlice;

use super::git::build_work_command;
use crate::{
    git::{
        command::{build_global_command, capture_stdout, capture_text},
        identity::{format_config_section, has_email_variable, list_default_fields},
    },
    run_dir::RunDir,
    util::text::quote_config_value,
};

/// In the tools directory.
const SYSTEM_CONFIG_FILE: &str = "system.gitconfig";
const NO_SYSTEM_CONFIG_ENV: &str = "GIT_CONFIG_NOSYSTEM";

/// Sets each part of the identity that git lacks on the git `command`.
pub fn set_fallback_identity(command: &mut Command, run_dir: &RunDir) {
    if has_identity(|| build_work_command(run_dir, &[])) {
        return;
    }

    for field in list_default_fields() {
        let setting = capture_text(&mut build_work_command(run_dir, &["config", &format!("user.{}", field.key)]));
        if setting.is_ok_and(|value| !value.is_empty()) {
            continue;
        }
        for name in field.list_env_names() {
            if env::var_os(&name).is_none_or(|value| value.is_empty()) {
                command.env(name, field.value);
            }
        }
    }
}

/// Returns a system configuration with the default identity, or `None` if the user's git has an identity. Any identity
/// that the workload configures later has precedence over that file.
pub fn build_default_identity_config() -> Option<String> {
    if has_identity(build_global_command) {
        return None;
    }

    let mut config = format_config_section(&list_default_fields());
    if let Some(path) = find_system_config() {
        config += &format!("[include]\n\tpath = {}\n", quote_config_value(&path));
    }
    Some(config)
}

/// Makes `config` the system configuration of git for the workload `command`.
pub fn set_system_config(command: &mut Command, run_dir: &RunDir, config: &str) -> io::Result<()> {
    let config_path = run_dir.get_tools_dir().join(SYSTEM_CONFIG_FILE);
    fs::write(&config_path, config)?;
    command.env("GIT_CONFIG_SYSTEM", config_path).env_remove(NO_SYSTEM_CONFIG_ENV);
    Ok(())
}

/// An address that git would guess from the host name does not count.
fn has_identity(build_git_command: impl Fn() -> Command) -> bool {
    // With `user.useConfigOnly`, git would also ignore the variable.
    let setting = format!("user.useConfigOnly={}", !has_email_variable());
    ["GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"]
        .iter()
        .all(|variable| capture_text(build_git_command().args(["-c", &setting, "var", variable])).is_ok())
}

/// Returns the path of git's system configuration, or `None` if that file is disabled or has no settings.
fn find_system_config() -> Option<String> {
    let arguments = ["config", "--list", "--name-only", "--show-scope", "--show-origin", "-z"];
    let stdout = capture_stdout(build_global_command().args(arguments)).ok()?;

    // The first setting is `SCOPE NUL ORIGIN NUL KEY NUL`, and the system's settings come first.
    let (path, _) = stdout.strip_prefix(b"system\0file:")?.split_once_str("\0")?;
    Some(path.to_str_lossy().into())
}
