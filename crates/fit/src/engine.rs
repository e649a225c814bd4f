//! Fits the engine's parameters, and finds how tightly the evidence holds each.
//!
//! Whatever the evidence leaves open stays near the shape of a typical server.

use wattgate_stats::{mean, quantile};

use crate::evidence::{Evidence, FitError, Pairs, blocks, length_s, ticks};
use crate::least_squares::{Solution, solve};
use crate::model::Model;

/// Logarithms of: a step's time; a sequence's and a prompt token's time over that; a step's power
/// above idle; a sequence's and prefill's over that; and paused power above idle.
type Shape = [f64; 7];

/// Ratios of the built-in scenarios, which were fitted to H100 batch sweeps.
const KNEE_SEQUENCES: f64 = 83.0;
const PROMPT_TOKENS_A_STEP: f64 = 200.0;
const HEAVY_POWER_RATIO: f64 = 1.8;
const PAUSED_SHARE: f64 = 0.07;
/// How far from typical each part of a [`Shape`] may be, as a standard deviation.
const LEEWAY: Shape = [3.0, 1.2, 1.2, 2.0, 0.5, 0.5, 0.7];
/// The smooth model is itself off by about this share, however much evidence there is.
const LEAST_ERROR: f64 = 0.05;
const FIRST_NOISE: Noise = Noise { size: 0.03, weight: 1.0 };
const LEAST_NOISE: f64 = 0.01;
const USUAL_SLOTS: u32 = 256;
const USUAL_IDLE_SHARE: f64 = 0.2;

pub(crate) struct Fitted {
    pub model: Model,
    pub found_slots: bool,
    pub found_limit: bool,
    /// The relative standard errors of the model's seven fitted numbers, in their order. Those of
    /// powers are of the part above idle.
    pub errors: Shape,
    /// What the model leaves unexplained, as a share of the power above idle.
    pub wander: f64,
    pub busy_w: f64,
}

/// The size of the relative residuals, and what each is worth given that neighbours are alike.
#[derive(Debug, Clone, Copy)]
struct Noise {
    size: f64,
    weight: f64,
}

impl Noise {
    fn of(residuals: &[f64]) -> Self {
        let size = 1.5 * quantile(residuals.iter().map(|one| one.abs()), 0.5).unwrap_or(0.0);
        let square: f64 = residuals.iter().map(|one| one * one).sum();
        let alike =
            residuals.windows(2).map(|two| two[0] * two[1]).sum::<f64>() / square.max(1e-12);
        let alike = alike.clamp(0.0, 0.9);
        // A few points can be fitted too well to show their noise.
        let least = if residuals.len() < 12 { FIRST_NOISE.size } else { LEAST_NOISE };
        Self { size: size.max(least), weight: ((1.0 - alike) / (1.0 + alike)).sqrt() }
    }

    /// Far out, it grows only as a square root, so that one stall does not bend the fit.
    fn weigh(self, residual: f64) -> f64 {
        let sizes = residual / self.size;
        self.weight * sizes * (2.0 / (1.0 + (1.0 + 0.25 * sizes * sizes).sqrt())).sqrt()
    }
}

fn relative(pairs: &Pairs) -> Vec<f64> {
    let least = 0.05 * mean(pairs.iter().map(|pair| pair.0)).unwrap_or(0.0) + 1e-9;
    pairs.iter().map(|(seen, made)| (made - seen) / (0.5 * (made + seen)).max(least)).collect()
}

struct Problem<'a> {
    evidence: &'a Evidence,
    idle_w: f64,
    limit_w: f64,
    typical: Shape,
    leeway: Shape,
}

impl Problem<'_> {
    fn model(&self, shape: &Shape, slots: u32) -> Model {
        let [step_s, sequence, prefill, above_w, sequence_power, prefill_power, paused_w] =
            shape.map(f64::exp);
        let (idle_w, limit_w) = (self.idle_w, self.limit_w);
        Model {
            idle_w,
            limit_w,
            slots,
            step_s,
            sequence_s: step_s * sequence,
            prefill_token_s: step_s * prefill,
            step_w: idle_w + above_w,
            sequence_w: idle_w + above_w * sequence_power,
            prefill_w: idle_w + above_w * prefill_power,
            paused_w: idle_w + paused_w,
        }
    }

    fn misses(&self, model: &Model) -> [Vec<f64>; 2] {
        let (watts, rates) =
            self.evidence.pair_up(&self.evidence.fitting, |one| model.predict(one));
        [relative(&watts), relative(&rates)]
    }

    fn solve(&self, start: Shape, slots: u32, noises: [Noise; 2]) -> Solution<7> {
        solve(start, |shape| {
            let misses = self.misses(&self.model(shape, slots));
            let weighed = misses
                .iter()
                .zip(noises)
                .flat_map(|(all, noise)| all.iter().map(move |one| noise.weigh(*one)));
            weighed
                .chain((0..shape.len()).map(|i| (shape[i] - self.typical[i]) / self.leeway[i]))
                .collect()
        })
    }

    /// A limit on the running sequences, if one explains the evidence clearly better than none.
    fn find_slots(&self, most: u32, unlimited: &Solution<7>) -> Option<(u32, Solution<7>)> {
        let ladder = (0..16).flat_map(|power| [2 << power, 3 << power]).chain([1]);
        let tried =
            ladder.filter(|slots| f64::from(*slots) < 0.9 * f64::from(most) && *slots * 64 >= most);
        let mut best = (tried
            .map(|slots| (slots, self.solve(unlimited.at, slots, [FIRST_NOISE; 2]))))
        .min_by(|a, b| a.1.cost.total_cmp(&b.1.cost))
        .filter(|(_, solution)| solution.cost < 0.75 * unlimited.cost - 8.0)?;
        for share in [0.8, 0.9, 1.1, 1.25].map(|share| share * f64::from(best.0)) {
            let slots = (share.round() as u32).max(1);
            let solution = self.solve(best.1.at, slots, [FIRST_NOISE; 2]);
            if solution.cost < best.1.cost - 4.0 {
                best = (slots, solution);
            }
        }
        Some(best)
    }
}

