//! Accepts connections. For each connection: performs the TLS handshake, authenticates the pod, reads the request, and
//! writes the response.

use std::{io, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::task::TaskTracker;

use super::{
    auth::{PodIdentity, TokenReviewCache},
    handlers,
    pending_connections::{ConnectionSlot, PendingConnections},
    response::{Response, ResponseBody},
    status_batcher::StatusBatcher,
};
use crate::{
    error::{Failure, Reason},
    operator::{context::Operator, pki::CertificateAuthority},
    protocol::{self, OperatorRequest, RequestPrefix},
    util::fair_semaphore::{Permit, Tenant},
};

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// The timeout for the TLS handshake and the start of the request line, which contains the token.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout for sending an authentication failure to the client.
const REJECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout for the rest of the request line.
const REQUEST_READ_TIMEOUT: Duration = Duration::from_secs(30);
const UPLOAD_READ_TIMEOUT: Duration = Duration::from_secs(60);

type Connection = BufReader<TlsStream<TcpStream>>;

/// The state that all connections share.
struct Server {
    operator: Arc<Operator>,
    token_cache: TokenReviewCache,
    status_batcher: Arc<StatusBatcher>,
}

struct AcceptedSocket {
    socket: TcpStream,
    slot: ConnectionSlot,
    tls_acceptor: TlsAcceptor,
}

/// An authenticated pod, with a permit from its namespace's quota of concurrent requests.
struct AdmittedPod {
    identity: PodIdentity,
    request_permit: Permit,
}

/// Spawns a task on `connection_tasks` for each accepted connection. Never returns.
pub async fn serve(
    listener: TcpListener,
    mut authority: CertificateAuthority,
    operator: Arc<Operator>,
    connection_tasks: TaskTracker,
) {
    let server =
        Arc::new(Server { operator, token_cache: TokenReviewCache::default(), status_batcher: Arc::default() });
    let pending_connections = Arc::new(PendingConnections::default());

    loop {
        match accept_socket(&listener, &pending_connections, &mut authority).await {
            Ok(accepted_socket) => {
                let server = server.clone();
                connection_tasks.spawn(async move {
                    if let Err(error) = server.handle_connection(accepted_socket).await {
                        tracing::debug!(kind = %error.kind(), "a connection failed");
                    }
                });
            }
            Err(error) => {
                tracing::warn!(%error, "could not accept a connection");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

async fn accept_socket(
    listener: &TcpListener,
    pending_connections: &Arc<PendingConnections>,
    authority: &mut CertificateAuthority,
) -> anyhow::Result<AcceptedSocket> {
    let (socket, peer_address) = listener.accept().await?;
    let slot = pending_connections.register_connection(peer_address.ip());
    Ok(AcceptedSocket { socket, slot, tls_acceptor: authority.get_tls_acceptor()? })
}

impl Server {
    async fn handle_connection(&self, accepted_socket: AcceptedSocket) -> io::Result<()> {
        let AcceptedSocket { socket, slot, tls_acceptor } = accepted_socket;
        protocol::set_keepalive(&socket)?;

        // Until the pod is admitted, `PendingConnections` may cancel this connection.
        let admit_connection = async {
            let (connection, prefix) = timeout(HANDSHAKE_TIMEOUT, read_request_prefix(&tls_acceptor, socket)).await??;
            let admission = self.admit_pod(prefix.extract_token()).await;
            io::Result::Ok((connection, prefix, admission))
        };
        let Some(result) = slot.cancellation_token.run_until_cancelled(admit_connection).await else {
            return Err(io::ErrorKind::ConnectionAborted.into());
        };
        let (mut connection, prefix, admission) = result?;

        let AdmittedPod { identity, request_permit: _request_permit } = match admission {
            Ok(admitted_pod) => admitted_pod,
            Err(failure) => return timeout(REJECTION_TIMEOUT, reject_connection(&mut connection, failure)).await?,
        };
        drop(slot);

        let tenant = Tenant::from(identity.namespace.as_str());
        let request = timeout(REQUEST_READ_TIMEOUT, prefix.read_request(&mut connection)).await??;
        match self.handle_request(identity, request).await {
            Ok(response) => self.send_response(&mut connection, &tenant, response).await,
            Err(failure) => {
                write_failure(&mut connection, failure).await?;
                connection.shutdown().await
            }
        }
    }

    /// Authenticates `token`, and waits for a request permit of the pod's namespace.
    async fn admit_pod(&self, token: &str) -> Result<AdmittedPod, Failure> {
        let identity = self.token_cache.authenticate_token(&self.operator, token).await?;

        let quotas = &self.operator.mirrors.remote_context().quotas;
        let request_permit = quotas.pod_requests.acquire(&identity.namespace.as_str().into(), 1).await;
        Ok(AdmittedPod { identity, request_permit })
    }

    async fn handle_request(&self, identity: PodIdentity, request: serde_json::Value) -> Result<Response, Failure> {
        let request: OperatorRequest = serde_json::from_value(request).map_err(|_| {
            Reason::ProtocolError
                .with_message("the operator does not support this request, because the operator is older than the pod")
        })?;
        handlers::handle_request(&self.operator, &self.status_batcher, identity, request).await
    }

    /// Writes the response line, transfers the body, and shuts down `connection`.
    async fn send_response(&self, connection: &mut Connection, tenant: &Tenant, response: Response) -> io::Result<()> {
        let Response { message, body } = response;
        protocol::write_message(&mut *connection, &Ok::<_, Failure>(message)).await?;

        match body {
            ResponseBody::Empty => {}
            ResponseBody::SendStream(stream) => protocol::copy_stream(stream, connection.get_mut()).await?,
            ResponseBody::ReceiveUpload(upload) => {
                let size_bytes = upload.get_size_bytes();
                let quotas = &self.operator.mirrors.remote_context().quotas;
                let _memory_permit = quotas.upload_bytes.acquire(tenant, size_bytes as u64).await;

                let mut content = vec![0; size_bytes];
                timeout(UPLOAD_READ_TIMEOUT, connection.read_exact(&mut content)).await??;

                let result = upload.store(&content).await;
                protocol::write_message(&mut *connection, &result).await?;
            }
            ResponseBody::Splice(socket) => return protocol::copy_bidirectional(connection, socket).await,
        }
        connection.shutdown().await
    }
}

/// Performs the TLS handshake, and reads the request line at least as far as its token.
async fn read_request_prefix(tls_acceptor: &TlsAcceptor, socket: TcpStream) -> io::Result<(Connection, RequestPrefix)> {
    let mut connection = BufReader::new(tls_acceptor.accept(socket).await?);
    let prefix = RequestPrefix::read(&mut connection).await?;
    Ok((connection, prefix))
}

/// Sends `failure`, and shuts down `connection` even if the write fails.
async fn reject_connection(connection: &mut Connection, failure: Failure) -> io::Result<()> {
    let write_result = write_failure(connection, failure).await;
    let shutdown_result = connection.shutdown().await;
    write_result.and(shutdown_result)
}

async fn write_failure(connection: &mut Connection, failure: Failure) -> io::Result<()> {
    protocol::write_message(connection, &Err::<(), _>(failure)).await
}
