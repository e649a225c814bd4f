//! A member's side: what it may draw now, and what it can promise.

use std::collections::VecDeque;

use crate::{Needs, Report, Seat, Terms};

/// Work that was let in may take this long to show in the readings.
const SETTLING_S: f64 = 1.0;
/// A draw that is still above the grant is promised with this much to spare.
const SPARE: f64 = 1.03;

/// All times are on the member's own monotonic clock.
#[derive(Debug, Clone)]
pub struct Tenant {
    instance: u64,
    terms: Terms,
    /// The highest floor that the pool has set aside.
    floor_w: Option<f64>,
    grant_w: f64,
    expires_s: f64,
    raised_at: Option<u64>,
    bound_w: f64,
    /// The limit on the last tick.
    applied_w: f64,
    /// Earlier, higher limits, and when each has settled.
    settling: VecDeque<(f64, f64)>,
}

impl Tenant {
    pub fn new(instance: u64, terms: Terms) -> Self {
        Self {
            instance,
            terms,
            floor_w: None,
            grant_w: 0.0,
            expires_s: f64::NEG_INFINITY,
            raised_at: None,
            bound_w: 0.0,
            applied_w: 0.0,
            settling: VecDeque::new(),
        }
    }

    /// For a member that knows that its floor is still set aside from an earlier run.
    pub fn assume_floor(&mut self) {
        self.floor_w = Some(self.terms.floor_w);
    }

    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// `None` until the pool has let the member in, and it may start work.
    pub fn floor_w(&self) -> Option<f64> {
        self.floor_w
    }

    /// Why the pool has refused this process's terms, if `seat` says that it has.
    pub fn refusal<'a>(&self, seat: &'a Seat) -> Option<&'a str> {
        let refusal = seat.refusal.as_ref().filter(|refusal| refusal.instance == self.instance)?;
        Some(&refusal.why)
    }

    /// Asks for a higher floor. It counts once the pool has set it aside.
    pub fn ask_floor(&mut self, floor_w: f64) {
        self.terms.floor_w = self.terms.floor_w.max(floor_w);
    }

    pub fn report(&self, needs: Needs) -> Report {
        Report {
            instance: self.instance,
            terms: self.terms.clone(),
            // No raise was ever at this revision, so nothing is promised yet.
            raised_at: self.raised_at.unwrap_or(u64::MAX),
            bound_w: self.bound_w,
            working_floor_w: self.floor_w,
            needs,
        }
    }

    /// Takes the seat that was read in the same step as a report on `asked` was written. The lease
    /// runs from when that was sent, however late the answer came.
    pub fn hear(&mut self, sent_s: f64, asked: &Terms, seat: Option<&Seat>) {
        let Some(seat) = seat.filter(|seat| seat.unit == asked.unit) else {
            (self.grant_w, self.raised_at) = (0.0, None);
            return;
        };
        if seat.secures(asked) {
            self.floor_w = Some(asked.floor_w);
        }
        // An earlier process of this name may have left work running.
        let inherited_w = if self.raised_at.is_none() { seat.held_w } else { 0.0 };
        self.bound_w = self.bound_w.max(seat.grant_w).max(inherited_w);
        (self.grant_w, self.raised_at) = (seat.grant_w, Some(seat.raised_at));
        self.expires_s = sent_s + asked.lease_s;
    }

    pub fn has_lease(&self, now_s: f64) -> bool {
        now_s < self.expires_s
    }

    /// The budget to hold.
    pub fn limit_w(&self, now_s: f64) -> f64 {
        let granted_w = if self.has_lease(now_s) { self.grant_w } else { 0.0 };
        self.floor_w.map_or(0.0, |floor_w| floor_w.max(granted_w))
    }

    /// Call on each tick, and hold what it gives. `drawn_w` is the highest of the trailing mean and
    /// the latest power, or `None` without readings, which confirm nothing.
    pub fn tick(&mut self, now_s: f64, drawn_w: Option<f64>) -> f64 {
        let limit_w = self.limit_w(now_s);
        if limit_w < self.applied_w {
            self.settling.push_back((self.applied_w, now_s + SETTLING_S));
        }
        self.applied_w = limit_w;
        while self.settling.pop_front_if(|(_, until_s)| *until_s <= now_s).is_some() {}
        // The grant counts even when it has run out, since the next reading of it may bring it back.
        let lately_w = self.settling.iter().map(|(watts, _)| *watts);
        let allowed_w = lately_w.fold(limit_w.max(self.grant_w), f64::max);
        if let Some(drawn_w) = drawn_w {
            let shown_w = if drawn_w <= allowed_w { allowed_w } else { SPARE * drawn_w };
            self.bound_w = self.bound_w.min(shown_w);
        }
        self.bound_w = self.bound_w.max(allowed_w);
        limit_w
    }
}
