//! Any bytes as a run record: its manifest, samples, decisions and events, parted by form feeds.
#![no_main]

use wattgate_fuzz::{accepted, file_of};
use wattgate_record::Record;

const STREAMS: [&str; 3] =
    ["samples-000001.jsonl", "decisions-000001.jsonl", "events-000001.jsonl"];

wattgate_fuzz::with_odd_values!();

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(4, |byte| *byte == b'\x0c');
    let manifest = file_of("manifest.json", parts.next().unwrap_or_default());
    for name in STREAMS {
        file_of(name, parts.next().unwrap_or_default());
    }
    let Some(record) = accepted(Record::open(manifest.parent().unwrap())) else { return };
    // A damaged line is skipped, and never ends the reading.
    let (mut samples, mut decisions, mut events) =
        (record.samples(), record.decisions(), record.events());
    assert!(samples.all(|row| row.is_ok_and(|row| row.t_s.is_finite())));
    assert!(decisions.all(|row| row.is_ok()) && events.all(|row| row.is_ok()));
    assert_eq!(samples.bytes_read() + decisions.bytes_read() + events.bytes_read(), record.bytes());
});
