//! Describes how requests arrived, and how long they were.

use wattgate_stats::{mean, quantile};

use crate::step::{EMPTY_S, Step, mean_w, span_s};

/// A record holds only the sum of the output lengths. Published chat traces spread about this much.
const USUAL_SPREAD: f64 = 0.7;
const STEADY_SHARE: f64 = 0.85;
const MIX_STEP_S: f64 = 5.0;
/// Prompts make a new mix when their mean moves by this factor, over at least this many.
const MIX_FACTOR: f64 = 2.0;
const FEWEST_IN_A_MIX: f64 = 20.0;
const MOST_MIXES: usize = 24;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Arrivals {
    Clients(u32),
    Random {
        requests_per_s: f64,
        burstiness: f64,
    },
    /// `update_s` is `None` if no update was seen from its start to its end.
    Rollouts {
        requests: u32,
        update_s: Option<f64>,
        update_w: Option<f64>,
    },
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Lengths {
    pub mean: f64,
    pub spread: f64,
    pub most: f64,
}

impl Lengths {
    fn usual(mean: f64) -> Self {
        Self { mean: mean.max(1.0), spread: USUAL_SPREAD, most: 10.0 * mean.max(1.0) }
    }

    /// The median at which a log-normal, cut off at the most, has this mean.
    pub fn median(&self) -> f64 {
        let mean_at = |median: f64| {
            let deviations = (-100..=100).map(|step| 0.05 * f64::from(step));
            let density = |z: f64| 0.05 * (-0.5 * z * z).exp() / std::f64::consts::TAU.sqrt();
            deviations
                .map(|z| density(z) * (median * (self.spread * z).exp()).min(self.most))
                .sum::<f64>()
        };
        (0..30).fold(self.mean, |median, _| (median * self.mean / mean_at(median)).min(self.most))
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Mix {
    pub lasts_s: f64,
    pub prompt: Lengths,
    pub output: Lengths,
}

#[derive(Debug, Clone)]
pub(crate) struct Traffic {
    pub arrivals: Arrivals,
    pub mixes: Vec<Mix>,
    /// False for a sweep's own load.
    pub is_the_users: bool,
    pub finished: f64,
}

fn sum(steps: &[Step], of: impl Fn(&Step) -> f64) -> f64 {
    steps.iter().map(of).sum()
}

fn admitted(step: &Step) -> f64 {
    step.tick.admitted.into()
}

impl Traffic {
    pub fn of_sweep(clients: u32, prompt: f64, output: f64) -> Self {
        let mix =
            Mix { lasts_s: 60.0, prompt: Lengths::usual(prompt), output: Lengths::usual(output) };
        Self {
            arrivals: Arrivals::Clients(clients.max(1)),
            mixes: vec![mix],
            is_the_users: false,
            finished: 0.0,
        }
    }

    /// Powers are for one device.
    pub fn of_steps(steps: &[Step], idle_w: f64, busy_w: f64) -> Self {
        let first = steps.iter().position(|step| step.outstanding > 0.0).unwrap_or(0);
        let last = steps.iter().rposition(|step| step.outstanding > 0.0).map_or(first, |at| at + 1);
        let steps = &steps[first..last];
        let arrivals = rollouts(steps, idle_w, busy_w)
            .or_else(|| clients(steps))
            .unwrap_or_else(|| random(steps));
        let output = mean_output(steps).unwrap_or(1.0);
        let mix = |part: &[Step]| Mix {
            lasts_s: span_s(part).max(1.0),
            prompt: prompts(part),
            output: Lengths::usual(
                mean_output(part)
                    .filter(|_| sum(part, Step::finished) >= FEWEST_IN_A_MIX)
                    .unwrap_or(output),
            ),
        };
        let parts = match arrivals {
            Arrivals::Rollouts { .. } => vec![steps],
            _ => alike_parts(steps),
        };
        Self {
            arrivals,
            mixes: parts.into_iter().map(mix).collect(),
            is_the_users: true,
            finished: sum(steps, Step::finished),
        }
    }
}

/// Waves that each arrive at once, when the last has been answered.
fn rollouts(steps: &[Step], idle_w: f64, busy_w: f64) -> Option<Arrivals> {
    let runs: Vec<&[Step]> =
        steps.chunk_by(|a, b| (a.outstanding > 0.0) == (b.outstanding > 0.0)).collect();
    let (waves, rests): (Vec<&[Step]>, Vec<&[Step]>) =
        runs.into_iter().partition(|run| run[0].outstanding > 0.0);
    let at_once = |wave: &&[Step]| {
        let until_s = wave[0].end_s + EMPTY_S.max(0.1 * span_s(wave));
        sum(&wave[..wave.partition_point(|step| step.end_s <= until_s)], |step| step.arrived)
    };
    let size = |wave: &&[Step]| wave.iter().map(|step| step.outstanding).fold(0.0, f64::max);
    let (requests, all) = (quantile(waves.iter().map(size), 0.5)?, sum(steps, |step| step.arrived));
    let drains =
        steps.iter().any(|step| step.outstanding < 0.5 * requests && step.finished() > 0.0);
    if requests < 4.0 || !drains || waves.iter().map(at_once).sum::<f64>() < 0.9 * all {
        return None;
    }
    let paused_s = |rest: &[Step]| sum(rest, |step| step.tick.paused_s);
    let awake_w = |rest: &&[Step]| {
        let paused = paused_s(rest) / span_s(rest);
        Some((mean_w(rest)? - paused * idle_w) / (1.0 - paused)).filter(|_| paused < 0.9)
    };
    let update_w =
        quantile(rests.iter().filter(|rest| span_s(rest) >= EMPTY_S).filter_map(awake_w), 0.5)
            .filter(|watts| *watts > idle_w + 0.3 * (busy_w - idle_w));
    let working_s = |rest: &&[Step]| span_s(rest) - update_w.map_or(0.0, |_| paused_s(rest));
    let update_s = quantile(rests.iter().map(working_s), 0.5);
    Some(Arrivals::Rollouts { requests: requests as u32, update_s, update_w })
}

/// A fixed number of requests are outstanding: each answer brings the next.
fn clients(steps: &[Step]) -> Option<Arrivals> {
    let [low, high] =
        [0.2, 0.8].map(|share| quantile(steps.iter().map(|step| step.outstanding), share));
    (low? >= STEADY_SHARE * high? && high? >= 1.0).then_some(Arrivals::Clients(high? as u32))
}

fn random(steps: &[Step]) -> Arrivals {
    let requests_per_s = (sum(steps, |step| step.arrived) / span_s(steps).max(1.0)).max(1e-4);
    // Over many gaps, a count's variance over its mean is the square of their burstiness.
    let size =
        ((20.0 / requests_per_s).max(2.0) / span_s(steps).max(1.0) * steps.len() as f64) as usize;
    let counts: Vec<f64> = (steps.chunks_exact(size.min(steps.len() / 8).max(1)))
        .map(|part| sum(part, |step| step.arrived))
        .collect();
    let usual = mean(counts.iter().copied()).unwrap_or(0.0).max(1e-9);
    let variance = mean(counts.iter().map(|count| (count - usual).powi(2))).unwrap_or(usual);
    Arrivals::Random { requests_per_s, burstiness: (variance / usual).sqrt().clamp(0.1, 20.0) }
}

/// A sequence that is still running is taken to be most of the way to the mean length.
fn mean_output(steps: &[Step]) -> Option<f64> {
    let unfinished =
        f64::from(steps.last()?.tick.in_flight) - f64::from(steps.first()?.in_flight_before);
    let finished = sum(steps, Step::finished);
    Some(
        sum(steps, |step| step.tokens) / (finished + 0.7 * unfinished).max(0.5 * finished).max(1.0),
    )
}

/// A step gives the sum of its prompts, whose variance is that of one times their number.
fn prompts(steps: &[Step]) -> Lengths {
    let admitting = || steps.iter().filter(|step| step.tick.admitted > 0);
    let usual =
        (sum(steps, |step| step.tick.prompt_tokens) / sum(steps, admitted).max(1.0)).max(1.0);
    let surplus = |step: &Step| step.tick.prompt_tokens - admitted(step) * usual;
    let variance =
        mean(admitting().map(|step| surplus(step).powi(2) / admitted(step))).unwrap_or(0.0);
    let most =
        admitting().map(|step| usual + surplus(step) / admitted(step).sqrt()).fold(usual, f64::max);
    Lengths {
        mean: usual,
        spread: (variance / usual.powi(2)).ln_1p().sqrt().min(3.0),
        most: 1.5 * most,
    }
}

/// Cuts the time where the mean prompt changes clearly.
fn alike_parts(steps: &[Step]) -> Vec<&[Step]> {
    let size = (MIX_STEP_S / span_s(steps).max(1e-9) * steps.len() as f64).ceil().max(1.0) as usize;
    let (mut parts, mut first, mut fresh) = (Vec::new(), 0, 0);
    let (mut count, mut tokens) = (0.0, 0.0);
    for end in (size..=steps.len()).step_by(size) {
        let new = &steps[fresh..end];
        let (new_count, new_tokens) =
            (sum(new, admitted), sum(new, |step| step.tick.prompt_tokens));
        if new_count < FEWEST_IN_A_MIX {
            continue;
        }
        if count > 0.0 && (new_tokens / new_count / (tokens / count)).ln().abs() > MIX_FACTOR.ln() {
            parts.push(&steps[first..fresh]);
            (first, count, tokens) = (fresh, 0.0, 0.0);
        }
        (fresh, count, tokens) = (end, count + new_count, tokens + new_tokens);
    }
    parts.push(&steps[first..]);
    // So many changes are noise, which one wide mix describes as well.
    if parts.len() > MOST_MIXES { vec![steps] } else { parts }
}
