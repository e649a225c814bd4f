//! Finds out whether a lever that has been pushed to its lowest moves power at all.
//!
//! A closed loop cannot tell an inert lever from a budget that is out of reach. So once a lever has
//! sat at its floor for a while, it is raised in stages with the other one held still. If power does
//! not follow, holding work back by it buys nothing, and it is set aside.

use crate::{Config, Knob};

/// How long a lever sits at its floor before it is tried. Pacing goes first.
const PACING_STUCK_S: f64 = 4.0;
const CONCURRENCY_STUCK_S: f64 = 6.0;
const SETTLING_S: f64 = 1.0;
const MEASURED_S: f64 = 1.5;
/// A lever that moves power by less than this share is inert.
const LEAST_SWING: f64 = 0.03;
/// The lowest duty gives up nearly all the work, which is not worth less than this share.
const LEAST_PACING_SWING: f64 = 0.15;
/// A rise of this share ends a stage at once, and after a verdict means that things have changed.
const CLEAR_RISE: f64 = 0.1;
/// A batch that can grow this many times over for nothing is worth having, even if it stops there.
const WIDE_RANGE: f64 = 16.0;
/// How long a verdict stands.
const VERDICT_S: f64 = 900.0;

/// The latest reading, and what was going on during it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Scene {
    pub elapsed_s: f64,
    pub power_w: f64,
    /// How long the sensor takes to show a change.
    pub smoothing_s: f64,
    pub is_over: bool,
    /// The guard's commands were applied, and a budget was what limited them.
    pub limiting: bool,
    /// The budgets would now let every waiting sequence in.
    pub is_slack: bool,
    pub in_flight: u32,
    pub admitted_sequences: u64,
    pub is_waiting: bool,
    pub limit: u32,
    pub duty: f64,
}

/// What a trial holds the two levers at.
#[derive(Debug, Clone, Copy)]
pub(super) struct Setting {
    pub limit: u32,
    pub duty: f64,
}

#[derive(Debug, Clone, Copy, Default)]
struct Stage {
    lasted_s: f64,
    measured_s: f64,
    energy_j: f64,
    sequence_seconds: f64,
    was_over: bool,
}

#[derive(Debug, Clone, Copy)]
struct Trial {
    knob: Knob,
    setting: Setting,
    stage: Stage,
    recent_w: f64,
    /// The first stage, at the floor.
    reference: Option<Stage>,
    /// The highest limit that cost no power, and how many times the first batch it ran.
    free: (u32, f64),
}

#[derive(Debug, Clone, Copy)]
struct Verdict {
    inert: bool,
    floor_w: f64,
    age_s: f64,
    /// Rises while what is seen goes against the verdict.
    doubt_s: f64,
}

#[derive(Debug, Clone, Copy, Default)]
struct Lever {
    stuck_s: f64,
    verdict: Option<Verdict>,
}

#[derive(Debug, Default)]
pub(super) struct Probe {
    pacing: Lever,
    concurrency: Lever,
    trial: Option<Trial>,
    free_limit: u32,
    /// The sequences admitted when the limit came down to its least. One more shows that the
    /// batch has drained, however many sequences a request brings.
    admitted_before_floor: Option<u64>,
    has_drained: bool,
    /// The budget is a share of one that others rely on.
    pub(super) is_shared: bool,
}

impl Stage {
    fn mean_w(&self) -> f64 {
        self.energy_j / self.measured_s.max(1e-9)
    }
}

impl Lever {
    fn is_inert(&self) -> bool {
        self.verdict.is_some_and(|verdict| verdict.inert)
    }

    /// Says whether the lever is due for a trial.
    fn tick(&mut self, is_stuck: bool, needed_s: f64, is_changed: bool, elapsed_s: f64) -> bool {
        let change_s = if is_stuck { elapsed_s } else { -3.0 * elapsed_s };
        self.stuck_s = (self.stuck_s + change_s).clamp(0.0, needed_s);
        if let Some(verdict) = &mut self.verdict {
            verdict.age_s += elapsed_s;
            verdict.doubt_s =
                (verdict.doubt_s + if is_changed { elapsed_s } else { -elapsed_s }).max(0.0);
        }
        self.verdict.take_if(|verdict| verdict.age_s > VERDICT_S || verdict.doubt_s > 4.0);
        self.verdict.is_none() && self.stuck_s >= needed_s
    }

    /// How far `power_w` is above what was drawn at the floor, as a share of that.
    fn rise(&self, power_w: f64) -> f64 {
        self.verdict.map_or(0.0, |verdict| power_w / verdict.floor_w - 1.0)
    }
}

impl Probe {
    pub(super) fn setting(&self) -> Option<Setting> {
        self.trial.map(|trial| trial.setting)
    }

    pub(super) fn is_inert(&self, knob: Knob) -> bool {
        if knob == Knob::Pacing { self.pacing.is_inert() } else { self.concurrency.is_inert() }
    }

    /// Up to this many sequences draw no more than one does.
    pub(super) fn free_limit(&self) -> u32 {
        if self.concurrency.is_inert() { self.free_limit } else { 0 }
    }

    /// Whether what runs is the least batch, and not what is left of a larger one.
    pub(super) fn has_drained(&self) -> bool {
        self.has_drained
    }

