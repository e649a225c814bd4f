//! What a trace's sampling can show, and how much it weakens each frequency.

use std::f64::consts::PI;

use serde::Serialize;
use wattgate_control::units::GAP_INTERVALS;
use wattgate_stats::median;

const QUANTILES: usize = 40;
/// A sensor is taken to repeat its value only on this much evidence.
const FEWEST_REFRESHES: usize = 20;
/// A load that switches between a few exact levels looks just like a sensor that repeats.
const FEWEST_LEVELS: usize = 4;
/// Clocks are not exact: a log at 9.95 Hz counts as one at 10 Hz.
pub(crate) const CLOCK_SLACK: f64 = 0.01;

/// What is known of a sensor apart from its readings.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct SensorHints {
    /// Each reading is the sensor's own mean over this long.
    pub averaged_over_s: f64,
    /// Each reading is the mean since the one before.
    pub span_means: bool,
    /// The time between new values, in place of what the readings suggest.
    pub refresh_s: Option<f64>,
}

/// One device's readings, without those that are known only to repeat an unrefreshed value.
#[derive(Debug, Clone)]
pub struct Readings {
    points: Vec<(f64, f64)>,
    hints: SensorHints,
    /// The refresh period that the readings suggest. The load itself may step like that, so the
    /// repeats stay: a guess can take a pass away, but never hides a failure.
    guessed_refresh_s: Option<f64>,
    interval_s: f64,
    /// The interval that each equal share of the time is sampled at, shortest first.
    intervals_s: Vec<f64>,
}

impl Readings {
    /// Takes `(seconds, watts)` in order of time. `None` without two different times.
    pub fn new(mut points: Vec<(f64, f64)>, mut hints: SensorHints) -> Option<Self> {
        let polled_s = median(sorted_steps(points.iter().map(|point| point.0)))?;
        let refreshes = refreshes(&points);
        let repeats = |refresh_s: &f64| *refresh_s > 1.2 * polled_s;
        let guessed_refresh_s = match hints.refresh_s {
            Some(_) => None,
            None => refresh_s(&points, &refreshes, polled_s).filter(repeats),
        };
        hints.refresh_s = hints.refresh_s.filter(repeats);
        if let Some(refresh_s) = hints.refresh_s {
            points = without_repeats(&points, &refreshes, refresh_s, polled_s);
        }
        let mut steps_s = sorted_steps(points.iter().map(|point| point.0));
        let interval_s = median(steps_s.iter().copied())?;
        steps_s.retain(|step_s| *step_s <= GAP_INTERVALS * interval_s);
        Some(Self {
            points,
            hints,
            guessed_refresh_s,
            interval_s,
            intervals_s: by_share_of_time(&steps_s),
        })
    }

    pub fn points(&self) -> &[(f64, f64)] {
        &self.points
    }

    /// The median time between the readings that were kept.
    pub fn interval_s(&self) -> f64 {
        self.interval_s
    }

    fn refresh_s(&self) -> Option<f64> {
        self.hints.refresh_s.or(self.guessed_refresh_s)
    }

    /// Nine tenths of the time is sampled at least this finely.
    fn resolution_s(&self) -> f64 {
        let hinted_s = self.hints.averaged_over_s.max(self.refresh_s().unwrap_or(0.0));
        self.intervals_s[QUANTILES * 9 / 10 - 1].max(hinted_s)
    }
}

fn sorted_steps(times_s: impl Iterator<Item = f64> + Clone) -> Vec<f64> {
    let steps = times_s.clone().zip(times_s.skip(1)).map(|(before, after)| after - before);
    let mut steps_s: Vec<f64> = steps.filter(|step_s| *step_s > 0.0).collect();
    steps_s.sort_unstable_by(f64::total_cmp);
    steps_s
}

fn by_share_of_time(sorted_steps_s: &[f64]) -> Vec<f64> {
    let share_s = sorted_steps_s.iter().sum::<f64>() / QUANTILES as f64;
    let (mut quantiles, mut passed_s) = (Vec::new(), 0.0);
    for step_s in sorted_steps_s {
        passed_s += step_s;
        quantiles.resize(((passed_s / share_s).round() as usize).min(QUANTILES), *step_s);
    }
    quantiles
}

