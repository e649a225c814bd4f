//! From an arrangement's draws to its peaks, its capacity and the price of enforcement.

use crate::capacity::{Fit, Peak, Sizing};
use crate::evidence::{Allowance, Ranks};
use crate::gauge::{GROWTHS, Gauge, Purpose};
use crate::layout::{Occupancy, Portion};
use crate::study::{Draws, Study};
use crate::timeline::peak_against;
use crate::tree::GPU_LEVEL;
use crate::{Capacity, Density, LevelResult, Outcome, Tail, WindowResult};

/// How far a GPU's own power sensor is taken to be off, for the sensitivity.
pub(crate) const SENSOR_ERROR: f64 = 0.05;

/// How a replay's peak at one level and window becomes a prediction.
#[derive(Debug, Clone, Copy, Default)]
struct Margin {
    allowance_w: f64,
    /// The prediction for the worst case, which no other can pass.
    ceiling_w: f64,
}

/// What the arrangements of one fleet share.
pub(crate) struct Peaks<'a> {
    study: &'a Study<'a>,
    gauges: &'a [Gauge],
    aligned_w: &'a [f64],
    /// By level, then by window. `None` where a job's trace supports no claim.
    margins: Vec<Option<Margin>>,
    /// By level, as [`Peak::mean_each_w`].
    means_each_w: Vec<f64>,
    sizing: Sizing<'a>,
}

/// The draws that a prediction rests on.
#[derive(Clone, Copy)]
struct Basis<'a> {
    draws: &'a Draws,
    ranks: Option<Ranks>,
    worst_case: bool,
    /// The peaks rest on delays that were chosen for exactly these copies.
    staggered: bool,
}

impl<'a> Peaks<'a> {
    pub fn new(study: &'a Study<'a>, gauges: &'a [Gauge], aligned_w: &'a [f64]) -> Self {
        let mut margins = Vec::new();
        for level in &study.layout.levels {
            margins.extend((0..study.windows.len()).map(|window| {
                level.mixes.iter().try_fold(Margin::default(), |most, (mix, _)| {
                    let Margin { allowance_w, ceiling_w } = margin_of(mix, study, window)?;
                    let allowance_w = allowance_w.max(most.allowance_w);
                    Some(Margin { allowance_w, ceiling_w: ceiling_w.max(most.ceiling_w) })
                })
            }));
        }
        let nameplate_w = study.request.jobs.iter().map(|job| job.nameplate_w).fold(0.0, f64::max);
        let sizing = Sizing::new(study.tree, study.layout, nameplate_w);
        let each_w = |(mix, _): &(Vec<Portion>, usize)| {
            let sum = |of: &dyn Fn(usize) -> f64| -> f64 {
                mix.iter().map(|portion| portion.copies * of(portion.job)).sum()
            };
            sum(&|job| study.cycles[job].mean_w)
                / sum(&|job| study.request.jobs[job].gpus_a_copy() as f64)
        };
        let least_w = |level: &Occupancy| level.mixes.iter().map(each_w).fold(f64::MAX, f64::min);
        let means_each_w = study.layout.levels.iter().map(least_w).collect();
        Self { study, gauges, aligned_w, margins, means_each_w, sizing }
    }

    pub fn worst_case(&self, draws: &Draws) -> Outcome {
        let basis = Basis { draws, ranks: Some(Ranks::ONLY), worst_case: true, staggered: false };
        self.assemble(draws, basis)
    }

    /// Peaks and violations are those of `shown`; predictions rest on `lasting`, which may be
    /// `staggered`.
    pub fn outcome(&self, shown: &Draws, lasting: &Draws, staggered: bool) -> Outcome {
        let among = || Ranks::among(lasting.peaks_w.len(), self.study.request.settings.risk());
        let ranks = if lasting.random { among() } else { Some(Ranks::ONLY) };
        self.assemble(shown, Basis { draws: lasting, ranks, worst_case: false, staggered })
    }

