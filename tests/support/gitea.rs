//! Runs a real Gitea server with HTTPS, its built-in SSH server and Git LFS.

use std::fs;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::unix::{fs::PermissionsExt, process::CommandExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    command::{decode_output, run_checked, run_with_stdin},
    daemon::Daemon,
    installed_tools::find_forge_tool,
    lfs_user::LfsUser,
    port::ReservedPort,
    ssh_key::SshKey,
    tls::CertificateAuthority,
    wait::wait_for,
};

/// The password of each user that `Gitea::add_user` creates.
const USER_PASSWORD: &str = "only-for-these-tests";
/// The UID and GID of the user `nobody`.
const NOBODY_ID: u32 = 65534;

pub struct Gitea {
    daemon: Daemon,
    addresses: ListenAddresses,
    /// The access token of `OWNER`, with all scopes.
    pub token: String,
    /// The SSH key of `OWNER`.
    pub ssh_key: SshKey,
    known_hosts: String,
    lfs_user: LfsUser,
    directory: TempDir,
}

#[derive(Clone, Copy)]
struct ListenAddresses {
    https: SocketAddr,
    ssh: SocketAddr,
}

impl Gitea {
    /// The user who owns the repositories.
    pub const OWNER: &str = "acme";

    pub fn start(address: IpAddr) -> Self {
        let directory = TempDir::new().unwrap();
        // The reservations last until Gitea listens, so that no other test is assigned the ports.
        let https_port = ReservedPort::reserve_ephemeral(address);
        let ssh_port = ReservedPort::reserve_ephemeral(address);
        let addresses = ListenAddresses { https: https_port.address(), ssh: ssh_port.address() };

        let host_key = SshKey::generate("");
        install_gitea(directory.path(), addresses, &host_key);

        run_gitea_command(directory.path(), "migrate");
        let token = create_owner(directory.path());

        let mut command = build_gitea_command(directory.path(), "web");
        let daemon = Daemon::start(&mut command, directory.path(), addresses.https);
        wait_for("Gitea's SSH server to listen", || TcpStream::connect(addresses.ssh).ok());

        let gitea = Self {
            daemon,
            addresses,
            token,
            ssh_key: SshKey::generate(""),
            known_hosts: format!("[{address}]:{} {}\n", addresses.ssh.port(), host_key.public_key),
            lfs_user: LfsUser::default(),
            directory,
        };
        gitea.post_as_owner("user/keys", json!({"title": "test", "key": gitea.ssh_key.public_key}));
        gitea
    }

