//! What wattgate says to its watchdog or to the helper: one line of JSON each way.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wattgate_host::keeper::Peer;

use crate::driver::Address;
use crate::error::{FirmwareError, Result};
use crate::{Board, Restored, Setting, Standing};

const VERSION: u32 = 1;
const LONGEST_LINE_BYTES: usize = 1 << 20;
const LOOK_FOR_CLIENT_EVERY: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub devices: Vec<Address>,
    pub allow_shared: bool,
    pub replace_clock_lock: bool,
}

/// The highest cap for each device, once the client has been silent for `after_s`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Silence {
    /// Empty where nothing is to change.
    pub caps_w: Vec<Option<f64>>,
    pub after_s: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    Hold(Lease),
    /// One setting for each device, all or nothing.
    Apply(Vec<Setting>),
    Look,
    /// Stands until it is made again, which also shows that the client is awake.
    IfSilent(Silence),
    Release,
    /// To the helper: restore what its own journal holds.
    Restore,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Reply {
    pub boards: Vec<Board>,
    pub standings: Vec<Standing>,
    pub restored: Vec<Restored>,
}

/// The serial tells a late reply from the one that is awaited.
#[derive(Serialize, Deserialize)]
struct Line<T> {
    version: u32,
    serial: u64,
    body: T,
}

pub(crate) fn send(mut socket: &UnixStream, serial: u64, body: impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(&Line { version: VERSION, serial, body })?;
    line.push(b'\n');
    socket.set_write_timeout(Some(Duration::from_secs(5)))?;
    socket.write_all(&line)
}

#[derive(Debug)]
pub(crate) struct Channel {
    pub socket: UnixStream,
    unread: Vec<u8>,
    serial: u64,
}

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, unread: Vec::new(), serial: 0 }
    }

    /// `None` if nothing whole has come by the deadline.
    fn receive<T: DeserializeOwned>(&mut self, deadline: Instant) -> io::Result<Option<(u64, T)>> {
        let mut chunk = [0; 1 << 14];
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                let line: Line<serde_json::Value> = serde_json::from_slice(&line)?;
                if line.version != VERSION {
                    let why = "wattgate and its helper are of different versions; install the same";
                    return Err(io::Error::new(ErrorKind::InvalidData, why));
                }
                return Ok(Some((line.serial, serde_json::from_value(line.body)?)));
            }
            if self.unread.len() > LONGEST_LINE_BYTES {
                return Err(io::Error::new(ErrorKind::InvalidData, "a message is over 1 MiB"));
            }
            let left = deadline.saturating_duration_since(Instant::now());
            self.socket.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
            match self.socket.read(&mut chunk) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(count) => self.unread.extend(&chunk[..count]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }

    /// The outer error means that the other end is gone.
    pub fn ask(&mut self, request: &Request, patience: Duration) -> io::Result<Result<Reply>> {
        self.serial += 1;
        // A helper that turns us away may have said why and left before we spoke.
        let _ = send(&self.socket, self.serial, request);
        let deadline = Instant::now() + patience;
        loop {
            match self.receive(deadline)? {
                Some((serial, reply)) if serial == self.serial || serial == 0 => return Ok(reply),
                Some(_late) => {}
                None => return Ok(Err(FirmwareError::unanswered())),
            }
        }
    }

    /// The next request; `None` once the client has left, died, talked nonsense or let `patience`
    /// pass.
    pub fn next(&mut self, client: Option<Peer>, patience: Duration) -> Option<(u64, Request)> {
        let began = Instant::now();
        while began.elapsed() < patience && !client.is_some_and(|client| client.has_died()) {
            match self.receive(Instant::now() + LOOK_FOR_CLIENT_EVERY) {
                Ok(None) => {}
                Ok(request) => return request,
                Err(error) => {
                    let _ = self.answer(0, Err(FirmwareError::Failed(error.to_string())));
                    break;
                }
            }
        }
        None
    }

    pub fn answer(&self, serial: u64, reply: Result<Reply>) -> io::Result<()> {
        send(&self.socket, serial, reply)
    }
}
