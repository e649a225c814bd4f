//! Cost and carbon.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use wattgate_analysis::{AnalysisError, Options, Rate, RatePeriod, Tariff, analyze};
use wattgate_logs::{Clock, TraceBuilder};

use crate::{assert_near, assert_says, single, with};

fn hour(number: f64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_secs_f64(number * 3600.0)
}

/// Two hours at 10 kW.
fn starting(origin: Timestamp, zone_assumed: bool) -> TraceBuilder {
    let mut trace = single((60.0, 7200.0), |_| 10_000.0);
    trace.set_clock(Clock::Wall { origin, zone: TimeZone::UTC, zone_assumed });
    trace
}

fn hourly(prices: &[f64]) -> Options {
    let period = |(&per_kwh, at): (&f64, u32)| RatePeriod {
        start: hour(f64::from(at)),
        end: hour(f64::from(at + 1)),
        per_kwh,
    };
    let periods = prices.iter().zip(0..).map(period).collect();
    let price = Some(Rate::Series { source: "prices.csv".into(), periods });
    Options { tariff: Tariff { price, ..Tariff::default() }, ..Options::default() }
}

#[test]
fn flat_rates_pue_and_demand_add_up_and_are_stated() {
    let tariff = Tariff {
        price: Some(Rate::Flat(0.08)),
        carbon: Some(Rate::Flat(0.25)),
        demand_per_kw_month: Some(14.6),
        pue: Some(1.5),
        currency: None,
    };
    let options = Options { tariff, tokens: Some(36_000_000), ..Options::default() };
    let analysis = with(starting(hour(0.0), false), options);
    assert_near(analysis.energy_per_token_j, 2.0, 1e-9);
    assert_near(analysis.tokens_per_mwh, 1.8e9, 1e-3);
    let cost = analysis.cost.unwrap();
    assert_near(cost.energy_cost, 2.4, 1e-9);
    assert_near(cost.co2_kg, 7.5, 1e-9);
    assert_near(cost.demand_cost_per_month, 219.0, 1e-6);
    assert_near(cost.total_cost, 3.0, 1e-6);
    for assumption in ["1.5 times", "flat 0.08", "flat 0.25 kg", "14.6 per kW"] {
        assert_says(&cost.assumptions, assumption);
    }
}

#[test]
fn each_hour_is_charged_its_own_price_even_a_negative_one() {
    let analysis = with(starting(hour(0.5), false), hourly(&[0.1, -0.02, 0.3]));
    assert_near(analysis.cost.unwrap().energy_cost, 0.5 - 0.2 + 1.5, 1e-9);
}

#[test]
fn a_series_that_ends_early_is_named() {
    assert_says(&with(starting(hour(0.0), false), hourly(&[0.1])).warnings, "covers 50%");
}

#[test]
fn a_series_is_never_joined_to_a_clock_that_may_not_match() {
    let refusal = |trace: TraceBuilder| analyze(&trace.finish(), &hourly(&[0.1]), &|_| {}).err();
    assert!(matches!(refusal(starting(hour(0.0), true)), Some(AnalysisError::NoTimeZone)));
    assert!(matches!(refusal(single((1.0, 9.0), |_| 1.0)), Some(AnalysisError::NoDate)));
    let elsewhen = refusal(starting(hour(9.0), false));
    assert!(matches!(elsewhen, Some(AnalysisError::RatesElsewhen { .. })));
}
