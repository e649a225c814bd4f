//! Packs samples into about six bytes each, without loss, as differences from the sample before.
//! Values with at most three decimals are held as thousandths.
//!
//! The short form fits one word and is read without branching on its length: a byte that gives the
//! lengths of the two differences, then the differences. Anything else takes the long form.

/// A sample on the clock it was logged by, in microseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Point {
    pub us: i64,
    pub value: f64,
    pub span_us: u64,
}

impl Point {
    pub(crate) fn at(us: i64, value: f64) -> Self {
        Self { us, value, span_us: 0 }
    }
}

/// Times stay within this distance of zero (about 18,000 years), so no difference can overflow.
pub(crate) const FURTHEST_US: i64 = 1 << 59;
const LARGEST_THOUSANDTHS: u64 = 1 << 52;
const RAW_VALUE: u64 = 1;
const LONG_FORM: u8 = 0;
pub(super) const PADDING: usize = 8;

/// What the next sample is told apart from. Every chunk starts from the default.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Cursor {
    us: i64,
    thousandths: i64,
}

impl Cursor {
    #[inline(always)]
    pub(super) fn write(&mut self, us: i64, value: f64, span_us: u64, out: &mut Vec<u8>) {
        let step = zigzag(us - std::mem::replace(&mut self.us, us));
        let thousandths = (value * 1e3 + 0.5_f64.copysign(value)) as i64;
        let is_exact =
            thousandths.unsigned_abs() < LARGEST_THOUSANDTHS && thousandths as f64 / 1e3 == value;
        let change = is_exact
            .then(|| zigzag(thousandths - std::mem::replace(&mut self.thousandths, thousandths)));
        let bytes_of = |value: u64| (71 - (value | 1).leading_zeros()) / 8;
        match change.map(|change| (change, bytes_of(step), bytes_of(change))) {
            Some((change, step_len, change_len)) if step_len + change_len < 8 && span_us == 0 => {
                let word =
                    u64::from(step_len | change_len << 4) | (step | change << (8 * step_len)) << 8;
                let end = out.len() + 1 + (step_len + change_len) as usize;
                out.extend_from_slice(&word.to_le_bytes());
                out.truncate(end);
            }
            _ => write_long(step, change, value, span_us, out),
        }
    }

    /// `bytes` must go on for [`PADDING`] bytes after its last sample.
    #[inline(always)]
    pub(super) fn read(&mut self, bytes: &[u8], at: &mut usize) -> Option<Point> {
        let word = u64::from_le_bytes(*bytes.get(*at..)?.first_chunk()?);
        if word as u8 == LONG_FORM {
            return self.read_long(bytes, at);
        }
        let (step_len, change_len) = (word & 7, word >> 4 & 7);
        let low = |bits: u64, len: u64| bits & ((1 << (8 * len)) - 1);
        *at += 1 + (step_len + change_len) as usize;
        self.us += unzigzag(low(word >> 8, step_len));
        self.thousandths += unzigzag(low(word >> 8 >> (8 * step_len), change_len));
        Some(Point::at(self.us, self.thousandths as f64 / 1e3))
    }

    fn read_long(&mut self, bytes: &[u8], at: &mut usize) -> Option<Point> {
        *at += 1;
        let head = read_varint(bytes, at)?;
        self.us += unzigzag(head >> 1);
        let span_us = if head & 1 == 1 { read_varint(bytes, at)? } else { 0 };
        let value = match read_varint(bytes, at)? {
            RAW_VALUE => {
                let raw = bytes.get(*at..)?.first_chunk()?;
                *at += raw.len();
                f64::from_le_bytes(*raw)
            }
            change => {
                self.thousandths += unzigzag(change >> 1);
                self.thousandths as f64 / 1e3
            }
        };
        Some(Point { us: self.us, value, span_us })
    }
}

fn write_long(step: u64, change: Option<u64>, value: f64, span_us: u64, out: &mut Vec<u8>) {
    out.push(LONG_FORM);
    write_varint(step << 1 | u64::from(span_us > 0), out);
    if span_us > 0 {
        write_varint(span_us, out);
    }
    write_varint(change.map_or(RAW_VALUE, |change| change << 1), out);
    if change.is_none() {
        out.extend_from_slice(&value.to_le_bytes());
    }
}

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

#[inline]
fn write_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
fn read_varint(bytes: &[u8], at: &mut usize) -> Option<u64> {
    let (mut value, mut shift) = (0, 0);
    loop {
        let byte = *bytes.get(*at)?;
        *at += 1;
        value |= u64::from(byte & 0x7f).wrapping_shl(shift);
        if byte < 0x80 {
            return Some(value);
        }
        shift += 7;
    }
}
