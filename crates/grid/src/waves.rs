//! The peak-to-peak amplitude of the power within a band of frequencies.
//!
//! A spectrum averages a burst away, so the band is filtered out and measured in time. A sharp
//! filter reaches far past a trace's ends, where any guess shows up as false amplitude. So steady
//! tones are fitted first and sorted by their exact frequency, and only the rest is filtered.

use crate::Sampling;
use crate::change::{self, Change};
use crate::fourier::{self, places, remove_trend, turning};
use crate::profile::Stretch;
use crate::sampling::{ease, mean_gain};

const MOST_TONES: usize = 8;
/// A tone that explains less of what is left is not worth fitting.
const LEAST_TONE_SHARE: f64 = 0.05;
/// With fewer cycles a tone cannot be told from a trend.
const FEWEST_CYCLES: f64 = 1.5;
/// A band counts in full up to its edges, and fades out over this share beyond them.
const SKIRT: f64 = 0.05;

#[derive(Debug, Clone, Copy)]
struct Tone {
    /// In the whole stretch.
    cycles: f64,
    cos_w: f64,
    sin_w: f64,
    /// The weighted sum of squares that it accounts for.
    explained: f64,
}

impl Tone {
    /// By least squares, on cells that have no trend and are `windowed` by Hann. That is symmetric,
    /// so the cosine and the mean are independent of the sine and the slope. `spread` is the sum of
    /// the window times the square of the place.
    fn fit(windowed: &[f64], spread: f64, cycles: f64) -> Self {
        let (count, found) = (windowed.len(), fourier::component(windowed, cycles));
        let (all, (cos, sin)) = (0.5 * count as f64, fourier::hann_sums(cycles, count));
        let cos_squares = 0.5 * (all + fourier::hann_sums(2.0 * cycles, count).0);
        let cos_w = found.re / (cos_squares - cos * cos / all);
        let sin_w = found.im / (all - cos_squares - sin * sin / spread);
        Self { cycles, cos_w, sin_w, explained: cos_w * found.re + sin_w * found.im }
    }

    fn strongest(windowed: &[f64], spread: f64, most_cycles: f64) -> Option<Self> {
        let bins = fourier::forward(windowed.to_vec(), 2 * windowed.len());
        let searched = (2.0 * FEWEST_CYCLES) as usize..(2.0 * most_cycles) as usize;
        let bin = searched.max_by(|a, b| bins[*a].norm_sqr().total_cmp(&bins[*b].norm_sqr()))?;
        let mut cycles = 0.5 * bin as f64;
        for step in [0.3, 0.05] {
            let explained = |offset: f64| Self::fit(windowed, spread, cycles + offset).explained;
            cycles += step * fourier::vertex([-step, 0.0, step].map(explained));
        }
        Some(Self::fit(windowed, spread, cycles))
    }

    fn add_to(&self, cells: &mut [f64], gain: f64) {
        let turns = turning(self.cycles, cells.len());
        for (value, turn) in cells.iter_mut().zip(turns) {
            *value += gain * (self.cos_w * turn.re + self.sin_w * turn.im);
        }
    }
}

/// One stretch, split into steady tones and the rest.
pub(crate) struct Waves<'a> {
    sampling: &'a Sampling,
    start_s: f64,
    length_s: f64,
    tones: Vec<Tone>,
    rest: Vec<f64>,
}

