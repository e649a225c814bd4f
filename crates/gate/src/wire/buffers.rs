//! Bytes on their way in and out. A connection that waits holds next to no memory.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Framing, WireError};

const READ_BYTES: usize = 64 << 10;
/// Enough for an event or a short message. A buffer that grew beyond it is given back.
const KEPT_BYTES: usize = 1 << 10;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]);
}

#[derive(Default)]
pub(crate) struct Inbox {
    bytes: Vec<u8>,
    /// This much is known to hold no whole head.
    searched: usize,
}

impl Inbox {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn consume(&mut self, count: usize) {
        self.bytes.drain(..count);
        self.searched = 0;
        if self.bytes.is_empty() && self.bytes.capacity() > KEPT_BYTES {
            self.bytes = Vec::new();
        }
    }

    /// Gives the number of bytes that came.
    pub(crate) fn poll_fill(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut (impl AsyncRead + Unpin),
    ) -> Poll<Result<usize, WireError>> {
        SCRATCH.with_borrow_mut(|scratch| {
            let mut scratch = ReadBuf::new(scratch);
            ready!(Pin::new(stream).poll_read(context, &mut scratch))?;
            self.bytes.extend_from_slice(scratch.filled());
            Poll::Ready(match scratch.filled().len() {
                0 => Err(WireError::Closed),
                count => Ok(count),
            })
        })
    }

    /// Takes a head out, if all of it has come.
    pub(crate) fn take_head<Head>(
        &mut self,
        most_bytes: usize,
        read: impl FnOnce(&[u8]) -> Result<Option<(Head, usize)>, WireError>,
    ) -> Result<Option<Head>, WireError> {
        if let blank @ 1.. = self.bytes.iter().take_while(|byte| b"\r\n".contains(byte)).count() {
            self.consume(blank);
        }
        // Parsing after every byte of a trickle would take time by the square of its length.
        let (old, new) = self.bytes.split_at(self.searched);
        let may_be_whole = !new.is_empty() && (old.is_empty() || new.contains(&b'\n'));
        self.searched = self.bytes.len();
        let within_limit = &self.bytes[..self.bytes.len().min(most_bytes)];
        if may_be_whole && let Some((head, size)) = read(within_limit)? {
            self.consume(size);
            return Ok(Some(head));
        }
        if self.bytes.len() < most_bytes { Ok(None) } else { Err(WireError::HeadTooLarge) }
    }

    /// Gives `sink` the content that has come. False if more must come first.
    pub(crate) fn take_content(
        &mut self,
        framing: &mut Framing,
        sink: &mut impl FnMut(&[u8]),
    ) -> Result<bool, WireError> {
        let used = framing.read(&self.bytes, sink)?;
        self.consume(used);
        Ok(used > 0 || *framing == Framing::OVER)
    }
}

#[derive(Default)]
pub(crate) struct Outbox {
    bytes: Vec<u8>,
    sent: usize,
}

impl Outbox {
    /// To append to.
    pub(crate) fn bytes(&mut self) -> &mut Vec<u8> {
        if self.bytes.capacity() == 0 {
            self.bytes.reserve_exact(KEPT_BYTES);
        }
        &mut self.bytes
    }

    pub(crate) fn unsent(&self) -> usize {
        self.bytes.len() - self.sent
    }

    pub(crate) fn poll_flush(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<io::Result<()>> {
        while self.unsent() > 0 {
            match ready!(Pin::new(&mut *stream).poll_write(context, &self.bytes[self.sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.sent += count,
            }
        }
        self.bytes.clear();
        self.sent = 0;
        if self.bytes.capacity() > KEPT_BYTES {
            self.bytes = Vec::new();
        }
        Pin::new(stream).poll_flush(context)
    }
}
