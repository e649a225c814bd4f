//! Socket settings for many long, slow streams.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// A rollout wave connects all at once. The kernel cuts this to `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;

pub(crate) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Sends each event at once, and finds a peer whose machine has vanished, as no timeout would.
pub(crate) fn tune(stream: &TcpStream) {
    let probes = TcpKeepalive::new()
        .with_time(Duration::from_secs(60))
        .with_interval(Duration::from_secs(10));
    // These fail only on a socket that is already dead, which its first use will show.
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(stream).set_tcp_keepalive(&probes);
}

/// Each stream takes two descriptors, and the usual soft limit is 1,024.
pub(crate) fn raise_open_file_limit() {
    /// macOS reports no hard limit, and refuses more than this.
    const FALLBACK: u64 = 10_240;
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
        && setrlimit(Resource::RLIMIT_NOFILE, hard, hard).is_err()
    {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(FALLBACK), hard);
    }
}
