//! Runs tinyproxy as an HTTP forward proxy between Vitrine and a remote.

use std::net::{IpAddr, SocketAddr};
use std::process::Command;

use tempfile::TempDir;

use super::{daemon::Daemon, port::ReservedPort};

pub struct Proxy {
    daemon: Daemon,
    port: ReservedPort,
    _directory: TempDir,
}

impl Proxy {
    pub fn start(address: IpAddr) -> Self {
        let directory = TempDir::new().unwrap();
        let port = ReservedPort::reserve_ephemeral(address);

        let config_path = directory.path().join("tinyproxy.conf");
        let config = format!("Listen {address}\nPort {}\nTimeout 600\nLogLevel Connect\n", port.address().port());
        std::fs::write(&config_path, config).unwrap();

        let mut command = Command::new("tinyproxy");
        command.args(["-d", "-c"]).arg(config_path);
        let daemon = Daemon::start(&mut command, directory.path(), port.address());
        Self { daemon, port, _directory: directory }
    }

    pub fn get_url(&self) -> String {
        format!("http://{}", self.port.address())
    }

    /// Returns the HTTP request line of each request that the proxy has received.
    pub fn list_requests(&self) -> Vec<String> {
        self.daemon.read_log().lines().filter_map(parse_request_line).collect()
    }

    /// Counts the `CONNECT` and plain HTTP requests whose destination is `server`.
    pub fn count_requests_to(&self, server: SocketAddr) -> usize {
        let destination = server.to_string();
        self.list_requests().iter().filter(|request_line| request_line.contains(&destination)).count()
    }
}

/// Extracts the request line from a log line that ends in `Request (file descriptor N): REQUEST_LINE`.
fn parse_request_line(log_line: &str) -> Option<String> {
    let (_, after_marker) = log_line.split_once("Request (file")?;
    let (_, request_line) = after_marker.split_once("): ")?;
    Some(request_line.to_owned())
}
