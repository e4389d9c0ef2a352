//! Connects the workload's git to the server of an external `git://` URL.

use std::{
    fs::File,
    io::BufReader,
    net::{Shutdown, TcpStream},
    thread,
};

use gix_transport::packetline::blocking_io::encode;

use super::push::copy_and_observe;
use crate::{
    error::{Failure, Reason},
    git::{GitService, SshUrl, url_alias::DEFAULT_GIT_PORT},
};

/// Returns the parameter that requests protocol version 2, which only a fetch has. With an earlier version, a server
/// refuses to send a commit that is not the tip of a ref.
pub fn get_version_parameter(program: &str) -> Option<&'static str> {
    (program == GitService::Fetch.get_program_name()).then_some("version=2")
}

/// Opens a connection and requests `program`. A `git://` URL has the same parts as an SSH URL.
pub fn connect_to_daemon(url: &SshUrl, program: &str) -> Result<TcpStream, Failure> {
    let SshUrl { host, port, path, .. } = url;
    let connection = TcpStream::connect((url.get_host_name(), port.unwrap_or(DEFAULT_GIT_PORT)))
        .map_err(|error| Reason::RemoteUnreachable.with_message(format!("could not connect to {host}: {error}")))?;

    let port_suffix = port.map_or_default(|port| format!(":{port}"));
    let version = get_version_parameter(program).map_or_default(|parameter| format!("\0{parameter}\0"));
    encode::data_to_write(format!("{program} {path}\0host={host}{port_suffix}\0{version}").as_bytes(), &connection)?;

    Ok(connection)
}

/// Copies both directions until the server disconnects. Git reports a truncated response itself.
pub fn copy_session(from_git: BufReader<File>, to_git: File, connection: TcpStream) -> Result<(), Failure> {
    let request_connection = connection.try_clone()?;
    thread::spawn(move || {
        let _ = copy_and_observe(from_git, &request_connection, |_| {});
        request_connection.shutdown(Shutdown::Write)
    });

    let _ = copy_and_observe(&connection, to_git, |_| {});
    Ok(())
}
