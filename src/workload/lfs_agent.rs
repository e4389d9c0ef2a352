//! The git-lfs custom transfer agent for the Run's Repos. It exchanges JSON lines with git-lfs on stdin and stdout, and
//! transfers objects through the relay.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::{fs::PermissionsExt, net::UnixStream},
    path::{Path, PathBuf},
    process::Command,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    sidecar_client::{open_relay, read_response, to_sidecar_failure},
    url_routing::{Route, find_current_run_dir, resolve_route},
};
use crate::{
    error::{Failure, Reason},
    git::{LfsPointer, command::capture_text},
    protocol::{LfsRequest, codec, sidecar::RelayTarget},
    run_dir::RunDir,
    util::Name,
};

/// An idle relay connection is closed after this time, because git-lfs keeps all agents running until the last
/// finishes.
const IDLE_TIMEOUT: Duration = Duration::from_millis(200);
const BUFFER_BYTES: usize = 256 << 10;

type RelayConnection = BufReader<UnixStream>;

/// A message from git-lfs.
#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "camelCase")]
enum Event {
    Init {
        operation: Operation,
        /// The name or the URL of a remote.
        remote: String,
    },
    Download(LfsPointer),
    Upload {
        #[serde(flatten)]
        object: LfsPointer,
        path: PathBuf,
    },
    Terminate,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Operation {
    Upload,
    #[serde(other)]
    Download,
}

pub fn run_lfs_agent() -> Result<(), Failure> {
    let lines = spawn_stdin_reader();

    // Until an `init` event succeeds, each transfer fails with this error.
    let mut agent: Result<LfsAgent, Failure> =
        Err(Reason::ProtocolError.with_message("git-lfs requested a transfer before its init event"));

    loop {
        let event = match lines.recv_timeout(IDLE_TIMEOUT) {
            Ok(line) => serde_json::from_str(&line).map_err(io::Error::from)?,
            Err(RecvTimeoutError::Disconnected) => Event::Terminate,
            Err(RecvTimeoutError::Timeout) => {
                if let Ok(agent) = &mut agent {
                    agent.idle_connection = None;
                }
                continue;
            }
        };

        match event {
            Event::Terminate => return Ok(()),
            Event::Init { operation, remote } => {
                agent = LfsAgent::new(&remote, operation);
                match &agent {
                    Ok(_) => send_message(&json!({}))?,
                    Err(failure) => send_message(&json!({"error": to_error_json(failure)}))?,
                }
            }
            Event::Download(object) => match require_agent(&mut agent).and_then(|agent| agent.download_object(&object))
            {
                Ok(download_path) => report_success(&object, Some(&download_path))?,
                Err(failure) => report_failure(&object, &failure)?,
            },
            Event::Upload { object, path } => {
                match require_agent(&mut agent).and_then(|agent| agent.upload_object(&object, &path)) {
                    Ok(()) => report_success(&object, None)?,
                    Err(failure) => report_failure(&object, &failure)?,
                }
            }
        }
    }
}

/// Reads lines from stdin on another thread, so that the caller can wait for a line with a timeout.
fn spawn_stdin_reader() -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    receiver
}

fn require_agent(init_result: &mut Result<LfsAgent, Failure>) -> Result<&mut LfsAgent, Failure> {
    init_result.as_mut().map_err(|failure| failure.clone())
}

fn report_success(LfsPointer { oid, size }: &LfsPointer, download_path: Option<&Path>) -> io::Result<()> {
    send_message(&json!({"event": "progress", "oid": oid, "bytesSoFar": size, "bytesSinceLast": size}))?;
    send_message(&json!({"event": "complete", "oid": oid, "path": download_path}))
}

fn report_failure(object: &LfsPointer, failure: &Failure) -> io::Result<()> {
    send_message(&json!({"event": "complete", "oid": object.oid, "error": to_error_json(failure)}))
}

fn send_message(message: &Value) -> io::Result<()> {
    codec::send(io::stdout(), message)
}

fn to_error_json(failure: &Failure) -> Value {
    json!({"code": 1, "message": format!("vitrine: {failure}")})
}

struct LfsAgent {
    run_dir: RunDir,
    /// `None` for the Run's own Repo.
    import_name: Option<Name>,
    /// git-lfs renames each download into its object store, so this directory must be on the same file system.
    download_dir: PathBuf,
    /// The connection of the last successful transfer. The relay closes a connection after a failure.
    idle_connection: Option<RelayConnection>,
}

impl LfsAgent {
    /// `remote` is the name or the URL of a remote.
    fn new(remote: &str, operation: Operation) -> Result<Self, Failure> {
        let run_dir = find_current_run_dir()?;
        let url = resolve_remote_url(remote, operation)?;
        let import_name = match resolve_route(&run_dir, &url)? {
            Route::OwnRepo => None,
            Route::Import(name) => Some(name),
            Route::External => {
                let message = "this remote is not one of the Run's Repos; set lfs.url to reach its LFS server directly";
                return Err(Reason::AccessDenied.with_message(message));
            }
        };

        let git_dir = std::path::absolute(run_git(&["rev-parse", "--git-common-dir"])?)?;
        Ok(Self { run_dir, import_name, download_dir: git_dir.join("lfs/tmp"), idle_connection: None })
    }

