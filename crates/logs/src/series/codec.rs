//! Packs samples into about five bytes each, without loss: differences from the sample before, as
//! variable-length integers. Values with at most three decimals are held as thousandths.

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

/// What the next sample is told apart from. Every chunk starts from the default.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Cursor {
    us: i64,
    thousandths: i64,
}

impl Cursor {
    #[inline]
    pub(super) fn write(&mut self, point: Point, out: &mut Vec<u8>) {
        write_varint(zigzag(point.us - self.us) << 1 | u64::from(point.span_us > 0), out);
        self.us = point.us;
        if point.span_us > 0 {
            write_varint(point.span_us, out);
        }
        let thousandths = (point.value * 1e3 + 0.5_f64.copysign(point.value)) as i64;
        if thousandths.unsigned_abs() < LARGEST_THOUSANDTHS
            && thousandths as f64 / 1e3 == point.value
        {
            write_varint(zigzag(thousandths - self.thousandths) << 1, out);
            self.thousandths = thousandths;
        } else {
            write_varint(RAW_VALUE, out);
            out.extend_from_slice(&point.value.to_le_bytes());
        }
    }

    #[inline]
    pub(super) fn read(&mut self, bytes: &[u8], at: &mut usize) -> Option<Point> {
        let head = read_varint(bytes, at)?;
        self.us += unzigzag(head >> 1);
        let span_us = if head & 1 == 1 { read_varint(bytes, at)? } else { 0 };
        let value = match read_varint(bytes, at)? {
            RAW_VALUE => {
                let raw = bytes.get(*at..)?.first_chunk()?;
                *at += raw.len();
                f64::from_le_bytes(*raw)
            }
            step => {
                self.thousandths += unzigzag(step >> 1);
                self.thousandths as f64 / 1e3
            }
        };
        Some(Point { us: self.us, value, span_us })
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
