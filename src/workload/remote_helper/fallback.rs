//! Runs git's standard transport for a URL that is not one of the Run's Repos. The Repos' credentials are not used.
//!
//! The helper receives such URLs because the Run's rules match by prefix, or because the workload changed `origin`.

use std::{
    env,
    fs::File,
    io::{BufReader, Write},
    os::unix::process::CommandExt,
    process::Command,
};

use super::git_daemon::{connect_to_daemon, copy_session, get_version_parameter};
use crate::{
    error::{Failure, Reason},
    git::{
        RemoteUrl, SshUrl,
        command::{capture_text, clear_git_repository_env},
        url_alias::to_strict_url,
    },
};

/// The reply to `connect`. After it, stdin and stdout carry git's pack protocol.
pub const CONNECTED_REPLY: &[u8] = b"\n";

const SEND_PROTOCOL_OPTION: [&str; 2] = ["-o", "SendEnv=GIT_PROTOCOL"];

/// Replaces this process with git's own HTTP helper if `url` is HTTP or HTTPS. Returns `Ok` for any other URL.
pub fn exec_helper_if_http(remote_name: &str, url: &str) -> Result<(), Failure> {
    let Some((scheme @ ("https" | "http"), _)) = url.split_once("://") else { return Ok(()) };

    let mut command = Command::new("git");
    command.arg(format!("remote-{scheme}")).args([remote_name, url]);
    Err(exec_command(command))
}

/// Connects git to `program`, such as `git-upload-pack`, at the SSH, `git://` or local `url`.
pub fn connect_directly(url: &str, program: &str, from_git: BufReader<File>, mut to_git: File) -> Result<(), Failure> {
    let strict_url = to_strict_url(url).unwrap_or_else(|| url.into());

    if url.starts_with("git://")
        && let Ok(RemoteUrl::Ssh(address)) = strict_url.parse()
    {
        let connection = connect_to_daemon(&address, program)?;
        to_git.write_all(CONNECTED_REPLY)?;
        return copy_session(from_git, to_git, connection);
    }

    let server_command = build_server_command(&strict_url, program)?;
    to_git.write_all(CONNECTED_REPLY)?;
    Err(exec_command(server_command))
}

/// Replaces this process with `command`. Returns only if that fails.
fn exec_command(mut command: Command) -> Failure {
    let error = command.exec();
    Reason::SetupFailed.with_message(format!("could not start git's own transport: {error}"))
}

/// Builds a command that runs `program` for the SSH or local `url` on its stdin and stdout.
fn build_server_command(url: &str, program: &str) -> Result<Command, Failure> {
    let mut command = match url.parse() {
        Ok(RemoteUrl::Ssh(url)) => build_ssh_command(&url, program),
        // Git does not let a submodule's URL name a local path, and the helper must not bypass that rule.
        Ok(RemoteUrl::Local(_)) if !is_url_from_user() => {
            return Err(build_refusal("a local path is not allowed here"));
        }
        Ok(RemoteUrl::Local(path)) => {
            let mut command = Command::new("git");
            command.arg(program.trim_start_matches("git-")).arg("--").arg(path);
            command
        }
        _ => return Err(build_refusal("its transport is not supported through this remote; add it as a new remote")),
    };

    clear_git_repository_env(&mut command);
    if let Some(parameter) = get_version_parameter(program) {
        command.env("GIT_PROTOCOL", parameter);
    }
    Ok(command)
}

/// Returns false if git has marked the URL as untrusted, as it does for a submodule.
fn is_url_from_user() -> bool {
    env::var_os("GIT_PROTOCOL_FROM_USER").is_none_or(|value| value != "0")
}

fn build_refusal(cause: &str) -> Failure {
    Reason::AccessDenied.with_message(format!("this URL is not one of the Run's Repos, and {cause}"))
}

fn build_ssh_command(url: &SshUrl, program: &str) -> Command {
    let mut command = build_ssh_client_command();
    if let Some(port) = url.port {
        command.arg("-p").arg(port.to_string());
    }

    let host = url.get_host_name();
    let destination = match &url.user {
        Some(user) => format!("{user}@{host}"),
        None => host,
    };
    command.arg(destination).arg(url.build_remote_command(program));
    command
}

/// Selects the SSH client in the same order as git: `GIT_SSH_COMMAND`, `core.sshCommand`, `GIT_SSH`, and then `ssh`.
fn build_ssh_client_command() -> Command {
    let Some(shell_command) = env::var("GIT_SSH_COMMAND").ok().or_else(read_configured_ssh_command) else {
        // The program in `GIT_SSH` may not accept OpenSSH's options.
        if let Some(program) = env::var_os("GIT_SSH") {
            return Command::new(program);
        }

        let mut command = Command::new("ssh");
        command.args(SEND_PROTOCOL_OPTION);
        return command;
    };

    let mut command = Command::new("sh");
    command.args(["-c", &format!("{shell_command} \"$@\""), "ssh"]).args(SEND_PROTOCOL_OPTION);
    command
}

fn read_configured_ssh_command() -> Option<String> {
    capture_text(Command::new("git").args(["config", "core.sshCommand"])).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unsupported_transport_is_denied() {
        let failure = build_server_command("ftp://example.com/app", "git-upload-pack").unwrap_err();
        assert_eq!(failure.reason, Reason::AccessDenied);
    }
}
