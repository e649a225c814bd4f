//! One seeded history of a pool in which everything fails. The check goes by what each machine
//! may really draw, and not by the steward's books.

mod machine;
mod store;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use wattgate_pool::{Report, Seat, Steward, Terms, View};

use self::machine::{Condition, Machine};
use self::store::{Commit, Store};
use crate::racks;

pub const STEP_S: f64 = 0.25;
const STORM_S: f64 = 40.0;
const CALM_S: f64 = 16.0;
pub const LEASE_S: f64 = 3.0;
const TIMEOUT_S: f64 = 1.0;
const RACK_W: f64 = 1200.0;

/// Ways to break the allocator, by lying to it or ignoring its conditions.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Break {
    TrustsUnconfirmedCuts,
    WaitsForNoDrain,
    ForgetsTheSilent,
    CountsUnmanagedAtTheFloor,
    IgnoresRacks,
    WritesUnfenced,
}

/// How often each thing happened, to show that the histories are not tame.
#[derive(Debug, Default, Clone, Copy)]
pub struct Tally {
    pub lapses: u64,
    pub refusals: u64,
    pub fenced: u64,
    pub cuts: u64,
    /// Histories at whose end nine tenths of some limit was in use.
    pub full: u64,
}

enum Message {
    Report {
        machine: usize,
        sent_s: f64,
        report: Report,
        last_at: u64,
    },
    Seat {
        machine: usize,
        instance: u64,
        sent_s: f64,
        at: u64,
        read: Option<(Terms, Option<Seat>)>,
    },
    View {
        machine: usize,
        instance: u64,
        view: View,
        epoch: u64,
    },
    Commit(Commit),
}

struct Storm {
    rng: ChaCha8Rng,
    now_s: f64,
    broken: Option<Break>,
    store: Store,
    store_down_until_s: f64,
    machines: Vec<Machine>,
    in_flight: Vec<(f64, Message)>,
    ceiling_w: Option<f64>,
    /// The root's limit, or a higher one from before a cut that the pool has not yet confirmed.
    allowed_w: f64,
    tally: Tally,
}

pub fn history(seed: u64, broken: Option<Break>) -> Result<Tally, String> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let allowed_w = rng.random_range(1000.0..2200.0);
    let machines = (0..rng.random_range(3..=7)).map(|_| Machine::new(&mut rng)).collect();
    let mut storm = Storm {
        rng,
        now_s: 0.0,
        broken,
        store: Store::new(racks(allowed_w, 2, RACK_W)),
        store_down_until_s: 0.0,
        machines,
        in_flight: Vec::new(),
        ceiling_w: None,
        allowed_w,
        tally: Tally::default(),
    };
    while storm.now_s < STORM_S + CALM_S {
        storm.step();
        storm.check().map_err(|why| format!("seed {seed}, at {} s: {why}", storm.now_s))?;
    }
    // With nobody alive there is no steward to book it.
    let can_be_met = storm.machines.iter().any(|it| it.condition == Condition::Running);
    if broken.is_none() && can_be_met && storm.allowed_w > storm.store.spec.budget_w() {
        return Err(format!("seed {seed}: a cut was never met, in {:?}", storm.store.view()));
    }
    storm.tally.full = storm.loads().iter().any(|(may_w, most_w)| *may_w > 0.9 * most_w).into();
    Ok(storm.tally)
}

impl Storm {
    fn is_stormy(&self) -> bool {
        self.now_s < STORM_S
    }

    /// True about once in `every_s`, while the storm lasts.
    fn strikes(&mut self, every_s: f64) -> bool {
        self.is_stormy() && self.rng.random_bool(STEP_S / every_s)
    }

    fn later_s(&mut self) -> f64 {
        (self.now_s + self.rng.random_range(0.0..12.0)).min(STORM_S)
    }

