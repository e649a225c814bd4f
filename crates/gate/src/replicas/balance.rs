//! Learns each replica's watts and tokens from its own devices, and steers requests by them. No I/O.

use wattgate_control::{Config, Decision, Input};

use super::board::{Board, Fitness, Usage};
use super::curve::Curve;
use super::plan::{self, Means, Prospect};
use super::speed::Speed;

const PLAN_EVERY_S: f64 = 1.0;
/// After a change, for the controller to find its new level, and for spared replicas to empty.
const DWELL_S: f64 = 3.0;
const LONGEST_DWELL_S: f64 = 30.0;
/// Power takes this long to fall once work has ended, besides the sensor's own averaging.
const SETTLE_S: f64 = 0.3;
const IDLE_MEMORY_S: f64 = 2.0;
const DEMAND_MEMORY_S: f64 = 5.0;
/// Readings that reach further into the past cannot be matched to a replica's load.
const SLOWEST_READINGS_S: f64 = 2.0;
/// Replicas whose speeds differ by less are loaded alike.
const EQUAL_SPEED: f64 = 0.8;
/// For each replica.
const FEW_SEQUENCES: u32 = 2;
const LEAST_WEIGHT: f64 = 0.1;
/// A replica that cannot be paused is passed over for this long after the last pause.
const PACING_MATTERS_S: f64 = 30.0;

/// One tick of the loop.
pub(super) struct Sight<'a> {
    pub(super) now_s: f64,
    /// Each replica's own, where it is known.
    pub(super) powers_w: &'a [Option<f64>],
    pub(super) total_w: Option<f64>,
    pub(super) input: &'a Input,
    pub(super) config: &'a Config,
    pub(super) decision: &'a Decision,
}

#[derive(Debug, Clone, Default)]
struct Learned {
    usage: Usage,
    last_busy_s: Option<f64>,
    idle_w: Option<f64>,
    extra_w: Curve,
}

#[derive(Debug)]
pub(super) struct Balance {
    learned: Vec<Learned>,
    /// False where replicas share devices, or caps divide the watts among them instead.
    may_spare: bool,
    demand: f64,
    last_s: f64,
    bound_at_s: f64,
    paced_at_s: f64,
    plan_at_s: f64,
    changed_at_s: f64,
    /// The controller's model is from before the last change.
    is_model_old: bool,
}

impl Balance {
    pub(super) fn new(replicas: usize, may_spare: bool) -> Self {
        Self {
            learned: vec![Learned::default(); replicas],
            may_spare,
            demand: 0.0,
            last_s: 0.0,
            bound_at_s: f64::NEG_INFINITY,
            paced_at_s: f64::NEG_INFINITY,
            plan_at_s: 0.0,
            changed_at_s: f64::NEG_INFINITY,
            is_model_old: false,
        }
    }

    pub(super) fn step(&mut self, board: &mut Board, sight: &Sight) {
        let Sight { now_s, input, config, decision, .. } = *sight;
        let elapsed_s = now_s - std::mem::replace(&mut self.last_s, now_s);
        self.learn(board, sight, elapsed_s);
        let wanted = input.load.map_or(0.0, |load| f64::from(load.in_flight) + load.queued as f64);
        let wanted = wanted.min(config.max_concurrency.into());
        self.demand = wanted.max(self.demand * (-elapsed_s / DEMAND_MEMORY_S).exp());
        if decision.reason.is_power() || decision.duty < 1.0 {
            self.bound_at_s = now_s;
        }
        if decision.duty < 1.0 {
            self.paced_at_s = now_s;
        }
        board.is_pacing = now_s - self.paced_at_s < PACING_MATTERS_S;
        let is_slow = input.power.is_some_and(|span| span.averaged_over_s > SLOWEST_READINGS_S);
        let may_spare = self.may_spare && !config.shadow && input.cap.is_none() && !is_slow;
        if !may_spare {
            board.standings.iter_mut().for_each(|standing| standing.is_spared = false);
        }
        if now_s >= self.plan_at_s {
            self.plan_at_s = now_s + PLAN_EVERY_S;
            let speeds = speeds(board);
            weigh(board, &speeds);
            if may_spare
                && self.has_settled(board, now_s)
                && self.plan(board, sight, speeds) == Some(true)
            {
                (self.changed_at_s, self.is_model_old) = (now_s, true);
            }
        }
    }

    /// True once, when the controller must learn afresh. It has seen each of the first sequences
    /// wake a replica, so it would never try the next one, though that now joins a busy replica.
    pub(super) fn take_misled(&mut self, board: &Board, input: &Input) -> bool {
        let mut spared = board.standings.iter().filter(|it| it.is_spared).peekable();
        let have_emptied = spared.peek().is_some() && spared.all(|it| it.in_flight == 0);
        let few = FEW_SEQUENCES * board.standings.len() as u32;
        let is_held_low = input.load.is_some_and(|load| load.queued > 0 && load.in_flight <= few);
        let is_misled = self.is_model_old && have_emptied && is_held_low && input.pacing.is_none();
        self.is_model_old &= !is_misled;
        is_misled
    }

