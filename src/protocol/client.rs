//! The blocking client for the operator's TLS port. It retries while the operator is unavailable.
//!
//! It connects directly, and ignores the proxy environment variables that a cluster may inject into pods.

use std::{
    io::{self, Read},
    os::unix::net::UnixStream,
    path::Path,
    sync::{Arc, OnceLock},
    thread,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    runtime::{Handle, Runtime},
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{
    async_codec::{read_message, write_message},
    operator::OperatorRequest,
    request_envelope::RequestEnvelope,
    requests::{OpenRelay, Request, UploadWork},
    sidecar::RelayTarget,
    transport::{copy_bidirectional, create_client_tls_builder, set_keepalive},
    work_upload::{UploadRefusal, WorkUploadHeader},
};
use crate::{
    error::{Failure, Reason},
    snapshot::WithStream,
    util::backoff::Backoff,
};

/// The DNS name in the operator's certificate. The client verifies this name, whatever address it connects to.
pub const SERVER_NAME: &str = "vitrine-operator";
/// The mount path of the pod's projected service account token.
pub const TOKEN_DIR: &str = "/var/run/secrets/vitrine.dev";
pub const TOKEN_FILE: &str = "token";

/// How long a call is retried. This is longer than a restart of the operator takes.
const RETRY_TIMEOUT: Duration = Duration::from_secs(45);
const INITIAL_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

const CONNECT_TIMEOUT: Duration = Duration::from_secs(6);
const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout of one upload attempt. TCP keepalive does not detect a lost peer while data is unacknowledged.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(20);

/// The delay before a second TCP connection is started. Each further delay is longer by [`HEDGE_DELAY_INCREMENT`].
const INITIAL_HEDGE_DELAY: Duration = Duration::from_millis(250);
const HEDGE_DELAY_INCREMENT: Duration = Duration::from_millis(100);

type Connection = BufReader<TlsStream<TcpStream>>;

/// The outer error is a failure of the connection, and the inner error is the operator's response.
type AttemptResult<T> = io::Result<Result<T, Failure>>;

/// A successful response, and the connection on which raw bytes may follow it.
struct Response<T> {
    message: T,
    connection: Connection,
}

#[derive(Clone)]
pub struct Client {
    address: String,
    ca_pem: String,
    /// The token of another pod. If `None`, the client sends the token that is mounted in this pod.
    token_override: Option<String>,
    /// Created by the first call, because many sidecars never make one.
    transport: Arc<OnceLock<Result<Transport, Failure>>>,
}

struct Transport {
    tls_connector: TlsConnector,
    runtime: Runtime,
}

impl Transport {
    fn new(ca_pem: &str) -> io::Result<Self> {
        let mut root_store = rustls::RootCertStore::empty();
        root_store.add_parsable_certificates(CertificateDer::pem_slice_iter(ca_pem.as_bytes()).flatten());
        let tls_config = create_client_tls_builder()?.with_root_certificates(root_store).with_no_client_auth();

        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Ok(Self { tls_connector: Arc::new(tls_config).into(), runtime })
    }
}

impl Client {
    /// `address` is `HOST:PORT`, and `ca_pem` holds the CA certificates that may sign the operator's certificate.
    pub fn new(address: String, ca_pem: String) -> Self {
        Self { address, ca_pem, token_override: None, transport: Arc::default() }
    }

    /// Returns a client that calls on behalf of the pod to which `token` belongs.
    pub fn with_token(&self, token: String) -> Self {
        Self { token_override: Some(token), ..self.clone() }
    }

    pub fn send_request<R: Request<Message = OperatorRequest>>(&self, request: R) -> Result<R::Response, Failure> {
        Ok(self.call_with_retry(request)?.message)
    }

    /// Sends `request`. Returns the response, and a stream of the bytes that follow it.
    pub fn open_stream<R: Request<Message = OperatorRequest>>(
        &self,
        request: R,
    ) -> Result<WithStream<R::Response>, Failure> {
        let Response { message, connection } = self.call_with_retry(request)?;
        let runtime = self.get_transport()?.runtime.handle().clone();
        Ok(WithStream { response: message, stream: Box::new(BlockingReader { connection, runtime }) })
    }

    /// Sends `parts` unless the operator refuses `header`, and waits until they are stored. Retries for `retry_timeout`
    /// while the operator is unavailable.
    pub fn upload(
        &self,
        header: &WorkUploadHeader,
        parts: &[&[u8]],
        retry_timeout: Duration,
    ) -> Result<Option<UploadRefusal>, Failure> {
        self.with_retry(retry_timeout, async || timeout(UPLOAD_TIMEOUT, self.upload_once(header, parts)).await?)
    }

    /// Opens the relay for `target`, and then copies bytes between `socket` and the operator until both have closed.
    pub fn proxy_connection(&self, target: RelayTarget, socket: UnixStream) -> Result<(), Failure> {
        let Response { message: (), mut connection } = self.call_with_retry(OpenRelay(target))?;
        // A copy error is ignored, because the git processes at the two ends report a broken connection themselves.
        let _ = self.get_transport()?.runtime.block_on(copy_bidirectional(&mut connection, socket));
        Ok(())
    }

    fn get_transport(&self) -> Result<&Transport, Failure> {
        let transport = self.transport.get_or_init(|| Ok(Transport::new(&self.ca_pem)?));
        transport.as_ref().map_err(Clone::clone)
    }

    fn call_with_retry<R: Request<Message = OperatorRequest>>(
        &self,
        request: R,
    ) -> Result<Response<R::Response>, Failure> {
        let request = request.into_message();
        self.with_retry(RETRY_TIMEOUT, async || self.call_once::<R>(&request).await)
    }

    /// Repeats `attempt` with exponential backoff while it fails with `OperatorUnavailable`, until `retry_timeout` has
    /// elapsed. Every request is idempotent, so it is safe to repeat one whose response was lost.
    fn with_retry<T>(
        &self,
        retry_timeout: Duration,
        attempt: impl AsyncFn() -> AttemptResult<T>,
    ) -> Result<T, Failure> {
        let start_time = Instant::now();
        let mut backoff = Backoff::new(INITIAL_BACKOFF, MAX_BACKOFF);
        loop {
            let attempt_result = self.get_transport()?.runtime.block_on(attempt());
            let result = attempt_result.unwrap_or_else(|error| Err(self.build_unavailable_failure(error)));

            let is_unavailable = result.as_ref().is_err_and(|failure| failure.reason == Reason::OperatorUnavailable);
            if !is_unavailable || start_time.elapsed() >= retry_timeout {
                return result;
            }

            thread::sleep(backoff.next_delay());
        }
    }

    fn build_unavailable_failure(&self, error: io::Error) -> Failure {
        Reason::OperatorUnavailable
            .with_message(format!("could not reach the operator at {}: {error}", self.address))
            .with_source(error)
    }

    async fn upload_once(&self, header: &WorkUploadHeader, parts: &[&[u8]]) -> AttemptResult<Option<UploadRefusal>> {
        let request = UploadWork(header.clone()).into_message();
        let mut connection = match self.call_once::<UploadWork>(&request).await? {
            Ok(Response { message: None, connection }) => connection,
            Ok(Response { message: Some(refusal), .. }) => return Ok(Ok(Some(refusal))),
            Err(failure) => return Ok(Err(failure)),
        };

        for part in parts {
            connection.write_all(part).await?;
        }
        connection.flush().await?;
        read_message(&mut connection).await
    }

    async fn call_once<R: Request>(&self, request: &R::Message) -> AttemptResult<Response<R::Response>> {
        let token = self.read_token()?;
        let mut connection = self.open_connection().await?;

        write_message(&mut connection, &RequestEnvelope { token, request }).await?;
        let result: Result<R::Response, Failure> = read_message(&mut connection).await?;
        Ok(result.map(|message| Response { message, connection }))
    }

    fn read_token(&self) -> io::Result<String> {
        match &self.token_override {
            Some(token) => Ok(token.clone()),
            // The file is read for every call, because the kubelet rotates the token.
            None => std::fs::read_to_string(Path::new(TOKEN_DIR).join(TOKEN_FILE)),
        }
    }

    async fn open_connection(&self) -> io::Result<Connection> {
        let socket = timeout(CONNECT_TIMEOUT, connect_with_hedging(&self.address)).await??;
        set_keepalive(&socket)?;

        let server_name = ServerName::try_from(SERVER_NAME).map_err(io::Error::other)?;
        let handshake = self.get_transport()?.tls_connector.connect(server_name, socket);
        Ok(BufReader::new(timeout(TLS_HANDSHAKE_TIMEOUT, handshake).await??))
    }
}

/// Starts another connection whenever the pending ones are slow, and returns the first result. For about a minute after
/// a node fails, the Service still routes some connections to the replica on that node, and those never complete.
async fn connect_with_hedging(address: &str) -> io::Result<TcpStream> {
    let mut attempts = FuturesUnordered::new();
    let mut hedge_delay = INITIAL_HEDGE_DELAY;
    loop {
        attempts.push(TcpStream::connect(address));
        if let Ok(Some(result)) = timeout(hedge_delay, attempts.next()).await {
            return result;
        }
        hedge_delay += HEDGE_DELAY_INCREMENT;
    }
}

/// Adapts an asynchronous connection to [`Read`].
struct BlockingReader {
    connection: Connection,
    runtime: Handle,
}

impl Read for BlockingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.runtime.block_on(self.connection.read(buffer))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Runs `with_retry` with a first attempt that returns `first_result`, and later attempts that succeed.
    /// No connection is opened.
    fn retry_after(retry_timeout: Duration, first_result: AttemptResult<()>) -> Result<(), Failure> {
        let first_result = Cell::new(Some(first_result));
        let client = Client::new("operator.invalid:443".into(), String::new());
        client.with_retry(retry_timeout, async || first_result.take().unwrap_or(Ok(Ok(()))))
    }

    #[test]
    fn with_retry_repeats_attempt_after_connection_error() {
        assert!(retry_after(RETRY_TIMEOUT, Err(io::ErrorKind::ConnectionRefused.into())).is_ok());
    }

    #[test]
    fn with_retry_returns_other_failure_without_retry() {
        let result = retry_after(RETRY_TIMEOUT, Ok(Err(Reason::RepoNotFound.with_message("missing"))));

        assert_eq!(result.unwrap_err().reason, Reason::RepoNotFound);
    }

    #[test]
    fn with_retry_fails_with_operator_unavailable_after_timeout() {
        let result = retry_after(Duration::ZERO, Err(io::ErrorKind::ConnectionRefused.into()));

        assert_eq!(result.unwrap_err().reason, Reason::OperatorUnavailable);
    }
}
