//! Lets the init container write the clone on behalf of the sidecar, because only the init container runs as the user
//! of the workload's image. The sidecar forwards the streams from the operator, so the init container needs no token.

use std::{
    io::{self, BufReader},
    net::Shutdown,
    os::unix::net::UnixStream,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::restore::write_restored_clone;
use crate::{
    error::{Failure, Reason},
    git::Commit,
    protocol::codec,
    run_dir::{
        Backend, CloneRequest, CloneSource, FilteredFiles, RunDir, SnapshotKind,
        socket::{self, Listener},
    },
    snapshot::{OmittedPaths, Stream},
    util::parallel::map_parallel,
};

/// The file in the tools directory that contains the address of the sidecar's socket.
const ADDRESS_FILE: &str = "handoff";

/// The sidecar's request to write the clone.
#[derive(Serialize, Deserialize)]
struct SidecarMessage {
    commit: Option<Commit>,
    /// The bundle to restore, in base64.
    checkpoint: Option<String>,
}

/// A message from the init container to the sidecar.
#[derive(Serialize, Deserialize)]
enum InitMessage {
    #[serde(rename = "Convert")]
    RunCheckoutFilters {
        may_be_needed: bool,
    },
    Done(Result<OmittedPaths, Failure>),
}

/// The three connections that the init container opens for each attempt.
struct CloneSockets {
    control: UnixStream,
    history: UnixStream,
    tree: UnixStream,
}

impl CloneSockets {
    /// Both containers call this, so they agree on the order of the connections.
    fn open(open_socket: impl Fn() -> io::Result<UnixStream>) -> io::Result<Self> {
        Ok(Self { control: open_socket()?, history: open_socket()?, tree: open_socket()? })
    }
}

/// The sidecar's side of the protocol.
pub struct CloneDelegate {
    listener: Listener,
}

impl CloneDelegate {
    pub fn bind(run_dir: &RunDir) -> io::Result<Self> {
        Ok(Self { listener: Listener::bind_abstract_with_address_file(run_dir, ADDRESS_FILE)? })
    }

    /// Waits for the init container to connect, and returns the result of its clone.
    pub fn delegate_clone(
        &self,
        request: &CloneRequest<impl Backend>,
        checkpoint: Option<&[u8]>,
    ) -> Result<OmittedPaths, Failure> {
        let CloneSockets { control, history, tree } = CloneSockets::open(|| self.listener.accept_authenticated())?;

        let checkpoint = checkpoint.map(|bundle| BASE64_STANDARD.encode(bundle));
        send_message(&control, &SidecarMessage { commit: request.commit, checkpoint })?;

        let transfers = [(SnapshotKind::WorkHistory, history), (SnapshotKind::WorkTree, tree)];
        let transfer_results =
            map_parallel(transfers.len(), transfers, |(kind, socket)| forward_stream(request, kind, socket));

        loop {
            match receive_message(&control)? {
                InitMessage::RunCheckoutFilters { may_be_needed } => {
                    send_message(&control, &request.run_checkout_filters(may_be_needed))?;
                }
                InitMessage::Done(clone_result) => {
                    transfer_results.into_iter().collect::<Result<(), Failure>>()?;
                    return clone_result;
                }
            }
        }
    }
}

/// Copies one stream from the operator to `socket`, and closes `socket`. Fails only if the stream cannot be opened,
/// because the init container reports an incomplete stream with a more precise error.
fn forward_stream(source: &impl CloneSource, kind: SnapshotKind, mut socket: UnixStream) -> Result<(), Failure> {
    let mut stream = source.open_stream(kind)?;
    let _ = io::copy(&mut stream, &mut socket);
    Ok(())
}

/// The init container's side of the protocol: waits for the sidecar's request, and writes the clone. Fails if the
/// sidecar is not listening yet, or does not delegate the clone.
pub fn handle_clone_request(run_dir: &RunDir) -> Result<(), Failure> {
    let sockets = CloneSockets::open(|| socket::connect_abstract(run_dir, ADDRESS_FILE))?;
    let request: SidecarMessage = receive_message(&sockets.control)?;
    let checkpoint = match request.checkpoint {
        Some(encoded_bundle) => Some(BASE64_STANDARD.decode(encoded_bundle).map_err(io::Error::other)?),
        None => None,
    };

    let result = write_restored_clone(&run_dir.get_work_dir(), request.commit, &sockets, checkpoint.as_deref());

    // After a failure the sidecar may still be writing a stream. The shutdown unblocks the sidecar.
    for socket in [&sockets.history, &sockets.tree] {
        let _ = socket.shutdown(Shutdown::Both);
    }
    Ok(codec::send(&sockets.control, &InitMessage::Done(result))?)
}

impl CloneSource for CloneSockets {
    fn open_stream(&self, kind: SnapshotKind) -> Result<Stream, Failure> {
        let socket = if kind == SnapshotKind::WorkTree { &self.tree } else { &self.history };
        Ok(Box::new(socket.try_clone()?))
    }

    fn run_checkout_filters(&self, may_be_needed: bool) -> Result<FilteredFiles, Failure> {
        send_message(&self.control, &InitMessage::RunCheckoutFilters { may_be_needed })?;
        receive_message(&self.control)?
    }
}

fn send_message(socket: &UnixStream, message: &impl Serialize) -> Result<(), Failure> {
    codec::send(socket, message).map_err(to_connection_failure)
}

fn receive_message<T: DeserializeOwned>(socket: &UnixStream) -> Result<T, Failure> {
    // Each side waits for a response before its next message, so the buffer never reads past the current message.
    codec::receive(BufReader::new(socket), u64::MAX).map_err(to_connection_failure)
}

fn to_connection_failure(error: io::Error) -> Failure {
    Reason::TransferFailed
        .with_message(format!("the connection between the sidecar and the init container failed: {error}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn checkout_filter_message_keeps_its_serialized_name() {
        let message = InitMessage::RunCheckoutFilters { may_be_needed: true };
        assert_eq!(json!(message), json!({"Convert": {"may_be_needed": true}}));
    }

    #[test]
    fn receive_message_reports_closed_socket_as_transfer_failure() {
        let (socket, peer_socket) = UnixStream::pair().unwrap();
        peer_socket.shutdown(Shutdown::Both).unwrap();

        assert_eq!(receive_message::<bool>(&socket).unwrap_err().reason, Reason::TransferFailed);
    }
}