pub(crate) fn fit(evidence: &Evidence) -> Result<Fitted, FitError> {
    let stretches = &evidence.fitting;
    let watts = || blocks(stretches).filter_map(|block| block.mean_w);
    let has_power = blocks(&evidence.held_out).any(|block| block.mean_w.is_some());
    let Some(busy_w) = mean(watts()).filter(|busy_w| *busy_w > 1.0 && has_power) else {
        return Err(FitError::Nothing(
            "the sensor gave no power, or under a watt, while requests were in flight; `wattgate doctor` shows which sensors work".into(),
        ));
    };
    let tokens = |stretches| blocks(stretches).map(|block| block.tokens).sum::<f64>();
    if tokens(stretches) <= 0.0 || tokens(&evidence.held_out) <= 0.0 {
        return Err(FitError::Nothing(
            "requests were in flight, but no tokens were counted in the first three quarters of that time or in the last; check that the server answers them".into(),
        ));
    }
    let idle_w = evidence
        .idle_w
        .filter(|idle_w| *idle_w < busy_w)
        .unwrap_or(USUAL_IDLE_SHARE * busy_w)
        .max(1.0);
    let highest_w = watts().fold(busy_w, f64::max);
    let limit_w = evidence.limit_w.filter(|limit_w| *limit_w > (0.9 * highest_w).max(idle_w + 1.0));
    let most = ticks(stretches).map(|tick| tick.in_flight).max().unwrap_or(1);
    let usual =
        mean(ticks(stretches).map(|tick| f64::from(tick.in_flight))).unwrap_or(1.0).max(1.0);
    let usual = evidence.slots.map_or(usual, |slots| usual.min(slots.max(1).into()));
    let step_s = usual * length_s(stretches) / tokens(stretches) / (1.0 + usual / KNEE_SEQUENCES);
    let above_w = (busy_w - idle_w).max(0.5);
    let typical = [
        step_s,
        1.0 / KNEE_SEQUENCES,
        1.0 / PROMPT_TOKENS_A_STEP,
        0.7 * above_w,
        HEAVY_POWER_RATIO,
        HEAVY_POWER_RATIO,
        evidence.paused_w.map_or(PAUSED_SHARE * above_w, |paused_w| (paused_w - idle_w).max(0.1)),
    ];
    let mut leeway = LEEWAY;
    leeway[6] = evidence.paused_w.map_or(LEEWAY[6], |_| LEAST_ERROR);
    let problem = Problem {
        evidence,
        idle_w,
        limit_w: limit_w.unwrap_or(2.0 * highest_w + 1.0),
        typical: typical.map(f64::ln),
        leeway,
    };

    let slots = evidence.slots.unwrap_or(most.max(USUAL_SLOTS)).max(1);
    let first = problem.solve(problem.typical, slots, [FIRST_NOISE; 2]);
    let found = evidence.slots.is_none().then(|| problem.find_slots(most, &first)).flatten();
    let found_slots = found.is_some() || evidence.slots.is_some();
    let (slots, first) = found.unwrap_or((slots, first));
    let noises = problem.misses(&problem.model(&first.at, slots)).map(|misses| Noise::of(&misses));
    let Solution { at, covariance, .. } = problem.solve(first.at, slots, noises);

    // Each of the model's numbers is one part of the shape, or the product of two.
    let parts: [&[usize]; 7] = [&[0], &[0, 1], &[0, 2], &[3], &[3, 4], &[3, 5], &[6]];
    let errors = parts.map(|parts| {
        let pairs = parts.iter().flat_map(|i| parts.iter().map(|j| covariance[*i][*j]));
        pairs.sum::<f64>().sqrt().hypot(LEAST_ERROR)
    });
    Ok(Fitted {
        model: problem.model(&at, slots),
        found_slots,
        found_limit: limit_w.is_some(),
        errors,
        wander: noises[0].size * busy_w / above_w,
        busy_w,
    })
}
