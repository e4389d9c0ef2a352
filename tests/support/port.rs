//! Reserves TCP ports, so that tests that run in parallel do not use the same port.

use std::net::{IpAddr, SocketAddr};

use tokio::net::{TcpListener, TcpSocket};

const LISTEN_BACKLOG: u32 = 1024;

/// A bound socket that does not listen. It keeps other tests from being assigned the port while the server is stopped
/// or has not started yet. During that time, connections are refused.
pub struct ReservedPort(TcpSocket);

impl ReservedPort {
    pub fn reserve(address: SocketAddr) -> Self {
        Self(bind_shared_socket(address))
    }

    /// Reserves a port on `ip_address` that the kernel chooses.
    pub fn reserve_ephemeral(ip_address: IpAddr) -> Self {
        Self::reserve(SocketAddr::new(ip_address, 0))
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    /// Listens on the port with a second socket, so that the reservation outlives the listener. The caller must have
    /// entered a Tokio runtime.
    pub(super) fn create_listener(&self) -> TcpListener {
        bind_shared_socket(self.address()).listen(LISTEN_BACKLOG).unwrap()
    }
}

/// Binds a socket with `SO_REUSEADDR` and `SO_REUSEPORT`, which let a server bind `address` too.
fn bind_shared_socket(address: SocketAddr) -> TcpSocket {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4().unwrap(),
        SocketAddr::V6(_) => TcpSocket::new_v6().unwrap(),
    };
    socket.set_reuseaddr(true).unwrap();
    socket.set_reuseport(true).unwrap();
    socket.bind(address).unwrap_or_else(|error| panic!("cannot bind {address}: {error}"));
    socket
}
