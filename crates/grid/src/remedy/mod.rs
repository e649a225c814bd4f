//! Simulates each remedy on a trace, at the smallest size that leaves no failure.

mod floor;
mod sizing;
mod stagger;
mod storage;

use rayon::prelude::*;
use serde::Serialize;

use self::floor::Floor;
use self::sizing::{Design, Holder, Sizer};
use self::stagger::Stagger;
pub use self::storage::{Battery, Store, StoreTerms};
use crate::{Check, Profile, ProfileError, Rule, Verdict, judge};

const MOST_READINGS: usize = 1_000_000;

/// What the remedies can do and what they cost. The defaults are assumptions, not quotations.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Terms {
    /// How long filler work takes to notice that the job's power has fallen.
    pub filler_lag_s: f64,
    pub filler_slowdown: f64,
    /// The highest floor that a GPU can hold, as a share of its nameplate.
    pub floor_ceiling: f64,
    /// Of the whole site's GPUs; the trace's peak if it is not known.
    pub nameplate_w: Option<f64>,
    /// `None` outlasts the job's longest pause.
    pub stop_delay_s: Option<f64>,
    /// How many independent jobs share the site, if the user has said.
    pub jobs: Option<u32>,
    pub rack_storage: StoreTerms,
    pub site_battery: StoreTerms,
    pub most_storage_w: Option<f64>,
    pub most_storage_j: Option<f64>,
    pub storage_life_years: f64,
    pub energy_price_per_kwh: f64,
    /// What an hour of the GPUs' time is worth, for each kilowatt of their peak.
    pub compute_price_per_kwh: f64,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            filler_lag_s: 0.02,
            filler_slowdown: 0.02,
            floor_ceiling: 0.9,
            nameplate_w: None,
            stop_delay_s: None,
            jobs: None,
            rack_storage: StoreTerms {
                efficiency: 0.95,
                response_s: 0.0,
                shortest_discharge_s: 0.0,
                price_per_kw: 150.0,
                price_per_kwh: 5000.0,
            },
            site_battery: StoreTerms {
                efficiency: 0.88,
                response_s: 0.01,
                shortest_discharge_s: 900.0,
                price_per_kw: 300.0,
                price_per_kwh: 350.0,
            },
            most_storage_w: None,
            most_storage_j: None,
            storage_life_years: 10.0,
            energy_price_per_kwh: 0.08,
            compute_price_per_kwh: 3.0,
        }
    }
}

/// One remedy, sized. One that cannot pass is shown at its best.
#[derive(Debug, Clone, Serialize)]
pub struct Outcome {
    pub name: &'static str,
    pub verdict: Verdict,
    /// Energy burned or lost, over the job's own.
    pub energy_overhead: f64,
    pub wasted_j: f64,
    /// The share of the job's work that is put off.
    pub slowdown: f64,
    pub storage_power_w: f64,
    pub storage_capacity_j: f64,
    /// As if the trace were repeated all year.
    pub cost_per_year: f64,
    pub(crate) costs: Costs,
    pub peak_w: f64,
    /// False if it needs independent jobs, and the user has not said that there are any.
    pub applicable: bool,
    pub(crate) floor: Option<Floor>,
    pub storage: Option<Store>,
    pub(crate) stagger: Option<Stagger>,
    pub checks: Vec<Check>,
    #[serde(skip)]
    pub(crate) profile: Profile,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(crate) struct Costs {
    pub energy_per_year: f64,
    pub slowdown_per_year: f64,
    pub storage_per_year: f64,
}

impl Costs {
    fn total(self) -> f64 {
        self.energy_per_year + self.slowdown_per_year + self.storage_per_year
    }
}

type Remedy = (&'static str, fn(&Sizer<'_>) -> Design);

const REMEDIES: [Remedy; 10] = [
    ("none", |sizer| sizer.untouched().clone()),
    ("filler", |sizer| sizer.floor_alone(Holder::Filler)),
    ("gpu_smoothing", |sizer| sizer.floor_alone(Holder::Gpu)),
    ("rack_storage", |sizer| sizer.stored(sizer.untouched(), &sizer.terms.rack_storage)),
    ("site_battery", |sizer| sizer.stored(sizer.untouched(), &sizer.terms.site_battery)),
    ("stagger", |sizer| sizer.staggered().clone()),
    ("filler+rack_storage", |sizer| sizer.combined(Holder::Filler, &sizer.terms.rack_storage)),
    ("gpu_smoothing+rack_storage", |sizer| sizer.combined(Holder::Gpu, &sizer.terms.rack_storage)),
    ("gpu_smoothing+site_battery", |sizer| sizer.combined(Holder::Gpu, &sizer.terms.site_battery)),
    ("stagger+rack_storage", |sizer| sizer.stored(sizer.staggered(), &sizer.terms.rack_storage)),
];

/// Doing nothing, then each remedy. `progress` gets shares up to 1.
pub fn compare_remedies(
    profile: &Profile,
    rules: &[Rule],
    terms: &Terms,
    progress: &dyn Fn(f64),
) -> Result<Vec<Outcome>, ProfileError> {
    if profile.covered_s() > MOST_READINGS as f64 * profile.sampling.interval_s {
        return Err(ProfileError::TooLong { most: MOST_READINGS, command: "grid smooth" });
    }
    let sizer = Sizer::new(profile, rules, terms);
    let is_needed = sizer.fails(sizer.untouched());
    let outcome = |(name, size): &Remedy| {
        let design = if is_needed { size(&sizer) } else { sizer.untouched().clone() };
        let checks = judge(&design.profile, rules);
        let (costs, battery) = (sizer.costs(&design), design.store.map(|store| store.battery));
        Outcome {
            name,
            verdict: Verdict::of(&checks),
            energy_overhead: design.wasted_j() / profile.energy_j().max(f64::MIN_POSITIVE),
            wasted_j: design.wasted_j(),
            slowdown: design.slowdown,
            storage_power_w: battery.map_or(0.0, |battery| battery.power_w),
            storage_capacity_j: battery.map_or(0.0, |battery| battery.capacity_j),
            cost_per_year: costs.total(),
            costs,
            peak_w: design.profile.peak_w(),
            applicable: design.stagger.is_none() || terms.jobs.is_some(),
            floor: design.floor,
            storage: design.store,
            stagger: design.stagger,
            checks,
            profile: design.profile,
        }
    };
    let mut outcomes = Vec::new();
    for batch in REMEDIES.chunks(REMEDIES.len() / 2) {
        outcomes.extend(batch.par_iter().map(outcome).collect::<Vec<_>>());
        progress(outcomes.len() as f64 / REMEDIES.len() as f64);
    }
    Ok(outcomes)
}
