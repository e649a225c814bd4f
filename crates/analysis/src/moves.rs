//! A budget that moved during a run.

use std::sync::Arc;

use wattgate_control::{Budget, MovingLimit};

/// Of the moves that are given out and drawn. All of them are judged.
const MOST_LISTED: usize = 2000;

/// When a budget was set to other watts, and to what, in order of time. Infinite watts mean that it
/// was not in force, as before or after a change of its window.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Moves(Arc<[(f64, f64)]>);

impl From<Vec<(f64, f64)>> for Moves {
    fn from(moves: Vec<(f64, f64)>) -> Self {
        Self(moves.into())
    }
}

impl Moves {
    /// Makes `from_s` time zero and drops what follows `to_s`. Moves that no longer matter by then
    /// become the budget's own watts.
    pub(crate) fn crop(&mut self, budget: &mut Budget, from_s: f64, to_s: f64) {
        let settled_s = from_s - budget.window_s - MovingLimit::DRAIN_S;
        let mut past = self.0.partition_point(|(t_s, _)| *t_s < settled_s);
        match self.0[..past].last() {
            Some((_, watts)) if watts.is_finite() => budget.watts = *watts,
            Some(_) => past -= 1,
            None => {}
        }
        let kept = self.0[past..].iter().take_while(|(t_s, _)| *t_s <= to_s);
        self.0 = kept.map(|(t_s, watts)| (t_s - from_s, *watts)).collect();
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    /// All of a few moves. Of many, the lowest, the highest and the last of each run of them.
    pub(crate) fn thinned(&self) -> Vec<(f64, f64)> {
        if self.0.len() <= MOST_LISTED {
            return self.0.to_vec();
        }
        let telling = self.0.chunks(self.0.len().div_ceil(MOST_LISTED / 3)).flat_map(|run| {
            let by_watts = |a: &usize, b: &usize| run[*a].1.total_cmp(&run[*b].1);
            let (lowest, highest) =
                ((0..run.len()).min_by(by_watts), (0..run.len()).max_by(by_watts));
            let mut places =
                Vec::from_iter([lowest, highest, Some(run.len() - 1)].into_iter().flatten());
            places.sort_unstable();
            places.dedup();
            places.into_iter().map(|place| run[place])
        });
        telling.collect()
    }
}

/// Goes through the moves as time passes, and judges as the live loop does.
#[derive(Debug)]
pub(crate) struct Course {
    moves: Moves,
    next: usize,
    watts: f64,
    limit: MovingLimit,
}

impl Course {
    /// `None` for a budget that never moved.
    pub(crate) fn of(watts: f64, moves: &Moves) -> Option<Self> {
        let course = Self { moves: moves.clone(), next: 0, watts, limit: MovingLimit::new(watts) };
        (moves.count() > 0).then_some(course)
    }

    /// Makes the moves up to `t_s`, and gives the time of the next.
    pub(crate) fn reach(&mut self, t_s: f64, window_s: f64) -> f64 {
        while let Some(&(_, watts)) = self.moves.0.get(self.next).filter(|(at_s, _)| *at_s <= t_s) {
            if self.watts.is_finite() {
                self.limit.set(watts, window_s);
            } else {
                self.limit = MovingLimit::new(watts);
            }
            (self.watts, self.next) = (watts, self.next + 1);
        }
        self.moves.0.get(self.next).map_or(f64::INFINITY, |(at_s, _)| *at_s)
    }

    /// The budget, if it is all that counts from now until `t_s`.
    pub(crate) fn steady_until(&self, t_s: f64) -> Option<f64> {
        let stays = self.moves.0.get(self.next).is_none_or(|(at_s, _)| *at_s >= t_s);
        (stays && !self.limit.is_draining()).then_some(self.watts)
    }

    pub(crate) fn judge(&mut self, mean_w: f64, elapsed_s: f64) -> f64 {
        self.limit.judge(mean_w, elapsed_s)
    }
}
