//! Binds dual-stack TCP listeners, because a cluster may use IPv4, IPv6 or both.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

const LISTEN_BACKLOG: i32 = 1024;

/// Listens on `address`. The address `[::]` also accepts IPv4, and falls back to `0.0.0.0` on a kernel without IPv6.
pub fn bind_dual_stack(address: SocketAddr) -> io::Result<TcpListener> {
    match bind_listener(address) {
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            bind_listener((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        result => result,
    }
}

fn bind_listener(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;

    socket.bind(&address.into())?;
    socket.listen(LISTEN_BACKLOG)?;
    TcpListener::from_std(socket.into())
}
