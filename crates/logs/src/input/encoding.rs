//! UTF-16, bare carriage returns and terminal colour codes.

use std::io::Read;

use super::{Stream, pieces};

const PIECE_BYTES: u64 = 64 << 10;
const BINARY_SAMPLE_BYTES: usize = 8192;
const ESCAPE: u8 = 0x1b;

/// Characters outside the basic plane, which only ever appear in labels, become U+FFFD.
pub fn from_utf16(mut stream: Stream<'_>, big_endian: bool) -> Stream<'_> {
    let mut raw = Vec::new();
    pieces(move |piece| {
        raw.clear();
        let len = stream.by_ref().take(PIECE_BYTES).read_to_end(&mut raw)?;
        for &pair in raw.as_chunks::<2>().0 {
            let unit = if big_endian { u16::from_be_bytes(pair) } else { u16::from_le_bytes(pair) };
            let letter = char::from_u32(unit.into()).unwrap_or(char::REPLACEMENT_CHARACTER);
            if letter != '\u{feff}' {
                piece.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
            }
        }
        Ok(len as u64 == PIECE_BYTES)
    })
}

/// Text has next to no control characters. NULs prove nothing, since a crash leaves them in logs.
pub fn is_binary(head: &[u8]) -> bool {
    let sample = || head.iter().filter(|byte| **byte != 0).take(BINARY_SAMPLE_BYTES);
    let controls =
        sample().filter(|byte| matches!(byte, 1..=6 | 0x0e..=0x19 | 0x1c..=0x1e)).count();
    head.starts_with(b"\x7fELF") || controls > 2 && controls * 50 > sample().count()
}

pub fn needs_tidying(head: &[u8]) -> bool {
    memchr::memchr(ESCAPE, head).is_some()
        || memchr::memchr_iter(b'\r', head).any(|at| head.get(at + 1).is_some_and(|&b| b != b'\n'))
}

/// Ends every line with `\n` alone, and drops escape sequences such as `ESC [ 31 m`.
pub fn tidied(mut stream: Stream<'_>) -> Stream<'_> {
    let (mut raw, mut previous, mut in_escape) = (Vec::new(), 0, false);
    pieces(move |piece| {
        raw.clear();
        let len = stream.by_ref().take(PIECE_BYTES).read_to_end(&mut raw)?;
        for &byte in &raw {
            let was_in_escape = in_escape;
            in_escape = byte == ESCAPE || in_escape && matches!(byte, b' '..=b'?' | b'[');
            match byte {
                b'\n' if previous == b'\r' => {}
                b'\r' | b'\n' => piece.push(b'\n'),
                _ if in_escape || was_in_escape => {}
                _ => piece.push(byte),
            }
            previous = byte;
        }
        Ok(len as u64 == PIECE_BYTES)
    })
}