    fn assemble(&self, shown: &Draws, basis: Basis<'_>) -> Outcome {
        let Study { tree, layout, control_cost, single_gpus, .. } = *self.study;
        let fits = self.fits(basis, false, 1.0);
        let level = |index: usize| {
            let (level, held) = (&tree.levels()[index], &layout.levels[index]);
            let room = fits.as_ref().filter(|_| !level.is_machine()).and_then(|fits| {
                at_risk(fits.iter().map(|fit| fit.levels[index]).collect(), basis, |gpus| *gpus)
            });
            let windows = (0..self.study.windows.len())
                .map(|window| self.window(index, window, shown, basis));
            LevelResult {
                name: level.name.clone(),
                units: held.units.len() as u64,
                gpus: held.gpus,
                nameplate_w: held.nameplate_w,
                other_load_w: held.other_load_w,
                room_gpus: room.filter(|gpus| gpus.is_finite()).map(|gpus| gpus as i64),
                windows: windows.collect(),
            }
        };
        let watched = (0..layout.levels.len())
            .filter(|at| tree.is_watched(*at) && layout.levels[*at].gpus > 0);
        let mut levels: Vec<LevelResult> = watched.map(level).collect();
        levels.extend(single_gpus.map(|gpus| gpus.result.clone()));
        Outcome {
            windows: levels[0].windows.clone(),
            levels,
            capacity: fits.and_then(|fits| self.capacity(fits, basis)),
            control_cost,
            enforcement_cost: self.density(shown, 0.0).enforcement_cost,
            density: [0.0]
                .into_iter()
                .chain(GROWTHS)
                .map(|growth| self.density(shown, growth))
                .collect(),
            offsets: Vec::new(),
            sample: Vec::new(),
        }
    }

    fn predicted_w(&self, cell: usize, peak_w: f64, basis: Basis<'_>) -> Option<f64> {
        let Margin { allowance_w, ceiling_w } = self.margins[cell]?;
        Some(if basis.worst_case { ceiling_w } else { ceiling_w.min(peak_w + allowance_w) })
    }

    fn window(&self, level: usize, window: usize, shown: &Draws, basis: Basis<'_>) -> WindowResult {
        let cell = level * self.study.windows.len() + window;
        let sorted = |draws: &Draws| {
            let mut peaks_w: Vec<f64> = draws.peaks_w.iter().map(|draw| draw[cell]).collect();
            peaks_w.sort_by(f64::total_cmp);
            peaks_w
        };
        let (shown_w, lasting_w) = (sorted(shown), sorted(basis.draws));
        let tail = basis.ranks.and_then(|ranks| {
            let (low_w, high_w) = (lasting_w[ranks.low], lasting_w[ranks.high]);
            Some(Tail { low_w, high_w, predicted_w: self.predicted_w(cell, high_w, basis)? })
        });
        let ranks = basis.ranks.filter(|_| shown.random && tail.is_some());
        let peak_w = shown_w[ranks.map_or(shown_w.len() - 1, |ranks| ranks.at_risk)];
        let mut gauges = self.gauges.iter().zip(&shown.tallies);
        let gauge = gauges.find(|(gauge, _)| (gauge.level, gauge.window) == (level, window));
        WindowResult {
            window_s: self.study.windows[window].window_s,
            resolved: self.study.windows[window].resolved,
            peak_w,
            peak_over_nameplate: peak_w / self.study.layout.levels[level].nameplate_w,
            median_peak_w: shown.random.then(|| shown_w[shown_w.len() / 2]),
            tail,
            limit_w: gauge.map(|(gauge, _)| gauge.limit_w),
            gpu_limit_w: gauge.map(|(gauge, _)| gauge.line_w),
            own_limit: gauge.is_some_and(|(gauge, _)| gauge.purpose == Purpose::Limit),
            violation_share: gauge.map(|(_, tally)| tally.above_share.min(1.0)),
        }
    }

