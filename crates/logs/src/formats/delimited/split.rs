//! Cuts lines into cells.

use std::ops::Range;

use crate::cell::{self, number};
use crate::error::Result;
use crate::limits;

pub type Cells = Vec<Range<usize>>;

/// A quote that is not closed within this many bytes was never a quote.
const LONGEST_QUOTED: usize = 4096;

/// Calls `visit` with the range of each line of `block` and of its cells. `block` ends with a
/// line end. A `delimiter` of a space means columns aligned with any number of spaces.
#[inline]
pub fn lines(
    block: &[u8],
    delimiter: u8,
    mut visit: impl FnMut(Range<usize>, &mut Cells) -> Result<()>,
) -> Result<()> {
    let mut cells = Cells::new();
    if delimiter != b' ' && memchr::memchr(b'"', block).is_none() {
        return plain_lines(block, delimiter, &mut cells, visit);
    }
    let mut start = 0;
    while start < block.len() {
        cells.clear();
        let end = if delimiter == b' ' {
            aligned(block, start, &mut cells)
        } else {
            quoted(block, start, delimiter, &mut cells)
        };
        visit(start..end, &mut cells)?;
        start = end + 1;
    }
    Ok(())
}

/// The cells of one line that has no line end.
pub fn line(text: &[u8], delimiter: u8) -> Cells {
    let mut cells = Cells::new();
    if delimiter == b' ' {
        aligned(text, 0, &mut cells);
    } else {
        quoted(text, 0, delimiter, &mut cells);
    }
    cells
}

/// What each cell of such a line holds, trimmed.
pub fn cells(text: &[u8], delimiter: u8) -> Vec<&[u8]> {
    line(text, delimiter).into_iter().map(|range| cell::trim(&text[range])).collect()
}

/// Also true of a row of empty cells.
pub fn is_blank(line: &[u8]) -> bool {
    line.iter().all(|byte| *byte <= b' ' || b",;\"".contains(byte))
}

/// Where the first line of `text` ends, outside any quoted cell.
pub fn line_end(text: &[u8], delimiter: u8) -> usize {
    quoted(text, 0, delimiter, &mut Cells::new())
}

/// Looks at 64 bytes at a time, and then only at the places where a cell ends.
#[inline]
fn plain_lines(
    block: &[u8],
    delimiter: u8,
    cells: &mut Cells,
    mut visit: impl FnMut(Range<usize>, &mut Cells) -> Result<()>,
) -> Result<()> {
    let (whole, tail) = block.as_chunks::<64>();
    let mut padded = [b'0'; 64];
    padded[..tail.len()].copy_from_slice(tail);
    let (mut line_start, mut cell_start) = (0, 0);
    for (index, bytes) in whole.iter().chain([&padded]).enumerate() {
        let mut ends = cell_ends(bytes, delimiter);
        while ends != 0 {
            let offset = ends.trailing_zeros() as usize;
            let at = index * 64 + offset;
            ends &= ends - 1;
            cells.push(cell_start..at);
            cell_start = at + 1;
            if bytes[offset % 64] == b'\n' {
                visit(line_start..at, cells)?;
                cells.clear();
                line_start = at + 1;
            }
        }
        cells.truncate(limits::COLUMNS + 1);
    }
    Ok(())
}

/// One bit for each byte that is the delimiter or a line end.
#[inline]
fn cell_ends(bytes: &[u8; 64], delimiter: u8) -> u64 {
    // The compiler does the comparisons in vectors; the product gathers eight flags into a byte.
    let mut flags = [0_u8; 64];
    for (flag, &byte) in flags.iter_mut().zip(bytes) {
        *flag = u8::from((byte == delimiter) | (byte == b'\n'));
    }
    let gathered = flags
        .as_chunks::<8>()
        .0
        .iter()
        .map(|&eight| u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56);
    gathered.enumerate().fold(0, |mask, (index, byte)| mask | byte << (8 * index))
}

/// Returns where the line ends.
fn quoted(text: &[u8], mut at: usize, delimiter: u8, cells: &mut Cells) -> usize {
    loop {
        let opening = at + text[at..].iter().take_while(|&&byte| byte == b' ').count();
        let inside = closing_quote(text, opening, delimiter).map(|closing| opening + 1..closing);
        let from = inside.as_ref().map_or(at, |inside| inside.end);
        let end =
            memchr::memchr2(delimiter, b'\n', &text[from..]).map_or(text.len(), |len| from + len);
        if cells.len() <= limits::COLUMNS {
            cells.push(inside.unwrap_or(at..end));
        }
        if text.get(end) != Some(&delimiter) {
            return end;
        }
        at = end + 1;
    }
}

fn closing_quote(text: &[u8], opening: usize, delimiter: u8) -> Option<usize> {
    if text.get(opening) != Some(&b'"') {
        return None;
    }
    let reach = &text[..text.len().min(opening + LONGEST_QUOTED)];
    let mut at = opening + 1;
    loop {
        at += memchr::memchr(b'"', reach.get(at..)?)?;
        match text[at + 1..].iter().take(64).find(|&&byte| byte != b' ') {
            Some(b'"') => at += 2,
            None | Some(b'\r' | b'\n') => return Some(at),
            Some(&next) => return (next == delimiter).then_some(at),
        }
    }
}

/// Words are cells, except where they belong together: `GPU 0`, `8 W`, `Power (W)`, `NPS1, SPX`.
fn aligned(text: &[u8], start: usize, cells: &mut Cells) -> usize {
    let end = memchr::memchr(b'\n', &text[start..]).map_or(text.len(), |len| start + len);
    let (mut at, mut in_brackets) = (start, false);
    while cells.len() <= limits::COLUMNS {
        at += text[at..end].iter().take_while(|&&byte| byte <= b' ').count();
        let word = at..at + text[at..end].iter().take_while(|&&byte| byte > b' ').count();
        if word.is_empty() {
            break;
        }
        at = word.end;
        let is_second = cells.len() == 1;
        let letters = &text[word.clone()];
        match cells.last_mut() {
            Some(last)
                if in_brackets
                    || belongs(&text[last.clone()], letters, word.start - last.end, is_second) =>
            {
                last.end = word.end
            }
            _ => cells.push(word),
        }
        in_brackets = (in_brackets || matches!(letters[0], b'[' | b'('))
            && !letters.iter().any(|byte| b"])".contains(byte));
    }
    end
}

fn belongs(before: &[u8], word: &[u8], spaces: usize, is_second: bool) -> bool {
    const UNITS: [&str; 17] = [
        "W", "mW", "kW", "%", "C", "°C", "MHz", "MB", "GB", "MiB", "Mb/s", "MB/s", "V", "mV", "J",
        "AM", "PM",
    ];
    if before.ends_with(b",") || before.ends_with(b"/") {
        return true;
    }
    let follows_a_value =
        before.last().is_some_and(u8::is_ascii_digit) || cell::is_placeholder(before);
    is_second
        && (before == b"GPU" || before.starts_with(b"GPU-I") || before == b"GPU-CI")
        && number::is_whole(word)
        || spaces == 1
            && (matches!(word, [b'(' | b'[', ..])
                && !follows_a_value
                && !cell::is_placeholder(word)
                || follows_a_value && UNITS.iter().any(|unit| unit.as_bytes() == word))
}
