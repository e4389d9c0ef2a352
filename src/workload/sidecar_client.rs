//! The client for the run directory's Unix socket, which the Run's sidecar or the host runner serves.

use std::{
    io::{self, BufRead, BufReader},
    marker::PhantomData,
    os::unix::net::UnixStream,
    thread,
    time::{Duration, Instant},
};

use serde::de::DeserializeOwned;

use crate::{
    error::{Failure, Reason},
    protocol::{
        ForgeRequest, codec,
        requests::Request,
        sidecar::{RelayTarget, SidecarRequest},
    },
    run_dir::{RunDir, socket},
};

/// Long enough for the kubelet to restart the sidecar.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(45);
const CONNECT_RETRY_DELAY: Duration = Duration::from_millis(50);
const BUFFER_BYTES: usize = 128 << 10;

/// A connection on which a request of type `R` has been sent.
pub struct PendingRequest<R> {
    pub socket: UnixStream,
    request_type: PhantomData<R>,
}

/// A successful response, and the raw bytes that follow it.
pub struct Response<T> {
    pub message: T,
    pub body: BufReader<UnixStream>,
}

impl<R: Request> PendingRequest<R> {
    pub fn receive_response(self) -> Result<Response<R::Response>, Failure> {
        let mut body = BufReader::with_capacity(BUFFER_BYTES, self.socket);
        let message = read_response(&mut body)?;
        Ok(Response { message, body })
    }
}

pub fn send_request<R: Request<Message = SidecarRequest>>(
    run_dir: &RunDir,
    request: R,
) -> Result<PendingRequest<R>, Failure> {
    let socket = open_connection(run_dir, &request.into_message())?;
    Ok(PendingRequest { socket, request_type: PhantomData })
}

pub fn send_forge_request<R: Request<Message = ForgeRequest>>(
    run_dir: &RunDir,
    request: R,
) -> Result<PendingRequest<R>, Failure> {
    let socket = open_connection(run_dir, &SidecarRequest::Forge)?;
    codec::send(&socket, &request.into_message()).map_err(to_sidecar_failure)?;
    Ok(PendingRequest { socket, request_type: PhantomData })
}

/// Returns a connection that carries the git or Git LFS protocol for `target`.
pub fn open_relay(run_dir: &RunDir, target: RelayTarget) -> Result<UnixStream, Failure> {
    open_connection(run_dir, &SidecarRequest::Relay(target))
}

/// Opens a connection and sends `request` on it.
fn open_connection(run_dir: &RunDir, request: &SidecarRequest) -> Result<UnixStream, Failure> {
    let socket = connect_with_retry(run_dir).map_err(to_sidecar_failure)?;
    codec::send(&socket, request).map_err(to_sidecar_failure)?;
    Ok(socket)
}

/// Retries for up to [`CONNECT_TIMEOUT`], unless the run directory has been removed.
fn connect_with_retry(run_dir: &RunDir) -> io::Result<UnixStream> {
    let deadline = Instant::now() + CONNECT_TIMEOUT;
    loop {
        match socket::connect(run_dir) {
            Err(_) if run_dir.get_tools_dir().exists() && Instant::now() < deadline => {
                thread::sleep(CONNECT_RETRY_DELAY);
            }
            result => return result,
        }
    }
}

/// Reads one response line, which holds either a value or the sidecar's failure.
pub fn read_response<T: DeserializeOwned>(socket: impl BufRead) -> Result<T, Failure> {
    codec::receive(socket, u64::MAX).map_err(to_sidecar_failure)?
}

pub fn to_sidecar_failure(error: io::Error) -> Failure {
    Reason::OperatorUnavailable
        .with_message(format!(
            "the Run's sidecar did not respond ({error}); run.json lists the current commit of each import; try again"
        ))
        .with_source(error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn read_response_returns_sidecar_failure() {
        let failure = Reason::RefNotFound.with_message("missing");
        let line = codec::encode(&Err::<(), _>(&failure)).unwrap();

        assert_eq!(read_response::<()>(&line[..]), Err(failure));
    }

    #[test]
    fn closed_connection_is_reported_as_operator_unavailable() {
        assert_eq!(read_response::<()>(io::empty()).unwrap_err().reason, Reason::OperatorUnavailable);
    }
}
