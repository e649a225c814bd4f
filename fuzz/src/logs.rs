//! What must hold of any input: it is refused, or it gives a trace that keeps the type's promises.

use std::collections::HashSet;

use jiff::tz::TimeZone;
use wattgate_analysis::Options;
use wattgate_logs::{ReadOptions, Side, Trace, read_from};

/// One with daylight saving.
pub fn zone() -> Option<TimeZone> {
    TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").ok()
}

/// The bits of `flags` choose among the overrides.
pub fn read(log: &[u8], flags: u8) -> Option<Trace> {
    let options = ReadOptions {
        interval_s: (flags & 1 != 0).then_some(0.5),
        device_count: (flags & 6 == 6).then_some(3),
        timezone: (flags & 8 != 0).then(zone).flatten(),
        power_columns: if flags & 48 == 48 { vec!["2".into()] } else { Vec::new() },
        ..ReadOptions::default()
    };
    let trace = read_from(log, "fuzz", &options).ok()?;
    assert!(trace.counted().next().is_some());
    let ids: HashSet<_> = trace.devices.iter().map(|device| &device.info.id).collect();
    assert_eq!(ids.len(), trace.devices.len());
    for device in &trace.devices {
        assert!(!device.power.is_empty());
        assert!(device.power.iter().all(|sample| sample.value >= 0.0 && sample.t_s >= 0.0));
        let sides = [Side::Energy, Side::Utilization, Side::Temperature, Side::Throttle];
        for series in
            sides.iter().filter_map(|&side| device.side(side)).chain([&device.power, &trace.tokens])
        {
            assert_eq!(series.iter().count(), series.len());
            assert!(series.iter().all(|sample| sample.value.is_finite()));
            assert!(series.iter().map(|sample| sample.t_s).is_sorted());
        }
    }
    Some(trace)
}

/// Every figure of a trace is a number, and can be shown.
pub fn analyze(trace: &Trace) {
    let options = Options { budgets: vec!["300W@2s".parse().unwrap()], ..Options::default() };
    let analysis = wattgate_analysis::analyze(trace, &options, &|_| {}).unwrap();
    let figures = [analysis.duration_s, analysis.energy_j, analysis.mean_w, analysis.peak_w];
    assert!(figures.into_iter().flatten().all(f64::is_finite));
    assert!(analysis.budgets[0].violation_share.is_none_or(|share| (0.0..=1.0).contains(&share)));
    assert!(!analysis.to_string().contains("NaN"));
}
