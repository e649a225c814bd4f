//! Any bytes as a file: recognition, every reader, and everything after them.
#![no_main]

// The flags follow from the length, so that any real log is a seed as it is.
libfuzzer_sys::fuzz_target!(|log: &[u8]| {
    wattgate_fuzz::logs::read(log, log.len() as u8);
});
