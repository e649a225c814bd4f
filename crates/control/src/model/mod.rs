//! Learns, while the workload runs, how its power follows from what was admitted.
//!
//! Power is a decode curve in the number of sequences, plus a plateau while admitted prompts are
//! prefilled. That is linear once the prefill speed and the sensor's lag are fixed, so one small
//! filter runs for each pair of guesses and the one that has lately predicted best is used.

mod activity;
mod candidate;
mod filter;

use activity::{Activity, PHASES, PREFILL_RATES, saturations};
use candidate::Candidate;

use crate::{EnergyHistory, Input, Memory};

const LAGS_S: [f64; 4] = [0.0, 0.06, 0.13, 0.25];
/// Fitting means over a few readings forgives a prefill that lands one reading early or late.
const FITTED_SPAN_S: f64 = 0.25;
/// The decode curve rises at least this much, as a share of its height, per e-fold of sequences.
/// A curve that looks flat or falling must not invite an unbounded batch.
const LEAST_SLOPE: f64 = 0.02;

#[derive(Debug)]
pub(crate) struct PowerModel {
    /// The unit that the candidates work in, so that one set of first guesses serves any machine.
    scale_w: f64,
    activity: Activity,
    candidates: Vec<Candidate>,
    best: usize,
    /// The best candidate's errors, each made before it saw the reading.
    errors: EnergyHistory,
    /// The batch size of the latest fitted span.
    seen_sequences: f64,
    in_flight: f64,
    phase: usize,
    smoothing_s: f64,
    lowest_w: Option<f64>,
    measured_paused_w: Option<f64>,
}

impl PowerModel {
    pub(crate) fn new(scale_w: f64, longest_window_s: f64) -> Self {
        let pairs =
            (0..PREFILL_RATES.len()).flat_map(|rate| (0..LAGS_S.len()).map(move |lag| (rate, lag)));
        let mut model = Self {
            scale_w,
            activity: Activity::default(),
            candidates: pairs.map(|(rate, lag)| Candidate::new(rate, lag)).collect(),
            best: 0,
            errors: EnergyHistory::new(longest_window_s),
            seen_sequences: 0.0,
            in_flight: 0.0,
            phase: 0,
            smoothing_s: 0.0,
            lowest_w: None,
            measured_paused_w: None,
        };
        model.choose();
        model
    }

    pub(crate) fn tick(&mut self, now_s: f64, input: &Input) {
        let load = input.load.unwrap_or_default();
        let paused_w = input.pacing.and_then(|pacing| pacing.paused_w);
        self.phase = usize::from(input.phase).min(PHASES);
        self.activity.tick(now_s, &load, input.paused_s, self.phase);
        self.in_flight = f64::from(load.in_flight);
        self.measured_paused_w =
            paused_w.filter(|watts| watts.is_finite() && *watts >= 0.0).or(self.measured_paused_w);
    }

    /// Fits the newest `elapsed_s` of `history`, which the sensor had averaged over `smoothing_s`.
    pub(crate) fn learn(&mut self, history: &EnergyHistory, elapsed_s: f64, smoothing_s: f64) {
        let span_s = FITTED_SPAN_S.max(elapsed_s);
        let (Some(end_s), Some(mean_w)) = (history.end_s(), history.recent_w(span_s)) else {
            return;
        };
        self.smoothing_s = smoothing_s;
        self.lowest_w = Some(self.lowest_w.map_or(mean_w, |lowest_w| lowest_w.min(mean_w)));
        let centre_s = end_s - 0.5 * (span_s + smoothing_s);
        let half_s = 0.5 * span_s.hypot(smoothing_s);
        let shares = LAGS_S.map(|lag_s| {
            self.activity.shares(centre_s - lag_s - half_s, centre_s - lag_s + half_s)
        });
        // Under a closed loop power stays level while the duty moves, so a fit would conclude that
        // pausing saves nothing. The paused power is therefore given, not fitted.
        let paused_w = self.paused_w();
        for (index, candidate) in self.candidates.iter_mut().enumerate() {
            if let Some(shares) = &shares[candidate.lag] {
                let running_w = mean_w - paused_w * (1.0 - shares.idle - shares.busy);
                let error = candidate.learn(
                    shares,
                    (running_w / self.scale_w).min(1e3),
                    self.activity.backlog_s(candidate.rate),
                    elapsed_s,
                );
                if index == self.best {
                    self.errors.push(end_s - elapsed_s, end_s, error * self.scale_w);
                }
            }
        }
        self.choose();
        self.seen_sequences = shares[self.candidate().lag].map_or(0.0, |shares| shares.sequences);
    }

