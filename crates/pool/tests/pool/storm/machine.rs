//! A member's process and its load, which draws all that it is let.

use rand::Rng;
use wattgate_pool::{Needs, Report, Seat, Steward, Tenant, Terms};

use super::{LEASE_S, STEP_S};

const MOST_W: f64 = 1200.0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Condition {
    Running,
    Frozen { until_s: f64 },
    Dead { until_s: f64 },
}

pub struct Machine {
    pub condition: Condition,
    pub instance: u64,
    pub rack: usize,
    pub steward: Option<Steward>,
    pub demand_w: f64,
    pub cut_off_until_s: f64,
    pub blind_until_s: f64,
    pub talks_at_s: f64,
    pub reported_at: u64,
    terms: Terms,
    tenant: Tenant,
    heard_s: f64,
    clock: (f64, f64),
    drain_s: f64,
    /// It has been let in, and has not been switched off since.
    is_on: bool,
    limit_w: f64,
    draw_w: f64,
}

impl Machine {
    pub fn new(rng: &mut impl Rng) -> Self {
        let rack = rng.random_range(1..=2);
        let floor_w = rng.random_range(50.0..300.0);
        let terms = Terms {
            unmanaged_w: rng.random_bool(0.15).then(|| floor_w + rng.random_range(0.0..400.0)),
            priority: rng.random_range(0..2),
            ..Terms::new(&format!("pool/rack-{rack}"), floor_w, LEASE_S)
        };
        Self {
            condition: Condition::Dead { until_s: rng.random_range(-20.0..20.0) },
            instance: 0,
            rack,
            steward: None,
            demand_w: MOST_W,
            cut_off_until_s: 0.0,
            blind_until_s: 0.0,
            talks_at_s: 0.0,
            reported_at: 0,
            tenant: Tenant::new(0, terms.clone()),
            terms,
            heard_s: 0.0,
            clock: (0.0, rng.random_range(0.98..1.02)),
            drain_s: rng.random_range(0.5..5.0),
            is_on: false,
            limit_w: 0.0,
            draw_w: 0.0,
        }
    }

    pub fn clock_s(&self, now_s: f64) -> f64 {
        self.clock.0 + self.clock.1 * now_s
    }

    pub fn start(&mut self, rng: &mut impl Rng) {
        self.instance += 1;
        self.tenant = Tenant::new(self.instance, self.terms.clone());
        if self.is_on {
            self.tenant.assume_floor();
        }
        (self.condition, self.clock.0) = (Condition::Running, rng.random_range(0.0..1e5));
        (self.talks_at_s, self.heard_s, self.steward) = (0.0, 0.0, None);
    }

    pub fn switch_off(&mut self) {
        (self.is_on, self.draw_w, self.limit_w) = (false, 0.0, 0.0);
    }

    /// Power rises at once, and takes the whole drain time to come down from the top.
    pub fn work(&mut self, now_s: f64) {
        if self.condition == Condition::Running {
            let seen_w = Some(self.draw_w).filter(|_| now_s >= self.blind_until_s);
            self.limit_w = self.tenant.tick(self.clock_s(now_s), seen_w);
            self.is_on |= self.tenant.floor_w().is_some();
        } else if self.is_on {
            self.limit_w = self.terms.reserve_w();
        }
        let aim_w = match self.condition {
            Condition::Running => self.demand_w.min(self.limit_w).min(self.most_w()),
            _ => self.limit_w,
        };
        self.draw_w = aim_w.max(self.draw_w - MOST_W * STEP_S / self.drain_s);
    }

    fn most_w(&self) -> f64 {
        self.terms.unmanaged_w.unwrap_or(MOST_W)
    }

    pub fn may_draw_w(&self) -> f64 {
        self.limit_w.max(self.draw_w)
    }

    pub fn report(&self) -> Report {
        self.tenant.report(Needs {
            want_w: self.demand_w,
            most_w: Some(self.most_w()),
            tokens_per_j: Some(self.drain_s),
            drain_s: self.drain_s + STEP_S,
            ..Needs::default()
        })
    }

    /// An answer to a request that has been given up is dropped, as its connection is closed.
    pub fn hear(&mut self, sent_s: f64, reported_at: u64, read: Option<(Terms, Option<Seat>)>) {
        if sent_s <= self.heard_s {
            return;
        }
        (self.heard_s, self.reported_at) = (sent_s, reported_at);
        self.talks_at_s = self.talks_at_s.min(sent_s + 0.45);
        if let Some((asked, seat)) = read {
            self.tenant.hear(sent_s, &asked, seat.as_ref());
        }
    }
}