    /// What each draw allows, so that the risk is that of passing any limit at all.
    fn fits(&self, basis: Basis<'_>, all_feeds: bool, factor: f64) -> Option<Vec<Fit>> {
        let windows = self.study.windows;
        let fit = |peaks_w: &Vec<f64>| {
            self.sizing.fit(all_feeds, |level, window_s| {
                let first = level * windows.len();
                let blind_w =
                    self.study.layout.levels[level].nameplate_w.max(self.aligned_w[first]);
                let peak_w = |basis: Basis<'_>| {
                    peak_against(windows, window_s, blind_w, |at| {
                        Some(factor * self.predicted_w(first + at, peaks_w[first + at], basis)?)
                    })
                };
                Some(Peak {
                    whole_w: peak_w(basis)?,
                    aligned_w: peak_w(Basis { worst_case: true, ..basis })?,
                    mean_each_w: (!basis.staggered).then_some(factor * self.means_each_w[level]),
                })
            })
        };
        basis.draws.peaks_w.iter().map(fit).collect()
    }

    fn capacity(&self, fits: Vec<Fit>, basis: Basis<'_>) -> Option<Capacity> {
        let Study { tree, layout, control_cost, single_gpus, .. } = *self.study;
        let gpus = layout.levels[0].gpus;
        let passed = single_gpus.map_or(Some(None), |gpus| gpus.passed)?;
        let count = |fit: &Fit| (gpus as f64 + fit.room.gpus) as u64;
        let safe = |fit: &Fit| if passed.is_some() { 0 } else { count(fit) };
        let chosen = |fits| at_risk(fits, basis, |fit: &Fit| fit.room.gpus - f64::from(!fit.holds));
        let variant =
            |all_feeds, factor| Some(safe(&chosen(self.fits(basis, all_feeds, factor)?)?));

        let fit = chosen(fits)?;
        let (limiting_level, limit) = match passed {
            Some(limit) => (GPU_LEVEL.to_owned(), limit),
            None => {
                fit.room.limiter.map(|(level, limit)| (tree.levels()[level].name.clone(), limit))?
            }
        };
        let at_nameplate = self
            .sizing
            .fit(false, |level, _| Some(Peak::proportional(layout.levels[level].nameplate_w)))?;
        let (safe_gpus, nameplate_gpus) = (safe(&fit), count(&at_nameplate));
        let redundant = tree.levels().iter().any(|level| level.usable_share < 1.0);
        Some(Capacity {
            holds: fit.holds && passed.is_none(),
            safe_gpus,
            gpus_addable: safe_gpus.saturating_sub(gpus),
            nameplate_gpus,
            safe_oversubscription: (nameplate_gpus > 0)
                .then(|| safe_gpus as f64 / nameplate_gpus as f64 - 1.0),
            limiting_level,
            limiting_window_s: limit.window_s,
            throughput_change: safe_gpus as f64 / gpus as f64 * (1.0 - control_cost) - 1.0,
            safe_gpus_all_feeds: redundant.then(|| variant(true, 1.0)).flatten(),
            safe_gpus_range: [
                variant(false, 1.0 + SENSOR_ERROR)?,
                variant(false, 1.0 - SENSOR_ERROR)?,
            ],
        })
    }

    fn density(&self, shown: &Draws, growth: f64) -> Density {
        let applies = |gauge: &Gauge| match gauge.purpose {
            Purpose::Limit => growth == 0.0 || self.study.tree.levels()[gauge.level].is_machine(),
            Purpose::Growth(own) => own == growth,
            Purpose::Comparison => false,
        };
        let pressed = || self.gauges.iter().zip(&shown.tallies).filter(|(gauge, _)| applies(gauge));
        let cost =
            pressed().map(|(gauge, tally)| gauge.enforcement_cost(*tally)).fold(0.0, f64::max);
        Density {
            growth,
            gpus: (self.study.layout.levels[0].gpus as f64 * (1.0 + growth)).round() as u64,
            violation_share: pressed()
                .map(|(_, tally)| tally.above_share.min(1.0))
                .fold(0.0, f64::max),
            enforcement_cost: cost,
            throughput_change: (1.0 + growth) * (1.0 - cost) * (1.0 - self.study.control_cost)
                - 1.0,
        }
    }
}

/// The draw whose `room` is undercut with no more than the risk.
fn at_risk<T>(mut draws: Vec<T>, basis: Basis<'_>, room: impl Fn(&T) -> f64) -> Option<T> {
    draws.sort_by(|a, b| room(b).total_cmp(&room(a)));
    draws.into_iter().nth(basis.ranks?.high)
}

fn margin_of(mix: &[Portion], study: &Study<'_>, window: usize) -> Option<Margin> {
    let (mut drifts_w, mut swings_squared, mut ceiling_w) = (0.0, 0.0, 0.0);
    for portion in mix {
        let seen = &study.cycles[portion.job].windows[window];
        let Allowance { drift_w, swing_w, .. } = seen.allowance.ok()?;
        drifts_w += portion.copies * drift_w;
        swings_squared += portion.squares * swing_w * swing_w;
        ceiling_w += portion.copies * seen.predicted_w()?;
    }
    Some(Margin { allowance_w: drifts_w + f64::sqrt(swings_squared), ceiling_w })
}
