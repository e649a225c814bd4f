//! What is kept about one window's trailing mean: its peak, and its time above a budget.

use crate::moves::{Course, Moves};
use crate::segment::{SAME_TIME_S, Segment, higher, lower};
use crate::slots::Slots;

/// A mean within this share of a budget, or of the peak so far, is equal to it but for rounding.
const ROUNDING: f64 = 1e-7;

#[derive(Debug)]
pub(crate) struct Watch {
    pub window_s: f64,
    /// Infinite when there is no budget.
    budget_w: f64,
    course: Option<Course>,
    /// The highest mean over the budget then in force, kept only where it moves.
    worst_ratio: f64,
    peak_w: f64,
    pub peak_at_s: f64,
    /// The time for which there was a whole window.
    pub watched_s: f64,
    /// The part of that in which the budget was not in force.
    lapsed_s: f64,
    pub above_s: f64,
    pub excess_j: f64,
    pub episodes: u64,
    pub longest_episode_s: f64,
    episode_s: (f64, f64),
    /// Where wanted, each slot's `covered_s` is its time above the budget.
    pub when_above: Option<Slots>,
}

impl Watch {
    pub fn new(window_s: f64, budget_w: Option<f64>, when_above: Option<Slots>) -> Self {
        Self {
            window_s,
            budget_w: budget_w.unwrap_or(f64::INFINITY),
            course: None,
            worst_ratio: 0.0,
            peak_w: f64::MIN,
            peak_at_s: 0.0,
            watched_s: 0.0,
            lapsed_s: 0.0,
            above_s: 0.0,
            excess_j: 0.0,
            episodes: 0,
            longest_episode_s: 0.0,
            episode_s: (f64::MIN, f64::MIN),
            when_above,
        }
    }

    pub fn with_moves(self, moves: &Moves) -> Self {
        Self { course: Course::of(self.budget_w, moves), ..self }
    }

    /// The time for which there was both a whole window and a budget.
    pub fn judged_s(&self) -> f64 {
        (self.watched_s - self.lapsed_s).max(0.0)
    }

    /// The highest mean, as a share of the budget.
    pub fn worst_ratio(&self) -> Option<f64> {
        let peak_w = self.peak_w()?;
        Some(if self.course.is_some() { self.worst_ratio } else { peak_w / self.budget_w })
    }

    /// `None` when no stretch without a gap was as long as the window.
    pub fn peak_w(&self) -> Option<f64> {
        Some(self.peak_w).filter(|watts| *watts > f64::MIN)
    }

    /// Accounts for a stretch from bounds on its means alone, if they are enough.
    #[inline]
    pub(super) fn settle_by_bounds(
        &mut self,
        from_s: f64,
        to_s: f64,
        low_w: f64,
        high_w: f64,
        integral_j: f64,
    ) -> bool {
        if let Some(course) = &self.course {
            let steady_w = course.steady_until(to_s).filter(|watts| watts.is_finite());
            match steady_w.filter(|watts| high_w <= self.worst_ratio * watts) {
                Some(watts) => self.budget_w = watts,
                None => return false,
            }
        }
        let level_w = self.budget_w * (1.0 + ROUNDING);
        if self.is_new_peak(high_w) || (low_w <= level_w && high_w > level_w) {
            return false;
        }
        self.watched_s += to_s - from_s;
        if low_w > level_w {
            self.take_above(from_s, to_s, integral_j);
        }
        true
    }

    /// The mean is `a + b x + c x²`, where `x` is the time since `from_s`.
    #[inline]
    pub(super) fn take_piece(&mut self, mut from_s: f64, to_s: f64, [mut a, mut b, c]: [f64; 3]) {
        while let Some(course) = &mut self.course
            && let move_s = course.reach(from_s, self.window_s)
            && move_s < to_s
        {
            self.take_between_moves(from_s, move_s, [a, b, c]);
            let x = move_s - from_s;
            (from_s, a, b) = (move_s, a + x * (b + x * c), b + 2.0 * c * x);
        }
        self.take_between_moves(from_s, to_s, [a, b, c]);
    }

    #[inline]
    fn take_between_moves(&mut self, from_s: f64, to_s: f64, [a, b, c]: [f64; 3]) {
        let length_s = to_s - from_s;
        let mean = |x: f64| a + x * (b + x * c);
        let turns = b * (b + 2.0 * c * length_s) < 0.0;
        let turn_s = if turns { -0.5 * b / c } else { 0.0 };
        let (turn_w, end_w) = (mean(turn_s), mean(length_s));
        let high_w = higher(higher(a, end_w), turn_w);
        self.watched_s += length_s;
        if self.is_new_peak(high_w) {
            self.peak_w = high_w;
            self.peak_at_s = from_s + if high_w == end_w { length_s } else { turn_s };
        }
        if let Some(course) = &mut self.course {
            self.budget_w = course.judge(end_w, length_s);
            self.lapsed_s += if self.budget_w.is_finite() { 0.0 } else { length_s };
            self.worst_ratio = higher(self.worst_ratio, high_w / self.budget_w);
        }
        let level_w = self.budget_w * (1.0 + ROUNDING);
        if high_w <= level_w {
            return;
        }
        let integral = |x: f64| x * (a + x * (0.5 * b + x * c * (1.0 / 3.0)));
        if lower(lower(a, end_w), turn_w) > level_w {
            return self.take_above(from_s, to_s, integral(length_s));
        }
        // This form of the roots stays precise when the piece is nearly straight.
        let q = -0.5 * (b + (b * b - 4.0 * c * (a - level_w)).max(0.0).sqrt().copysign(b));
        let [one, other] = [q / c, (a - level_w) / q].map(|root| root.max(0.0).min(length_s));
        let cuts = [0.0, one.min(other), one.max(other), length_s];
        for (&from, &to) in cuts.iter().zip(&cuts[1..]) {
            if mean(0.5 * (from + to)) > level_w {
                self.take_above(from_s + from, from_s + to, integral(to) - integral(from));
            }
        }
    }

    #[inline]
    fn is_new_peak(&self, watts: f64) -> bool {
        watts - self.peak_w > 1e-3 * ROUNDING * self.peak_w.abs()
    }

    #[inline]
    fn take_above(&mut self, from_s: f64, to_s: f64, integral_j: f64) {
        if to_s <= from_s {
            return;
        }
        self.above_s += to_s - from_s;
        self.excess_j += integral_j - self.budget_w * (to_s - from_s);
        if from_s > self.episode_s.1 + SAME_TIME_S {
            self.episodes += 1;
            self.episode_s.0 = from_s;
        }
        self.episode_s.1 = to_s;
        self.longest_episode_s = higher(self.longest_episode_s, to_s - self.episode_s.0);
        if let Some(slots) = &mut self.when_above {
            slots.add(Segment::flat(from_s, to_s, 0.0));
        }
    }
}
