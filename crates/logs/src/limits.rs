//! The sizes past which a file is refused. Each lies well above what an honest log needs.

pub const LINE_BYTES: usize = 8 << 20;
pub const COLUMNS: usize = 50_000;
pub const DEVICES: usize = 20_000;
/// One series for each device and each of its recognised columns.
pub const SERIES: usize = 100_000;
pub const NESTING: usize = 64;
/// Values of a JSON document that must be held together to be understood.
pub const JSON_VALUES: usize = 2_000_000;
pub const FILES: usize = 100_000;
pub const PHASE_MARKS: usize = 200_000;
/// Decompressed bytes in a row that only repeat themselves. A log with a clock never does.
pub const REPEATED_BYTES: u64 = 64 << 20;
/// Decompressed bytes for each stored byte, once past [`REPEATED_BYTES`].
pub const EXPANSION: u64 = 10_000;
/// Bytes in a row that hold no reading.
pub const BARREN_BYTES: usize = 256 << 20;