    fn send(&mut self, message: Message) {
        let delay_s = match self.rng.random_range(0..100) {
            _ if !self.is_stormy() => 0.0,
            0..5 => return,
            5..10 => self.rng.random_range(0.0..8.0),
            10..30 => self.rng.random_range(0.0..1.0),
            _ => 0.0,
        };
        self.in_flight.push((self.now_s + delay_s, message));
    }

    fn step(&mut self) {
        self.now_s += STEP_S;
        self.operate();
        for index in 0..self.machines.len() {
            self.afflict(index);
            self.machines[index].work(self.now_s);
            self.talk(index);
        }
        loop {
            let due = (0..self.in_flight.len()).filter(|at| self.in_flight[*at].0 <= self.now_s);
            let due: Vec<usize> = due.collect();
            if due.is_empty() {
                break;
            }
            let next = due[self.rng.random_range(0..due.len())];
            let (_, message) = self.in_flight.swap_remove(next);
            self.deliver(message);
        }
    }

    fn operate(&mut self) {
        if self.strikes(60.0) {
            self.store_down_until_s = self.later_s();
        }
        if self.strikes(20.0) {
            self.ceiling_w =
                self.rng.random_bool(0.4).then(|| self.rng.random_range(300.0..2000.0));
        }
        if self.strikes(20.0) {
            let budget_w = self.rng.random_range(700.0..2400.0);
            if self.store.set_budget(budget_w) {
                self.tally.cuts += u64::from(budget_w < self.allowed_w);
                self.allowed_w = self.allowed_w.max(budget_w);
            }
        }
    }

    fn afflict(&mut self, index: usize) {
        let (now_s, until_s) = (self.now_s, self.later_s());
        let [demand, cut, blind, freeze, crash, steward] =
            [5.0, 50.0, 60.0, 60.0, 70.0, 25.0].map(|every_s| self.strikes(every_s));
        let (machine, rng) = (&mut self.machines[index], &mut self.rng);
        if demand {
            machine.demand_w =
                if rng.random_bool(0.3) { 0.0 } else { rng.random_range(0.0..1500.0) };
        }
        machine.cut_off_until_s = if cut { until_s } else { machine.cut_off_until_s };
        machine.blind_until_s = if blind { until_s } else { machine.blind_until_s };
        match machine.condition {
            Condition::Running if freeze => machine.condition = Condition::Frozen { until_s },
            Condition::Running if crash => {
                let until_s = if rng.random_bool(0.6) { until_s } else { f64::INFINITY };
                machine.condition = Condition::Dead { until_s };
            }
            Condition::Frozen { until_s } if now_s >= until_s => {
                machine.condition = Condition::Running
            }
            Condition::Dead { until_s } if now_s >= until_s => machine.start(rng),
            Condition::Dead { .. } if demand && rng.random_bool(0.1) => {
                machine.switch_off();
                self.store.remove(index);
            }
            _ => {}
        }
        // Nothing elects them: there may be none, or several.
        if steward {
            machine.steward = machine.steward.is_none().then(Steward::default);
        }
        let is_stewarding =
            |it: &Machine| it.steward.is_some() && it.condition == Condition::Running;
        if !self.machines.iter().any(is_stewarding) && self.rng.random_bool(0.2) {
            self.machines[index].steward.get_or_insert_default();
        }
    }

    fn talk(&mut self, index: usize) {
        let machine = &mut self.machines[index];
        let clock_s = machine.clock_s(self.now_s);
        if machine.condition != Condition::Running || clock_s < machine.talks_at_s {
            return;
        }
        machine.talks_at_s = clock_s + TIMEOUT_S;
        if self.now_s < machine.cut_off_until_s.max(self.store_down_until_s) {
            return;
        }
        let (report, last_at) = (machine.report(), machine.reported_at);
        let (instance, is_steward) = (report.instance, machine.steward.is_some());
        self.send(Message::Report { machine: index, sent_s: clock_s, report, last_at });
        if is_steward {
            let (view, epoch) = (self.store.view(), self.store.epoch);
            self.send(Message::View { machine: index, instance, view, epoch });
        }
    }

