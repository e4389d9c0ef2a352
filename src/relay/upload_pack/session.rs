//! The request loop of one fetch connection, from the capability advertisement until the client disconnects.

use std::{
    io::{self, Write},
    sync::Arc,
};

use gix::{ObjectId, hashtable::HashSet};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    time::timeout,
};

use super::{
    ls_refs::{LsRefsRequest, LsRefsResponse},
    pack_response::{clear_corrupt_mirror, run_upload_pack},
    request::{UploadPackRequest, build_malformed_request_failure},
};
use crate::{
    error::{Failure, Reason},
    mirror::{FetchScope, Mirror, MirrorManager, clone},
    protocol::{self, pkt_line, sidecar::PACKS_COMMAND},
    remote::{Remote, Spool},
    snapshot::Stream,
    util::hash::compute_fingerprint,
};

const CAPABILITY_ADVERTISEMENT: [&str; 4] =
    ["version 2", "ls-refs=unborn", "fetch=shallow wait-for-done", "object-format=sha1"];

/// An `ls-refs` response of at least this size is spooled to disk, so that a slow client cannot hold it in memory.
const MIN_SPOOLED_RESPONSE_BYTES: usize = 64 << 10;

/// Serves `git fetch` on `socket`, after syncing the mirror with `remote`. A disconnect cancels the current request.
pub async fn serve_fetch(
    mirrors: &MirrorManager,
    remote: &Arc<Remote>,
    socket: std::os::unix::net::UnixStream,
) -> Result<(), Failure> {
    socket.set_nonblocking(true)?;
    let mut client = BufReader::new(UnixStream::from_std(socket)?);
    client.write_all(&pkt_line::encode_message(CAPABILITY_ADVERTISEMENT)?).await?;

    let mut session = UploadPackSession { mirrors, remote, is_synced: false, advertised_ids: Arc::default() };
    let quotas = &mirrors.remote_context().quotas;
    let fetch_timeout = mirrors.settings().remotes.fetch_timeout;

    loop {
        let read_request =
            UploadPackRequest::read(&mut client, || quotas.large_git_requests.acquire(&remote.tenant, 1));
        let Some(request) = timeout(fetch_timeout, read_request).await.unwrap_or(Ok(None))? else { return Ok(()) };

        let response = tokio::select! {
            result = session.handle_request(request) => result?,
            () = wait_for_disconnect(&mut client) => return Ok(()),
        };

        // The client's git reports a truncated response itself, so a timeout or a write error needs no message.
        let Ok(send_result) = timeout(fetch_timeout, response.send(client.get_mut())).await else { return Ok(()) };
        match send_result.map_err(Failure::from) {
            Ok(()) => {}
            Err(failure) if failure.reason == Reason::MirrorDamaged => {
                return mirrors.with_mirror(remote, |mirror| Err(clear_corrupt_mirror(mirror))).await;
            }
            Err(_) => return Ok(()),
        }
    }
}

/// Completes when `client` closes the connection. Never completes if `client` sends more data first.
async fn wait_for_disconnect(client: &mut BufReader<UnixStream>) {
    if client.fill_buf().await.is_ok_and(|buffered| !buffered.is_empty()) {
        std::future::pending::<()>().await;
    }
}

struct UploadPackSession<'a> {
    mirrors: &'a MirrorManager,
    remote: &'a Arc<Remote>,
    /// True once the mirror has been synced during this session.
    is_synced: bool,
    /// The objects that the remote has advertised or confirmed during this session, apart from its branches and tags.
    advertised_ids: Arc<HashSet>,
}

enum UploadPackResponse {
    InMemory(Vec<u8>),
    Spooled(Arc<Spool>),
    Packs(Stream),
}

impl UploadPackSession<'_> {
    async fn handle_request(&mut self, request: UploadPackRequest) -> Result<UploadPackResponse, Failure> {
        let commands: Vec<_> = request.iter_values("command=").collect();
        match commands[..] {
            [b"ls-refs"] => self.handle_ls_refs(LsRefsRequest::from_request(&request)).await,
            [b"fetch"] => self.handle_fetch(request).await,
            [command] if command == PACKS_COMMAND.as_bytes() => self.handle_packs_command(request.parse_wants()?).await,
            _ => Err(build_malformed_request_failure()),
        }
    }

    async fn handle_ls_refs(&mut self, request: LsRefsRequest) -> Result<UploadPackResponse, Failure> {
        let ref_list = self.mirrors.sync_refs(self.remote, FetchScope::History).await?;
        let prefixes = request.get_unmirrored_prefixes(&ref_list);
        let queried_refs = if prefixes.is_empty() {
            Vec::new()
        } else {
            self.mirrors
                .with_connection(self.remote, move |connection| connection.list_refs_by_prefix(&prefixes))
                .await?
        };

        let LsRefsResponse { bytes, unmirrored_ids } = request.build_response(&ref_list, &queried_refs)?;
        self.is_synced = true;
        self.advertised_ids = Arc::new(unmirrored_ids.into_iter().collect());

        if bytes.len() < MIN_SPOOLED_RESPONSE_BYTES {
            return Ok(UploadPackResponse::InMemory(bytes));
        }
        let spool_response = move |mirror: &Mirror| {
            let mut spool = Spool::new(&mirror.task)?;
            spool.write_all(&bytes)?;
            Ok(UploadPackResponse::Spooled(Arc::new(spool)))
        };
        self.mirrors.with_mirror(self.remote, spool_response).await
    }

    async fn handle_fetch(&mut self, request: UploadPackRequest) -> Result<UploadPackResponse, Failure> {
        self.ensure_synced().await?;

        let wants = request.parse_wants()?;
        let advertised_ids = self.advertised_ids.clone();
        let confirm_wants = move |mirror: &Mirror| {
            mirror.ensure_requested_objects(&wants, &advertised_ids)?;
            Ok(wants)
        };
        let confirmed_ids = self.mirrors.with_mirror(self.remote, confirm_wants).await?;
        // Git repeats its wants in each negotiation round, and they need to be confirmed only once.
        Arc::make_mut(&mut self.advertised_ids).extend(confirmed_ids);

        let fingerprint = compute_fingerprint([&request.bytes[..]]);
        let build_pack = move |mirror: &Mirror| run_upload_pack(mirror, request);
        let spool = self.mirrors.build_shared_pack(self.remote, fingerprint, build_pack).await?;
        Ok(UploadPackResponse::Spooled(spool))
    }

    async fn handle_packs_command(&mut self, wants: Vec<ObjectId>) -> Result<UploadPackResponse, Failure> {
        self.ensure_synced().await?;

        let build_stream = move |mirror: &Mirror| clone::build_pack_stream(&mirror.history_store, &wants);
        let stream = self.mirrors.with_mirror(self.remote, build_stream).await?;
        Ok(UploadPackResponse::Packs(stream))
    }

    async fn ensure_synced(&mut self) -> Result<(), Failure> {
        if !self.is_synced {
            self.mirrors.sync_refs(self.remote, FetchScope::History).await?;
            self.is_synced = true;
        }
        Ok(())
    }
}

impl UploadPackResponse {
    async fn send(self, client: &mut UnixStream) -> io::Result<()> {
        match self {
            Self::InMemory(bytes) => client.write_all(&bytes).await,
            Self::Spooled(spool) => protocol::copy_stream(Box::new(spool.into_reader()), client).await,
            Self::Packs(stream) => protocol::copy_stream(stream, client).await,
        }
    }
}
