//! Accepts the workload's connections and handles each [`SidecarRequest`]. No handler reads or writes `work/`.

use std::{
    io::{self, BufReader},
    os::unix::net::UnixStream,
    sync::Arc,
    thread,
    time::Duration,
};

use gix_transport::packetline::blocking_io::encode::error_to_write;
use tokio::sync::Semaphore;

use super::backend::SidecarBackend;
use crate::{
    error::Failure,
    git::GitService,
    protocol::{
        BUFFER_BYTES, codec,
        requests::{GetBaseTip, RefreshImports, Request},
        sidecar::{RelayTarget, SidecarRequest, format_push_error},
    },
    run_dir::{MergeOutcome, RunDirWriter, socket::Listener},
    snapshot::WithStream,
};

/// Limits the calls to the backend, so that one workload cannot monopolize the operator.
const MAX_CONCURRENT_REQUESTS: usize = 8;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// How long a refresh waits for the client's merge. The refresh holds the run directory's lock meanwhile, so a merge
/// that hangs would otherwise block every later refresh.
const MERGE_TIMEOUT: Duration = Duration::from_secs(1800);
const MAX_MERGE_OUTCOME_BYTES: u64 = 16 << 20;
const MAX_FORGE_REQUEST_BYTES: u64 = 1 << 20;

/// Serves `listener` on a background thread until the process exits. Each connection gets its own thread.
pub fn spawn_server<B: SidecarBackend + 'static>(writer: Arc<RunDirWriter<B>>, listener: Listener) {
    let listener = Arc::new(listener);
    thread::spawn(move || {
        loop {
            if accept_connection(writer.clone(), listener.clone()).is_err() {
                // The process is out of file descriptors or threads until some clients disconnect.
                thread::sleep(ACCEPT_RETRY_DELAY);
            }
        }
    });
}

/// Waits for the next client, and spawns the thread that authenticates and serves it.
fn accept_connection<B: SidecarBackend + 'static>(
    writer: Arc<RunDirWriter<B>>,
    listener: Arc<Listener>,
) -> io::Result<()> {
    let client = listener.accept()?;
    thread::Builder::new().spawn(move || {
        listener.authenticate_client(&client)?;
        handle_connection(&writer, &client)
    })?;
    Ok(())
}

fn handle_connection<B: SidecarBackend>(writer: &RunDirWriter<B>, client: &UnixStream) -> io::Result<()> {
    match codec::receive_unbuffered(client)? {
        SidecarRequest::Base => handle_base(&writer.backend, client),
        SidecarRequest::FindRepo(url) => handle_find_repo(&writer.backend, url, client),
        SidecarRequest::Refresh => handle_refresh(writer, client),
        SidecarRequest::Forge => handle_forge(&writer.backend, client),
        SidecarRequest::Relay(target) => handle_relay(&writer.backend, &target, client),
    }
}

fn handle_base(backend: &impl SidecarBackend, client: &UnixStream) -> io::Result<()> {
    let _permit = acquire_request_permit();
    send_response::<GetBaseTip>(client, backend.get_base_tip())
}

fn handle_find_repo(backend: &impl SidecarBackend, url: String, client: &UnixStream) -> io::Result<()> {
    let _permit = acquire_request_permit();
    codec::send(client, &backend.find_repo(url))
}

fn handle_refresh<B: SidecarBackend>(writer: &RunDirWriter<B>, mut client: &UnixStream) -> io::Result<()> {
    client.set_read_timeout(Some(MERGE_TIMEOUT))?;
    let result = match writer.refresh_imports(|| receive_merge_outcome(client)) {
        Ok(result) => result,
        Err(failure) => return send_failure(client, &failure),
    };

    send_response::<RefreshImports>(client, Ok(result.report))?;
    for mut file in result.change_list_files {
        io::copy(&mut file, &mut client)?;
    }
    Ok(())
}

