//! What must hold of any input: it is refused, or it gives a trace that keeps the type's promises.

use std::collections::HashSet;

use wattgate_logs::{ReadOptions, Side, read_from};

/// The bits of `flags` choose among the overrides.
pub fn check(log: &[u8], flags: u8) {
    let options = ReadOptions {
        interval_s: (flags & 1 != 0).then_some(0.5),
        device_count: (flags & 6 == 6).then_some(3),
        timezone: (flags & 8 != 0)
            .then(|| jiff::tz::TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").ok())
            .flatten(),
        power_columns: if flags & 48 == 48 { vec!["2".into()] } else { Vec::new() },
        ..ReadOptions::default()
    };
    let Ok(trace) = read_from(log, "fuzz", &options) else { return };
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
}
