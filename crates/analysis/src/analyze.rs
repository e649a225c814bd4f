//! From a trace to its [`Analysis`].

use jiff::Timestamp;
use thiserror::Error;
use wattgate_control::{Budget, Config, Provenance, Scope};
use wattgate_logs::{Clock, DeviceTrace, Series, Trace};

use crate::cost::{self, Usage};
use crate::distribution::Distribution;
use crate::pass::Pass;
use crate::phases::Subject;
use crate::result::Shape;
use crate::rolling::Watch;
use crate::segment::Segments;
use crate::slots::{Slot, Slots};
use crate::total::Total;
use crate::windows::{self, BILLING_WINDOW_S, Reach, WINDOWS};
use crate::{
    Analysis, BudgetStats, DeviceStats, EventReport, Headroom, Moves, RunSummary, SuggestedBudget,
    Tariff, WindowStats, caveats, headroom, phases, stragglers,
};

const MOST_OVERVIEW_SLOTS: usize = 1 << 17;
/// A few readings that lie years apart need not fill them all.
const MOST_SLOTS_A_READING: usize = 64;
/// Beyond this, devices that are read a few milliseconds apart would cost the windows more time
/// than all the rest of the analysis.
const MOST_UNTHINNED_READINGS: usize = 1_000_000;
const PIECES_A_WINDOW: f64 = 20.0;
const J_PER_MWH: f64 = 3.6e9;

#[derive(Debug, Clone, Default)]
pub struct Options {
    /// On the total.
    pub budgets: Vec<Budget>,
    /// Each on the meters of one scope, be that the total's or another.
    pub scoped_budgets: Vec<(Scope, Budget)>,
    /// How the budgets at the same places in those two lists moved. A list may be shorter.
    pub budget_moves: Vec<Moves>,
    pub scoped_moves: Vec<Moves>,
    pub events: Vec<EventReport>,
    /// The allowed violation share; 1% when not given.
    pub max_violations: Option<f64>,
    /// Of each device, in place of what its model or its limit suggests.
    pub nameplate_w: Option<f64>,
    /// Tokens made over the whole trace, in place of its own count.
    pub tokens: Option<u64>,
    pub tariff: Tariff,
    /// For a trace made from a run record.
    pub run: Option<RunSummary>,
}

impl Options {
    /// Keeps what happened between two times, and makes the first of them time zero.
    pub fn crop(&mut self, from_s: f64, to_s: f64) {
        let scoped = self.scoped_budgets.iter_mut().map(|(_, budget)| budget);
        let budgets = self.budgets.iter_mut().zip(&mut self.budget_moves);
        for (budget, moves) in budgets.chain(scoped.zip(&mut self.scoped_moves)) {
            moves.crop(budget, from_s, to_s);
        }
        if let Some(run) = &mut self.run {
            let earlier = run.changes.iter().filter(|change| change.t_s < from_s);
            run.shadow = earlier.rev().find_map(|change| change.shadow()).unwrap_or(run.shadow);
            run.changes.retain(|change| (from_s..=to_s).contains(&change.t_s));
            run.changes.iter_mut().for_each(|change| change.t_s -= from_s);
        }
    }

    pub(crate) fn moves_of(&self, place: usize) -> Moves {
        self.budget_moves.get(place).cloned().unwrap_or_default()
    }
}

#[derive(Debug, Error)]
pub enum AnalysisError {
    #[error("at most {} budgets can be checked at once", Config::MOST_BUDGETS)]
    TooManyBudgets,
    #[error(
        "the log's times name no zone, so they cannot be matched with a rate series; add --timezone, such as --timezone Europe/Berlin or UTC"
    )]
    NoTimeZone,
    #[error(
        "the log has no dates, so it cannot be matched with a rate series; say when it began, such as --start 2023-06-01T14:00Z, or give a flat rate"
    )]
    NoDate,
    #[error(
        "{rates} covers {covers}, but the log begins at {origin:.0}; give rates for that time, or move the log with --start"
    )]
    RatesElsewhen { rates: String, covers: String, origin: Timestamp },
    #[error(transparent)]
    Samples(#[from] std::io::Error),
}