/// The last reading of each value. Where most readings repeat, a lone value between two held ones
/// is only a mean across the change.
fn refreshes(points: &[(f64, f64)]) -> Vec<usize> {
    let mut changes: Vec<usize> =
        (0..points.len() - 1).filter(|&at| points[at].1 != points[at + 1].1).collect();
    let ends_a_hold = |at: &usize| *at > 0 && points[*at].1 == points[at - 1].1;
    let holds = changes.iter().filter(|at| ends_a_hold(at)).count();
    if 2 * changes.len() <= points.len() && 10 * changes.len() <= 21 * holds {
        changes.retain(ends_a_hold);
    }
    changes
}

/// The period of a sensor whose value changes at regular times, through many levels.
fn refresh_s(points: &[(f64, f64)], refreshes: &[usize], polled_s: f64) -> Option<f64> {
    let mut levels = Vec::new();
    for watts in refreshes.iter().map(|at| points[*at].1) {
        if levels.len() < FEWEST_LEVELS && !levels.contains(&watts) {
            levels.push(watts);
        }
    }
    if refreshes.len() < FEWEST_REFRESHES || levels.len() < FEWEST_LEVELS {
        return None;
    }
    let holds_s = sorted_steps(refreshes.iter().map(|at| points[*at].0));
    let shortest_s = *holds_s.get(holds_s.len() / 10)?;
    let is_always_held = shortest_s > 1.5 * polled_s;
    if !is_always_held && repeats_only_at_turns(points) {
        return None;
    }
    let longest_s = (shortest_s + 1.5 * polled_s).max(1.4 * shortest_s);
    let regular_s = &holds_s[..holds_s.partition_point(|hold_s| *hold_s <= longest_s)];
    // A steady load can give one value twice. That hides a refresh, but cannot shorten a hold.
    let least_share = if is_always_held { 0.5 } else { 0.9 };
    (regular_s.len() as f64 >= least_share * holds_s.len() as f64)
        .then(|| regular_s.iter().sum::<f64>() / regular_s.len() as f64)
}

/// A smooth wave reads the same on both sides of a crest. A slow sensor repeats on slopes too.
fn repeats_only_at_turns(points: &[(f64, f64)]) -> bool {
    let repeats = || points.windows(4).filter(|four| four[1].1 == four[2].1);
    let turns = repeats().filter(|four| (four[1].1 - four[0].1) * (four[3].1 - four[2].1) < 0.0);
    10 * turns.count() >= 9 * repeats().count()
}

fn without_repeats(
    points: &[(f64, f64)],
    refreshes: &[usize],
    refresh_s: f64,
    polled_s: f64,
) -> Vec<(f64, f64)> {
    let mut refreshes = refreshes.iter().copied().peekable();
    let mut kept: Vec<(f64, f64)> = Vec::new();
    for (at, point) in points.iter().enumerate() {
        let is_refresh = refreshes.next_if_eq(&at).is_some();
        let next_s = refreshes.peek().map_or(f64::INFINITY, |next| points[*next].0);
        let since_s = point.0 - kept.last().map_or(points[0].0, |last| last.0);
        let is_due = since_s >= refresh_s - 0.5 * polled_s && next_s - point.0 > 0.5 * refresh_s;
        if is_refresh && (kept.is_empty() || since_s >= 0.4 * refresh_s) || is_due {
            kept.push(*point);
        }
    }
    kept
}

/// The sampling of a total. Corrections follow its finest device and what it can vouch for follows
/// its coarsest, so that neither overstates.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Sampling {
    pub interval_s: f64,
    /// Nothing quicker than this is seen for certain.
    pub resolution_s: f64,
    pub averaged_over_s: f64,
    /// Of a sensor that was read more often than it gave a new value.
    pub refresh_s: Option<f64>,
    /// How long every device seems to hold a value, where those repeats are still in the trace.
    #[serde(skip)]
    held_s: f64,
    /// Some device's `refresh_s` is a guess.
    #[serde(skip)]
    pub(crate) is_refresh_guessed: bool,
    /// From the first reading of any device to the last.
    #[serde(skip)]
    pub(crate) duration_s: f64,
    #[serde(skip)]
    intervals_s: Vec<f64>,
    #[serde(skip)]
    span_means: bool,
}

