//! Counts generated tokens in a reply, whole or streamed, in any engine's dialect.

mod pattern;
mod tally;

use std::io::{self, Write};

use flate2::write::GzDecoder;

use self::pattern::Pattern;
use self::tally::Tally;
use super::json::Scanner;

const DATA_FIELD: &[u8] = b"data:";

/// Where the next byte stands. The first one tells JSON from server-sent events.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Place {
    Start,
    Json,
    /// This much of [`DATA_FIELD`] has begun the line.
    FieldName(usize),
    Data,
    OtherField,
}

struct Reply {
    place: Place,
    scanner: Scanner<Tally>,
    pattern: Pattern,
}

impl Reply {
    fn feed(&mut self, mut bytes: &[u8]) {
        while let [byte, rest @ ..] = bytes {
            (self.place, bytes) = match (self.place, *byte) {
                (Place::Json, _) => return self.scanner.feed(bytes),
                (Place::Start, b'{' | b'[') => (Place::Json, bytes),
                (Place::Start, _) if !byte.is_ascii_graphic() => (Place::Start, rest),
                (Place::Start, _) => {
                    self.scanner.reader.is_stream = true;
                    (Place::FieldName(0), bytes)
                }
                (Place::FieldName(0), b'\r') => (self.place, rest),
                (Place::FieldName(0), b'\n') => {
                    self.scanner.restart();
                    (self.place, rest)
                }
                (Place::FieldName(0), b'd') if let Some(rest) = self.whole_line(bytes) => {
                    (self.place, rest)
                }
                (Place::FieldName(seen), _) => match DATA_FIELD.get(seen) {
                    None => (Place::Data, bytes),
                    Some(expected) if expected == byte => (Place::FieldName(seen + 1), rest),
                    Some(_) => (Place::OtherField, bytes),
                },
                (Place::Data | Place::OtherField, _) => {
                    let end = memchr::memchr(b'\n', bytes);
                    if self.place == Place::Data {
                        self.scanner.feed(&bytes[..end.unwrap_or(bytes.len())]);
                    }
                    let Some(end) = end else { return };
                    if self.scanner.is_malformed() {
                        self.scanner.restart();
                    }
                    (Place::FieldName(0), &bytes[end + 1..])
                }
            };
        }
    }

    /// Reads a data line that has come in one piece, and gives what follows it.
    fn whole_line<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let data =
            bytes.strip_prefix(DATA_FIELD).filter(|_| self.scanner.is_between_documents())?;
        let end = memchr::memchr(b'\n', data)?;
        let (line, tally) = (&data[..end], &mut self.scanner.reader);
        if let Some(report) = self.pattern.report_of(line) {
            tally.settle(&report);
            return Some(&data[end + 1..]);
        }
        let before = tally.reports;
        tally.scalars = 0;
        self.scanner.feed(line);
        let tally = &self.scanner.reader;
        if self.scanner.is_malformed() {
            self.scanner.restart();
        } else if self.scanner.is_between_documents() && tally.reports == before + 1 {
            self.pattern.learn(line, &tally.last);
        }
        Some(&data[end + 1..])
    }
}

impl Write for Reply {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.feed(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

enum Coding {
    Plain(Box<Reply>),
    Gzip(Box<GzDecoder<Reply>>),
}

pub(crate) struct TokenCounter {
    coding: Coding,
    counted: u64,
}

impl TokenCounter {
    pub(crate) fn new(is_gzip: bool) -> Self {
        let (scanner, pattern) = (Scanner::new(Tally::default()), Pattern::default());
        let reply = Reply { place: Place::Start, scanner, pattern };
        let coding = if is_gzip {
            Coding::Gzip(Box::new(GzDecoder::new(reply)))
        } else {
            Coding::Plain(Box::new(reply))
        };
        Self { coding, counted: 0 }
    }

    pub(crate) fn is_stream(&self) -> bool {
        match &self.coding {
            Coding::Plain(reply) => reply.scanner.reader.is_stream,
            Coding::Gzip(decoder) => decoder.get_ref().scanner.reader.is_stream,
        }
    }

    /// The tokens that this chunk adds.
    pub(crate) fn feed(&mut self, chunk: &[u8]) -> u64 {
        let reply = match &mut self.coding {
            Coding::Plain(reply) => {
                reply.feed(chunk);
                &**reply
            }
            Coding::Gzip(decoder) => {
                // Damaged compression is the client's to find; what came before it still counts.
                let _ = decoder.write_all(chunk).and_then(|()| decoder.flush());
                decoder.get_ref()
            }
        };
        let added = reply.scanner.reader.total().saturating_sub(self.counted);
        self.counted += added;
        added
    }
}

#[cfg(test)]
mod tests;
