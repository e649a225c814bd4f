//! Money and carbon. Energy, demand charges and avoided build-out are never added together: the
//! first two are paid every year and grow with the fleet, and the last is saved once.

use serde::Serialize;
use wattgate_control::units::J_PER_KWH;

use crate::outcome::SENSOR_ERROR;
use crate::study::Study;
use crate::{Arrangement, Outcome};

const YEAR_S: f64 = 8760.0 * 3600.0;
const BILLING_WINDOW_S: f64 = 900.0;
/// How far each price is moved, for the sensitivity.
const PRICE_ERROR: f64 = 0.25;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Prices {
    pub currency: Option<String>,
    pub price_per_kwh: Option<f64>,
    pub co2_kg_per_kwh: Option<f64>,
    /// For each kilowatt of the highest 15-minute mean.
    pub demand_per_kw_month: Option<f64>,
    /// For each kilowatt of new facility capacity.
    pub build_per_kw: Option<f64>,
}

impl Prices {
    pub(crate) fn is_sound(&self) -> bool {
        let amounts = [self.co2_kg_per_kwh, self.demand_per_kw_month, self.build_per_kw];
        amounts.iter().flatten().all(|amount| (0.0..=1e12).contains(amount))
    }
}

/// For the random arrangement, running all year as the traces do.
#[derive(Debug, Clone, Serialize)]
pub struct Economics {
    #[serde(flatten)]
    pub prices: Prices,
    /// `today`, then `safe` and `safe_with_control` where the traces support them.
    pub cases: Vec<Case>,
    /// Of the `safe` case, or of `today` without it.
    pub sensitivity: Vec<Sensitivity>,
}

/// Energy and demand are the facility's, for a year.
#[derive(Debug, Clone, Serialize)]
pub struct Case {
    pub name: &'static str,
    pub gpus: u64,
    /// Against `today`, as is the next.
    pub throughput_change: f64,
    pub energy_per_work_change: f64,
    pub energy_j: f64,
    pub energy_cost: Option<f64>,
    pub co2_kg: Option<f64>,
    pub demand_w: f64,
    pub demand_cost: Option<f64>,
    /// Capacity that the GPUs beyond the tree's nameplate count would otherwise need built.
    pub avoided_build_out_w: Option<f64>,
    pub avoided_build_out_cost: Option<f64>,
}

/// How a figure moves when one input is lower, and higher, by `change`.
#[derive(Debug, Clone, Serialize)]
pub struct Sensitivity {
    pub input: &'static str,
    pub change: f64,
    /// A key of [`Case`].
    pub figure: &'static str,
    pub lower: f64,
    pub higher: f64,
}

/// `means_w` are the GPUs' mean power without control and with it.
pub(crate) fn work_out(study: &Study<'_>, random: &Arrangement, means_w: [f64; 2]) -> Economics {
    let (prices, tree, site) = (&study.request.prices, study.tree, &study.layout.units[0]);
    let (today, brought_w) = (site.gpus as f64, tree.load_brought_w(0));
    let facility_w = |gpus: u64, today_w: f64| {
        let other_w = (site.other_load_w + (gpus as f64 - today) * brought_w).max(0.0);
        (today_w * gpus as f64 / today + other_w) * tree.pue
    };
    let today_w = facility_w(site.gpus, means_w[0]).max(f64::EPSILON);
    let case = |name, gpus: u64, outcome: &Outcome, mean_w: f64| {
        let billed = outcome.windows.iter().rfind(|window| window.window_s <= BILLING_WINDOW_S);
        let demand_w = facility_w(gpus, billed.unwrap_or(&outcome.windows[0]).peak_w);
        let energy_j = facility_w(gpus, mean_w) * YEAR_S;
        let work = gpus as f64 / today * (1.0 - outcome.control_cost);
        let avoided_w = outcome.capacity.as_ref().map(|capacity| {
            let beyond = gpus.min(capacity.safe_gpus).saturating_sub(capacity.nameplate_gpus);
            beyond as f64 * (site.nameplate_w / today + brought_w) * tree.pue
        });
        Case {
            name,
            gpus,
            throughput_change: work - 1.0,
            energy_per_work_change: facility_w(gpus, mean_w) / today_w / work.max(f64::EPSILON)
                - 1.0,
            energy_j,
            energy_cost: prices.price_per_kwh.map(|price| price * energy_j / J_PER_KWH),
            co2_kg: prices.co2_kg_per_kwh.map(|rate| rate * energy_j / J_PER_KWH),
            demand_w,
            demand_cost: prices.demand_per_kw_month.map(|rate| 12.0 * rate * demand_w / 1e3),
            avoided_build_out_w: avoided_w,
            avoided_build_out_cost: avoided_w
                .zip(prices.build_per_kw)
                .map(|(w, rate)| rate * w / 1e3),
        }
    };
    let safe = |name, outcome: Option<&Outcome>, mean_w| {
        let gpus = outcome?.capacity.as_ref()?.safe_gpus;
        outcome.filter(|_| gpus > 0).map(|outcome| case(name, gpus, outcome, mean_w))
    };
    let free = &random.outcome;
    let (now, grown) =
        (case("today", site.gpus, free, means_w[0]), safe("safe", Some(free), means_w[0]));

    let mut sensitivity = price_sensitivity(grown.as_ref().unwrap_or(&now));
    if let Some(capacity) = &free.capacity {
        let [higher, lower] = capacity.safe_gpus_range.map(|gpus| gpus as f64);
        let row =
            Sensitivity { input: "GPU power", change: SENSOR_ERROR, figure: "gpus", lower, higher };
        let each_kw = (site.nameplate_w / today + brought_w) * tree.pue / 1e3;
        let avoided = prices.build_per_kw.map(|rate| {
            let cost =
                |gpus: f64| (gpus - capacity.nameplate_gpus as f64).max(0.0) * each_kw * rate;
            let figure = "avoided_build_out_cost";
            Sensitivity { figure, lower: cost(lower), higher: cost(higher), ..row.clone() }
        });
        sensitivity.extend([row].into_iter().chain(avoided));
    }
    let held = safe("safe_with_control", random.with_control.as_ref(), means_w[1]);
    let cases = [Some(now), grown, held].into_iter().flatten().collect();
    Economics { prices: prices.clone(), cases, sensitivity }
}

fn price_sensitivity(case: &Case) -> Vec<Sensitivity> {
    let figures = [
        ("energy price", "energy_cost", case.energy_cost),
        ("carbon intensity", "co2_kg", case.co2_kg),
        ("demand charge", "demand_cost", case.demand_cost),
        ("cost to build", "avoided_build_out_cost", case.avoided_build_out_cost),
    ];
    let row = |(input, figure, value): (_, _, Option<f64>)| {
        let (lower, higher) = (value? * (1.0 - PRICE_ERROR), value? * (1.0 + PRICE_ERROR));
        Some(Sensitivity { input, change: PRICE_ERROR, figure, lower, higher })
    };
    figures.into_iter().filter_map(row).collect()
}
