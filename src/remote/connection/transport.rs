//! Creates the gix transport for a remote's URL: an HTTP client, an ssh process, or a local git process.

use std::{
    io::{self, BufReader, BufWriter},
    path::Path,
    process::Command,
    sync::Arc,
};

use gix_transport::{
    Protocol,
    client::{
        blocking_io::{Transport, http},
        git,
    },
};

use crate::{
    error::Failure,
    git::{GitService, RemoteUrl, command::clear_git_repository_env},
    remote::{
        http::{GitHttpClient, HttpClient},
        monitor::TransferMonitor,
        process::{TransportCommand, TransportProcess},
        repo::Remote,
        ssh,
    },
};

const READ_BUFFER_BYTES: usize = 128 << 10;
const WRITE_BUFFER_BYTES: usize = 64 << 10;

/// A transport on which no handshake has been performed.
pub struct NewTransport {
    pub transport: Box<dyn Transport>,
    /// The child process behind `transport`. `None` for HTTP.
    pub process: Option<TransportProcess>,
}

pub fn create_transport(
    monitor: &Arc<TransferMonitor>,
    remote: &Arc<Remote>,
    service: GitService,
) -> Result<NewTransport, Failure> {
    // Protocol version 2 has no push command.
    let protocol = match service {
        GitService::Fetch => Protocol::V2,
        GitService::Push => Protocol::V1,
    };

    match &remote.url {
        RemoteUrl::Http { url, .. } => {
            let http_client = HttpClient { remote: remote.clone(), monitor: monitor.clone(), base_url: url.clone() };
            create_http_transport(GitHttpClient::new(http_client, service), protocol)
        }
        RemoteUrl::Ssh(url) => {
            let remote_command = url.build_remote_command(service.get_program_name());
            let command = ssh::build_command(&monitor.task, remote, url, &remote_command)?;
            spawn_transport(command, protocol, monitor)
        }
        RemoteUrl::Local(path) => {
            monitor.task.remote_context.settings.check_local_path_allowed()?;
            spawn_transport(build_local_command(path, service), protocol, monitor)
        }
    }
}

fn create_http_transport(git_client: GitHttpClient, protocol: Protocol) -> Result<NewTransport, Failure> {
    // gix only appends paths to this URL. `git_client` replaces it with the remote's URL.
    let placeholder_url = gix::Url::try_from("http://remote/").map_err(io::Error::other)?;
    let transport = http::Transport::new_http(git_client, placeholder_url, protocol, false);

    Ok(NewTransport { transport: Box::new(transport), process: None })
}

/// Returns the `git upload-pack` or `git receive-pack` command for the repository at `path`.
fn build_local_command(path: &Path, service: GitService) -> TransportCommand {
    let mut command = Command::new("git");
    clear_git_repository_env(&mut command);
    command.arg(service.get_program_name().trim_start_matches("git-")).arg("--").arg(path);

    TransportCommand { command, memory_files: Vec::new() }
}

fn spawn_transport(
    mut transport_command: TransportCommand,
    protocol: Protocol,
    monitor: &Arc<TransferMonitor>,
) -> Result<NewTransport, Failure> {
    if protocol == Protocol::V2 {
        transport_command.command.env("GIT_PROTOCOL", "version=2");
    }

    let (process, socket) = TransportProcess::spawn(transport_command, monitor)?;
    let reader = BufReader::with_capacity(READ_BUFFER_BYTES, socket.clone());
    let writer = BufWriter::with_capacity(WRITE_BUFFER_BYTES, socket);
    let transport = git::blocking_io::Connection::new(
        reader,
        writer,
        protocol,
        "",
        None::<(&str, _)>,
        git::ConnectMode::Process,
        false,
    );

    Ok(NewTransport { transport: Box::new(transport), process: Some(process) })
}
