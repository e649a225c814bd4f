//! Starts the watchdog that keeps firmware settings, and lets it tell when its client is gone.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use crate::helper::{self, Helper, Role};
use crate::procfs::{Process, ProcessId};
use crate::state;

const STATE_DIR: &str = "WATTGATE_KEEPER_STATE_DIR";

/// Starts `wattgate watchdog` as a keeper with its journal in `state_dir`, and gives the socket to it.
pub fn start(state_dir: &Path) -> io::Result<UnixStream> {
    let folder = state::private_folder(state_dir)?;
    let mut command = Role::Watchdog.command(&helper::own_program()?, "");
    command.env(STATE_DIR, std::path::absolute(state_dir)?);
    // It runs in `/`, and must find the same driver as we do.
    if let Some(folders) = std::env::var_os("LD_LIBRARY_PATH") {
        let folders = std::env::split_paths(&folders).filter_map(|it| std::path::absolute(it).ok());
        command.env("LD_LIBRARY_PATH", std::env::join_paths(folders).map_err(io::Error::other)?);
    }
    if let Ok(log) = state::watchdog_log(&folder) {
        command.stderr(log);
    }
    let Helper { mut process, socket } = Helper::spawn(command)?;
    std::thread::Builder::new().name("keeper".into()).spawn(move || process.wait())?;
    Ok(socket)
}

/// The socket and state directory that [`start`] gave this process; `None` if it is no keeper.
pub fn commission() -> Option<io::Result<(UnixStream, PathBuf)>> {
    let state_dir = std::env::var_os(STATE_DIR)?;
    Some(Role::Watchdog.take_up().map(|socket| (socket, state_dir.into())))
}

/// The process at the other end of a socket, as the kernel vouches for it.
#[derive(Debug, Clone, Copy)]
pub struct Peer {
    pub uid: u32,
    pub gid: u32,
    /// `None` if it lies outside our pid namespace.
    process: Option<ProcessId>,
}

impl Peer {
    #[cfg(target_os = "linux")]
    pub fn of(socket: &UnixStream) -> Option<Self> {
        use nix::sys::socket::{getsockopt, sockopt};
        let peer = getsockopt(socket, sockopt::PeerCredentials).ok()?;
        let process = Process::read(peer.pid()).map(|process| process.id);
        Some(Self { uid: peer.uid(), gid: peer.gid(), process })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn of(_socket: &UnixStream) -> Option<Self> {
        None
    }

    /// The end of the socket does not tell, when workers that it forked keep that open.
    pub fn has_died(&self) -> bool {
        self.process.is_some_and(|id| id.look().is_none_or(|process| process.has_exited()))
    }
}