fn receive_merge_outcome(client: &UnixStream) -> MergeOutcome {
    codec::receive(BufReader::new(client), MAX_MERGE_OUTCOME_BYTES).unwrap_or_else(|_| MergeOutcome::Skipped {
        message: "pull-base stopped before it reported the outcome of the merge; see git status".into(),
    })
}

fn handle_forge(backend: &impl SidecarBackend, mut client: &UnixStream) -> io::Result<()> {
    let request = codec::receive(BufReader::new(client), MAX_FORGE_REQUEST_BYTES)?;
    let _permit = acquire_request_permit();
    let WithStream { response, stream: body } = match backend.call_forge(request) {
        Ok(output) => output,
        Err(failure) => return send_failure(client, &failure),
    };

    codec::send(client, &Ok::<_, Failure>(response))?;
    io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, body), &mut client)?;
    Ok(())
}

fn handle_relay(backend: &impl SidecarBackend, target: &RelayTarget, client: &UnixStream) -> io::Result<()> {
    let _permit = match target {
        RelayTarget::Git(_) | RelayTarget::FetchImport(_) => Some(acquire_request_permit()),
        // A push or a fetch holds a permit while it waits for git-lfs, so requiring one here could deadlock.
        RelayTarget::Lfs(_) => None,
    };

    let result = backend.relay_connection(target, client.try_clone()?);
    result.or_else(|failure| send_relay_error(target, client, &failure))
}

/// Sends `failure` in the format that the client of `target` displays: a JSON line for git-lfs, an `ERR` pkt-line for
/// git.
pub fn send_relay_error(target: &RelayTarget, client: &UnixStream, failure: &Failure) -> io::Result<()> {
    let message = match target {
        RelayTarget::Lfs(_) => return send_failure(client, failure),
        RelayTarget::Git(GitService::Push) => format_push_error(failure),
        RelayTarget::Git(GitService::Fetch) | RelayTarget::FetchImport(_) => format!("vitrine: {failure}"),
    };
    error_to_write(message.as_bytes(), client)?;
    Ok(())
}

fn send_response<R: Request>(client: &UnixStream, response: Result<R::Response, Failure>) -> io::Result<()> {
    codec::send(client, &response)
}

fn send_failure(client: &UnixStream, failure: &Failure) -> io::Result<()> {
    codec::send(client, &Err::<(), _>(failure))
}

/// Blocks until fewer than [`MAX_CONCURRENT_REQUESTS`] are running. Dropping the result releases the permit.
fn acquire_request_permit() -> impl Sized {
    static REQUEST_SEMAPHORE: Semaphore = Semaphore::const_new(MAX_CONCURRENT_REQUESTS);
    futures::executor::block_on(REQUEST_SEMAPHORE.acquire())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Reason;

    fn capture_relay_error(target: &RelayTarget, failure: &Failure) -> String {
        let (server, client) = UnixStream::pair().unwrap();
        send_relay_error(target, &server, failure).unwrap();
        drop(server);
        io::read_to_string(client).unwrap()
    }

    #[test]
    fn relay_error_for_git_is_err_pkt_line() {
        let failure = Reason::RemoteError.with_message("down");

        assert_eq!(capture_relay_error(&RelayTarget::Git(GitService::Fetch), &failure), "0015ERR vitrine: down");
    }

    #[test]
    fn relay_error_for_lfs_is_json_line() {
        let line = capture_relay_error(&RelayTarget::Lfs(None), &Reason::RemoteError.with_message("down"));

        let response: Result<(), Failure> = codec::decode(line.as_bytes()).unwrap();
        assert_eq!(response.unwrap_err().reason, Reason::RemoteError);
    }

    #[test]
    fn merge_is_reported_as_skipped_if_client_disconnects() {
        let (server, client) = UnixStream::pair().unwrap();
        drop(client);

        assert!(matches!(receive_merge_outcome(&server), MergeOutcome::Skipped { .. }));
    }
}
