//! Searches each remedy's settings for the cheapest that leaves no failure.

use std::sync::OnceLock;

use super::floor::{Floor, Job};
use super::stagger::Stagger;
use super::{Costs, Store, StoreTerms, Terms};
use crate::{Profile, Rule, check, judge};

/// A search tries sizes from 0 to 1 in this many steps.
const SIZES: u32 = 1024;
/// Of the slope that the rules allow. The job's own swings need the rest.
const RAMP_SHARES: [f64; 3] = [0.95, 0.6, 0.25];
/// Of the way from idle to the highest floor, beside storage.
const FLOOR_SHARES: [f64; 3] = [0.25, 0.6, 1.0];
/// Staggering is shown with this many jobs when the user has named no number.
const SUPPOSED_JOBS: u32 = 8;
/// Of the way from the lowest power to the highest. Filler is told of the whole job, while a GPU
/// takes the low draw of a checkpoint for a pause.
const RUNNING_TO_FILLER: f64 = 0.05;
const RUNNING_TO_GPU: f64 = 0.25;
const HOURS_A_YEAR: f64 = 8760.0;

/// What holds a floor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    Filler,
    Gpu,
}

/// Settings, and what the grid sees with them.
#[derive(Debug, Clone)]
pub(super) struct Design {
    pub profile: Profile,
    pub burned_j: f64,
    pub slowdown: f64,
    pub floor: Option<Floor>,
    pub store: Option<Store>,
    pub stagger: Option<Stagger>,
    fails: OnceLock<bool>,
}

impl Design {
    fn of(profile: Profile) -> Self {
        Self {
            profile,
            burned_j: 0.0,
            slowdown: 0.0,
            floor: None,
            store: None,
            stagger: None,
            fails: OnceLock::new(),
        }
    }

    pub fn wasted_j(&self) -> f64 {
        self.burned_j + self.store.map_or(0.0, |store| store.lost_j)
    }
}

pub(super) struct Sizer<'a> {
    pub terms: &'a Terms,
    profile: &'a Profile,
    /// As each holder sees it.
    jobs: [Job<'a>; 2],
    rules: &'a [Rule],
    /// The rules again. A band takes far longer to judge than a ramp or a swing.
    bands: Vec<Rule>,
    changes: Vec<Rule>,
    peak_w: f64,
    untouched: Design,
    staggered: OnceLock<Design>,
}

impl<'a> Sizer<'a> {
    pub fn new(profile: &'a Profile, rules: &'a [Rule], terms: &'a Terms) -> Self {
        let jobs = [RUNNING_TO_FILLER, RUNNING_TO_GPU].map(|running| Job::new(profile, running));
        let (bands, changes) = rules.iter().partition(|rule| matches!(rule, Rule::Band { .. }));
        let (untouched, staggered) = (Design::of(profile.clone()), OnceLock::new());
        let peak_w = profile.peak_w();
        Self { terms, profile, jobs, rules, bands, changes, peak_w, untouched, staggered }
    }

    pub fn untouched(&self) -> &Design {
        &self.untouched
    }

    pub fn fails(&self, design: &Design) -> bool {
        let breaks = |rules| check::fails(&design.profile, rules);
        *design.fails.get_or_init(|| breaks(&self.changes) || breaks(&self.bands))
    }

    pub fn costs(&self, design: &Design) -> Costs {
        let Terms { energy_price_per_kwh, compute_price_per_kwh, storage_life_years, .. } =
            self.terms;
        let yearly_kwh = |watts: f64| watts / 1e3 * HOURS_A_YEAR;
        let wasted_w = design.wasted_j() / design.profile.covered_s();
        Costs {
            energy_per_year: yearly_kwh(wasted_w) * energy_price_per_kwh,
            slowdown_per_year: yearly_kwh(design.slowdown * self.peak_w) * compute_price_per_kwh,
            storage_per_year: design.store.map_or(0.0, |store| store.price) / storage_life_years,
        }
    }

    pub fn floor_alone(&self, holder: Holder) -> Design {
        let longest_s = self.stop_delay_s(holder);
        let mut delays_s = vec![longest_s];
        // Only the GPU can ramp down in a pause: filler would have to know when it will end.
        if holder == Holder::Gpu && self.terms.stop_delay_s.is_none() {
            delays_s.push(0.25 * longest_s);
        }
        let ramps = [None].into_iter().chain(RAMP_SHARES.map(Some));
        let settings = ramps.flat_map(|ramp| delays_s.iter().map(move |delay_s| (ramp, *delay_s)));
        let mut designs = Vec::new();
        for (ramp, delay_s) in settings {
            let design = |share| self.floored(holder, share, ramp, delay_s);
            designs.extend(self.smallest(design, self.least_cost(&designs)).map(|found| found.1));
        }
        self.best(designs)
    }

    pub fn combined(&self, holder: Holder, kind: &StoreTerms) -> Design {
        let mut designs = Vec::new();
        for ramp in [None, Some(RAMP_SHARES[0])] {
            for share in FLOOR_SHARES {
                let floored = self.floored(holder, share, ramp, self.stop_delay_s(holder));
                let to_beat = self.least_cost(&designs);
                if to_beat.is_none_or(|cost| self.costs(&floored).total() < cost) {
                    designs.push(self.stored(&floored, kind));
                }
            }
        }
        self.best(designs)
    }