    /// Stops the server and deletes its files once the returned process's stdin is closed, which also happens when the
    /// test process exits. For a server in a static variable, which is never dropped.
    pub fn spawn_cleanup_process(&self) -> Child {
        let mut command = Command::new("sh");
        command.args(["-c", r#"read -r line; kill -KILL "$0"; sleep 1; rm -rf "$1""#]);
        command.arg(self.daemon.process_id().to_string()).arg(self.directory.path());
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    }

    /// Sends a `POST` request with the token of `OWNER`, and returns the response body. Panics if the request fails.
    #[track_caller]
    pub fn post_as_owner(&self, route: &str, body: Value) -> Value {
        self.call_api(&self.token, "POST", route, body).unwrap()
    }

    /// Sends a request to `/api/v1/{route}`. `Value::Null` represents an empty request or response body.
    pub fn call_api(&self, token: &str, method: &str, route: &str, body: Value) -> Result<Value, String> {
        self.run_curl(&["--header", &format!("Authorization: token {token}")], method, &format!("v1/{route}"), body)
    }

    /// Creates a user who is not an administrator.
    pub fn add_user(&self, name: &str) {
        let account_flags = format!("--username {name} --email {name}@example.com --password {USER_PASSWORD}");
        let arguments = format!("admin user create {account_flags} --must-change-password=false");
        run_gitea_command(self.directory.path(), &arguments);
    }

    /// Creates an access token for `user`, who must have been created with `add_user`.
    pub fn create_token(&self, user: &str, scopes: &[&str]) -> String {
        let credentials = format!("{user}:{USER_PASSWORD}");
        let body = json!({"name": format!("{:016x}", rand::random::<u64>()), "scopes": scopes});

        let response =
            self.run_curl(&["--user", &credentials], "POST", &format!("v1/users/{user}/tokens"), body).unwrap();
        response["sha1"].as_str().unwrap().into()
    }

    /// Sends a request to `/api/{route}`.
    pub(super) fn run_curl(&self, auth_args: &[&str], method: &str, route: &str, body: Value) -> Result<Value, String> {
        let mut command = Command::new("curl");
        command.args(["--silent", "--show-error", "--fail-with-body", "--noproxy", "*", "--request", method]);
        command.args(auth_args);
        command.arg("--cacert").arg(self.directory.path().join("ca.crt"));
        command.arg(format!("https://{}/api/{route}", self.addresses.https));
        if !body.is_null() {
            command.args(["--json", "@-"]);
        }

        let output = run_with_stdin(&mut command, body.to_string().as_bytes());
        if !output.status.success() {
            let stderr = decode_output(&output.stderr);
            let response_body = decode_output(&output.stdout);
            return Err(format!("{method} {route}: {stderr} {response_body}"));
        }

        if output.stdout.is_empty() {
            return Ok(Value::Null);
        }
        Ok(serde_json::from_slice(&output.stdout).unwrap())
    }

    /// `name` is `ORGANIZATION/NAME`, or the name of a repository of `OWNER`.
    pub fn get_repo_url(&self, name: &str) -> String {
        let (owner, name) = name.split_once('/').unwrap_or((Self::OWNER, name));
        format!("https://{}/{owner}/{name}.git", self.addresses.https)
    }

    pub fn get_ssh_url(&self, name: &str) -> String {
        format!("ssh://git@{}/{}/{name}.git", self.addresses.ssh, Self::OWNER)
    }

    /// Returns the data of a Secret that authenticates as `OWNER`, over HTTPS or SSH depending on the scheme of `url`.
    pub fn build_secret(&self, url: &str) -> Value {
        let ca_pem = fs::read_to_string(self.directory.path().join("ca.crt")).unwrap();
        if url.starts_with("https://") {
            json!({"username": Self::OWNER, "password": self.token, "ca.crt": ca_pem})
        } else {
            json!({"identity": self.ssh_key.private_key, "known_hosts": self.known_hosts, "ca.crt": ca_pem})
        }
    }

    /// Creates a private repository whose first commit has the files that `script` writes. Returns the commit ID.
    pub fn create_repo(&self, name: &str, script: &str) -> String {
        let (route, short_name) = match name.split_once('/') {
            Some((organization, short_name)) => (format!("orgs/{organization}/repos"), short_name),
            None => ("user/repos".into(), name),
        };
        self.post_as_owner(&route, json!({"name": short_name, "private": true, "default_branch": "main"}));
        self.commit_with_script(name, script)
    }

    /// Runs `script` in a new clone, then commits and pushes its changes. Returns the commit ID.
    pub fn commit_with_script(&self, repo_name: &str, script: &str) -> String {
        let push_script = "git add .; git commit -qm Change; git push -q origin HEAD >&2; git rev-parse HEAD";
        self.run_in_clone(repo_name, &format!("{script}\n{push_script}"))
    }

    /// Clones the repository as `OWNER`, with git and git-lfs. Runs `script` in the clone, and returns its stdout.
    pub fn run_in_clone(&self, repo_name: &str, script: &str) -> String {
        let clone_directory = TempDir::new().unwrap();
        let url = self.get_repo_url(repo_name).replace("://", &format!("://{}:{}@", Self::OWNER, self.token));

        let mut command = Command::new("sh");
        command.env_clear().envs(self.lfs_user.get_env_vars());
        command.env("GIT_SSL_CAINFO", self.directory.path().join("ca.crt"));
        for role in ["AUTHOR", "COMMITTER"] {
            command.env(format!("GIT_{role}_NAME"), "Test");
            command.env(format!("GIT_{role}_EMAIL"), "test@example.com");
        }
        command.current_dir(&clone_directory);
        command.args(["-ec", &format!("git -c init.defaultBranch=main clone -q {url} .\n{script}")]);

        decode_output(&run_checked(&mut command, b""))
    }

    /// Counts the completed downloads of LFS objects in Gitea's log.
    pub fn count_lfs_downloads(&self) -> usize {
        let log = self.daemon.read_log();
        log.lines().filter(|line| line.contains("completed GET") && line.contains("/info/lfs/objects/")).count()
    }
}

/// Writes the Gitea binary, its configuration, its certificates and its host key to `directory`.
fn install_gitea(directory: &Path, addresses: ListenAddresses, host_key: &SshKey) {
    let authority = CertificateAuthority::generate();
    let identity = authority.issue_certificate(&[&addresses.https.ip().to_string()]);

    // The files and the directory are world-writable, because Gitea may run as `nobody`.
    for (file_name, content) in [
        ("app.ini", &build_config(directory, addresses)),
        ("ca.crt", &authority.to_pem()),
        ("tls.crt", &identity.certificate),
        ("tls.key", &identity.key),
        ("host-key", &host_key.private_key),
    ] {
        let path = directory.join(file_name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o666)).unwrap();
    }
    fs::set_permissions(directory, fs::Permissions::from_mode(0o777)).unwrap();

    // With `fs::copy`, a process that another test forks could inherit the open file, and executing the file would then
    // fail with ETXTBSY.
    run_checked(Command::new("cp").arg(find_forge_tool("gitea")).arg(directory), b"");
}

/// Returns the content of `app.ini`.
fn build_config(directory: &Path, addresses: ListenAddresses) -> String {
    let directory = directory.display();
    let https_address = addresses.https;
    let ip_address = https_address.ip();
    let https_port = https_address.port();
    let ssh_port = addresses.ssh.port();

    format!(
        "WORK_PATH = {directory}\n\
         [server]\n\
         PROTOCOL = https\n\
         HTTP_ADDR = {ip_address}\n\
         HTTP_PORT = {https_port}\n\
         ROOT_URL = https://{https_address}/\n\
         CERT_FILE = {directory}/tls.crt\n\
         KEY_FILE = {directory}/tls.key\n\
         OFFLINE_MODE = true\n\
         LFS_START_SERVER = true\n\
         START_SSH_SERVER = true\n\
         BUILTIN_SSH_SERVER_USER = git\n\
         SSH_DOMAIN = {ip_address}\n\
         SSH_LISTEN_HOST = {ip_address}\n\
         SSH_PORT = {ssh_port}\n\
         SSH_SERVER_HOST_KEYS = {directory}/host-key\n\
         [database]\n\
         DB_TYPE = sqlite3\n\
         [security]\n\
         INSTALL_LOCK = true\n\
         [cron.update_checker]\n\
         ENABLED = false\n\
         [log]\n\
         LEVEL = Info\n"
    )
}

/// Creates the user `Gitea::OWNER`, and returns an access token with all scopes.
fn create_owner(directory: &Path) -> String {
    let owner = Gitea::OWNER;
    let account_flags = format!("--username {owner} --email {owner}@example.com --random-password");
    run_gitea_command(directory, &format!("admin user create {account_flags} --must-change-password=false"));

    let token_flags = format!("--username {owner} --raw --scopes all");
    let stdout = run_gitea_command(directory, &format!("admin user generate-access-token {token_flags}"));
    stdout.lines().last().unwrap().to_owned()
}

/// Runs the Gitea CLI with the space-separated `arguments`, and returns its stdout.
#[track_caller]
fn run_gitea_command(directory: &Path, arguments: &str) -> String {
    let mut command = build_gitea_command(directory, arguments);
    decode_output(&run_checked(&mut command, b""))
}

fn build_gitea_command(directory: &Path, arguments: &str) -> Command {
    let mut command = Command::new(directory.join("gitea"));
    command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin").env("HOME", directory);
    command.current_dir(directory);
    command.arg("--config").arg(directory.join("app.ini")).args(arguments.split(' '));

    // Gitea refuses to run as root.
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY_ID).gid(NOBODY_ID);
    }
    command
}