    /// Returns the path of the downloaded file.
    fn download_object(&mut self, object: &LfsPointer) -> Result<PathBuf, Failure> {
        let mut connection = self.take_connection()?;
        let path = receive_object(&mut connection, object, &self.download_dir)?;
        self.idle_connection = Some(connection);
        Ok(path)
    }

    fn upload_object(&mut self, object: &LfsPointer, path: &Path) -> Result<(), Failure> {
        let mut connection = self.take_connection()?;
        send_object(&mut connection, object, path)?;
        self.idle_connection = Some(connection);
        Ok(())
    }

    /// Returns the idle connection, or opens a new connection.
    fn take_connection(&mut self) -> Result<RelayConnection, Failure> {
        if let Some(connection) = self.idle_connection.take() {
            return Ok(connection);
        }

        let target = RelayTarget::Lfs(self.import_name.clone());
        Ok(BufReader::with_capacity(BUFFER_BYTES, open_relay(&self.run_dir, target)?))
    }
}

/// Returns the URL of `remote`. An upload uses the push URL if `remote` names a configured remote.
fn resolve_remote_url(remote: &str, operation: Operation) -> io::Result<String> {
    if operation == Operation::Upload
        && let Ok(push_url) = run_git(&["remote", "get-url", "--push", "--", remote])
    {
        return Ok(push_url);
    }
    run_git(&["ls-remote", "--get-url", "--", remote])
}

fn run_git(arguments: &[&str]) -> io::Result<String> {
    capture_text(Command::new("git").args(arguments)).map_err(io::Error::other)
}

/// Downloads `object` to a new file in `output_dir`, and returns the file's path.
fn receive_object(
    connection: &mut RelayConnection,
    object: &LfsPointer,
    output_dir: &Path,
) -> Result<PathBuf, Failure> {
    // If the write fails, the sidecar has either sent a failure or exited. Reading the response reports both cases.
    let _ = codec::send(connection.get_ref(), &LfsRequest::Download(object.clone()));
    read_response::<()>(&mut *connection)?;

    fs::create_dir_all(output_dir)?;
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(output_dir)?;

    let mut content = connection.take(object.size);
    while let chunk @ [_, ..] = content.fill_buf().map_err(to_sidecar_failure)? {
        let length = file.write(chunk)?;
        content.consume(length);
    }
    if content.limit() > 0 {
        return Err(Reason::TransferFailed.with_message("the download of the object was interrupted; try again"));
    }

    let (_, path) = file.keep().map_err(io::Error::from)?;
    Ok(path)
}

/// Uploads the file at `path` as `object`, unless the remote already has the object.
fn send_object(connection: &mut RelayConnection, object: &LfsPointer, path: &Path) -> Result<(), Failure> {
    // Write errors are ignored, because the next read returns the sidecar's failure or reports that it has exited.
    let _ = codec::send(connection.get_ref(), &LfsRequest::Upload(object.clone()));
    let needs_upload: bool = read_response(&mut *connection)?;
    if !needs_upload {
        return Ok(());
    }

    let copy_result = io::copy(&mut File::open(path)?.take(object.size), &mut connection.get_ref());
    if copy_result.is_ok_and(|sent_bytes| sent_bytes < object.size) {
        return Err(Reason::TransferFailed.with_message("the local object is shorter than the size in its pointer"));
    }
    read_response(connection)
}

#[cfg(test)]
mod tests {
    use std::net::Shutdown;

    use super::*;

    /// Downloads a 3-byte object from a mock relay that responds with `response`, and returns the file's content.
    fn download_from_mock_relay(response: &str) -> Result<String, Failure> {
        let (socket, mut relay) = UnixStream::pair().unwrap();
        relay.write_all(response.as_bytes()).unwrap();
        relay.shutdown(Shutdown::Write).unwrap();

        let output_dir = tempfile::tempdir().unwrap();
        let object = LfsPointer { oid: "a".repeat(64).try_into().unwrap(), size: 3 };
        let path = receive_object(&mut BufReader::new(socket), &object, output_dir.path())?;
        Ok(fs::read_to_string(path).unwrap())
    }

    #[test]
    fn download_reads_exactly_object_size() {
        assert_eq!(download_from_mock_relay("{\"Ok\":null}\nabcdef").unwrap(), "abc");
    }

    #[test]
    fn truncated_download_fails() {
        assert_eq!(download_from_mock_relay("{\"Ok\":null}\nab").unwrap_err().reason, Reason::TransferFailed);
    }

    #[test]
    fn init_event_parses_operation() {
        let event =
            serde_json::from_str(r#"{"event":"init","operation":"upload","remote":"origin","concurrent":true}"#);
        assert!(matches!(event, Ok(Event::Init { operation: Operation::Upload, .. })));
    }
}
