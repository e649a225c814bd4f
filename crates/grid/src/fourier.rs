//! Transforms of real signals, and the window and trend removal that go with them.

use std::cell::RefCell;
use std::f64::consts::{PI, TAU};

use realfft::RealFftPlanner;
use realfft::num_complex::Complex64;

/// Cells to a reading. The lines between readings have content above the Nyquist frequency, and
/// with this many, under 1% of it folds back.
const CELLS_A_READING: f64 = 3.0;

thread_local! {
    static PLANNER: RefCell<RealFftPlanner<f64>> = RefCell::new(RealFftPlanner::new());
}

/// A count of cells for this many readings that transforms quickly.
pub(crate) fn cell_count(readings: f64) -> usize {
    let least = ((CELLS_A_READING * readings).ceil() as usize).max(16);
    let power = least.next_power_of_two();
    [power / 8 * 5, power / 4 * 3].into_iter().find(|count| *count >= least).unwrap_or(power)
}

/// The transform of `signal` with zeros added up to `length`.
pub(crate) fn forward(mut signal: Vec<f64>, length: usize) -> Vec<Complex64> {
    signal.resize(length, 0.0);
    let plan = PLANNER.with_borrow_mut(|planner| planner.plan_fft_forward(length));
    let mut bins = plan.make_output_vec();
    // It fails only on lengths that differ from the plan's.
    let _ = plan.process(&mut signal, &mut bins);
    bins
}

/// Undoes [`forward`] for an even length.
pub(crate) fn inverse(mut bins: Vec<Complex64>) -> Vec<f64> {
    let length = 2 * (bins.len() - 1);
    let plan = PLANNER.with_borrow_mut(|planner| planner.plan_fft_inverse(length));
    let mut signal = plan.make_output_vec();
    // It reports rounding in the end bins' imaginary parts, and transforms all the same.
    let _ = plan.process(&mut bins, &mut signal);
    signal.iter_mut().for_each(|value| *value /= length as f64);
    signal
}

/// The Hann window at the middles of `count` cells. It adds up to half of `count`.
pub(crate) fn hann(count: usize) -> Vec<f64> {
    turning(1.0, count).map(|turn| 0.5 + 0.5 * turn.re).collect()
}

/// The middle of each cell, from -0.5 to 0.5 of the whole length.
pub(crate) fn places(count: usize) -> impl Iterator<Item = f64> + Clone {
    let step = 1.0 / count as f64;
    (0..count).map(move |cell| (cell as f64 + 0.5) * step - 0.5)
}

/// The cosine and sine at each of [`places`], of a tone with `cycles` in the whole length.
pub(crate) fn turning(cycles: f64, count: usize) -> impl Iterator<Item = Complex64> {
    let step = Complex64::cis(TAU * cycles / count as f64);
    let first = Complex64::cis(TAU * cycles * (0.5 / count as f64 - 0.5));
    std::iter::successors(Some(first), move |turn| Some(turn * step)).take(count)
}

/// The sum of `cells` times [`turning`]. Each lane turns once a block, so the loop is vectorised.
pub(crate) fn component(cells: &[f64], cycles: f64) -> Complex64 {
    const LANES: usize = 32;
    let step = Complex64::cis(TAU * cycles * LANES as f64 / cells.len() as f64);
    let (mut turn, mut re, mut im) = (Complex64::ONE, [0.0; LANES], [0.0; LANES]);
    for block in cells.chunks(LANES) {
        for ((re, im), value) in re.iter_mut().zip(&mut im).zip(block) {
            (*re, *im) = (*re + turn.re * value, *im + turn.im * value);
        }
        turn *= step;
    }
    let lanes = re.into_iter().zip(im).zip(turning(cycles, cells.len()));
    lanes.map(|((re, im), turn)| Complex64::new(re, im) * turn).sum()
}

/// The sums of [`hann`] times the cosine of [`turning`], and times its sine and the place, in closed
/// form. `cycles` must be above 1 and under `count - 1`.
pub(crate) fn hann_sums(cycles: f64, count: usize) -> (f64, f64) {
    let plain = |cycles: f64| {
        let (sin, cos) = (PI * cycles).sin_cos();
        let (cell_sin, cell_cos) = (PI * cycles / count as f64).sin_cos();
        (sin / cell_sin, 0.5 * (sin * cell_cos / cell_sin / count as f64 - cos) / cell_sin)
    };
    let [below, own, above] = [cycles - 1.0, cycles, cycles + 1.0].map(plain);
    (0.5 * own.0 + 0.25 * (below.0 + above.0), 0.5 * own.1 + 0.25 * (below.1 + above.1))
}

/// The mean and the rise over the whole length of the best straight line. Weights are symmetric.
pub(crate) fn trend(cells: &[f64], weight: impl Fn(usize) -> f64) -> (f64, f64) {
    let (mut all, mut sum, mut spread, mut moment) = (0.0, 0.0, 0.0, 0.0);
    for (at, (value, place)) in cells.iter().zip(places(cells.len())).enumerate() {
        let weight = weight(at);
        (all, sum) = (all + weight, sum + weight * value);
        (spread, moment) = (spread + weight * place * place, moment + weight * place * value);
    }
    (sum / all, moment / spread)
}

pub(crate) fn remove_trend(cells: &mut [f64], weight: impl Fn(usize) -> f64) {
    let ((mean, rise), places) = (trend(cells, weight), places(cells.len()));
    cells.iter_mut().zip(places).for_each(|(value, place)| *value -= mean + rise * place);
}

/// Where, from -1 to 1, the bell through three evenly spaced values is highest.
pub(crate) fn vertex(values: [f64; 3]) -> f64 {
    let [before, middle, after] = values.map(|value| value.max(f64::MIN_POSITIVE).ln());
    let bend = before - 2.0 * middle + after;
    if bend < 0.0 { (0.5 * (before - after) / bend).clamp(-1.0, 1.0) } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_sums_equal_the_plain_ones() {
        for (cycles, count) in [(1.2, 16), (11.4, 16), (3.0, 80), (700.3, 2560)] {
            let window = hann(count);
            let terms = || turning(cycles, count).zip(&window).map(|(turn, weight)| turn * weight);
            let plain: Complex64 = terms().sum();
            let moment: f64 = terms().zip(places(count)).map(|(term, at)| term.im * at).sum();
            let (cos, sin) = hann_sums(cycles, count);
            assert!((cos - plain.re).abs() + (sin - moment).abs() < 1e-9, "{cycles} in {count}");
            let ramp: Vec<f64> = places(count).zip(&window).map(|(at, w)| (1.0 + at) * w).collect();
            assert!((component(&ramp, cycles) - Complex64::new(cos, sin)).norm() < 1e-9);
        }
    }
}
