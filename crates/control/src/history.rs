//! The recent past of a power signal, for means over any stretch of it.

use std::collections::VecDeque;

/// Cumulative energy at the ends of an unbroken row of spans.
#[derive(Debug, Clone)]
pub struct EnergyHistory {
    points: VecDeque<(f64, f64)>,
    kept_s: f64,
}

impl EnergyHistory {
    pub fn new(kept_s: f64) -> Self {
        Self { points: VecDeque::new(), kept_s }
    }

    pub(crate) fn keep_at_least(&mut self, kept_s: f64) {
        self.kept_s = self.kept_s.max(kept_s);
    }

    /// A span that does not follow on from the last one starts the history again.
    pub fn push(&mut self, start_s: f64, end_s: f64, mean_w: f64) {
        let (start_s, energy_j) = match self.points.back() {
            Some(&(last_s, energy_j)) if start_s <= last_s + 1e-6 => (last_s, energy_j),
            _ => {
                self.points.clear();
                self.points.push_back((start_s, 0.0));
                (start_s, 0.0)
            }
        };
        if end_s > start_s {
            self.points.push_back((end_s, energy_j + mean_w * (end_s - start_s)));
        }
        while self.points.get(1).is_some_and(|(at_s, _)| *at_s < end_s - self.kept_s) {
            self.points.pop_front();
        }
    }

    pub fn start_s(&self) -> Option<f64> {
        self.points.front().map(|(at_s, _)| *at_s)
    }

    pub fn end_s(&self) -> Option<f64> {
        self.points.back().map(|(at_s, _)| *at_s)
    }

    /// Energy from the start of the unbroken row until `at_s`, which is clamped to what is kept.
    pub fn energy_until_j(&self, at_s: f64) -> f64 {
        let next = self.first_after(at_s);
        match (next.checked_sub(1).map(|index| self.points[index]), self.points.get(next)) {
            (Some((from_s, from_j)), Some((to_s, to_j))) => {
                from_j + (to_j - from_j) * (at_s - from_s) / (to_s - from_s)
            }
            (Some((_, energy_j)), None) | (None, Some(&(_, energy_j))) => energy_j,
            (None, None) => 0.0,
        }
    }

    /// The place of the first point after `at_s`. Points come about evenly, so the search begins
    /// where that would put it, and a long window costs no more than a short one.
    fn first_after(&self, at_s: f64) -> usize {
        let (Some(start_s), Some(end_s)) = (self.start_s(), self.end_s()) else { return 0 };
        let count = self.points.len();
        if at_s >= end_s {
            return count;
        }
        let is_after = |place: usize| self.points[place].0 > at_s;
        let points_per_s = (count - 1) as f64 / (end_s - start_s);
        let closer = |place: usize| {
            let guess = place as f64 + (at_s - self.points[place].0) * points_per_s;
            (guess as usize).min(count - 1)
        };
        let guess = closer(closer(0));
        let (mut low, mut high, mut reach) = (guess, (guess + 1).min(count - 1), 1);
        while low > 0 && is_after(low) {
            (low, high, reach) = (low.saturating_sub(reach), low, 2 * reach);
        }
        while high < count - 1 && !is_after(high) {
            (low, high, reach) = (high, (high + reach).min(count - 1), 2 * reach);
        }
        if is_after(low) {
            return 0;
        }
        while high - low > 1 {
            let middle = low.midpoint(high);
            (low, high) = if is_after(middle) { (low, middle) } else { (middle, high) };
        }
        high
    }

    /// The mean over the part of `from_s..to_s` that is known.
    pub fn mean_w(&self, from_s: f64, to_s: f64) -> Option<f64> {
        let (from_s, to_s) = (from_s.max(self.start_s()?), to_s.min(self.end_s()?));
        (to_s > from_s)
            .then(|| (self.energy_until_j(to_s) - self.energy_until_j(from_s)) / (to_s - from_s))
    }

    /// The mean over the last `window_s`, or over as much of it as is known.
    pub fn recent_w(&self, window_s: f64) -> Option<f64> {
        self.mean_w(self.end_s()? - window_s, f64::INFINITY)
    }

    /// The mean over the last `window_s`, if all of it is known.
    pub fn whole_window_w(&self, window_s: f64) -> Option<f64> {
        self.recent_w(window_s).filter(|_| {
            self.end_s()
                .zip(self.start_s())
                .is_some_and(|(end_s, start_s)| end_s - start_s >= window_s - 1e-9)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn means_are_weighted_by_time_and_a_gap_restarts_the_window() {
        let mut history = EnergyHistory::new(10.0);
        history.push(0.0, 1.0, 100.0);
        history.push(1.0, 4.0, 300.0);
        assert_eq!(history.whole_window_w(4.0), Some(250.0));
        assert_eq!(history.mean_w(0.5, 1.5), Some(200.0));
        history.push(6.0, 7.0, 50.0);
        assert_eq!(history.whole_window_w(4.0), None);
        assert_eq!(history.recent_w(4.0), Some(50.0));
    }

    #[test]
    fn a_time_is_found_among_very_uneven_points() {
        let (mut history, mut end_s) = (EnergyHistory::new(1e9), 0.0);
        for span in 0..200 {
            let start_s = end_s;
            end_s += if (40..50).contains(&span) { 30.0 } else { 0.25 };
            history.push(start_s, end_s, 100.0);
        }
        for at_s in (-8..3000).map(|eighth| f64::from(eighth) / 8.0) {
            let expected = history.points.partition_point(|(point_s, _)| *point_s <= at_s);
            assert_eq!(history.first_after(at_s), expected, "{at_s}");
        }
    }
}