    fn deliver(&mut self, message: Message) {
        if let Message::Seat { machine, instance, .. } | Message::View { machine, instance, .. } =
            &message
        {
            let machine = &self.machines[*machine];
            match machine.condition {
                _ if machine.instance != *instance => return,
                Condition::Frozen { until_s } => {
                    return self.in_flight.push((until_s.max(self.now_s + STEP_S), message));
                }
                Condition::Dead { .. } => return,
                Condition::Running => {}
            }
        }
        match message {
            Message::Report { machine, sent_s, report, last_at } => {
                let (instance, terms) = (report.instance, report.terms.clone());
                let (at, seat) = self.store.report(machine, report, last_at);
                let read = seat.map(|seat| (terms, seat));
                self.send(Message::Seat { machine, instance, sent_s, at, read });
            }
            Message::Seat { machine, sent_s, at, read, .. } => {
                self.machines[machine].hear(sent_s, at, read);
            }
            Message::View { machine, view, epoch, .. } => self.steward(machine, view, epoch),
            Message::Commit(commit) => {
                let is_fenced = self.broken != Some(Break::WritesUnfenced);
                match self.store.commit(commit, self.rng.random_range(1..6), is_fenced) {
                    Ok(rest) if rest.changes.is_empty() => {}
                    Ok(rest) => self.send(Message::Commit(rest)),
                    Err(()) => self.tally.fenced += 1,
                }
            }
        }
    }

    fn steward(&mut self, index: usize, mut view: View, epoch: u64) {
        let clock_s = self.machines[index].clock_s(self.now_s);
        let Some(steward) = &mut self.machines[index].steward else { return };
        self.broken.inspect(|broken| broken.distort(&mut view));
        let changes = steward.round(clock_s, &view, self.ceiling_w).changes;
        for change in &changes {
            self.tally.lapses += u64::from(change.if_reported_at.is_some());
            self.tally.refusals += u64::from(change.seat.refusal.is_some());
        }
        self.send(Message::Commit(Commit { epoch, changes }));
    }

    /// What may be drawn, and what is allowed, at the root and in each rack.
    fn loads(&self) -> [(f64, f64); 3] {
        let mut loads = [(0.0, self.allowed_w), (0.0, RACK_W), (0.0, RACK_W)];
        for machine in &self.machines {
            loads[0].0 += machine.may_draw_w();
            loads[machine.rack].0 += machine.may_draw_w();
        }
        loads
    }

    fn check(&mut self) -> Result<(), String> {
        let budget_w = self.store.spec.budget_w();
        if self.store.held_w() <= budget_w + 0.001 {
            self.allowed_w = budget_w;
        }
        match self.loads().iter().enumerate().find(|(_, (may_w, most_w))| *may_w > most_w + 0.01) {
            Some((unit, (may_w, most_w))) => Err(format!("unit {unit}: {may_w} W of {most_w} W")),
            None => Ok(()),
        }
    }
}

impl Break {
    fn distort(self, view: &mut View) {
        match self {
            Self::IgnoresRacks => view.spec.levels[1].limit_w = None,
            Self::ForgetsTheSilent => {
                view.members.retain(|entry| !entry.seat.as_ref().is_some_and(Seat::is_silent));
            }
            _ => {}
        }
        for entry in &mut view.members {
            let is_silent = entry.seat.as_ref().is_some_and(Seat::is_silent);
            match self {
                Self::TrustsUnconfirmedCuts => entry.report.bound_w = 0.0,
                Self::WaitsForNoDrain => entry.report.needs.drain_s = 0.0,
                Self::CountsUnmanagedAtTheFloor if is_silent => {
                    entry.report.terms.unmanaged_w = None
                }
                _ => {}
            }
        }
    }
}
