//! Serves an axum router over HTTP or HTTPS. Each server has its own thread and runtime, so stopping the server closes
//! all of its connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;

use axum::Router;
use axum::serve::{Listener, ListenerExt};
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::port::ReservedPort;

/// A running HTTP server, which stops on drop.
pub struct ServerHandle(Option<ServerThread>);

struct ServerThread {
    /// Dropping this sender stops the thread.
    shutdown_sender: oneshot::Sender<()>,
    join_handle: JoinHandle<()>,
}

impl ServerHandle {
    /// Serves `router` on `port`. Uses plain HTTP if `tls_config` is `None`.
    pub fn start(port: &ReservedPort, tls_config: Option<ServerConfig>, router: Router) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let tcp_listener = {
            let _runtime_guard = runtime.enter();
            port.create_listener()
        };

        let server_task = async move {
            match tls_config {
                None => {
                    let listener = tcp_listener.tap_io(|stream| _ = stream.set_nodelay(true));
                    axum::serve(listener, router).await
                }
                Some(tls_config) => axum::serve(TlsListener::new(tcp_listener, tls_config), router).await,
            }
        };

        let (shutdown_sender, shutdown_receiver) = oneshot::channel();
        let join_handle = std::thread::spawn(move || {
            runtime.spawn(server_task);
            _ = runtime.block_on(shutdown_receiver);
        });
        Self(Some(ServerThread { shutdown_sender, join_handle }))
    }
}

impl Drop for ServerHandle {
    fn drop(&mut self) {
        let ServerThread { shutdown_sender, join_handle } = self.0.take().unwrap();
        drop(shutdown_sender);
        _ = join_handle.join();
    }
}

/// Accepts TLS connections. Handshakes run concurrently, and a connection whose handshake fails is discarded.
struct TlsListener {
    tcp_listener: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<io::Result<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl TlsListener {
    fn new(tcp_listener: TcpListener, config: ServerConfig) -> Self {
        Self { tcp_listener, acceptor: Arc::new(config).into(), handshakes: JoinSet::new() }
    }
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer_address) = Listener::accept(&mut self.tcp_listener) => {
                    _ = stream.set_nodelay(true);
                    let handshake = self.acceptor.accept(stream);
                    self.handshakes.spawn(async move { Ok((handshake.await?, peer_address)) });
                }
                Some(handshake_result) = self.handshakes.join_next() => {
                    if let Ok(Ok(connection)) = handshake_result {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp_listener.local_addr()
    }
}
