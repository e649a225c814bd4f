//! A reply's token count depends neither on how it is cut nor on gzip. Byte by byte no event is
//! matched against the last, so this also holds that shortcut to the full scan.
#![no_main]
#![allow(dead_code, unused_imports, reason = "the gate's private modules are taken in whole")]

#[path = "../../crates/gate/src/priority.rs"]
mod priority;
#[path = "../../crates/gate/src/scan/mod.rs"]
mod scan;

use std::io::Read;

use scan::TokenCounter;
use wattgate_fuzz::cuts::however_cut;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let tokens = however_cut(bytes, |pieces| {
        let mut counter = TokenCounter::new(false);
        pieces.map(|piece| counter.feed(piece)).sum::<u64>()
    });
    // Seldom, since setting up gzip takes far longer than the rest.
    if bytes.len().is_multiple_of(64) {
        let mut packed = Vec::new();
        let mut encoder = flate2::read::GzEncoder::new(bytes, flate2::Compression::fast());
        encoder.read_to_end(&mut packed).unwrap();
        assert_eq!(TokenCounter::new(true).feed(&packed), tokens);
        TokenCounter::new(true).feed(&[&packed[..10], bytes].concat());
    }
});
