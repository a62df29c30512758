//! What the controller and the activator both need of sockets.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};

/// Room for a burst of connections. The kernel cuts it down to its own limit.
const BACKLOG: u32 = 8192;

/// `[::]` takes IPv4 connections too, and gives way to `0.0.0.0` on a host without IPv6.
pub fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let listen = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    match listen(address) {
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            listen((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        bound => bound,
    }
}

/// From the soft limit to the hard one, as Go programs do. Gives the limit that is then in force.
pub fn raise_open_file_limit() -> u64 {
    let most = getrlimit(Resource::Nofile).maximum;
    // Where that is refused, the present limit is simply the one to live within.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