/// A device, and what must be known of it before the pass.
struct Lane<'a> {
    device: &'a DeviceTrace,
    interval_s: Option<f64>,
    in_total: bool,
}

/// All but the finding, the advice and the other meters.
pub(crate) fn analyze_total(
    trace: &Trace,
    options: &Options,
    progress: &dyn Fn(f64),
) -> Result<Analysis, AnalysisError> {
    if options.budgets.len() > Config::MOST_BUDGETS {
        return Err(AnalysisError::TooManyBudgets);
    }
    let lanes = lanes(trace);
    let counted = || lanes.iter().filter(|lane| lane.in_total);
    let extent = trace.extent_s().filter(|_| counted().any(|lane| lane.interval_s.is_some()));
    let resolution_s = counted().filter_map(Lane::resolution_s).reduce(f64::max);
    let finest_s = counted().filter_map(|lane| lane.interval_s).fold(f64::MAX, f64::min);

    let mut pass = prepare(trace, options, extent, finest_s)?;
    let stats = |lane: &Lane<'_>| {
        let nameplate_w = options.nameplate_w.filter(|_| lane.in_total);
        DeviceStats::of(lane.device, lane.interval_s, lane.in_total, nameplate_w)
    };
    let mut devices = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| devices = lanes.iter().map(stats).collect());
        if let Some((start_s, end_s)) = extent {
            let segments = counted().map(|lane| Segments::of(&lane.device.power, lane.interval_s));
            pass.run(Total::new(segments), &|t_s| progress((t_s - start_s) / (end_s - start_s)));
        }
    });

    let mut analysis = summarize(trace, options, &pass, devices, extent, resolution_s);
    explain(&mut analysis, trace, options, pass);
    trace.check()?;
    Ok(analysis)
}

fn lanes(trace: &Trace) -> Vec<Lane<'_>> {
    let mut lanes: Vec<_> = (trace.devices.iter())
        .map(|device| {
            let span_s = device.power.first().map(|first| first.span_s).filter(|s| *s > 0.0);
            let interval_s = device.power.median_interval_s().or(span_s);
            Lane { device, interval_s, in_total: device.info.counts_toward_total }
        })
        .collect();
    // A device seen only once would leave no time for which the total is known.
    if lanes.iter().any(|lane| lane.in_total && lane.interval_s.is_some()) {
        lanes.iter_mut().for_each(|lane| lane.in_total &= lane.interval_s.is_some());
    }
    lanes
}

impl Lane<'_> {
    fn resolution_s(&self) -> Option<f64> {
        let interval_s = self.interval_s?.max(self.device.info.refresh_s.unwrap_or(0.0));
        Some(interval_s.max(crate::sensor_average_s(&self.device.info)))
    }
}

fn prepare(
    trace: &Trace,
    options: &Options,
    extent: Option<(f64, f64)>,
    finest_s: f64,
) -> Result<Pass, AnalysisError> {
    let (start_s, end_s) = extent.unwrap_or_default();
    let readings: usize = trace.counted().map(|device| device.power.len()).sum();
    let most_slots = (MOST_SLOTS_A_READING * readings).clamp(1, MOST_OVERVIEW_SLOTS);
    let overview = Slots::even(start_s, end_s, finest_s, most_slots);
    let budget_w = options.budgets.first().map(|budget| budget.watts);
    let table = (WINDOWS.iter()).map(|(window_s, _)| {
        Watch::new(*window_s, budget_w, None).with_moves(&options.moves_of(0))
    });
    let budgets = options.budgets.iter().enumerate().map(|(place, budget)| {
        let watch = Watch::new(budget.window_s, Some(budget.watts), Some(overview.clone()));
        watch.with_moves(&options.moves_of(place))
    });
    let rate_slots = |rate: &Option<_>| {
        cost::slots_for(rate.as_ref().filter(|_| extent.is_some()), &trace.clock, (start_s, end_s))
    };
    let watches: Vec<Watch> = table.chain(budgets).collect();
    let shortest_s = watches.iter().map(|watch| watch.window_s).fold(f64::MAX, f64::min);
    let piece_s = (shortest_s / PIECES_A_WINDOW).min(finest_s / 2.0);
    Ok(Pass {
        watches,
        piece_s: if readings > MOST_UNTHINNED_READINGS { piece_s } else { 0.0 },
        overview,
        phases: phases::slots_for(&trace.phases, start_s, end_s),
        prices: rate_slots(&options.tariff.price)?,
        carbon: rate_slots(&options.tariff.carbon)?,
        levels: Distribution::default(),
        partial_peak_w: 0.0,
    })
}