    pub(crate) fn remember(&self, memory: &mut Memory) {
        memory.terms = self.candidate().terms().to_vec();
        (memory.scale_w, memory.candidate) = (self.scale_w, self.best);
    }

    pub(crate) fn recall(&mut self, memory: &Memory) {
        let terms: Vec<f64> =
            memory.terms.iter().map(|term| term * memory.scale_w / self.scale_w).collect();
        if terms.iter().all(|term| term.abs() < 100.0) {
            for (index, candidate) in self.candidates.iter_mut().enumerate() {
                candidate.start_from(&terms);
                candidate.score += if index == memory.candidate { 0.0 } else { 5e-4 };
            }
            self.choose();
        }
    }

    fn choose(&mut self) {
        let scores = self.candidates.iter().map(|candidate| candidate.score).enumerate();
        self.best = scores.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(index, _)| index);
    }

    fn candidate(&self) -> &Candidate {
        &self.candidates[self.best]
    }

    pub(crate) fn keep_errors_for(&mut self, window_s: f64) {
        self.errors.keep_at_least(window_s);
    }

    pub(crate) fn errors(&self) -> &EnergyHistory {
        &self.errors
    }

    pub(crate) fn seen_sequences(&self) -> f64 {
        self.seen_sequences
    }

    /// The least power seen so far.
    pub(crate) fn lowest_w(&self) -> f64 {
        self.lowest_w.unwrap_or(0.0)
    }

    /// Guessing low only slows the pacing loop down, while guessing high could unsettle it.
    pub(crate) fn paused_w(&self) -> f64 {
        self.measured_paused_w.unwrap_or(self.lowest_w().min(0.4 * self.scale_w))
    }

    /// Power while running `sequences` with no prefill. It never falls as they rise.
    pub(crate) fn decode_w(&self, sequences: f64) -> f64 {
        let candidate = self.candidate();
        if sequences < 1.0 {
            return self.scale_w * candidate.idle(self.phase);
        }
        let anchor = self.in_flight.max(1.0);
        let here = candidate.decode(1.0, &saturations(anchor)).max(0.0);
        let fitted = candidate.decode(1.0, &saturations(sequences));
        let least = here * (1.0 + LEAST_SLOPE * (sequences / anchor).ln());
        self.scale_w
            * if sequences > anchor { fitted.max(least) } else { fitted.min(least).max(0.0) }
    }

    /// What prefill adds to `decode_w` while it lasts.
    pub(crate) fn prefill_w(&self, decode_w: f64) -> f64 {
        self.scale_w * self.candidate().prefill(decode_w / self.scale_w)
    }

    pub(crate) fn prefill_tokens_per_s(&self) -> f64 {
        PREFILL_RATES[self.candidate().rate]
    }

    pub(crate) fn backlog_s(&self) -> f64 {
        self.activity.backlog_s(self.candidate().rate)
    }

    /// The length and mean power of the stretch that has happened but is not yet in the readings.
    pub(crate) fn unseen(&self, read_until_s: f64, now_s: f64) -> (f64, f64) {
        let candidate = self.candidate();
        let from_s = read_until_s - LAGS_S[candidate.lag] - 0.5 * self.smoothing_s;
        self.activity.shares(from_s, now_s).map_or((0.0, 0.0), |shares| {
            let running_w = self.scale_w * candidate.predict(&shares);
            (now_s - from_s, running_w + self.paused_w() * (1.0 - shares.idle - shares.busy))
        })
    }
}
