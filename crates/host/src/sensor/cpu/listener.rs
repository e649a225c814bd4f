//! Finds the processes that listen on a local TCP port, and notices when they change.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::tree::Tree;
use crate::procfs::{self, Process};
use crate::sensor::SensorError;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A live server seldom moves.
const LOOK_WHILE_SERVED_EVERY: Duration = Duration::from_secs(5);
const LISTENING: &str = " 0A ";
/// Linux lists the listeners first. Reading on through thousands of connections would take longer
/// than a reading may.
const MOST_OTHER_ROWS: usize = 256;
/// These only pass connections on, so their CPU time says nothing about the server.
const FORWARDERS: [&str; 8] = [
    "docker-proxy",
    "rootlesskit",
    "rootlessport",
    "slirp4netns",
    "pasta",
    "kubectl",
    "ssh",
    "socat",
];

#[derive(Debug)]
pub(super) struct Listener {
    port: u16,
    /// The inodes of the listening sockets whose owners are in the tree.
    followed: Vec<String>,
    last_look: Option<(Instant, Result<(), SensorError>)>,
}

impl Listener {
    pub(super) fn new(port: u16) -> Self {
        Self { port, followed: Vec::new(), last_look: None }
    }

    /// Adds a new server to `tree`. While nothing listens there is no server, and it draws nothing.
    pub(super) fn follow(&mut self, tree: &mut Tree) -> Result<(), SensorError> {
        let every = if tree.is_empty() { LOOK_EVERY } else { LOOK_WHILE_SERVED_EVERY };
        match &self.last_look {
            Some((at, outcome)) if at.elapsed() < every => outcome.clone(),
            _ => {
                let outcome = self.look(tree);
                self.last_look = Some((Instant::now(), outcome.clone()));
                outcome
            }
        }
    }

    fn look(&mut self, tree: &mut Tree) -> Result<(), SensorError> {
        let sockets = listening_sockets(self.port);
        if sockets.iter().all(|socket| self.followed.contains(socket)) {
            return Ok(());
        }
        let servers = servers(&sockets);
        if servers.is_empty() {
            return Err(SensorError::Failed(format!(
                "the server on port {} belongs to another user or lies behind a forwarder; --sensor cpu:PID names it",
                self.port
            )));
        }
        servers.iter().for_each(|server| tree.adopt(server));
        self.followed = sockets;
        Ok(())
    }
}

/// The topmost process that listens on a local port, unless it is another user's or a forwarder.
pub fn server_on(port: u16) -> Option<u32> {
    let sockets = Some(listening_sockets(port)).filter(|sockets| !sockets.is_empty())?;
    let topmost = servers(&sockets).into_iter().min_by_key(|server| server.ancestors().count())?;
    Some(topmost.id.pid.cast_unsigned())
}

fn servers(sockets: &[String]) -> Vec<Process> {
    let owners = owners(sockets).filter_map(Process::read);
    owners.filter(|owner| !FORWARDERS.contains(&&*owner.name)).collect()
}

pub(super) fn is_local(address: IpAddr) -> bool {
    address.to_canonical().is_loopback() || address.is_unspecified()
}

fn listening_sockets(port: u16) -> Vec<String> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(File::open);
    let rows = tables.flat_map(|table| {
        let mut others = 0;
        BufReader::new(table).lines().map_while(Result::ok).take_while(move |row| {
            others += usize::from(!row.contains(LISTENING));
            others <= MOST_OTHER_ROWS
        })
    });
    let inode = |row: String| {
        let fields: Vec<&str> = row.split_ascii_whitespace().collect();
        let (address, its_port) = fields.get(1)?.split_once(':')?;
        let wanted = *fields.get(3)? == LISTENING.trim()
            && u16::from_str_radix(its_port, 16) == Ok(port)
            && is_local(parse_address(address)?);
        fields.get(9).filter(|_| wanted).map(|inode| (*inode).to_owned())
    };
    rows.filter_map(inode).collect()
}

/// The kernel prints an address as 32-bit words in the machine's own byte order.
fn parse_address(hex: &str) -> Option<IpAddr> {
    let mut bytes = Vec::new();
    for start in (0..hex.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(hex.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let v4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()
}

fn owners(sockets: &[String]) -> impl Iterator<Item = i32> {
    let links: Vec<PathBuf> =
        sockets.iter().map(|inode| format!("socket:[{inode}]").into()).collect();
    procfs::list().map(|(pid, _)| pid).filter(move |pid| {
        let mut files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        files.any(|file| fs::read_link(file.path()).is_ok_and(|link| links.contains(&link)))
    })
}