/// The figures that come straight from the pass.
fn summarize(
    trace: &Trace,
    options: &Options,
    pass: &Pass,
    devices: Vec<DeviceStats>,
    extent: Option<(f64, f64)>,
    resolution_s: Option<f64>,
) -> Analysis {
    let counted = || devices.iter().filter(|device| device.in_total);
    let sum = |of: fn(&DeviceStats) -> f64| counted().map(of).reduce(|a, b| a + b);
    let total = Slot::merged(&pass.overview.slots);
    let (mean_w, peak_w) = match extent {
        None => (sum(|device| device.mean_w), sum(|device| device.max_w)),
        // A reading that shares its time with others, or stands alone in a gap, is in no segment.
        Some(_) if counted().count() == 1 => (total.mean_w(), sum(|device| device.max_w)),
        Some(_) => (total.mean_w(), total.mean_w().map(|_| total.max_w)),
    };
    let duration_s = extent.map(|(start_s, end_s)| end_s - start_s);
    let energy_j = counted().filter_map(|device| device.energy_j).reduce(|a, b| a + b);
    let counts = trace.tokens.first().zip(trace.tokens.last());
    let tokens = options.tokens.or(counts.map(|(first, last)| (last.value - first.value) as u64));
    let made = tokens.map(|tokens| tokens as f64);
    let per = |amount: Option<f64>, unit: Option<f64>| Some(amount? / unit.filter(|u| *u > 0.0)?);
    let budget_w = options.budgets.first().map(|budget| budget.watts);
    let windows = (pass.watches.iter().zip(WINDOWS)).filter_map(|(watch, (_, matters_to))| {
        let reach = Reach { duration_s: duration_s?, resolution_s: resolution_s? };
        Some(WindowStats::of(watch, matters_to, reach, mean_w, budget_w))
    });
    Analysis {
        finding: String::new(),
        advice: Vec::new(),
        provenance: counted().map(|one| one.provenance).max().unwrap_or(Provenance::Measured),
        scope: trace.scope(),
        started_at: match trace.clock {
            Clock::Wall { origin, zone_assumed: false, .. } => Some(origin),
            _ => None,
        },
        duration_s,
        covered_s: total.covered_s,
        resolution_s,
        energy_j,
        mean_w,
        peak_w,
        peak_to_average: windows::peak_to_average(peak_w, mean_w).filter(|_| extent.is_some()),
        percentiles: pass.levels.percentiles(total.min_w),
        tokens,
        tokens_per_s: per(made, duration_s),
        energy_per_token_j: per(energy_j, made),
        tokens_per_mwh: per(made, energy_j).map(|per_j| per_j * J_PER_MWH),
        headroom: None,
        suggested_budget: None,
        budgets: Vec::new(),
        events: options.events.clone(),
        windows: windows.collect(),
        phases: Vec::new(),
        stragglers: stragglers::find(&devices),
        cost: None,
        devices,
        other_meters: Vec::new(),
        run: options.run.clone(),
        sources: trace.sources.clone(),
        warnings: trace.warnings.clone(),
        shape: Shape::default(),
    }
}

