//! One round of looking after the pool: note silence, let members in, and move grants.

mod grants;
mod seats;

use std::collections::HashMap;

use self::grants::Limits;
use crate::layout::Layout;
use crate::{Entry, Seat, Unseen, View};

/// The steward's clock may run this much faster than a member's.
const DRIFT: f64 = 1.05;
/// A steward that was held up must not spend the ramp that it missed all at once.
const LONGEST_ROUND_S: f64 = 3.0;

/// A seat to write. Changes are stored in order, and none after one that failed.
#[derive(Debug, Clone, PartialEq)]
pub struct Change {
    pub name: String,
    pub seat: Seat,
    /// It rests on the member's silence, so it holds only if the report is still of this revision.
    pub if_reported_at: Option<u64>,
}

impl Change {
    /// The member fell silent before it was ever let in, so nothing is kept of it.
    pub fn is_removal(&self) -> bool {
        self.if_reported_at.is_some() && self.seat.reserve_w == 0.0
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Round {
    pub changes: Vec<Change>,
    /// How many members pace.
    pub slots: u32,
}

/// All that it keeps can be lost: a new steward only starts timing silences again.
#[derive(Debug, Default)]
pub struct Steward {
    pub unseen: Unseen,
    layout: Option<Layout>,
    /// Each member's latest report, and when it was first seen.
    heard: HashMap<String, (u64, f64)>,
    last_round_s: Option<f64>,
}

/// A member during a round.
struct Sitter<'a> {
    entry: &'a Entry,
    unit: usize,
    seat: Seat,
    /// Silent for so long that all but its reserve has drained.
    has_lapsed: bool,
}

impl Steward {
    /// `now_s` is read after the view has come. `ceiling_w` lowers the root's limit for now, but
    /// never under what is reserved.
    pub fn round(&mut self, now_s: f64, view: &View, ceiling_w: Option<f64>) -> Round {
        let last_s = self.last_round_s.replace(now_s).unwrap_or(now_s);
        let elapsed_s = (now_s - last_s).min(LONGEST_ROUND_S);
        let kept = self.layout.take().filter(|layout| layout.spec == view.spec);
        let mut layout = kept.unwrap_or_else(|| Layout::new(&view.spec));
        let mut sitters: Vec<Sitter> =
            view.members.iter().map(|entry| self.sitter(now_s, entry, &mut layout)).collect();
        if self.heard.len() > 2 * sitters.len() {
            self.heard.retain(|name, _| view.members.iter().any(|entry| entry.name == *name));
        }
        let live: Vec<_> =
            sitters.iter().map(|it| (!it.seat.is_silent()).then_some(it.unit)).collect();
        self.unseen.learn(view, &layout, &live, elapsed_s);

        sitters.iter_mut().for_each(seats::release);
        seats::admit(&mut layout, &mut sitters);
        let slots = seats::number_pacers(&mut sitters);
        let rise_w = view.spec.ramp_w_per_s.map(|rate| rate * elapsed_s);
        let limits = Limits { ceiling_w, unseen: &self.unseen, rise_w };
        grants::settle(&layout, &mut sitters, &limits, view.revision);
        self.layout = Some(layout);
        Round { changes: changes(sitters), slots }
    }

    fn sitter<'a>(&mut self, now_s: f64, entry: &'a Entry, layout: &mut Layout) -> Sitter<'a> {
        let heard = self.heard.entry(entry.name.clone());
        let (reported_at, since_s) = heard.or_insert((entry.reported_at, now_s));
        if *reported_at != entry.reported_at {
            (*reported_at, *since_s) = (entry.reported_at, now_s);
        }
        let (silent_s, report) = ((now_s - *since_s) / DRIFT, &entry.report);
        let mut seat = entry.seat.clone().unwrap_or_else(|| Seat::empty(&report.terms.unit));
        // A new steward does not take a silent member for a living one.
        let was_silent = seat.silent_at == Some(entry.reported_at);
        seat.silent_at =
            (was_silent || silent_s > report.terms.lease_s).then_some(entry.reported_at);
        let has_lapsed = silent_s > report.terms.lease_s + report.needs.drain_s;
        Sitter { entry, unit: layout.find_or_root(&seat.unit), seat, has_lapsed }
    }
}

/// What frees watts comes before what spends them, so that the store is sound after each change.
fn changes(sitters: Vec<Sitter>) -> Vec<Change> {
    let is_gone = |it: &Sitter| it.has_lapsed && it.seat.reserve_w == 0.0;
    let is_changed = |it: &Sitter| it.entry.seat.as_ref() != Some(&it.seat) || is_gone(it);
    let mut changed: Vec<Sitter> = sitters.into_iter().filter(is_changed).collect();
    changed.sort_by_key(|it| {
        let old = it.entry.seat.as_ref().map_or((0.0, 0.0), |old| (old.held_w, old.reserve_w));
        it.seat.held_w > old.0 || it.seat.reserve_w > old.1
    });
    let change = |it: Sitter| Change {
        name: it.entry.name.clone(),
        if_reported_at: it.has_lapsed.then_some(it.entry.reported_at),
        seat: it.seat,
    };
    changed.into_iter().map(change).collect()
}
