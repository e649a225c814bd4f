//! Decides when to write what: the controller's total, its split, and the job's phase. No I/O.

use wattgate_control::CapRange;

use super::allocate::{Slot, allocate};
use crate::{Board, Lever, Setting, Standing};

/// Each write takes the driver's lock, so a new total waits this long after the last.
const LOWER_EVERY_S: f64 = 0.1;
const RAISE_EVERY_S: f64 = 0.25;
/// A total that jitters by less than this share costs no writes.
const WORTH_RAISING: f64 = 0.005;
/// Watts move between devices only if some cap changes by this share.
const WORTH_MOVING: f64 = 0.03;
/// The lowest cap that is steered to, as a share of the highest, where the driver tells none.
const LEAST_SHARE: f64 = 0.25;

/// The caps that one device is steered between.
#[derive(Debug, Clone, Copy)]
struct Reach {
    least_w: f64,
    /// What was there before.
    most_w: f64,
    /// The highest that may be written, which an administrator can set below `most_w`.
    most_written_w: f64,
}

impl Reach {
    fn of(board: &Board) -> Option<Self> {
        let range = board.cap_range_w.as_ref()?;
        let rated_w = Some(*range.end()).filter(|end| end < Board::ANY_CAP_W.end());
        let most_w = board.enforced_cap_w.or(board.cap_w).or(rated_w)?;
        let is_told = range.start() > Board::ANY_CAP_W.start();
        let least_w = if is_told { *range.start() } else { LEAST_SHARE * most_w };
        Some(Self { least_w: least_w.ceil().min(most_w), most_w, most_written_w: *range.end() })
    }
}

#[derive(Debug, Clone)]
pub(super) struct Planner {
    base: Setting,
    /// `None` for a device whose cap cannot be steered.
    reaches: Vec<Option<Reach>>,
    /// `None` leaves a device at what was there before.
    shares_w: Vec<Option<f64>>,
    /// The caps that are someone else's now.
    pinned_w: Vec<Option<f64>>,
    split_at_s: f64,
}

impl Planner {
    pub fn new(boards: &[Board], base: Setting) -> Self {
        Self {
            base,
            reaches: boards.iter().map(Reach::of).collect(),
            shares_w: vec![None; boards.len()],
            pinned_w: vec![None; boards.len()],
            split_at_s: f64::NEG_INFINITY,
        }
    }

    pub fn first_unsteerable(&self) -> Option<usize> {
        self.reaches.iter().position(Option::is_none)
    }

    /// Caps a little under those in force, to learn whether writes are allowed and take effect.
    pub fn probe(&self) -> Vec<Setting> {
        let probe = |reach: &Option<Reach>| {
            let reach = reach.filter(|reach| reach.least_w < reach.most_w)?;
            Some(Setting::cap((reach.most_w - 2.0).min(reach.most_written_w).max(reach.least_w)))
        };
        self.reaches.iter().map(|reach| probe(reach).unwrap_or_default()).collect()
    }

    pub fn note(&mut self, standings: &[Standing]) {
        for ((pinned_w, reach), standing) in
            self.pinned_w.iter_mut().zip(&self.reaches).zip(standings)
        {
            if standing.changed_by_others.contains(&Lever::Cap) {
                *pinned_w = standing.cap_w.or(reach.map(|reach| reach.most_written_w));
            }
        }
    }

    fn free(&self) -> impl Iterator<Item = (usize, Reach)> {
        let reaches = self.reaches.iter().enumerate();
        reaches.filter_map(|(device, reach)| {
            Some((device, reach.filter(|_| self.pinned_w[device].is_none())?))
        })
    }

    fn pinned_total_w(&self) -> f64 {
        self.pinned_w.iter().flatten().sum()
    }

    /// A cap that is someone else's counts as it stands. `None` if no cap is left to move.
    pub fn range(&self) -> Option<CapRange> {
        let pinned_w = self.pinned_total_w();
        let sum =
            |end: fn(Reach) -> f64| pinned_w + self.free().map(|(_, it)| end(it)).sum::<f64>();
        let range = CapRange { least_w: sum(|it| it.least_w), most_w: sum(|it| it.most_w) };
        (range.least_w < range.most_w).then_some(range)
    }

