//! Runs OpenSSH's sshd as a git server. The current user can log in only with a public key, and can run only
//! `git shell`.

use std::fs;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use tempfile::{NamedTempFile, TempDir};

use super::{
    command::{decode_output, run_checked},
    daemon::Daemon,
    port::ReservedPort,
    ssh_key::SshKey,
    upstream::Upstream,
};

/// If this file in the root directory has content, each session prints it to stderr and exits without running git.
const REJECTION_MESSAGE_FILE: &str = "rejection_message";

pub struct Sshd {
    daemon: Daemon,
    port: ReservedPort,
    user_name: String,
    host_key: SshKey,
    /// Contains the repositories, the keys and the log.
    root_directory: Arc<TempDir>,
}

struct HostCertificateOptions<'a> {
    host_name: &'a str,
    ca_key: &'a SshKey,
}

impl Sshd {
    pub fn start(address: IpAddr) -> Self {
        Self::start_at(SocketAddr::new(address, 0))
    }

    /// Starts the server on a specific port. An scp-style URL has no port field, so it requires port 22.
    pub fn start_at(address: SocketAddr) -> Self {
        Self::start_daemon(address, None)
    }

    /// Starts the server with a host certificate for `host_name` that is signed with `ca_key`.
    pub fn start_with_certificate(address: IpAddr, host_name: &str, ca_key: &SshKey) -> Self {
        Self::start_daemon(SocketAddr::new(address, 0), Some(HostCertificateOptions { host_name, ca_key }))
    }

    fn start_daemon(address: SocketAddr, certificate_options: Option<HostCertificateOptions>) -> Self {
        let root_directory = Arc::new(TempDir::new().unwrap());
        let root_path = root_directory.path();
        let port = ReservedPort::reserve(address);
        let host_key = SshKey::generate("");
        let host_key_path = write_private_key(root_path, &host_key);

        if rustix::process::geteuid().is_root() {
            // As root, sshd requires its privilege separation directory, which the system service normally creates.
            fs::create_dir_all("/run/sshd").unwrap();
        }

        let mut command = Command::new("/usr/sbin/sshd");
        command.args(["-D", "-e", "-f", "/dev/null", "-h"]).arg(host_key_path);
        if let Some(options) = certificate_options {
            let certificate_path = sign_host_key(root_path, &host_key, &options);
            command.args(["-o", &format!("HostCertificate {}", certificate_path.display())]);
        }
        add_config_options(&mut command, root_path, port.address());

        let daemon = Daemon::start(&mut command, root_path, port.address());
        let user_name = decode_output(&run_checked(Command::new("id").arg("-un"), b""));
        Self { daemon, port, user_name, host_key, root_directory }
    }

    /// Makes `key` the only authorized key.
    pub fn authorize_key(&self, key: &SshKey) {
        let path = self.root_directory.path().join("authorized_keys");
        fs::write(path, format!("restrict {}\n", key.public_key)).unwrap();
    }

    /// Makes each later session print `message` to stderr after authentication, and exit without running git.
    pub fn set_rejection_message(&self, message: &str) {
        fs::write(self.root_directory.path().join(REJECTION_MESSAGE_FILE), message).unwrap();
    }

    pub fn read_log(&self) -> String {
        self.daemon.read_log()
    }

    /// Returns the repository at `get_repo_url(name)`. The first call creates it, with no commits.
    pub fn get_or_create_repo(&self, name: &str) -> Upstream {
        Upstream::open_or_create(self.root_directory.clone(), name)
    }

    pub fn get_repo_url(&self, name: &str) -> String {
        let root_path = self.root_directory.path().display();
        format!("ssh://{}@{}{root_path}/{name}.git", self.user_name, self.port.address())
    }

    pub fn get_scp_url(&self, name: &str) -> String {
        format!("{}@{}:{name}.git", self.user_name, self.port.address().ip())
    }

    pub fn get_known_hosts(&self) -> String {
        self.format_known_hosts(&self.host_key)
    }

    /// Returns a `known_hosts` line that associates this server's address with `key`.
    pub fn format_known_hosts(&self, key: &SshKey) -> String {
        let address = self.port.address();
        let host = address.ip();
        match address.port() {
            22 => format!("{host} {}\n", key.public_key),
            port => format!("[{host}]:{port} {}\n", key.public_key),
        }
    }
}

/// Writes the private key to a new file in `directory`, and returns its path. The file has mode 0600, as OpenSSH
/// requires.
fn write_private_key(directory: &Path, key: &SshKey) -> PathBuf {
    let mut file = NamedTempFile::new_in(directory).unwrap();
    file.write_all(key.private_key.as_bytes()).unwrap();

    let (_, path) = file.keep().unwrap();
    path
}

/// Writes a certificate for `host_key` to `directory`, and returns its path.
fn sign_host_key(directory: &Path, host_key: &SshKey, options: &HostCertificateOptions) -> PathBuf {
    let public_key_path = directory.join("host.pub");
    fs::write(&public_key_path, &host_key.public_key).unwrap();
    let ca_key_path = write_private_key(directory, options.ca_key);

    let mut command = Command::new("ssh-keygen");
    command.args(["-h", "-I", options.host_name, "-n", options.host_name]);
    command.arg("-s").arg(ca_key_path).arg(public_key_path);
    run_checked(&mut command, b"");

    directory.join("host-cert.pub")
}

fn add_config_options(command: &mut Command, root_directory: &Path, listen_address: SocketAddr) {
    let root_path = root_directory.display();
    let session_script = format!(
        "cd {root_path} && ! grep -s . {REJECTION_MESSAGE_FILE} >&2 && exec git shell -c \"$SSH_ORIGINAL_COMMAND\""
    );

    for option in [
        &format!("ListenAddress {listen_address}"),
        &format!("AuthorizedKeysFile {root_path}/authorized_keys"),
        &format!("ForceCommand {session_script}"),
        "SetEnv GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1",
        "AcceptEnv GIT_PROTOCOL",
        "AuthenticationMethods publickey",
        "DisableForwarding yes",
        "PidFile none",
        "StrictModes no",
    ] {
        command.args(["-o", option]);
    }
}
