//! gzip and zstd, with a guard against bombs.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::{Stream, pieces};
use crate::limits;

const PIECE_BYTES: usize = 1 << 20;
const ECHO_BYTES: usize = 128 << 10;
/// Below this expansion nothing is a bomb, and looking for repeats would only cost time.
const ORDINARY_EXPANSION: u64 = 50;

#[derive(Debug, Clone, Copy)]
pub enum Codec {
    Gzip,
    Zstd,
}

impl Codec {
    pub fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // The second is a skippable frame, which parallel compressors put first.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        }
    }

    /// A stream that ends early, as one still being written does, gives what it has.
    pub fn decode<'a>(
        self,
        stream: Stream<'a>,
        stored_bytes: Arc<AtomicU64>,
        cut_short: Arc<AtomicBool>,
    ) -> io::Result<Stream<'a>> {
        let mut decoder: Stream<'a> = match self {
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(stream)),
            Self::Zstd => Box::new(zstd::Decoder::new(stream)?),
        };
        let mut guard = BombGuard::default();
        Ok(pieces(move |piece| {
            match decoder.by_ref().take(PIECE_BYTES as u64).read_to_end(piece) {
                Ok(_) => guard.check(piece, stored_bytes.load(Relaxed))?,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    cut_short.store(true, Relaxed);
                    return Ok(false);
                }
                Err(error) => {
                    return Err(io::Error::other(format!(
                        "cannot unpack {}: {error}",
                        self.name()
                    )));
                }
            }
            Ok(piece.len() == PIECE_BYTES)
        }))
    }
}

/// A ratio alone cannot tell a bomb from an idle GPU's log, but a clock never repeats itself.
#[derive(Default)]
struct BombGuard {
    unpacked_bytes: u64,
    repeated_bytes: u64,
}

impl BombGuard {
    fn check(&mut self, piece: &[u8], stored_bytes: u64) -> io::Result<()> {
        self.unpacked_bytes += piece.len() as u64;
        let expansion = self.unpacked_bytes / stored_bytes.max(1);
        let repeats = expansion > ORDINARY_EXPANSION
            && piece.len() == PIECE_BYTES
            && memchr::memmem::find(&piece[1..], &piece[..ECHO_BYTES]).is_some();
        self.repeated_bytes = if repeats { self.repeated_bytes + piece.len() as u64 } else { 0 };
        let extreme = self.unpacked_bytes > limits::REPEATED_BYTES && expansion > limits::EXPANSION;
        if extreme || self.repeated_bytes > limits::REPEATED_BYTES {
            return Err(io::Error::other(format!(
                "looks like a compression bomb: it unpacks to over {} MiB of the same text again \
                 and again; if it is a real log, unpack it first",
                limits::REPEATED_BYTES >> 20
            )));
        }
        Ok(())
    }
}