    /// Splits `total_w` anew if it has changed or the load has shifted, and it is time.
    pub fn split(&mut self, now_s: f64, total_w: Option<f64>, peaks_w: &[Option<f64>]) {
        let total_w = total_w.filter(|watts| !watts.is_nan()).unwrap_or(f64::INFINITY);
        let free_total_w = total_w - self.pinned_total_w();
        let slot = |(device, reach): (usize, Reach)| Slot {
            least_w: reach.least_w,
            most_w: reach.most_w,
            cap_w: self.shares_w[device].unwrap_or(reach.most_w),
            peak_w: peaks_w.get(device).copied().flatten(),
        };
        let slots: Vec<Slot> = self.free().map(slot).collect();
        let caps_w = allocate(free_total_w, &slots);
        let in_force_w: f64 = slots.iter().map(|slot| slot.cap_w).sum();
        let is_unbound = caps_w.iter().zip(&slots).all(|(cap_w, slot)| *cap_w >= slot.most_w);
        let (wait_s, worth) = if in_force_w > free_total_w {
            (LOWER_EVERY_S, 0.0)
        } else if is_unbound || free_total_w > in_force_w * (1.0 + WORTH_RAISING) {
            (RAISE_EVERY_S, 0.0)
        } else {
            (RAISE_EVERY_S, WORTH_MOVING)
        };
        let differs =
            |(cap_w, slot): (&f64, &Slot)| (cap_w - slot.cap_w).abs() > worth * slot.cap_w;
        if now_s - self.split_at_s < wait_s || !caps_w.iter().zip(&slots).any(differs) {
            return;
        }
        for ((device, reach), cap_w) in self.free().collect::<Vec<_>>().into_iter().zip(caps_w) {
            self.shares_w[device] =
                (cap_w < reach.most_w).then_some(cap_w.min(reach.most_written_w));
        }
        self.split_at_s = now_s;
    }

    /// Each device's part of `total_w`, whatever it draws; `None` where that is what was there.
    pub fn even_shares_w(&self, total_w: f64) -> Vec<Option<f64>> {
        let shares_w = vec![None; self.shares_w.len()];
        let mut even = Self { shares_w, split_at_s: f64::NEG_INFINITY, ..self.clone() };
        even.split(0.0, Some(total_w), &[]);
        even.shares_w
    }

    /// A phase's cap only ever lowers the one that would be in force.
    pub fn settings(&self, phase: Setting) -> Vec<Setting> {
        let setting = |(share_w, reach): (&Option<f64>, &Option<Reach>)| {
            let usual_w = share_w.or(self.base.cap_w);
            let in_force_w = usual_w.or(reach.map(|reach| reach.most_w));
            let phase_w =
                phase.cap_w.filter(|watts| in_force_w.is_none_or(|most_w| *watts < most_w));
            let clock_mhz = phase.clock_mhz.or(self.base.clock_mhz);
            Setting { cap_w: phase_w.or(usual_w), clock_mhz, ..self.base }
        };
        self.shares_w.iter().zip(&self.reaches).map(setting).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn planner() -> Planner {
        let board =
            Board { cap_w: Some(650.0), cap_range_w: Some(200.0..=700.0), ..Board::default() };
        Planner::new(&[board.clone(), board], Setting::default())
    }

    fn caps_w(planner: &Planner, phase: Setting) -> Vec<Option<f64>> {
        planner.settings(phase).iter().map(|setting| setting.cap_w).collect()
    }

    #[test]
    fn lowering_waits_less_than_raising_and_nothing_passes_what_was_there() {
        let mut planner = planner();
        assert_eq!(planner.range(), Some(CapRange { least_w: 400.0, most_w: 1300.0 }));
        for (now_s, total_w, expected_w) in [
            (0.0, 1000.0, Some(500.0)),
            (0.05, 900.0, Some(500.0)),
            (0.11, 900.0, Some(450.0)),
            (0.3, 1200.0, Some(450.0)),
            (0.4, 1200.0, Some(600.0)),
            (2.0, 1204.0, Some(600.0)),
            (2.1, 1400.0, None),
        ] {
            planner.split(now_s, Some(total_w), &[]);
            assert_eq!(caps_w(&planner, Setting::default()), [expected_w; 2], "at {now_s} s");
        }
    }

    #[test]
    fn a_cap_that_someone_else_has_set_is_budgeted_as_it_stands() {
        let mut planner = planner();
        planner.split(0.0, Some(1000.0), &[]);
        let theirs = Standing {
            cap_w: Some(700.0),
            changed_by_others: vec![Lever::Cap],
            ..Standing::default()
        };
        planner.note(&[Standing::default(), theirs]);
        planner.split(0.2, Some(1000.0), &[]);
        assert_eq!(caps_w(&planner, Setting::default())[0], Some(300.0));
        assert_eq!(planner.range(), Some(CapRange { least_w: 900.0, most_w: 1350.0 }));
    }

    #[test]
    fn a_phase_lowers_a_cap_and_never_raises_it() {
        let mut planner = planner();
        assert_eq!(caps_w(&planner, Setting::cap(680.0)), [None; 2]);
        planner.split(0.0, Some(1000.0), &[]);
        assert_eq!(caps_w(&planner, Setting::cap(300.0)), [Some(300.0); 2]);
        assert_eq!(caps_w(&planner, Setting::cap(600.0)), [Some(500.0); 2]);
    }
}