    pub(super) fn abandon(&mut self) {
        (self.trial, self.pacing.stuck_s, self.concurrency.stuck_s) = (None, 0.0, 0.0);
    }

    pub(super) fn learn(&mut self, now: &Scene, config: &Config) {
        if let Some(trial) = self.trial.take() {
            return self.go_on(trial, now, config);
        }
        let before = self.admitted_before_floor.unwrap_or(now.admitted_sequences);
        self.admitted_before_floor = (now.limit <= config.min_concurrency).then_some(before);
        self.has_drained = now.in_flight <= config.min_concurrency.max(self.free_limit())
            || self.admitted_before_floor.is_some_and(|before| now.admitted_sequences > before);
        let paced_down = now.limiting && now.duty < 1.0 && now.duty <= 1.2 * config.min_duty;
        let held_down = now.limiting && now.is_waiting && now.limit <= config.min_concurrency;
        let changed = |lever: &Lever, is_stuck: bool| {
            is_stuck && !lever.is_inert() && lever.rise(now.power_w).abs() > CLEAR_RISE
        };
        let pacing_changed = changed(&self.pacing, paced_down);
        let batch_changed = changed(&self.concurrency, held_down)
            || self.concurrency.is_inert()
                && (now.is_slack || self.concurrency.rise(now.power_w) > CLEAR_RISE);
        let pacing_due =
            self.pacing.tick(paced_down, PACING_STUCK_S, pacing_changed, now.elapsed_s);
        let batch_due =
            self.concurrency.tick(held_down, CONCURRENCY_STUCK_S, batch_changed, now.elapsed_s);
        let knob = match () {
            () if pacing_due && (now.is_over || !self.is_shared) => Knob::Pacing,
            // What a trial admits runs to its end, however far over the budget that goes.
            () if self.is_shared => return,
            // A batch that is still draining would hide what the floor draws.
            () if batch_due && self.has_drained && now.in_flight <= 16 * config.min_concurrency => {
                Knob::Concurrency
            }
            () => return,
        };
        let limit = if knob == Knob::Pacing { now.in_flight } else { 0 };
        let setting = Setting { limit: limit.max(config.min_concurrency), duty: now.duty };
        let (stage, recent_w) = (Stage::default(), now.power_w);
        self.trial =
            Some(Trial { knob, setting, stage, recent_w, reference: None, free: (0, 1.0) });
    }

    fn go_on(&mut self, mut trial: Trial, now: &Scene, config: &Config) {
        let stage = &mut trial.stage;
        stage.lasted_s += now.elapsed_s;
        stage.was_over |= now.is_over;
        trial.recent_w += (now.elapsed_s / 0.4).min(1.0) * (now.power_w - trial.recent_w);
        if stage.lasted_s > SETTLING_S + now.smoothing_s {
            stage.measured_s += now.elapsed_s;
            stage.energy_j += now.power_w * now.elapsed_s;
            stage.sequence_seconds += f64::from(now.in_flight) * now.elapsed_s;
        }
        let (stage, is_done) = (*stage, stage.measured_s >= MEASURED_S);
        if let Some(floor) = trial.reference {
            let least = if trial.knob == Knob::Pacing { LEAST_PACING_SWING } else { LEAST_SWING };
            let has_risen = trial.recent_w > (1.0 + least + CLEAR_RISE) * floor.mean_w()
                || stage.was_over && !floor.was_over
                || is_done && stage.mean_w() > (1.0 + least) * floor.mean_w();
            if has_risen {
                return self.conclude(&trial, floor, trial.free.1 >= WIDE_RANGE);
            }
        }
        if is_done { self.next_stage(trial, now, config) } else { self.trial = Some(trial) }
    }

    fn next_stage(&mut self, mut trial: Trial, now: &Scene, config: &Config) {
        let stage = std::mem::take(&mut trial.stage);
        let factor = if trial.reference.is_some() { 4 } else { 2 };
        let floor = *trial.reference.get_or_insert(stage);
        let Setting { limit, duty } = &mut trial.setting;
        if trial.knob == Knob::Pacing {
            if *duty >= 1.0 {
                return self.conclude(&trial, floor, true);
            }
            *duty = (*duty * f64::from(factor)).min(1.0);
        } else {
            let batch = |stage: &Stage| stage.sequence_seconds / stage.measured_s;
            trial.free = (*limit, batch(&stage) / batch(&floor).max(0.5));
            if !now.is_waiting || now.limit < *limit || *limit >= config.max_concurrency {
                trial.free.0 = config.max_concurrency;
                // With too little demand, nothing was shown either way.
                return if trial.free.1 >= 1.8 {
                    self.conclude(&trial, floor, true)
                } else {
                    self.abandon()
                };
            }
            *limit = limit.saturating_mul(factor).min(config.max_concurrency);
        }
        self.trial = Some(trial);
    }

    fn conclude(&mut self, trial: &Trial, floor: Stage, inert: bool) {
        let verdict = Some(Verdict { inert, floor_w: floor.mean_w(), age_s: 0.0, doubt_s: 0.0 });
        if trial.knob == Knob::Pacing {
            self.pacing.verdict = verdict;
        } else {
            (self.concurrency.verdict, self.free_limit) = (verdict, trial.free.0);
        }
        self.abandon();
    }
}