    /// Adds the least storage that `load` needs, or as much of it as is allowed.
    pub fn stored(&self, load: &Design, kind: &StoreTerms) -> Design {
        if !self.fails(load) {
            return load.clone();
        }
        let profile = &load.profile;
        let (shortest_s, longest_s) =
            (0.02 * profile.sampling.interval_s, 20.0 * profile.covered_s());
        let design = |share: f64, most_w: Option<f64>, most_j: Option<f64>| {
            let smoothing_s = shortest_s * (longest_s / shortest_s).powf(share);
            let [most_w, most_j] = [most_w, most_j].map(|most| most.unwrap_or(f64::MAX));
            let (profile, store) =
                kind.run(profile, kind.size(profile, smoothing_s, most_w, most_j));
            Design { profile, store: Some(store), fails: OnceLock::new(), ..*load }
        };
        let Terms { most_storage_w, most_storage_j, .. } = *self.terms;
        match self.smallest(|share| design(share, None, None), None) {
            Some((_, found)) if most_storage_w.or(most_storage_j).is_none() => found,
            found => design(found.map_or(1.0, |found| found.0), most_storage_w, most_storage_j),
        }
    }

    pub fn staggered(&self) -> &Design {
        let (profile, jobs) = (self.profile, self.terms.jobs.unwrap_or(SUPPOSED_JOBS));
        let design = |stagger: Stagger| Design {
            stagger: Some(stagger).filter(|_| jobs > 1),
            ..Design::of(stagger.apply(profile))
        };
        self.staggered
            .get_or_init(|| self.best(Stagger::candidates(profile, jobs).into_iter().map(design)))
    }

    fn stop_delay_s(&self, holder: Holder) -> f64 {
        self.terms.stop_delay_s.unwrap_or(self.jobs[holder as usize].longest_pause_s)
    }

    fn floored(&self, holder: Holder, share: f64, ramp: Option<f64>, stop_delay_s: f64) -> Design {
        let ceiling_w = self.terms.floor_ceiling * self.terms.nameplate_w.unwrap_or(self.peak_w);
        let highest_w =
            if holder == Holder::Gpu { ceiling_w.min(self.peak_w) } else { self.peak_w };
        let slope = self.rules.iter().map(Rule::slope_w_per_s).fold(f64::MAX, f64::min);
        let job = &self.jobs[holder as usize];
        let lowest_w = job.idle_w.min(highest_w);
        let floor = Floor {
            floor_w: lowest_w + share * (highest_w - lowest_w),
            ramp_w_per_s: ramp.map(|share| share * slope),
            stop_delay_s,
        };
        let (floored, slowdown) = match holder {
            Holder::Filler => {
                (job.filled(floor, self.terms.filler_lag_s), self.terms.filler_slowdown)
            }
            Holder::Gpu => (job.smoothed(floor), 0.0),
        };
        Design {
            burned_j: floored.burned_j,
            slowdown: slowdown + floored.delayed,
            floor: Some(floor),
            ..Design::of(floored.profile)
        }
    }

    /// Of those that do not fail.
    fn least_cost(&self, designs: &[Design]) -> Option<f64> {
        let enough = designs.iter().filter(|design| !self.fails(design));
        enough.map(|design| self.costs(design).total()).reduce(f64::min)
    }

    /// The least size from 0 to 1 found not to fail, or else the largest. With a cost `to_beat` it
    /// is `None` unless it is cheaper and does not fail.
    ///
    /// Cost, then ramps and swings, narrow the search before any band is judged.
    fn smallest(
        &self,
        design: impl Fn(f64) -> Design,
        to_beat: Option<f64>,
    ) -> Option<(f64, Design)> {
        let at = |size: u32| design(f64::from(size) / f64::from(SIZES));
        let is_dear = |size| to_beat.is_some_and(|cost| self.costs(&at(size)).total() >= cost);
        let most = if is_dear(SIZES) { first(0, SIZES, is_dear) - 1 } else { SIZES };
        let is_steady =
            |size| self.changes.is_empty() || !check::fails(&at(size).profile, &self.changes);
        let has_hope = most > 0 && is_steady(most);
        let least = if has_hope { first(0, most, is_steady) } else { most };

        let mut found = (least, at(least));
        if least < most && self.fails(&found.1) {
            found = (most, at(most));
            if !self.fails(&found.1) {
                first(least, most, |size| {
                    let tried = at(size);
                    let is_enough = !self.fails(&tried);
                    if is_enough {
                        found = (size, tried);
                    }
                    is_enough
                });
            }
        }
        let counts = to_beat.is_none() || has_hope && !self.fails(&found.1);
        counts.then(|| (f64::from(found.0) / f64::from(SIZES), found.1))
    }

    /// The cheapest that does not fail, or else the nearest miss. Of equals, the first.
    fn best(&self, designs: impl IntoIterator<Item = Design>) -> Design {
        let mut designs: Vec<Design> = designs.into_iter().collect();
        // The bits of amounts that are not negative sort as the amounts do.
        designs.sort_by_cached_key(|design| self.costs(design).total().abs().to_bits());
        if let Some(enough) = designs.iter().position(|design| !self.fails(design)) {
            return designs.swap_remove(enough);
        }
        // Misses that differ by less than 1% of a limit are told apart by their cost.
        let percent = |design: &Design| {
            let checks = judge(&design.profile, self.rules);
            (100.0 * checks.iter().map(|check| check.share()).fold(1.0, f64::max)).ceil() as u64
        };
        designs.into_iter().min_by_key(percent).unwrap_or_else(|| self.untouched.clone())
    }
}

/// By bisection, the first number above `low` for which `holds` does, given that it does at `high`.
fn first(mut low: u32, mut high: u32, mut holds: impl FnMut(u32) -> bool) -> u32 {
    while high - low > 1 {
        let middle = low.midpoint(high);
        (low, high) = if holds(middle) { (low, middle) } else { (middle, high) };
    }
    high
}
