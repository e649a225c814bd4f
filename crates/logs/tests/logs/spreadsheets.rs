//! One table, as people and programs save it.

use wattgate_logs::{Decimal, ReadOptions};

use crate::*;

const CLEAN: &str = "time,gpu,power_w\n2024-07-17 10:00:00,0,128.5\n2024-07-17 10:00:01,0,1130.25\n2024-07-17 10:00:02,0,129\n";

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn every_way_of_saving_gives_the_clean_result() {
    let localised = CLEAN.replace(',', ";").replace('.', ",");
    let each_line = |change: fn(&str) -> String| {
        CLEAN.lines().map(|line| change(line) + "\n").collect::<String>()
    };
    let texts = [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "  "),
        CLEAN.replace('.', ","),
        CLEAN.replace(",0,", ",000,0,"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace("1130.25", "\"1,130.25\""),
        CLEAN.replace("128.5", "\x1b[31m128.5\x1b[0m"),
        CLEAN.replacen("power_w\n", "power\n,,W\n", 1),
        CLEAN.replacen("5\n", "5\n\n,,\ntime,gpu,power_w\n", 1),
        format!("\u{feff}{CLEAN}"),
        format!("Power report, rack 7\nExported,2024-07-18\n\n{CLEAN}Total,,1387.75\n"),
        format!("```csv\n{CLEAN}```\n"),
        format!("sep=;\n{localised}"),
        localised.replace("1130", "1.130"),
        each_line(|line| format!("\"{}\"", line.replace(',', "\",\""))),
        each_line(|line| format!("{line},\"two\nlines\"")),
        each_line(|line| format!("{line},")),
        each_line(|line| format!("| {} |", line.replace(',', " | "))),
        each_line(|line| line.rsplit(',').collect::<Vec<_>>().join(",")),
    ];
    let encoded =
        [utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes), utf16(CLEAN, u16::to_be_bytes)];
    for log in texts.into_iter().map(String::into_bytes).chain(encoded) {
        let shown = String::from_utf8_lossy(&log);
        let trace = read_from(&log[..], &shown, &ReadOptions::default()).unwrap();
        assert_eq!(
            (watts(&trace).as_str(), times(&trace)),
            ("0: 128.5 1130.25 129", vec![0.0, 1.0, 2.0]),
            "{shown}"
        );
    }
}

#[test]
fn a_log_cut_at_any_byte_gives_no_false_reading() {
    let csv = table("timestamp, index, power.draw [W]", 0..4, |row| {
        format!("{}, 0, 128.25 W", stamp(f64::from(row)))
    });
    let bare = table("time_s,watts", 0..4, |row| format!("{row},128"));
    let json = table("", 0..4, |row| format!(r#"{{"time_s": {row}, "watts": 128}}"#));
    for log in [csv, bare, json] {
        for len in log.len() * 2 / 3..log.len() {
            let trace = read(&log[..len]);
            assert_eq!(trace.devices.len(), 1);
            assert!(
                trace.devices[0].power.iter().all(|sample| sample.value >= 128.0),
                "{}",
                &log[..len]
            );
            assert!(times(&trace).iter().zip(0..).all(|(&t_s, row)| t_s == f64::from(row)));
        }
    }
}

#[test]
fn a_line_torn_by_a_restart_is_skipped() {
    let csv = read(
        "time_s,gpu,watts,temp\n0,0,128,50\n1,0,12\n2,0,13,0,130,50\n4,0,131,50\n5,0,132,50\n",
    );
    assert_eq!(watts(&csv), "0: 128 131 132");
    assert_warns(&csv, "Skipped 2 rows");
    let json = read(
        "{\"time_s\": 0, \"watts\": 128}\n{\"time_s\": 1, \"watts\": 12\n{\"time_s\": 2, \"wa\n{\"time_s\": 3, \"watts\": 130}\n",
    );
    assert_eq!(watts(&json), "0: 128 130");
}

#[test]
fn a_mark_that_could_group_thousands_needs_the_flag() {
    let log = "time_s;watts\n0;2.492\n1;2.503\n";
    assert_refused(log, "--decimal");
    assert_eq!(
        watts(&read_with(
            log,
            &ReadOptions { decimal: Some(Decimal::Comma), ..ReadOptions::default() }
        )),
        "0: 2492 2503"
    );
}

#[test]
fn a_later_header_with_other_columns_is_refused() {
    assert_refused(
        "time_s,watts,temp\n0,100,50\n1,100,50\ntime_s,temp,watts\n2,50,100\n",
        "other columns",
    );
}

#[test]
fn a_reversed_meter_is_flipped_and_a_negative_glitch_dropped() {
    let reversed = read("time_s\tW\n0\t-64,5\n1\t-63,25\n");
    assert_eq!(watts(&reversed), "0: 64.5 63.25");
    assert_warns(&reversed, "sign was flipped");
    assert_eq!(watts(&read("time_s,watts\n0,30\n1,-13033\n2,31\n")), "0: 30 31");
}

#[test]
fn a_long_log_keeps_all_its_power_and_enough_of_its_utilisation() {
    let trace =
        read(table("timestamp, index, power.draw [W], utilization.gpu [%]", 0..40_000, |row| {
            format!(
                "{}, 0, 300.00 W, {} %",
                stamp(f64::from(row) / 10.0),
                if row % 10 < 3 { 100 } else { 0 }
            )
        }));
    let busy = trace.devices[0].side(wattgate_logs::Side::Utilization).unwrap();
    let mean = busy.iter().map(|sample| sample.value).sum::<f64>() / busy.len() as f64;
    assert_eq!(trace.devices[0].power.len(), 40_000);
    assert!(busy.len() < 8000 && (mean - 0.3).abs() < 0.005, "{mean}");
}

#[test]
fn a_file_of_many_blocks_keeps_every_row_in_order() {
    const ROWS: u32 = 60_000;
    let trace = read(table("timestamp,gpu,note,power_w", 0..ROWS, |row| {
        let note = if row % 7 == 0 && row > ROWS / 2 { "\"a,\nb\"" } else { "" };
        format!("{},{},{note},{row}", stamp(f64::from(row / 3) / 8.0), row % 3)
    }));
    assert_eq!((trace.devices.len(), trace.sources[0].rows_skipped), (3, 0));
    for (device, gpu) in trace.devices.iter().zip(0..) {
        let expected = (gpu..ROWS).step_by(3).map(|row| (f64::from(row / 3) / 8.0, f64::from(row)));
        assert!(device.power.iter().map(|sample| (sample.t_s, sample.value)).eq(expected));
    }
}