impl<'a> Waves<'a> {
    pub fn of(stretch: Stretch<'_>, sampling: &'a Sampling) -> Self {
        let (start_s, length_s) = (stretch.start_s(), stretch.length_s());
        let readings = length_s / sampling.interval_s;
        let mut rest = stretch.cells(start_s, length_s, fourier::cell_count(readings));
        let window = fourier::hann(rest.len());
        let squares =
            |cells: &[f64]| cells.iter().zip(&window).map(|(v, w)| v * v * w).sum::<f64>();
        remove_trend(&mut rest, |at| window[at]);
        let (mut tones, negligible) = (Vec::new(), 1e-6 * squares(&rest));
        let spread = window.iter().zip(places(rest.len())).map(|(w, at)| w * at * at).sum();
        while tones.len() < MOST_TONES {
            let windowed: Vec<f64> = rest.iter().zip(&window).map(|(v, w)| v * w).collect();
            let least = (LEAST_TONE_SHARE * squares(&rest)).max(negligible);
            // Up to the sampling rate, to take out each tone's mirror image too.
            let tone = Tone::strongest(&windowed, spread, readings);
            let Some(tone) = tone.filter(|tone| tone.explained > least) else { break };
            tone.add_to(&mut rest, -1.0);
            remove_trend(&mut rest, |at| window[at]);
            tones.push(tone);
        }
        Self { sampling, start_s, length_s, tones, rest }
    }

    /// The largest swing of the filtered power within one cycle of the band's low end, or of its
    /// strongest tone if that is more: a square wave's fundamental is larger than the wave.
    /// `None` if the stretch is too short for any of the band.
    pub fn amplitude(&self, low_hz: f64, high_hz: f64) -> Option<Change> {
        let low_hz = low_hz.max(FEWEST_CYCLES / self.length_s);
        if low_hz >= high_hz.min(self.sampling.nyquist_hz()) {
            return None;
        }
        let count = self.rest.len();
        let step_s = self.length_s / count as f64;
        let share = |hz: f64| {
            let inside = (hz / low_hz - 1.0).min(1.0 - hz / high_hz);
            let share = ease(1.0 + inside / SKIRT);
            if share > 0.0 { share / mean_gain(hz * step_s) } else { 0.0 }
        };
        let gain = |hz: f64| match share(hz) {
            share if share > 0.0 => share * self.sampling.least_correction(hz),
            _ => 0.0,
        };
        let mut bins = fourier::forward(self.mirrored(1.0 / (low_hz * step_s)), 2 * count);
        for (bin, value) in bins.iter_mut().enumerate() {
            *value *= gain(0.5 * bin as f64 / self.length_s);
        }
        let mut inside = fourier::inverse(bins);
        inside.truncate(count);
        let (mut steady_w, mut doubt) = (0.0, 1.0);
        for tone in &self.tones {
            let hz = tone.cycles / self.length_s;
            if gain(hz) > 0.0 {
                tone.add_to(&mut inside, gain(hz));
            }
            let seen_w = 2.0 * tone.cos_w.hypot(tone.sin_w);
            let tone_w = seen_w * share(hz) * self.sampling.correction(hz);
            if tone_w > steady_w {
                (steady_w, doubt) = (tone_w, tone_w / (seen_w * gain(hz)));
            }
        }
        let middles = places(count).map(|place| self.start_s + (place + 0.5) * self.length_s);
        let [rise, fall] =
            change::largest(&middles.collect::<Vec<_>>(), &inside, &[], 1.0 / low_hz);
        let swing = rise.max(fall);
        // Uneven readings make a steady tone seem to waver, by as much as they weaken it.
        let watts = if swing.watts > steady_w * doubt.max(1.0) { swing.watts } else { steady_w };
        Some(Change { watts, ..swing })
    }

    /// The rest, then the rest backwards. A parabola, which has no content in any band, is taken
    /// off so that the two meet without a corner.
    fn mirrored(&self, cells_a_cycle: f64) -> Vec<f64> {
        let count = self.rest.len();
        let ends = (cells_a_cycle as usize).clamp(4, count / 2);
        let window = fourier::hann(ends);
        let [first, last] = [&self.rest[..ends], &self.rest[count - ends..]]
            .map(|end| fourier::trend(end, |at| window[at]).1 * count as f64 / ends as f64);
        // Each slope is that of the middle of its end.
        let bend = (last - first) / (1.0 - ends as f64 / count as f64);
        let parabola = |place: f64| 0.5 * place * (first + last + bend * place);
        let mut cells: Vec<f64> =
            self.rest.iter().zip(places(count)).map(|(value, at)| value - parabola(at)).collect();
        cells.extend_from_within(..);
        cells[count..].reverse();
        cells
    }
}
