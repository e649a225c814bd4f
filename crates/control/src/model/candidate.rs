//! One guess at the prefill speed and the sensor's lag, with the fit that follows from it.
//!
//! Power is in units of the lowest budget. The weights were tuned on the simulator's random
//! scenarios 0 to 89.

use super::FITTED_SPAN_S;
use super::activity::{CURVES, Spent};
use super::filter::Filter;

const BIAS_MEMORY_S: f64 = 1.0;
const NOISE_MEMORY_S: f64 = 3.0;
const SCORE_MEMORY_S: f64 = 15.0;
/// How far each kind of coefficient may wander in a second.
const IDLE_WANDER: f64 = 0.06;
const BUSY_WANDER: f64 = 0.013;
const CURVE_WANDER: f64 = 0.003;
const PREFILL_WANDER: f64 = 0.01;

const IDLE: usize = 0;
const BUSY: usize = 1;
const FIRST_CURVE: usize = 2;
const PREFILL: usize = FIRST_CURVE + CURVES;
/// The part of the prefill plateau that replaces decode power and does not add to it.
const PREFILL_HEADROOM: usize = PREFILL + 1;
const TERMS: usize = PREFILL_HEADROOM + 1;

#[derive(Debug, Clone)]
pub(super) struct Candidate {
    pub rate: usize,
    pub lag: usize,
    filter: Filter<TERMS>,
    /// Running mean of squared prediction errors.
    pub score: f64,
    noise_variance: f64,
    /// Running mean of the errors themselves.
    bias: f64,
}

impl Candidate {
    pub(super) fn new(rate: usize, lag: usize) -> Self {
        let (mut guess, mut deviation) = ([0.1; TERMS], [0.35; TERMS]);
        (guess[IDLE], deviation[IDLE]) = (0.2, 1.0);
        (guess[BUSY], deviation[BUSY]) = (0.4, 0.5);
        (guess[PREFILL], deviation[PREFILL]) = (0.3, 0.3);
        (guess[PREFILL_HEADROOM], deviation[PREFILL_HEADROOM]) = (0.7, 0.4);
        // Until there is evidence, a middling speed and a short lag win.
        let score = 5e-5 * (rate.abs_diff(5) + lag.abs_diff(1)) as f64;
        Self {
            rate,
            lag,
            filter: Filter::new(guess, deviation),
            score,
            bias: 0.0,
            noise_variance: 0.007,
        }
    }

    pub(super) fn decode(&self, busy: f64, curves: &[f64; CURVES]) -> f64 {
        let terms = &self.filter.coefficients;
        terms[BUSY] * busy
            + curves.iter().zip(&terms[FIRST_CURVE..]).map(|(a, b)| a * b).sum::<f64>()
    }

    fn features(&self, shares: &Spent) -> [f64; TERMS] {
        let mut features = [0.0; TERMS];
        features[IDLE] = shares.idle;
        features[BUSY] = shares.busy;
        features[FIRST_CURVE..PREFILL].copy_from_slice(&shares.curves);
        features[PREFILL] = shares.prefill[self.rate];
        let decode = self.decode(shares.busy, &shares.curves) / shares.busy.max(1e-3);
        features[PREFILL_HEADROOM] = features[PREFILL] * (1.0 - decode).clamp(-1.0, 1.0);
        features
    }

    /// Returns the error of the prediction made before this reading was seen.
    pub(super) fn learn(
        &mut self,
        shares: &Spent,
        running_power: f64,
        backlog_s: f64,
        elapsed_s: f64,
    ) -> f64 {
        let features = self.features(shares);
        let error = running_power - self.filter.predict(&features);
        self.bias += (elapsed_s / BIAS_MEMORY_S).min(1.0) * (error - self.bias);
        self.drift(shares, error, elapsed_s);

        // Where prefill or work itself starts or stops, a small error in time is a large one in power.
        let mistimed = 0.005 * features[PREFILL] + 0.3 * shares.idle * shares.busy;
        // Successive spans overlap, so each is worth less than a fresh reading.
        let overlap = (FITTED_SPAN_S / elapsed_s).max(1.0);
        self.filter.correct(&features, error, overlap * (self.noise_variance + mistimed));

        // An idle machine is easy to predict, which says nothing of a busy one.
        if shares.busy > 0.0 || running_power > 0.5 {
            let noise = (error - self.bias).powi(2).clamp(1e-5, 9.0 * self.noise_variance);
            self.noise_variance +=
                (elapsed_s / NOISE_MEMORY_S).min(1.0) * (noise - self.noise_variance);
        }
        // A speed so slow that prefill never ends can mimic any steady load, so backlog counts against it.
        let loss = error.powi(2).min(0.01) * (1.0 + 0.1 * backlog_s);
        self.score += (elapsed_s * shares.busy / SCORE_MEMORY_S).min(1.0) * (loss - self.score);
        error
    }

    fn drift(&mut self, shares: &Spent, error: f64, elapsed_s: f64) {
        // With nothing in flight the power is somebody else's doing, and can jump at any time.
        let surprise = (error.powi(2) - 4.0 * self.noise_variance).max(0.0);
        self.filter.drift(
            IDLE,
            IDLE_WANDER.powi(2) * elapsed_s + surprise * shares.idle.min(1.0),
            1.0,
        );
        if shares.busy <= 0.0 {
            return;
        }
        // Errors that keep their sign are a change in the machine, not noise.
        let shift = (self.bias.powi(2) - 0.5 * self.noise_variance).max(0.0);
        self.filter.drift(
            BUSY,
            (BUSY_WANDER.powi(2) + shift) * elapsed_s * shares.busy.max(0.5),
            1.0,
        );
        for term in FIRST_CURVE..TERMS {
            let wander = if term < PREFILL { CURVE_WANDER } else { PREFILL_WANDER };
            self.filter.drift(term, wander.powi(2) * elapsed_s * shares.busy, 0.04);
        }
    }

    pub(super) fn idle(&self) -> f64 {
        self.filter.coefficients[IDLE].max(0.0)
    }

    /// What prefill adds to `decode` while it lasts.
    pub(super) fn prefill(&self, decode: f64) -> f64 {
        let terms = &self.filter.coefficients;
        (terms[PREFILL] + terms[PREFILL_HEADROOM] * (1.0 - decode).clamp(-1.0, 1.0)).max(0.0)
    }

    /// Mean power over a span with these `shares`, leaving out its paused time.
    pub(super) fn predict(&self, shares: &Spent) -> f64 {
        self.filter.predict(&self.features(shares)).max(0.0)
    }
}
