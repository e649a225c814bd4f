//! Socket settings for many long, slow streams.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// A rollout wave connects all at once. The kernel cuts this to `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;

pub(crate) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    tune(&socket);
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Sends each event at once, and finds a peer whose machine has vanished, as no timeout would.
pub(crate) fn tune(socket: &impl AsFd) {
    let socket = SockRef::from(socket);
    let probes = TcpKeepalive::new()
        .with_time(Duration::from_secs(60))
        .with_interval(Duration::from_secs(10));
    // These fail only on a socket that is already dead, which its first use will show.
    let _ = socket.set_tcp_nodelay(true);
    let _ = socket.set_tcp_keepalive(&probes);
    // Otherwise megabytes pile up behind each slow reader, and hide whether it still reads.
    #[cfg(target_os = "linux")]
    let _ = socket.set_tcp_notsent_lowat(128 << 10);
}

/// On Linux it has its listener's settings already.
pub(crate) fn tune_accepted(stream: &TcpStream) {
    if !cfg!(target_os = "linux") {
        tune(stream);
    }
}

/// Raises the limit on open files, which is usually 1,024, and gives the connections that fit.
///
/// Each may need a second descriptor for the upstream. Running out would fail admitted requests,
/// and the call that resumes a paused engine.
pub(crate) fn make_room_for_connections() -> u64 {
    /// macOS reports no hard limit, and refuses more than this.
    const FALLBACK: u64 = 10_240;
    /// For the sensor, the record, the admin listener and our own calls to the engine.
    const SPARE: u64 = 96;
    let limits = || getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((FALLBACK, FALLBACK));
    let (soft, hard) = limits();
    if setrlimit(Resource::RLIMIT_NOFILE, hard, hard).is_err() {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(FALLBACK), hard);
    }
    (limits().0.saturating_sub(SPARE) / 2).max(1)
}
