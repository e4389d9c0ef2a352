//! Builds git commands that are isolated from the user's configuration and environment.

use std::path::Path;
use std::process::Command;

/// Makes `command` ignore the global and system git configuration, and all inherited `GIT_*` variables. Those variables
/// could point to the repository in which the tests were started.
pub fn isolate_git_env(command: &mut Command) -> &mut Command {
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"GIT_") {
            command.env_remove(name);
        }
    }

    command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_TERMINAL_PROMPT", "0")
}

/// Returns an isolated git command that runs in `directory`, with `user.name` and `user.email` set.
pub fn build_git_command(directory: &Path) -> Command {
    let mut command = Command::new("git");
    isolate_git_env(&mut command);
    command.arg("-C").arg(directory);
    command.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]);
    command
}
