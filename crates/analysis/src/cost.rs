//! Money and carbon, from a flat rate or one that changes with time.

use jiff::Timestamp;
use serde::Serialize;
use wattgate_control::units::J_PER_KWH;
use wattgate_logs::Clock;
use wattgate_report::format::{number, percent, power};

use crate::AnalysisError;
use crate::slots::Slots;

const MONTH_S: f64 = 730.0 * 3600.0;

/// Money, or kilograms of CO2, for each kilowatt-hour.
#[derive(Debug, Clone, PartialEq)]
pub enum Rate {
    Flat(f64),
    Series {
        /// Where it came from and how it was read, for the list of assumptions.
        source: String,
        /// In order of time, without overlap.
        periods: Vec<RatePeriod>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RatePeriod {
    pub start: Timestamp,
    pub end: Timestamp,
    pub per_kwh: f64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tariff {
    pub price: Option<Rate>,
    pub carbon: Option<Rate>,
    /// Money a month for each kilowatt of the highest 15-minute mean.
    pub demand_per_kw_month: Option<f64>,
    /// Facility power over logged power; 1 when not given.
    pub pue: Option<f64>,
    pub currency: Option<String>,
}

/// All of it is estimated, from the listed assumptions.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Cost {
    pub pue: f64,
    pub facility_energy_j: f64,
    pub currency: Option<String>,
    /// Weighted by energy.
    pub price_per_kwh: Option<f64>,
    pub energy_cost: Option<f64>,
    pub demand_w: Option<f64>,
    pub demand_cost_per_month: Option<f64>,
    /// The month's demand charge, shared out over the log's duration.
    pub demand_cost: Option<f64>,
    pub total_cost: Option<f64>,
    pub cost_per_million_tokens: Option<f64>,
    /// Weighted by energy.
    pub co2_kg_per_kwh: Option<f64>,
    pub co2_kg: Option<f64>,
    pub assumptions: Vec<String>,
}

/// What the log drew, as a bill sees it.
pub(crate) struct Usage<'a> {
    pub energy_j: f64,
    pub duration_s: f64,
    /// The energy that the slots were fed, which a counter may have corrected since.
    pub integral_j: f64,
    pub billing_peak_w: Option<f64>,
    pub mean_w: Option<f64>,
    pub tokens: Option<f64>,
    pub price_slots: &'a Slots,
    pub carbon_slots: &'a Slots,
}

/// Two slots for each period of a series: the period, then any hole before the next.
pub(crate) fn slots_for(
    rate: Option<&Rate>,
    clock: &Clock,
    (start_s, end_s): (f64, f64),
) -> Result<Slots, AnalysisError> {
    let Some(Rate::Series { source, periods }) = rate else { return Ok(Slots::default()) };
    let origin = match clock {
        Clock::Wall { zone_assumed: true, .. } => return Err(AnalysisError::NoTimeZone),
        Clock::Wall { origin, .. } => *origin,
        Clock::Relative | Clock::Snapshot => return Err(AnalysisError::NoDate),
    };
    let on_log = |at: Timestamp| at.duration_since(origin).as_secs_f64();
    if !periods.iter().any(|period| on_log(period.start) < end_s && on_log(period.end) > start_s) {
        let ends = periods.first().zip(periods.last());
        let covers = ends.map(|(first, last)| format!("{} to {}", first.start, last.end));
        let covers = covers.unwrap_or_else(|| "no time".to_owned());
        return Err(AnalysisError::RatesElsewhen { rates: source.clone(), covers, origin });
    }
    Ok(Slots::new(periods.iter().flat_map(|period| [period.start, period.end].map(on_log))))
}

impl Tariff {
    pub(crate) fn apply(&self, usage: &Usage<'_>, warnings: &mut Vec<String>) -> Option<Cost> {
        let charges = self.price.is_some() || self.demand_per_kw_month.is_some();
        if !charges && self.carbon.is_none() && self.pue.is_none() {
            return None;
        }
        let pue = self.pue.unwrap_or(1.0);
        let facility_kwh = usage.energy_j * pue / J_PER_KWH;
        let mut assumptions = vec![
            "Only the logged devices are counted, and nothing is added for gaps.".to_owned(),
            match self.pue {
                Some(pue) => format!("Facility power is {pue} times the logged power (PUE)."),
                None => "PUE is 1: nothing is added for cooling or losses (--pue).".to_owned(),
            },
        ];
        let money = self.currency.as_ref().map_or(String::new(), |name| format!(" {name}"));
        let mut weigh = |rate: &Option<Rate>, slots, what: &str, unit: &str| {
            let (per_kwh, share) = weighted(rate.as_ref()?, slots, usage.integral_j)?;
            let rate_text = format!("{}{unit} per kWh", number(per_kwh));
            assumptions.push(match rate.as_ref()? {
                Rate::Flat(_) => format!("The {what} is a flat {rate_text}."),
                Rate::Series { source, .. } => format!(
                    "The {what} follows {source}, each value holding from its time on; weighted by energy it is {rate_text}."
                ),
            });
            if share < 0.9999 {
                warnings.push(format!(
                    "The {what} series covers {} of the energy; the rest is counted at the mean of that part.",
                    percent(share)
                ));
            }
            Some(per_kwh)
        };
        let price_per_kwh = weigh(&self.price, usage.price_slots, "price", &money);
        let co2_kg_per_kwh = weigh(&self.carbon, usage.carbon_slots, "carbon intensity", " kg CO2");

        let demand = self.demand_per_kw_month.zip(usage.billing_peak_w.or(usage.mean_w));
        let demand_cost_per_month = demand.map(|(per_kw, watts)| {
            let basis = match usage.billing_peak_w {
                Some(_) => "the highest rolling 15-minute mean",
                None => "the mean, as the log holds no whole 15 minutes",
            };
            assumptions.push(format!(
                "Demand is charged at {}{money} per kW a month on {} ({basis}), as if that set the site's peak, and is shared out over 730 hours a month.",
                number(per_kw),
                power(watts * pue)
            ));
            per_kw * watts * pue / 1e3
        });
        let energy_cost = price_per_kwh.map(|per_kwh| per_kwh * facility_kwh);
        let demand_cost = demand_cost_per_month.map(|cost| cost * usage.duration_s / MONTH_S);
        let total_cost = energy_cost.into_iter().chain(demand_cost).reduce(|a, b| a + b);
        let tokens = usage.tokens.filter(|tokens| *tokens > 0.0);
        Some(Cost {
            pue,
            facility_energy_j: usage.energy_j * pue,
            currency: self.currency.clone(),
            price_per_kwh,
            energy_cost,
            demand_w: demand.map(|(_, watts)| watts * pue),
            demand_cost_per_month,
            demand_cost,
            total_cost,
            cost_per_million_tokens: total_cost.zip(tokens).map(|(cost, n)| cost / n * 1e6),
            co2_kg_per_kwh,
            co2_kg: co2_kg_per_kwh.map(|per_kwh| per_kwh * facility_kwh),
            assumptions,
        })
    }
}

/// The mean rate by energy, and the share of the energy that had a rate.
fn weighted(rate: &Rate, slots: &Slots, integral_j: f64) -> Option<(f64, f64)> {
    let periods = match rate {
        Rate::Flat(per_kwh) => return Some((*per_kwh, 1.0)),
        Rate::Series { periods, .. } => periods,
    };
    let (mut rated_j, mut sum) = (0.0, 0.0);
    for (period, slot) in periods.iter().zip(slots.slots.iter().step_by(2)) {
        rated_j += slot.energy_j;
        sum += slot.energy_j * period.per_kwh;
    }
    (rated_j > 0.0).then(|| (sum / rated_j, rated_j / integral_j))
}
