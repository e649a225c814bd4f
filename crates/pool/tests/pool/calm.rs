//! A pool in which no message is lost or late.

use wattgate_pool::{Appetite, Entry, Meter, Moment, Seat, Spec, Steward, Tenant, Terms, View};

pub const STEP_S: f64 = 0.5;
const IDLE_SHARE_OF_FLOOR: f64 = 0.5;

pub struct Member {
    pub tenant: Tenant,
    appetite: Appetite,
    /// What it would draw if nothing held it back.
    pub demand_w: f64,
    pub tokens_per_j: f64,
    pub draw_w: f64,
    pub limit_w: f64,
    pub tokens: f64,
    pub is_silent: bool,
    pub is_pacing: bool,
    pub meter: Option<Meter>,
}

pub struct Calm {
    pub now_s: f64,
    pub view: View,
    pub members: Vec<Member>,
    pub steward: Steward,
    pub ceiling_w: Option<f64>,
    pub writes: usize,
}

impl Calm {
    pub fn new(spec: Spec) -> Self {
        let view = View { revision: 0, spec, members: Vec::new() };
        let (members, steward) = (Vec::new(), Steward::default());
        Self { now_s: 0.0, view, members, steward, ceiling_w: None, writes: 0 }
    }

    pub fn join(&mut self, terms: Terms, demand_w: f64) -> &mut Member {
        let (name, tenant) = (self.members.len().to_string(), Tenant::new(1, terms));
        let report = tenant.report(Default::default());
        self.view.members.push(Entry { name, report, reported_at: 0, seat: None });
        self.members.push(Member {
            tenant,
            appetite: Appetite::default(),
            demand_w,
            tokens_per_j: 1.0,
            draw_w: 0.0,
            limit_w: 0.0,
            tokens: 0.0,
            is_silent: false,
            is_pacing: false,
            meter: None,
        });
        self.members.last_mut().unwrap()
    }

    pub fn run(&mut self, for_s: f64) {
        (0..(for_s / STEP_S) as u32).for_each(|_| self.step());
    }

    pub fn step(&mut self) {
        self.now_s += STEP_S;
        for (member, entry) in self.members.iter_mut().zip(&mut self.view.members) {
            member.work(self.now_s, entry.seat.as_ref().is_some_and(|seat| seat.is_outranked));
            if !member.is_silent {
                self.view.revision += 1;
                let mut needs = member.appetite.needs();
                (needs.is_pacing, needs.meter) = (member.is_pacing, member.meter.clone());
                (entry.report, entry.reported_at) =
                    (member.tenant.report(needs), self.view.revision);
                member.tenant.hear(self.now_s, &entry.report.terms, entry.seat.as_ref());
            }
        }
        for change in self.steward.round(self.now_s, &self.view, self.ceiling_w).changes {
            self.view.members[change.name.parse::<usize>().unwrap()].seat = Some(change.seat);
            self.writes += 1;
        }
    }

    pub fn seat(&self, member: usize) -> &Seat {
        self.view.members[member].seat.as_ref().unwrap()
    }

    pub fn grants_w(&self) -> Vec<f64> {
        (0..self.members.len()).map(|member| self.seat(member).grant_w.round()).collect()
    }

    pub fn draw_w(&self) -> f64 {
        self.members.iter().map(|member| member.draw_w).sum()
    }
}

impl Member {
    /// Power rises at once, and falls by at most a tenth in a step.
    fn work(&mut self, now_s: f64, is_outranked: bool) {
        self.limit_w = self.tenant.tick(now_s, Some(self.draw_w));
        let Some(floor_w) = self.tenant.floor_w() else { return };
        let idle_w = IDLE_SHARE_OF_FLOOR * floor_w;
        self.draw_w = self.demand_w.min(self.limit_w).max(idle_w).max(0.9 * self.draw_w);
        // A larger batch makes more of each watt.
        let extra_w = self.draw_w - idle_w;
        self.tokens += self.tokens_per_j * extra_w * (extra_w / floor_w) * STEP_S;
        self.appetite.note(Moment {
            now_s,
            draw_w: Some(self.draw_w),
            limit_w: self.limit_w,
            floor_w,
            is_held_back: self.demand_w > self.limit_w,
            is_outranked,
            tokens: self.tokens as u64,
            ..Moment::default()
        });
    }
}
