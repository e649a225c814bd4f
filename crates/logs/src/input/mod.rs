//! Turns stored bytes into UTF-8 text with `\n` line ends, whatever they were wrapped in.

mod blocks;
mod compressed;
mod encoding;

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

pub use blocks::Blocks;

use crate::error::{Fault, Result, refuse};

/// How much of a file its format is recognised from.
const HEAD_BYTES: usize = 1 << 20;
const MOST_WRAPPERS: usize = 2;

pub type Stream<'a> = Box<dyn Read + Send + 'a>;

/// All the text of a file. One of over `most_mib` is refused, with `advice`.
pub fn whole(path: &Path, most_mib: u64, advice: &str) -> Result<Vec<u8>> {
    let (mut text, most_bytes) = (Vec::new(), most_mib << 20);
    let stream = Input::open(File::open(path)?, &|_| {})?.into_stream();
    if stream.take(most_bytes + 1).read_to_end(&mut text)? as u64 > most_bytes {
        refuse!("is over {most_mib} MiB; {advice}");
    }
    Ok(text)
}

pub struct Input<'a> {
    /// The start of the content. `rest` follows it.
    pub head: Vec<u8>,
    rest: Stream<'a>,
    /// Such as `gzip` and `UTF-16`, outermost first.
    pub wrappers: Vec<&'static str>,
    /// Set when a compressed stream turns out to end early.
    pub cut_short: Arc<AtomicBool>,
}

impl<'a> Input<'a> {
    pub fn open(stored: impl Read + Send + 'a, on_read: &'a (dyn Fn(u64) + Sync)) -> Result<Self> {
        let stored_bytes = Arc::new(AtomicU64::new(0));
        let counted = Counted { inner: stored, total: Arc::clone(&stored_bytes), on_read };
        let mut input = Self {
            head: Vec::new(),
            rest: Box::new(counted),
            wrappers: Vec::new(),
            cut_short: Arc::default(),
        };
        input.fill_head()?;
        while let Some(codec) = compressed::Codec::of(&input.head) {
            if input.wrappers.len() == MOST_WRAPPERS {
                refuse!("is compressed more than twice; unpack it first");
            }
            let cut_short = Arc::clone(&input.cut_short);
            input.wrappers.push(codec.name());
            input.wrap(|stream| codec.decode(stream, Arc::clone(&stored_bytes), cut_short))?;
        }
        if input.is_parquet() {
            return Ok(input);
        }
        if let Some(advice) = foreign_container(&input.head) {
            return Err(Fault::NotALog(advice.into()));
        }
        if let Some(big_endian) = wattgate_text::utf16_byte_order(&input.head) {
            input.wrappers.push("UTF-16");
            input.wrap(|stream| Ok(encoding::from_utf16(stream, big_endian)))?;
        }
        if encoding::is_binary(&input.head) {
            return Err(Fault::NotALog("is a binary file, not a text log or Parquet".into()));
        }
        if encoding::needs_tidying(&input.head) {
            input.wrap(|stream| Ok(encoding::tidied(stream)))?;
        }
        if input.head.starts_with("\u{feff}".as_bytes()) {
            input.head[..3].fill(b' ');
        }
        Ok(input)
    }

    pub fn is_parquet(&self) -> bool {
        self.head.starts_with(b"PAR1")
    }

    /// Whether there may be more than the head.
    pub fn goes_on(&self) -> bool {
        self.head.len() == HEAD_BYTES
    }

    /// The whole lines of the head, and its last line too if nothing follows.
    pub fn head_lines(&self) -> Vec<&[u8]> {
        let mut lines: Vec<_> = self.head.split(|&byte| byte == b'\n').take(20_000).collect();
        if self.goes_on() && lines.len() > 1 {
            lines.pop();
        }
        lines
    }

    pub fn into_stream(self) -> Stream<'a> {
        Box::new(Cursor::new(self.head).chain(self.rest))
    }

    fn wrap(&mut self, layer: impl FnOnce(Stream<'a>) -> io::Result<Stream<'a>>) -> io::Result<()> {
        let rest = std::mem::replace(&mut self.rest, Box::new(io::empty()));
        self.rest = layer(Box::new(Cursor::new(std::mem::take(&mut self.head)).chain(rest)))?;
        self.fill_head()
    }

    fn fill_head(&mut self) -> io::Result<()> {
        self.rest.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut self.head).map(drop)
    }
}

fn foreign_container(head: &[u8]) -> Option<&'static str> {
    let starts = |magic: &[u8]| head.starts_with(magic);
    if starts(b"PK\x03\x04") || starts(b"\xd0\xcf\x11\xe0") {
        Some("is a zip archive or a spreadsheet; unpack it, or save the sheet as CSV")
    } else if starts(b"\xfd7zXZ") || starts(b"BZh9") || starts(b"\x04\x22\x4d\x18") {
        Some("is compressed with xz, bzip2 or lz4; unpack it into a pipe and read `-`")
    } else if head.get(257..262) == Some(b"ustar") {
        Some("is a tar archive; unpack it and name the folder")
    } else if starts(b"SQLite format 3") {
        Some("is an SQLite database; export its table as CSV")
    } else if starts(b":W&B") {
        Some("is W&B's binary log; export the run's system metrics as CSV or JSON")
    } else {
        None
    }
}

struct Counted<'a, R> {
    inner: R,
    total: Arc<AtomicU64>,
    on_read: &'a (dyn Fn(u64) + Sync),
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.inner.read(buffer)?;
        self.total.fetch_add(len as u64, Relaxed);
        (self.on_read)(len as u64);
        Ok(len)
    }
}

/// A stream made of the pieces that `next` appends to a buffer; it returns false at the end.
struct Pieces<F> {
    next: F,
    piece: Vec<u8>,
    at: usize,
    more: bool,
}

fn pieces<'a>(next: impl FnMut(&mut Vec<u8>) -> io::Result<bool> + Send + 'a) -> Stream<'a> {
    Box::new(Pieces { next, piece: Vec::new(), at: 0, more: true })
}

impl<F: FnMut(&mut Vec<u8>) -> io::Result<bool>> Read for Pieces<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.at == self.piece.len() && self.more {
            self.piece.clear();
            self.at = 0;
            self.more = (self.next)(&mut self.piece)?;
        }
        let len = (&self.piece[self.at..]).read(buffer)?;
        self.at += len;
        Ok(len)
    }
}