    fn has_settled(&self, board: &Board, now_s: f64) -> bool {
        let spared = board.standings.iter().filter(|standing| standing.is_spared);
        let has_emptied =
            spared.map(|it| f64::from(it.in_flight)).sum::<f64>() <= 0.1 * self.demand;
        now_s - self.changed_at_s >= if has_emptied { DWELL_S } else { LONGEST_DWELL_S }
    }

    fn learn(&mut self, board: &mut Board, sight: &Sight, elapsed_s: f64) {
        let (now_s, lag_s) = (sight.now_s, sight.input.power.map_or(0.0, |it| it.averaged_over_s));
        let any_idle_w = self.any_idle_w(sight);
        for (place, learned) in self.learned.iter_mut().enumerate() {
            let standing = &mut board.standings[place];
            let usage = standing.usage(now_s);
            let spent = usage.since(std::mem::replace(&mut learned.usage, usage));
            let Some(power_w) = sight.powers_w[place].filter(|_| standing.down.is_none()) else {
                continue;
            };
            if spent.busy_s > 0.0 {
                learned.last_busy_s = Some(now_s);
                if let Some(idle_w) = learned.idle_w.or(any_idle_w) {
                    let (sequences, joules) =
                        (spent.sequence_s / spent.busy_s, (power_w - idle_w) * elapsed_s);
                    learned.extra_w.add(now_s, sequences, joules, spent.working_s);
                }
            } else if learned.last_busy_s.is_none_or(|at_s| now_s - at_s > SETTLE_S + lag_s) {
                let idle_w = learned.idle_w.get_or_insert(power_w);
                *idle_w += (power_w - *idle_w) * (elapsed_s / IDLE_MEMORY_S).min(1.0);
            }
        }
    }

    /// For a replica that has never been seen idle.
    fn any_idle_w(&self, sight: &Sight) -> Option<f64> {
        let paused_w = || Some(sight.input.pacing?.paused_w? / self.learned.len() as f64);
        self.learned.iter().find_map(|learned| learned.idle_w).or_else(paused_w)
    }

    /// Whether it changed which replicas are spared. `None` while too little is known.
    fn plan(&self, board: &mut Board, sight: &Sight, speeds: Vec<Speed>) -> Option<bool> {
        let powers = self.learned.iter().map(|it| it.extra_w.shape(sight.now_s));
        let powers: Vec<_> = powers.collect();
        let any = powers.iter().flatten().next()?.clone();
        let shapes = powers.into_iter().map(|own| own.unwrap_or_else(|| any.clone())).zip(speeds);
        let fittest: Fitness = (0..self.learned.len()).map(|it| board.fitness(it, false)).min()?;
        // Whatever the other devices draw is not there to be spent.
        let mut headroom_w =
            sight.config.lowest_budget_w() - sight.decision.margin_w - sight.total_w?;
        let mut prospects = Vec::new();
        for (place, (extra_w, speed)) in shapes.enumerate() {
            if board.fitness(place, false) == fittest {
                let idle_w = self.learned[place].idle_w.or(self.any_idle_w(sight))?;
                headroom_w += sight.powers_w[place]? - idle_w;
                let standing = &board.standings[place];
                let (in_flight, is_used) = (standing.in_flight, !standing.is_spared);
                prospects.push(Prospect { place, extra_w, speed, in_flight, is_used });
            }
        }
        let means = Means {
            // With nothing to spend, the replica that makes the most of one watt is still the best.
            headroom_w: headroom_w.max(1.0),
            demand: self.demand,
            least_duty: sight.input.pacing.map_or(1.0, |_| sight.config.min_duty),
            binds: sight.now_s - self.bound_at_s < DWELL_S,
        };
        let used = plan::choose(&prospects, means);
        let is_tight = used.len() < prospects.len();
        let mut has_changed = false;
        for (place, standing) in board.standings.iter_mut().enumerate() {
            // One that comes back is used at once only if there are watts for all.
            let is_spared = is_tight && !used.contains(&place);
            has_changed |= std::mem::replace(&mut standing.is_spared, is_spared) != is_spared;
        }
        Some(has_changed)
    }
}

/// A replica that has been seen only at far lighter loads is taken to be like the busiest.
fn speeds(board: &Board) -> Vec<Speed> {
    let own: Vec<_> = board.standings.iter().map(|standing| standing.timings.speed()).collect();
    let busiest = own.iter().flatten().max_by(|a, b| a.load.total_cmp(&b.load));
    let busiest = busiest.copied().unwrap_or(Speed::ASSUMED);
    let is_comparable = |speed: &Speed| speed.load >= LEAST_WEIGHT * busiest.load;
    own.into_iter().map(|speed| speed.filter(is_comparable).unwrap_or(busiest)).collect()
}

/// Gives each replica a share of the load by what it would make of an equal one.
fn weigh(board: &mut Board, speeds: &[Speed]) {
    let loads = board.standings.iter().map(|it| f64::from(it.in_flight)).filter(|it| *it > 0.0);
    let each = loads.clone().sum::<f64>() / loads.count().max(1) as f64;
    let fastest =
        speeds.iter().map(|speed| speed.tokens_per_s(each)).fold(f64::MIN_POSITIVE, f64::max);
    for (standing, speed) in board.standings.iter_mut().zip(speeds) {
        let weight = speed.tokens_per_s(each) / fastest;
        standing.weight = if weight > EQUAL_SPEED { 1.0 } else { weight.max(LEAST_WEIGHT) };
    }
}
