//! Builds the OpenSSH command for a remote. It checks host keys strictly, offers only the Repo's key, and receives
//! secrets in in-memory files, never in arguments.

use std::{
    fs::{File, Permissions},
    io::{self, Write},
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    process::Command,
};

use secrecy::{ExposeSecret, SecretString};
use url::Host;

use super::{askpass::PASSPHRASE_FILE_ENV_VAR, known_hosts};
use crate::{
    error::Failure,
    git::SshUrl,
    remote::{
        host_filter,
        process::{TransportCommand, create_memory_file},
        repo::Remote,
        settings::read_optional_file,
        task::TaskContext,
    },
    util::fair_semaphore::Permit,
};

const COMMON_OPTIONS: [&str; 8] = [
    "StrictHostKeyChecking=yes",
    "UpdateHostKeys=no",
    "CheckHostIP=no",
    "PreferredAuthentications=publickey",
    "NumberOfPasswordPrompts=1",
    "SendEnv=GIT_PROTOCOL",
    "LogLevel=ERROR",
    "ServerAliveInterval=15",
];

/// Blocks until the task may start an SSH handshake with the host of `remote`.
pub fn acquire_handshake_permit(task: &TaskContext, remote: &Remote) -> Result<Permit, Failure> {
    let handshakes = task.remote_context.quotas.ssh_handshakes.get_or_create(&remote.host);
    task.block_on(handshakes.acquire(&task.tenant, 1))
}

/// Returns an ssh command that runs `remote_command` on the host of `url`.
pub fn build_command(
    task: &TaskContext,
    remote: &Remote,
    url: &SshUrl,
    remote_command: &str,
) -> Result<TransportCommand, Failure> {
    let settings = &task.remote_context.settings;
    let credentials = &remote.credentials;
    let is_in_operator = settings.host_filter.is_some();
    let mut builder = SshCommandBuilder::new();

    let shared_host_keys = read_optional_file(settings.known_hosts_file.as_deref())?.replace("\r\n", "\n");
    let mut host_keys = format!("{shared_host_keys}\n{}", credentials.known_hosts.as_deref().unwrap_or_default());

    if let Some(host_filter) = &settings.host_filter {
        host_filter.check_host(&url.host)?;
        if let Host::Domain(host_name) = &url.host {
            builder.pin_checked_address(task, host_name)?;
            host_keys = known_hosts::append_alias_entries(&host_keys, &known_hosts::format_host(url), host_name);
        }
    }

    let known_hosts_path = builder.add_memory_file(&host_keys)?;
    if is_in_operator {
        builder.add_option(format!("UserKnownHostsFile={known_hosts_path}"));
        builder.add_option("GlobalKnownHostsFile=/dev/null");
    } else {
        builder.add_option(format!("UserKnownHostsFile={known_hosts_path} ~/.ssh/known_hosts"));
    }

    // On the host runner, a Repo without its own key uses the user's ssh configuration and agent.
    if is_in_operator || credentials.ssh_identity.is_some() {
        builder.restrict_to_identity(credentials.ssh_identity.as_ref())?;
    }
    builder.set_passphrase(credentials.passphrase.as_ref())?;
    builder.preload_nss_wrapper()?;

    let default_user = if is_in_operator { Some("git") } else { None };
    if let Some(user) = url.user.as_deref().or(default_user) {
        builder.add_option(format!("User={user}"));
    }
    if let Some(port) = url.port {
        builder.add_option(format!("Port={port}"));
    }

    Ok(builder.build(&url.get_host_name(), remote_command))
}

struct SshCommandBuilder {
    command: Command,
    /// The values of the `-o` flags.
    options: Vec<String>,
    memory_files: Vec<File>,
}

impl SshCommandBuilder {
    fn new() -> Self {
        Self {
            command: Command::new("ssh"),
            options: COMMON_OPTIONS.map(String::from).into(),
            memory_files: Vec::new(),
        }
    }

    fn add_option(&mut self, option: impl Into<String>) {
        self.options.push(option.into());
    }

    /// Writes `contents` to an in-memory file, and returns a path at which ssh can open it.
    fn add_memory_file(&mut self, contents: &str) -> io::Result<String> {
        let mut file = create_memory_file()?;
        file.set_permissions(Permissions::from_mode(0o600))?;
        file.write_all(contents.as_bytes())?;

        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        self.memory_files.push(file);
        Ok(path)
    }

