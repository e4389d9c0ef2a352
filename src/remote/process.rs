//! Child processes that carry git's protocol on stdin and stdout: ssh, or git itself for a local path.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Child, Command},
    sync::Arc,
    time::{Duration, Instant},
};

use rustix::fs::{MemfdFlags, SealFlags};

use super::monitor::TransferMonitor;
use crate::error::{Failure, Reason};

/// The interval at which a blocked read or write checks for timeouts and cancellation.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The maximum time to wait for a child to exit before its stderr is read.
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_STDERR_BYTES: u64 = 8192;

/// Creates an anonymous in-memory file, which the kernel deletes even if the process is killed.
pub fn create_memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("vitrine", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?.into())
}

/// Captures the start of a child's stderr. The buffer has a fixed size, so that a remote cannot exhaust memory.
pub struct StderrCapture(File);

impl StderrCapture {
    /// Redirects the stderr of `command` to a new buffer.
    pub fn attach(command: &mut Command) -> io::Result<Self> {
        let file = create_memory_file()?;
        file.set_len(MAX_STDERR_BYTES)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::GROW)?;

        command.stderr(file.try_clone()?);
        Ok(Self(file))
    }

    pub fn read_text(&mut self) -> String {
        let mut bytes = Vec::new();
        let _ = self.0.rewind().and_then(|()| self.0.read_to_end(&mut bytes));

        String::from_utf8_lossy(&bytes).trim_end_matches('\0').into()
    }
}

pub struct TransportCommand {
    pub command: Command,
    /// In-memory files that the command refers to by path, such as an SSH key.
    pub memory_files: Vec<File>,
}

/// A running child. Dropping this value kills and reaps the child.
pub struct TransportProcess {
    child: Child,
    stderr: StderrCapture,
    /// These files must stay open while the child runs.
    _memory_files: Vec<File>,
}

impl TransportProcess {
    /// Starts the command, and returns the process and a socket that is connected to its stdin and stdout.
    pub fn spawn(
        TransportCommand { mut command, memory_files }: TransportCommand,
        monitor: &Arc<TransferMonitor>,
    ) -> Result<(Self, MonitoredSocket), Failure> {
        // A socket supports timeouts, and a pipe does not.
        let (parent_socket, child_socket) = UnixStream::pair()?;
        parent_socket.set_read_timeout(Some(POLL_INTERVAL))?;
        parent_socket.set_write_timeout(Some(POLL_INTERVAL))?;

        let stderr = StderrCapture::attach(&mut command)?;
        command.stdin(OwnedFd::from(child_socket.try_clone()?));
        command.stdout(OwnedFd::from(child_socket));

        let child = command.spawn().map_err(|error| {
            let program = command.get_program().display();
            Reason::SetupFailed
                .with_message(format!("could not run {program}: {error}; is it installed?"))
                .with_source(error)
        })?;

        let process = Self { child, stderr, _memory_files: memory_files };
        let socket = MonitoredSocket { socket: Arc::new(parent_socket), monitor: monitor.clone() };
        Ok((process, socket))
    }

    /// Returns the child's stderr. Waits up to `EXIT_TIMEOUT` for the child to exit, because a child may close its
    /// socket before it prints the error.
    pub fn read_stderr(&mut self) -> String {
        let deadline = Instant::now() + EXIT_TIMEOUT;
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(EXIT_POLL_INTERVAL);
        }

        self.stderr.read_text()
    }
}

impl Drop for TransportProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The child's stdin and stdout, subject to the timeouts and size limits of a [`TransferMonitor`].
#[derive(Clone)]
pub struct MonitoredSocket {
    socket: Arc<UnixStream>,
    monitor: Arc<TransferMonitor>,
}

impl MonitoredSocket {
    /// Repeats `operation` while it would block, until the monitor reports a timeout or cancellation.
    fn retry_until_timeout(&self, mut operation: impl FnMut(&UnixStream) -> io::Result<usize>) -> io::Result<usize> {
        let monitor = &self.monitor;
        let idle_since = Instant::now();

        loop {
            match operation(&self.socket) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    monitor.check_timeouts(idle_since.elapsed()).map_err(|failure| monitor.record_failure(failure))?;
                }
                result => return result,
            }
        }
    }
}

impl Read for MonitoredSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.retry_until_timeout(|mut socket| socket.read(buffer))?;
        self.monitor.record_received_bytes(length)?;
        Ok(length)
    }
}

impl Write for MonitoredSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Recording zero bytes checks the monitor's limits, which a write that never blocks would otherwise skip.
        self.monitor.record_received_bytes(0)?;
        self.retry_until_timeout(|mut socket| socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capture_stderr(script: &str) -> String {
        let mut command = Command::new("sh");
        let mut stderr = StderrCapture::attach(command.args(["-c", script])).unwrap();
        command.status().unwrap();
        stderr.read_text()
    }

    #[test]
    fn stderr_capture_returns_output_without_padding() {
        assert_eq!(capture_stderr("echo failed >&2"), "failed\n");
    }

    #[test]
    fn stderr_capture_does_not_grow_beyond_limit() {
        let stderr = capture_stderr("for index in $(seq 2000); do echo failed >&2; done");

        assert!(stderr.starts_with("failed\n"));
        assert!(stderr.len() as u64 <= MAX_STDERR_BYTES, "{} bytes", stderr.len());
    }
}
