//! Runs a server program as a child process, with its stdout and stderr in a log file.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::wait::wait_until;

/// A server process, which is killed on drop.
pub struct Daemon {
    child: Child,
    log_path: PathBuf,
}

impl Daemon {
    /// Starts `command`, which must stay in the foreground, and waits until it accepts connections at `address`.
    pub fn start(command: &mut Command, log_directory: &Path, address: SocketAddr) -> Self {
        let log_path = log_directory.join("log");
        let log_file = File::options().create(true).append(true).open(&log_path).unwrap();
        command.stdin(Stdio::null()).stdout(log_file.try_clone().unwrap()).stderr(log_file);

        let child = command.spawn().unwrap_or_else(|error| {
            panic!("cannot run {command:?}: {error}; check that the program is installed");
        });
        let mut daemon = Self { child, log_path };

        wait_until(&format!("a server to listen on {address}"), || {
            if let Some(status) = daemon.child.try_wait().unwrap() {
                panic!("{command:?} exited with {status} before it listened on {address}:\n{}", daemon.read_log());
            }
            TcpStream::connect(address).is_ok()
        });
        daemon
    }

    pub fn process_id(&self) -> u32 {
        self.child.id()
    }

    pub fn read_log(&self) -> String {
        fs::read_to_string(&self.log_path).unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
