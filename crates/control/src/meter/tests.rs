use super::*;

fn gpu() -> SensorTraits {
    SensorTraits { plausible_w: 1.0..=2000.0, counter_steps: true, longest_hole_s: 0.5 }
}

/// Polls one device for ten seconds and takes the total about ten times a second.
fn totals(read: impl Fn(f64) -> (Option<f64>, Option<f64>)) -> (Vec<PowerSpan>, Meter) {
    let mut meter = Meter::new([gpu()]);
    let mut spans = Vec::new();
    for poll in 0..=588 {
        let at_s = f64::from(poll) * STEP_TIMING_POLL_S;
        let (power_w, counter_j) = read(at_s);
        meter.push(0, Reading { at_s, power_w, averaged_over_s: 0.0, counter_j });
        if poll % 6 == 0 {
            spans.extend(meter.take_total());
        }
    }
    (spans, meter)
}

fn energy_j(spans: &[PowerSpan]) -> f64 {
    spans.iter().map(|span| span.mean_w * (span.end_s - span.start_s)).sum()
}

fn stepped(at_s: f64, watts: f64) -> Option<f64> {
    Some(((at_s + 0.033) / 0.1).floor() * 0.1 * watts)
}

#[test]
fn a_stepping_counter_is_timed_by_its_steps_not_by_the_polls() {
    let (spans, _) = totals(|at_s| (Some(380.0), stepped(at_s, 400.0)));
    let settled = &spans[spans.len() / 2..];
    assert!(settled.iter().all(|span| span.basis == Basis::Counter));
    // Timing by the polls would be up to 17% out.
    assert!(settled.iter().all(|span| (span.mean_w - 400.0).abs() < 12.0), "{settled:?}");
}

#[test]
fn a_frozen_or_misscaled_counter_gives_way_to_the_readings() {
    for counted_w in [0.0, 0.1, 100.0, 250_000.0] {
        let (spans, meter) = totals(|at_s| (Some(250.0), stepped(at_s, counted_w)));
        assert!((energy_j(&spans) - 2500.0).abs() < 2.0, "{counted_w}: {}", energy_j(&spans));
        assert_eq!(meter.devices()[0].counter_sound(), Some(false));
    }
}

#[test]
fn a_counter_that_freezes_or_resets_later_loses_no_energy() {
    let frozen = totals(|at_s| (Some(250.0), stepped(at_s.min(5.0), 250.0))).0;
    let reset = totals(|at_s| (Some(250.0), stepped(at_s % 5.0, 250.0))).0;
    for spans in [frozen, reset] {
        assert!(spans.iter().all(|span| (span.mean_w - 250.0).abs() < 40.0), "{spans:?}");
        assert!((energy_j(&spans) - 2500.0).abs() < 40.0);
    }
}

#[test]
fn impossible_readings_are_dropped_and_counted() {
    let faulty = |at_s: f64| match (at_s / STEP_TIMING_POLL_S).round() as u32 {
        100 => 65_535.0,
        200 => 0.0,
        300 => f64::NAN,
        _ => 300.0,
    };
    let (spans, meter) = totals(|at_s| (Some(faulty(at_s)), None));
    assert_eq!(meter.devices()[0].dropped(), 3);
    assert!(spans.iter().all(|span| (span.mean_w - 300.0).abs() < 1e-6));
}

#[test]
fn a_gap_is_not_bridged() {
    let (spans, _) = totals(|at_s| ((!(3.0..5.0).contains(&at_s)).then_some(300.0), None));
    assert!((energy_j(&spans) - 2400.0).abs() < 15.0, "{}", energy_j(&spans));
}

#[test]
fn one_silent_device_means_no_total() {
    let mut meter = Meter::new([gpu(), gpu()]);
    let reading =
        |at_s| Reading { at_s, power_w: Some(100.0), averaged_over_s: 0.0, counter_j: None };
    for at_s in [0.0, 0.1] {
        meter.push(0, reading(at_s));
        meter.push(1, reading(at_s));
    }
    assert_eq!(meter.take_total().map(|span| span.mean_w), Some(200.0));
    meter.push(0, reading(0.2));
    assert_eq!(meter.take_total(), None);
}
