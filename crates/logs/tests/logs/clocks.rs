//! Clocks that step, wrap and repeat, and rows out of order.

use jiff::tz::TimeZone;
use wattgate_logs::{Clock, DateOrder, ReadOptions};

use crate::*;

fn at_times(stamps: &[&str]) -> String {
    table("time,power_w", stamps.iter().enumerate(), |(row, stamp)| {
        format!("{stamp},{}", 100 + row)
    })
}

fn at_seconds(seconds: impl IntoIterator<Item = i32>) -> String {
    table("timestamp,power_w", seconds, |second| {
        format!("{},{}", 1_721_200_000 + second, 100 + second)
    })
}

fn counting(until: u32, step: f64) -> Vec<f64> {
    (0..=until).map(|count| f64::from(count) * step).collect()
}

#[test]
fn steps_back_and_forward_are_taken_out() {
    let wall = |second: u32| {
        36_000 + second - if second >= 20 { 5 } else { 0 } + if second >= 40 { 3600 } else { 0 }
    };
    let trace = read(table("timestamp, power.draw [W]", 0..=60, |second| {
        format!("{}, 300.00 W", stamp(wall(second).into()))
    }));
    assert_eq!(times(&trace), counting(60, 1.0));
    assert_warns(&trace, "The clock steps");
}

#[test]
fn a_pause_stays_a_gap() {
    let trace = read(at_seconds((0..10).chain(3610..3620)));
    assert_eq!(times(&trace)[9..11], [9.0, 3610.0]);
}

#[test]
fn daylight_saving_is_taken_out_with_or_without_the_zone() {
    let autumn = ["01:58", "01:59", "01:00", "01:01"].map(|time| format!("2024-11-03 {time}:00"));
    let spring = ["01:58", "01:59", "03:00", "03:01"].map(|time| format!("2024-03-10 {time}:00"));
    let timezone = TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").ok();
    for stamps in [autumn, spring] {
        let log = at_times(&stamps.each_ref().map(String::as_str));
        let guessed = read(&log);
        assert_eq!(
            (times(&guessed), watts(&guessed).as_str()),
            (counting(3, 60.0), "0: 100 101 102 103")
        );
        assert_warns(&guessed, "--timezone");
        let told =
            read_with(&log, &ReadOptions { timezone: timezone.clone(), ..ReadOptions::default() });
        assert_eq!((times(&told), told.warnings.len()), (counting(3, 60.0), 0));
        assert!(matches!(told.clock, Clock::Wall { zone_assumed: false, .. }));
    }
}

#[test]
fn a_time_of_day_passes_midnight() {
    assert_eq!(times(&read(at_times(&["23:59:59", "00:00:00", "00:00:01"]))), counting(2, 1.0));
    assert_eq!(times(&read(at_times(&["59:59.5", "00:00.0", "00:00.5"]))), counting(2, 0.5));
}

#[test]
fn rows_out_of_order_are_sorted_and_not_shifted() {
    let orders: [Vec<i32>; 5] = [
        (0..40).rev().collect(),
        (20..40).chain(0..20).collect(),
        (0..10).chain([11, 10]).chain(12..40).collect(),
        (0..10).chain(11..20).chain([10]).chain(20..40).collect(),
        (0..10).chain(20..30).chain(10..20).chain(30..40).collect(),
    ];
    for order in orders {
        let trace = read(at_seconds(order.clone()));
        assert_eq!(watts(&trace), watts(&read(at_seconds(0..40))), "{order:?}");
        assert_eq!(times(&trace), counting(39, 1.0), "{order:?}");
    }
}

#[test]
fn overlapping_exports_count_once() {
    let trace = read(at_seconds((0..30).chain(20..40)));
    assert_eq!(times(&trace), counting(39, 1.0));
    assert_warns(&trace, "came twice");
}

#[test]
fn the_same_time_twice_over_is_several_devices() {
    let log =
        table("timestamp,power_w", 0..60, |row| format!("{},{}", 1_721_200_000 + row % 30, row));
    assert_refused(log, "--device-column");
}

#[test]
fn a_lone_row_from_another_decade_is_dropped() {
    assert_eq!(
        times(&read(at_seconds((0..10).chain([400_000_000]).chain(10..20)))),
        counting(19, 1.0)
    );
}

#[test]
fn the_dates_themselves_show_their_order_or_a_flag_does() {
    assert_eq!(times(&read(at_times(&["01/02/2024 23:59:59", "02/02/2024 00:00:00"]))), [0.0, 1.0]);
    assert_eq!(times(&read(at_times(&["01/02/2024 23:59:59", "01/03/2024 00:00:00"]))), [0.0, 1.0]);
    assert_warns(&read(at_times(&["01/02/2024 10:00:00", "01/02/2024 10:00:01"])), "--date-order");
    let unclear = at_times(&["01/02/2024 10:00:00", "03/05/2024 10:00:00"]);
    assert_refused(&unclear, "--date-order");
    let options =
        ReadOptions { date_order: Some(DateOrder::DayMonthYear), ..ReadOptions::default() };
    assert_eq!(times(&read_with(unclear, &options))[1], 92.0 * 86_400.0);
}

#[test]
fn a_count_shows_its_unit_by_its_size_or_its_name() {
    for stamps in [
        ["1721200000.5", "1721200001"],
        ["1721200000500", "1721200001000"],
        ["1721200000500000000", "1721200001000000000"],
        ["45490.5", "45490.500005787"],
    ] {
        assert_eq!(times(&read(at_times(&stamps))), [0.0, 0.5], "{stamps:?}");
    }
    assert_eq!(times(&read("elapsed_ms,watts\n0,5\n500,6\n")), [0.0, 0.5]);
    assert_refused(at_times(&["81234567890123", "81234667890123"]), "--time-unit");
}

#[test]
fn a_duration_or_a_training_epoch_is_not_a_clock() {
    assert_refused("epoch,step_time,watts\n1,0.5,5\n2,0.4,6\n3,0.6,7\n4,0.3,7\n", "--interval");
}

#[test]
fn a_pattern_reads_any_other_time() {
    let log = at_times(&["2024 day 199 10h00m00", "2024 day 199 10h00m02"]);
    assert_refused(&log, "--time-format");
    let options =
        ReadOptions { time_format: Some("%Y day %j %Hh%Mm%S".into()), ..ReadOptions::default() };
    assert_eq!(times(&read_with(log, &options)), [0.0, 2.0]);
}