    /// Resolves and checks `host_name`, and makes ssh connect to that address instead of resolving the name again.
    /// Prefers an IPv4 address.
    fn pin_checked_address(&mut self, task: &TaskContext, host_name: &str) -> Result<(), Failure> {
        let addresses = task.block_on(host_filter::resolve_and_check_host(host_name))??;
        if let Some(address) = addresses.iter().min_by_key(|address| address.is_ipv6()) {
            self.add_option(format!("HostName={}", address.ip()));
        }

        self.add_option(format!("HostKeyAlias={host_name}"));
        Ok(())
    }

    /// Makes ssh offer only `identity`, and ignore the agent and all configuration files.
    fn restrict_to_identity(&mut self, identity: Option<&SecretString>) -> io::Result<()> {
        let identity_path = match identity {
            Some(identity) => self.add_memory_file(identity.expose_secret())?,
            None => "none".into(),
        };

        self.add_option(format!("IdentityFile={identity_path}"));
        self.add_option("IdentitiesOnly=yes");
        self.add_option("IdentityAgent=none");
        self.command.args(["-F", "none"]);
        Ok(())
    }

    /// Supplies `passphrase` through this binary's askpass mode. Without a passphrase, disables all prompts.
    fn set_passphrase(&mut self, passphrase: Option<&SecretString>) -> io::Result<()> {
        let Some(passphrase) = passphrase else {
            self.add_option("BatchMode=yes");
            return Ok(());
        };

        let passphrase_path = self.add_memory_file(passphrase.expose_secret())?;
        self.command.env("SSH_ASKPASS", std::env::current_exe()?);
        self.command.env("SSH_ASKPASS_REQUIRE", "force");
        self.command.env(PASSPHRASE_FILE_ENV_VAR, passphrase_path);
        Ok(())
    }

    /// ssh refuses to run under a UID that has no passwd entry. The operator's image therefore includes nss_wrapper,
    /// which supplies an entry, and sets `VITRINE_NSS_WRAPPER` to the library's path.
    fn preload_nss_wrapper(&mut self) -> io::Result<()> {
        let Some(library_path) = std::env::var_os("VITRINE_NSS_WRAPPER") else { return Ok(()) };

        let uid = rustix::process::getuid().as_raw();
        let gid = rustix::process::getgid().as_raw();
        let passwd_path = self.add_memory_file(&format!("vitrine:x:{uid}:{gid}::/:/bin/false\n"))?;
        let group_path = self.add_memory_file(&format!("vitrine:x:{gid}:\n"))?;

        self.command.env("LD_PRELOAD", library_path);
        self.command.env("NSS_WRAPPER_PASSWD", passwd_path);
        self.command.env("NSS_WRAPPER_GROUP", group_path);
        Ok(())
    }

    fn build(self, host_name: &str, remote_command: &str) -> TransportCommand {
        let Self { mut command, options, memory_files } = self;

        command.arg("-T");
        for option in &options {
            command.args(["-o", option]);
        }
        command.args(["--", host_name, remote_command]);

        TransportCommand { command, memory_files }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        git::RemoteUrl,
        remote::test_fixtures::{create_repo, create_secret, create_task},
    };

    /// Returns the arguments and environment values of the host runner's ssh command. The command is not run.
    fn list_arguments_and_env_values(secret_entries: &[(&str, &str)]) -> Vec<String> {
        let repo = create_repo("team", "ssh://git@git.example.com:2222/app.git");
        let remote = Remote::new(&repo, Some(&create_secret(secret_entries))).unwrap();
        let RemoteUrl::Ssh(url) = &remote.url else { panic!("expected an SSH URL") };
        let command = build_command(&create_task(), &remote, url, "git-upload-pack").unwrap().command;

        let env_values = command.get_envs().filter_map(|(_, value)| value);
        command.get_args().chain(env_values).map(|value| value.to_string_lossy().into_owned()).collect()
    }

    #[tokio::test]
    async fn command_contains_no_secret() {
        let values = list_arguments_and_env_values(&[("identity", "secret-key"), ("password", "secret-passphrase")]);
        assert!(!values.iter().any(|value| value.contains("secret-")), "{values:?}");
    }

    #[tokio::test]
    async fn command_disables_agent_only_if_secret_has_identity() {
        for (key, expected) in [("identity", true), ("known_hosts", false)] {
            let values = list_arguments_and_env_values(&[(key, "value")]);
            assert_eq!(values.contains(&"IdentityAgent=none".to_owned()), expected, "{values:?}");
        }
    }

    #[tokio::test]
    async fn command_sets_user_and_port_from_url() {
        let command_line = list_arguments_and_env_values(&[("identity", "key")]).join(" ");
        assert!(command_line.contains("-o User=git -o Port=2222 -- git.example.com git-upload-pack"), "{command_line}");
    }
}