/// The figures that build on those of [`summarize`].
fn explain(analysis: &mut Analysis, trace: &Trace, options: &Options, pass: Pass) {
    let nameplate_w = headroom::nameplate_w(&analysis.devices);
    // An hourly meter resolves none of the table's windows, but still has a peak to plan by.
    let own_window_s = analysis.resolution_s.filter(|interval_s| *interval_s > BILLING_WINDOW_S);
    let planning = headroom::planning_peak(&analysis.windows).or(own_window_s.zip(analysis.peak_w));
    let (window_s, peak_w) = planning.unzip();
    analysis.headroom = (nameplate_w.zip(peak_w.or(analysis.peak_w)))
        .map(|(nameplate_w, peak_w)| Headroom::new(nameplate_w, window_s, peak_w));

    let stretches = if trace.phases.is_empty() {
        let served = options.run.as_ref().is_some_and(|run| run.served);
        let subject = Subject::of(analysis.scope, analysis.resolution_s, served);
        let nameplate_w = nameplate_w.filter(|_| !caveats::doubts_nameplate(analysis));
        phases::inferred(&pass.overview, nameplate_w, subject)
    } else {
        phases::marked(&trace.phases, &pass.phases)
    };
    analysis.phases = phases::summarize(&stretches, trace.phases.is_empty());

    let busy = stretches.iter().filter(|stretch| !phases::is_idle(&stretch.name));
    let busy = busy.fold(Slot::EMPTY, |all, stretch| all.with(stretch.power));
    let busy_mean_w = busy.mean_w().into_iter().chain(analysis.mean_w).fold(0.0, f64::max);
    analysis.suggested_budget = planning.and_then(|(window_s, peak_w)| {
        SuggestedBudget::new(window_s, peak_w, busy_mean_w, &pass.levels)
    });

    let busy_s = windows::busy_seconds(&pass.overview, &stretches);
    let reach = Reach {
        duration_s: analysis.duration_s.unwrap_or(0.0),
        resolution_s: analysis.resolution_s.unwrap_or(f64::INFINITY),
    };
    let allowed = options.max_violations.unwrap_or(Config::new(Vec::new()).max_violations);
    let watched = options.budgets.iter().zip(&pass.watches[WINDOWS.len()..]).enumerate();
    analysis.budgets = watched
        .map(|(place, (budget, watch))| {
            BudgetStats::of(*budget, &options.moves_of(place), watch, reach, allowed, &busy_s)
        })
        .collect();

    let mut warnings = caveats::list(analysis, trace, options, pass.partial_peak_w);
    if let Some((energy_j, duration_s)) = analysis.energy_j.zip(analysis.duration_s) {
        let billing = analysis.windows.iter().find(|window| window.window_s == BILLING_WINDOW_S);
        let usage = Usage {
            energy_j,
            duration_s,
            integral_j: analysis.counted().map(|device| device.integral_j).sum(),
            billing_peak_w: billing.and_then(|window| window.peak_w),
            mean_w: analysis.mean_w,
            tokens: analysis.tokens.map(|tokens| tokens as f64),
            price_slots: &pass.prices,
            carbon_slots: &pass.carbon,
        };
        analysis.cost = options.tariff.apply(&usage, &mut warnings);
    }
    analysis.warnings.append(&mut warnings);

    let counted_live = options.tokens.is_none() && trace.tokens.len() > 2;
    let tokens = counted_live.then(|| rises(&trace.tokens, &pass.overview.edges_s));
    analysis.shape = Shape { overview: pass.overview, tokens, stretches, levels: pass.levels };
}

/// How much a running count rose between each edge and the next.
fn rises(counts: &Series, edges_s: &[f64]) -> Vec<f64> {
    let mut samples = counts.iter().peekable();
    let mut count = counts.first().map_or(0.0, |first| first.value);
    let mut rise_until = |edge_s: &f64| {
        let before = count;
        while let Some(sample) = samples.next_if(|sample| sample.t_s <= *edge_s) {
            count = sample.value;
        }
        count - before
    };
    edges_s.iter().skip(1).map(&mut rise_until).collect()
}
