//! Runs nginx as a reverse proxy in front of a plain HTTP server. With its default settings, nginx buffers requests and
//! limits request bodies to 1 MB.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::process::Command;

use tempfile::TempDir;

use super::{daemon::Daemon, port::ReservedPort};

pub struct Nginx {
    _daemon: Daemon,
    port: ReservedPort,
    _directory: TempDir,
}

impl Nginx {
    pub fn start(address: IpAddr, backend_address: SocketAddr) -> Self {
        let directory = TempDir::new().unwrap();
        let port = ReservedPort::reserve_ephemeral(address);
        fs::write(directory.path().join("nginx.conf"), build_config(port.address(), backend_address)).unwrap();

        let mut command = Command::new("/usr/sbin/nginx");
        command.arg("-p").arg(directory.path()).args(["-c", "nginx.conf", "-e", "stderr"]);
        let daemon = Daemon::start(&mut command, directory.path(), port.address());
        Self { _daemon: daemon, port, _directory: directory }
    }

    pub fn get_repo_url(&self, name: &str) -> String {
        format!("http://{}/{name}.git", self.port.address())
    }
}

fn build_config(listen_address: SocketAddr, backend_address: SocketAddr) -> String {
    // Only root can write to the default temporary directories, so the paths are relative to nginx's prefix.
    let temp_path_directives =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|name| format!("{name}_temp_path {name};")).concat();
    let server_directives =
        format!("listen {listen_address} reuseport; location / {{ proxy_pass http://{backend_address}; }}");

    format!(
        "daemon off; master_process off; pid pid; error_log stderr; events {{}}
         http {{ access_log off; {temp_path_directives} server {{ {server_directives} }} }}"
    )
}
