//! Reads a text file as people save it: in UTF-8 or UTF-16, with or without a byte-order mark, and
//! with any system's line ends.
//!
//! ```
//! let from_notepad = b"\xff\xfea\0=\x001\0\r\0\n\0";
//! assert_eq!(wattgate_text::decode(from_notepad)?, "a=1\n");
//! # Ok::<(), std::io::Error>(())
//! ```

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

/// Far above any file of settings.
pub const SETTINGS_BYTES: u64 = 1 << 20;

/// The file, [decoded](decode). The caller names it in any error.
pub fn read(path: &Path, most_bytes: u64) -> io::Result<String> {
    decode(&read_bytes(path, most_bytes)?)
}

/// Refuses a longer file, or an endless one, once it has read `most_bytes`.
pub fn read_bytes(path: &Path, most_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(most_bytes + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > most_bytes {
        let why =
            format!("it is over {} MiB; is it the right file?", most_bytes as f64 / 1048576.0);
        return Err(io::Error::new(ErrorKind::FileTooLarge, why));
    }
    Ok(bytes)
}

/// Lines end in `\n` alone. A byte of an older encoding, as in a comment, becomes U+FFFD.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    tidy(&match utf16_units(bytes) {
        Some(units) => String::from_utf16_lossy(&units).into(),
        None => String::from_utf8_lossy(bytes),
    })
}

/// As [`decode`], for text in which every letter counts: an older encoding is refused.
pub fn decode_exactly(bytes: &[u8]) -> io::Result<String> {
    match utf16_units(bytes) {
        Some(units) => tidy(&String::from_utf16(&units).map_err(|_| not_text())?),
        None => tidy(str::from_utf8(bytes).map_err(|_| not_text())?),
    }
}

/// `Some(true)` for big-endian UTF-16. Without a byte-order mark, ASCII shows as every other byte.
pub fn utf16_byte_order(head: &[u8]) -> Option<bool> {
    match head {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, 1..=0x7f, 0, 1..=0x7f, 0, ..] => Some(false),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, 0, 1..=0x7f, 0, 1..=0x7f, ..] => Some(true),
        _ => None,
    }
}

fn utf16_units(bytes: &[u8]) -> Option<Vec<u16>> {
    let unit = if utf16_byte_order(bytes)? { u16::from_be_bytes } else { u16::from_le_bytes };
    Some(bytes.as_chunks().0.iter().copied().map(unit).collect())
}

fn tidy(text: &str) -> io::Result<String> {
    if text.contains('\0') {
        return Err(not_text());
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn not_text() -> io::Error {
    let why = "it is not UTF-8 or UTF-16 text, or it is damaged; save it as UTF-8";
    io::Error::new(ErrorKind::InvalidData, why)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_gives_the_same_text() {
        let clean = "name = 'Süd 🔌'\nwatts = 7\n";
        for (mark, line_end) in [("", "\n"), ("\u{feff}", "\r\n"), ("", "\r")] {
            let text = mark.to_owned() + &clean.replace('\n', line_end);
            let wide = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
            for bytes in [text.as_bytes().to_vec(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)]
            {
                assert_eq!(decode(&bytes).unwrap(), clean);
                assert_eq!(decode_exactly(&bytes).unwrap(), clean);
            }
        }
    }

    #[test]
    fn an_older_encoding_is_refused_only_where_every_letter_counts() {
        assert_eq!(decode(b"# S\xfcd\n").unwrap(), "# S\u{fffd}d\n");
        assert!(decode_exactly(b"# S\xfcd\n").is_err());
    }

    #[test]
    fn a_zeroed_or_endless_file_is_refused() {
        assert!(decode(b"watts = 7\0\0\0\0").unwrap_err().to_string().contains("damaged"));
        let endless = read(Path::new("/dev/zero"), SETTINGS_BYTES).unwrap_err();
        assert!(endless.to_string().contains("over 1 MiB"));
    }
}
