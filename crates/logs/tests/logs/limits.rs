//! Hostile sizes are refused early, and honest ones pass.

use std::io::Read;

use crate::files::gzip;
use crate::*;

const START: &str = "time_s,watts\n0,100\n1,100\n";

#[test]
fn an_endless_line_is_refused_after_a_few_megabytes() {
    for start in ["", START, "{\"note\": \"", "<?xml version=\"1.0\"?>\n<a>"] {
        let mut line = std::io::repeat(b'7').take(1 << 30);
        let error = read_from(start.as_bytes().chain(&mut line), "log", &ReadOptions::default())
            .unwrap_err();
        assert!(error.to_string().contains("longer than"), "{error}");
        assert!((1 << 30) - line.limit() < 16 << 20);
    }
}

#[test]
fn a_compression_bomb_is_refused() {
    let filler = format!("2,100,{}\n", "x".repeat(250)).repeat(4096);
    for pack in [gzip, |bytes: &[u8]| zstd::encode_all(bytes, 3).unwrap()] {
        let bomb =
            [pack(b"time_s,watts,note\n0,100,a\n1,100,a\n"), pack(filler.as_bytes()).repeat(1000)]
                .concat();
        assert_refused(bomb, "compression bomb");
    }
    assert_refused(gzip(&gzip(&gzip(START.as_bytes()))), "more than twice");
}

#[test]
fn an_idle_log_passes_however_well_it_compresses() {
    let padding = "x".repeat(4000);
    let log = table("time_s,watts,note", 0..20_000, |second| format!("{second},70,{padding}"));
    let packed = zstd::encode_all(log.as_bytes(), 3).unwrap();
    assert!(log.len() > 70 << 20 && log.len() / packed.len() > 500);
    assert_eq!(read(packed).devices[0].power.len(), 20_000);
}

#[test]
fn deep_nesting_is_refused() {
    assert_refused("[".repeat(100_000), "nested more than");
    assert_refused(format!("<?xml version=\"1.0\"?>{}", "<a>".repeat(100_000)), "nested more than");
}

#[test]
fn absurdly_many_devices_are_refused_and_a_large_cluster_is_not() {
    let cluster = |nodes: u32| {
        table("time_s,host,watts", 0..2 * nodes, |row| {
            format!("{},n{},500", row / nodes, row % nodes)
        })
    };
    assert_eq!(read(cluster(2500)).devices.len(), 2500);
    assert_refused(cluster(30_000), "more than 20000 devices");
}

#[test]
fn what_is_no_log_is_refused_plainly() {
    assert_refused("", "is empty");
    assert_refused("timestamp,power_w\n", "no rows");
    assert_refused(b"PK\x03\x04", "save the sheet as CSV");
    assert_refused("The power went out twice.\nWe lost 3 hours.\n", "log");
}
