//! The Git LFS relay. It serves the transfers of a Run's git-lfs sequentially, and closes the connection after a
//! failure.

use std::{
    io::{self, Read, Write},
    net::Shutdown,
    os::unix::net::UnixStream as StdUnixStream,
    sync::Arc,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    time::timeout,
};
use tokio_util::io::SyncIoBridge;

use crate::{
    error::{Failure, Reason},
    git::{GitService, LfsPointer},
    mirror::{
        Mirror, MirrorManager,
        lfs::cache::{add_object_context, check_transfer_size},
    },
    protocol::{self, LfsRequest, codec},
    remote::{LfsClient, Remote},
};

const BUFFER_BYTES: usize = 256 << 10;

type ClientStream = BufReader<UnixStream>;

/// The state of the client's connection after a transfer.
enum ConnectionState {
    Open(ClientStream),
    Closed,
}

/// Serves transfers until the client disconnects. If `upload_permission` is an error, an upload fails with that error.
pub async fn serve_lfs(
    mirrors: &MirrorManager,
    remote: &Arc<Remote>,
    upload_permission: Result<(), Failure>,
    socket: StdUnixStream,
) -> Result<(), Failure> {
    socket.set_nonblocking(true)?;
    let _shutdown_guard = ShutdownGuard(socket.try_clone()?);
    let mut client = BufReader::with_capacity(BUFFER_BYTES, UnixStream::from_std(socket)?);
    let fetch_timeout = mirrors.settings().remotes.fetch_timeout;

    while let Ok(Ok(request)) = timeout(fetch_timeout, protocol::read_message(&mut client)).await {
        let object = match &request {
            LfsRequest::Download(object) => object.clone(),
            LfsRequest::Upload(object) => {
                upload_permission.clone()?;
                object.clone()
            }
        };

        let result = match timeout(fetch_timeout, handle_request(mirrors, remote, request, client)).await {
            Ok(result) => result,
            Err(_) => Err(Reason::RemoteTimeout.with_message("the transfer exceeded remotes.fetchTimeoutSeconds")),
        };
        match result.map_err(|failure| add_object_context(&object, failure))? {
            ConnectionState::Open(stream) => client = stream,
            ConnectionState::Closed => break,
        }
    }
    Ok(())
}

/// Shuts down the socket's read half when dropped, which unblocks a thread that is still reading an upload.
struct ShutdownGuard(StdUnixStream);

impl Drop for ShutdownGuard {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Read);
    }
}

async fn handle_request(
    mirrors: &MirrorManager,
    remote: &Arc<Remote>,
    request: LfsRequest,
    client: ClientStream,
) -> Result<ConnectionState, Failure> {
    match request {
        LfsRequest::Download(object) => handle_download(mirrors, remote, object, client).await,
        LfsRequest::Upload(object) => {
            mirrors.with_mirror(remote, move |mirror| handle_upload(mirror, &object, client)).await
        }
    }
}

async fn handle_download(
    mirrors: &MirrorManager,
    remote: &Arc<Remote>,
    object: LfsPointer,
    mut client: ClientStream,
) -> Result<ConnectionState, Failure> {
    tokio::select! {
        result = mirrors.ensure_lfs_object(remote, object.clone()) => result?,
        // A client that is waiting for the response sends nothing, so a readable socket means that it disconnected.
        _ = client.fill_buf() => return Ok(ConnectionState::Closed),
    }
    if client.write_all(&codec::encode(&Ok::<_, Failure>(()))?).await.is_err() {
        return Ok(ConnectionState::Closed);
    }

    // The client treats all further bytes as object content, so a failure can only close the connection. git-lfs
    // verifies the SHA-256 itself.
    let send_object = move |mirror: &Mirror| {
        let mut client = SyncIoBridge::new(client);
        match mirror.lfs_cache.copy_and_verify_object(&object, &mut client) {
            Ok(true) => Ok(ConnectionState::Open(client.into_inner())),
            Ok(false) | Err(_) => Ok(ConnectionState::Closed),
        }
    };
    Ok(mirrors.with_mirror(remote, send_object).await.unwrap_or(ConnectionState::Closed))
}

fn handle_upload(mirror: &Mirror, object: &LfsPointer, client: ClientStream) -> Result<ConnectionState, Failure> {
    let task = &mirror.task;
    let mut client = SyncIoBridge::new(client);
    check_transfer_size(task, object.size)?;

    let lfs_client = LfsClient::open(task, &mirror.remote, GitService::Push)?;
    let actions = lfs_client.request_object_actions(object)?;
    let needs_upload = lfs_client.needs_upload(&actions);
    codec::send(&mut client, &Ok::<_, Failure>(needs_upload))?;

    if needs_upload {
        let receive_content = |output: &mut dyn Write| {
            io::copy(&mut (&mut client).take(object.size), output)?;
            Ok(())
        };
        mirror.lfs_cache.insert(task, object, receive_content, |content| lfs_client.upload(actions, content))?;
        codec::send(&mut client, &Ok::<_, Failure>(()))?;
    }
    Ok(ConnectionState::Open(client.into_inner()))
}