impl Sampling {
    pub fn of(devices: &[Readings]) -> Option<Self> {
        let finest = devices.iter().min_by(|a, b| a.interval_s.total_cmp(&b.interval_s))?;
        let first_s = devices.iter().filter_map(|device| Some(device.points.first()?.0));
        let last_s = devices.iter().filter_map(|device| Some(device.points.last()?.0));
        let hints = || devices.iter().map(|device| device.hints);
        let guesses_s = || devices.iter().map(|device| device.guessed_refresh_s);
        Some(Self {
            interval_s: finest.interval_s,
            resolution_s: devices.iter().map(Readings::resolution_s).fold(0.0, f64::max),
            averaged_over_s: hints().map(|hints| hints.averaged_over_s).reduce(f64::min)?,
            refresh_s: devices.iter().filter_map(Readings::refresh_s).reduce(f64::max),
            held_s: guesses_s().map(|guess_s| guess_s.unwrap_or(0.0)).reduce(f64::min)?,
            is_refresh_guessed: guesses_s().any(|guess_s| guess_s.is_some()),
            duration_s: last_s.reduce(f64::max)? - first_s.reduce(f64::min)?,
            intervals_s: finest.intervals_s.clone(),
            span_means: hints().all(|hints| hints.span_means && hints.refresh_s.is_none()),
        })
    }

    /// Nothing above this shows at all.
    pub(crate) fn nyquist_hz(&self) -> f64 {
        0.5 / self.interval_s
    }

    /// Everything up to this shows in full.
    pub(crate) fn seen_up_to_hz(&self) -> f64 {
        0.5 / self.resolution_s
    }

    /// What to multiply a steady tone by, to undo the lines drawn between readings and any
    /// averaging. It is zero above the Nyquist frequency.
    pub(crate) fn correction(&self, hz: f64) -> f64 {
        let gains = self.intervals_s.iter().map(|interval_s| self.gain(hz, *interval_s));
        self.below_nyquist(hz) * QUANTILES as f64 / gains.sum::<f64>()
    }

    /// The correction where the sampling is finest. A peak is found there, so this one cannot
    /// make it higher than it was.
    pub(crate) fn least_correction(&self, hz: f64) -> f64 {
        self.below_nyquist(hz) / self.gain(hz, self.intervals_s[QUANTILES / 10])
    }

    /// At the Nyquist frequency a tone meets its own mirror image, so each counts half.
    fn below_nyquist(&self, hz: f64) -> f64 {
        ease((1.0 + CLOCK_SLACK - hz / self.nyquist_hz()) / (2.0 * CLOCK_SLACK))
    }

    fn gain(&self, hz: f64, interval_s: f64) -> f64 {
        let lines = mean_gain(hz * interval_s).powi(if self.span_means { 3 } else { 2 });
        lines * mean_gain(hz * self.averaged_over_s) * hold_gain(hz * self.held_s)
    }
}

/// Holding a value weakens a tone as a mean does. Past half a cycle there are only the steps
/// themselves, which count as they were logged.
fn hold_gain(cycles: f64) -> f64 {
    1.0 - (1.0 - mean_gain(cycles)) * ease((0.55 - cycles) / 0.05)
}

/// What a mean over this many cycles leaves of a tone. Past half a cycle it leaves less still, but
/// undoing that would mostly raise noise; a corrected value is then a lower bound.
pub(crate) fn mean_gain(cycles: f64) -> f64 {
    let angle = PI * cycles.min(0.5);
    if angle < 1e-6 { 1.0 } else { angle.sin() / angle }
}

/// Rises smoothly from 0 to 1 as `share` does.
pub(crate) fn ease(share: f64) -> f64 {
    match share {
        ..=0.0 => 0.0,
        1.0.. => 1.0,
        _ => 0.5 - 0.5 * (PI * share).cos(),
    }
}
