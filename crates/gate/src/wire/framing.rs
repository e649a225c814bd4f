//! Where a body ends, and which of its bytes are content.

use super::WireError;

pub(crate) const LAST_CHUNK: &[u8] = b"0\r\n\r\n";
/// For a chunk's size with its extensions, or one trailer. Both are read and dropped.
const LONGEST_LINE_BYTES: usize = 16 << 10;
const MOST_TRAILERS: u8 = 100;

/// What is left of a body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Framing {
    Length(u64),
    UntilClose,
    BeforeChunk,
    InChunk(u64),
    AfterChunk,
    Trailers(u8),
}

impl Framing {
    pub(crate) const OVER: Self = Self::Length(0);

    pub(crate) fn length(self) -> Option<u64> {
        if let Self::Length(bytes) = self { Some(bytes) } else { None }
    }

    /// Gives `sink` the content in `bytes`, a chunk at a time, and says how many it has used. The
    /// rest are half a line, or the next message's.
    pub(crate) fn read(
        &mut self,
        bytes: &[u8],
        sink: &mut impl FnMut(&[u8]),
    ) -> Result<usize, WireError> {
        let mut rest = bytes;
        while !rest.is_empty() && *self != Self::OVER {
            let mut pass = |most: u64| {
                let piece;
                (piece, rest) = rest.split_at(most.min(rest.len() as u64) as usize);
                sink(piece);
                most - piece.len() as u64
            };
            *self = match *self {
                Self::Length(left) => Self::Length(pass(left)),
                Self::UntilClose => {
                    pass(u64::MAX);
                    Self::UntilClose
                }
                Self::InChunk(left) => match pass(left) {
                    0 => Self::AfterChunk,
                    left => Self::InChunk(left),
                },
                before => match take_line(&mut rest)? {
                    Some(line) => before.after(line).ok_or(WireError::Malformed("a chunk"))?,
                    None => break,
                },
            };
        }
        Ok(bytes.len() - rest.len())
    }

    fn after(self, line: &[u8]) -> Option<Self> {
        match (self, line) {
            (Self::BeforeChunk, _) => Some(match chunk_size(line)? {
                0 => Self::Trailers(0),
                size => Self::InChunk(size),
            }),
            (Self::AfterChunk, []) => Some(Self::BeforeChunk),
            (Self::Trailers(_), []) => Some(Self::OVER),
            (Self::Trailers(seen @ ..MOST_TRAILERS), _) => Some(Self::Trailers(seen + 1)),
            _ => None,
        }
    }
}

fn take_line<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>, WireError> {
    let mut within_limit = bytes.iter().take(LONGEST_LINE_BYTES);
    let end = within_limit.position(|byte| matches!(byte, b'\r' | b'\n'));
    match end.map(|end| bytes.split_at(end)) {
        Some((line, [b'\r', b'\n', rest @ ..])) => {
            *bytes = rest;
            Ok(Some(line))
        }
        Some((_, b"\r")) => Ok(None),
        None if bytes.len() < LONGEST_LINE_BYTES => Ok(None),
        _ => Err(WireError::Malformed("a chunk")),
    }
}

fn chunk_size(line: &[u8]) -> Option<u64> {
    let (mut size, mut digits) = (0_u64, 0);
    for digit in line.iter().map_while(|byte| char::from(*byte).to_digit(16)) {
        (size, digits) = (size.checked_mul(16)? + u64::from(digit), digits + 1);
    }
    (digits > 0 && matches!(line[digits..].trim_ascii_start(), [] | [b';', ..])).then_some(size)
}

pub(crate) fn write_piece(out: &mut Vec<u8>, piece: &[u8], is_chunked: bool) {
    let Some(bits) = piece.len().checked_ilog2() else { return };
    if !is_chunked {
        return out.extend_from_slice(piece);
    }
    for digit in (0..=bits / 4).rev() {
        out.push(b"0123456789abcdef"[(piece.len() >> (4 * digit)) & 15]);
    }
    out.extend_from_slice(b"\r\n");
    out.extend_from_slice(piece);
    out.extend_from_slice(b"\r\n");
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The content and what follows the body, when the bytes come `step` at a time.
    fn read(bytes: &[u8], step: usize) -> Option<(Vec<u8>, Vec<u8>)> {
        let (mut framing, mut content, mut held) = (Framing::BeforeChunk, Vec::new(), Vec::new());
        for piece in bytes.chunks(step) {
            held.extend(piece);
            held.drain(..framing.read(&held, &mut |piece| content.extend(piece)).ok()?);
        }
        assert_eq!(framing, Framing::OVER);
        Some((content, held))
    }

    #[test]
    fn chunks_give_their_content_however_they_are_cut() {
        let mut bytes = b"3;name=\"a;b\"\r\nabc\r\n00A \r\n0\r\n\r\n12345\r\n".to_vec();
        [&[][..], &[7; 4096]].iter().for_each(|piece| write_piece(&mut bytes, piece, true));
        bytes.extend(b"0\r\nchecksum: 1\r\n\r\nnext");
        let content = [&b"abc0\r\n\r\n12345"[..], &[7; 4096]].concat();
        for step in [1, 2, 7, bytes.len()] {
            assert_eq!(read(&bytes, step), Some((content.clone(), b"next".to_vec())));
        }
    }

    #[test]
    fn chunks_that_two_readers_might_take_differently_are_refused() {
        let endless = format!("1;{}", "x".repeat(LONGEST_LINE_BYTES));
        let trailers = format!("0\r\n{}", "a: b\r\n".repeat(101));
        let sizes = ["\r\n", "+1\r\n", "0x1\r\n", " 1\r\n", "1 1\r\n", "10000000000000001\r\n"];
        let ends = ["1\na\r\n", "1;a\nb\r\n", "1\r\r\n", "1\r\nab\r\n", &endless, &trailers];
        for bytes in sizes.iter().chain(&ends) {
            assert_eq!(read(bytes.as_bytes(), 1000), None, "{bytes}");
        }
    }
}
