//! The replicas' part in each tick of the loop, and what is shown of them.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;
use serde_json::json;
use wattgate_control::{Decision, Device, Reason};
use wattgate_live::{Alarm, Companion, Turn};
use wattgate_record::EventKind;

use super::Replicas;
use super::balance::{Balance, Sight};
use super::board::Usage;

/// Power is shown as a mean over about this long, since a paced load ripples.
const SHOWN_SPAN_S: f64 = 1.0;
const SHORTEST_STALE_S: f64 = 2.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Up,
    Down,
    /// It has missed a weight update, or lost one in a restart.
    Stale,
}

/// One replica now, and what it has done since the gate started.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ReplicaStatus {
    pub upstream: String,
    /// The ids of its devices; none if they are not known.
    pub devices: Vec<String>,
    pub power_w: Option<f64>,
    pub energy_j: Option<f64>,
    pub in_flight: u32,
    /// Generation requests, or parts of them, that were sent to it.
    pub requests: u64,
    pub tokens: u64,
    pub health: Health,
    /// Why it is passed over, or cannot be paced.
    pub problem: Option<String>,
    /// It is left idle, because its watts make more tokens on the others.
    pub spared: bool,
}

/// What a replica's devices say.
#[derive(Debug, Clone, Default)]
pub(super) struct Metered {
    devices: Vec<String>,
    power_w: Option<f64>,
    energy_j: Option<f64>,
}

impl Replicas {
    pub(crate) fn statuses(&self) -> Vec<ReplicaStatus> {
        let board = self.board.lock();
        let statuses = self.all.iter().zip(&board.standings).map(|(replica, standing)| {
            let Metered { devices, power_w, energy_j } = replica.metered.lock().clone();
            let (health, problem) = match &standing.down {
                Some(why) => (Health::Down, Some(why.clone())),
                None if standing.is_stale => {
                    (Health::Stale, Some("its weights are old until the next update".into()))
                }
                None => (Health::Up, standing.unpaced.clone()),
            };
            ReplicaStatus {
                upstream: replica.config.upstream.to_string(),
                devices,
                power_w,
                energy_j,
                in_flight: standing.in_flight,
                requests: standing.requests,
                tokens: replica.tokens.load(Relaxed),
                health,
                problem,
                spared: standing.is_spared && health == Health::Up,
            }
        });
        statuses.collect()
    }
}

/// A device's latest mean, and until when it may stand.
#[derive(Clone, Copy, Default)]
struct Latest {
    power_w: f64,
    fresh_until_s: f64,
    energy_j: f64,
}

pub(crate) struct Watch {
    replicas: Arc<Replicas>,
    /// Each replica's places among the devices.
    ties: Vec<Vec<usize>>,
    latest: Vec<Latest>,
    balance: Balance,
    usages: Vec<Usage>,
    last_s: f64,
    /// As the loop counts it, and as the replicas have really spent it.
    ordered_paused_s: f64,
    paused_s: f64,
    recorded: Vec<(Health, bool)>,
}

impl Watch {
    pub(crate) fn new(
        replicas: Arc<Replicas>,
        devices: &[Device],
        mut ties: Vec<Vec<usize>>,
    ) -> Self {
        let count = replicas.all.len();
        ties.resize(count, Vec::new());
        for (replica, places) in replicas.all.iter().zip(&mut ties) {
            places.retain(|place| *place < devices.len());
            replica.metered.lock().devices =
                places.iter().map(|it| devices[*it].id.clone()).collect();
        }
        let mut taken = HashSet::new();
        let are_apart =
            ties.iter().all(|own| !own.is_empty() && own.iter().all(|it| taken.insert(*it)));
        Self {
            replicas,
            ties,
            latest: vec![Latest::default(); devices.len()],
            balance: Balance::new(count, are_apart),
            usages: vec![Usage::default(); count],
            last_s: 0.0,
            ordered_paused_s: 0.0,
            paused_s: 0.0,
            recorded: vec![(Health::Up, false); count],
        }
    }

    fn power_w(&self, now_s: f64, places: impl IntoIterator<Item = usize>) -> Option<f64> {
        let mut latest = places.into_iter().map(|place| self.latest[place]).peekable();
        latest.peek()?;
        latest.map(|it| (now_s < it.fresh_until_s).then_some(it.power_w)).sum()
    }

    fn meter(&mut self, turn: &Turn) -> Vec<Option<f64>> {
        for sample in turn.samples {
            if let (Some(power_w), Some(start_s), Some(end_s), Some(latest)) =
                (sample.power_w, sample.start_s, sample.end_s, self.latest.get_mut(sample.device))
            {
                let pace_s = (end_s - start_s).max(sample.refresh_s.unwrap_or(0.0));
                latest.fresh_until_s = turn.now_s + (5.0 * pace_s).max(SHORTEST_STALE_S);
                latest.power_w = power_w;
                latest.energy_j += power_w * (end_s - start_s);
            }
        }
        let elapsed_s = turn.now_s - std::mem::replace(&mut self.last_s, turn.now_s);
        let news = (elapsed_s / SHOWN_SPAN_S).min(1.0);
        let powers_w = self.replicas.all.iter().zip(&self.ties).map(|(replica, places)| {
            let (power_w, mut shown) =
                (self.power_w(turn.now_s, places.iter().copied()), replica.metered.lock());
            shown.power_w =
                power_w.map(|now| shown.power_w.map_or(now, |was| was + news * (now - was)));
            shown.energy_j = places.iter().map(|it| self.latest[*it].energy_j).reduce(|a, b| a + b);
            power_w
        });
        powers_w.collect()
    }

    fn show(&mut self, turn: &mut Turn) {
        let statuses = self.replicas.statuses();
        for (place, (status, recorded)) in statuses.iter().zip(&mut self.recorded).enumerate() {
            let ReplicaStatus { health, spared, .. } = *status;
            if std::mem::replace(recorded, (health, spared)) != (health, spared) {
                let value = json!({"replica": place, "health": health, "spared": spared});
                turn.record(EventKind::Change { name: "replica".into(), value });
            }
        }
        for (name, is_up, what) in
            [("replica_down", false, "is passed over"), ("replica_unpaced", true, "is not paced")]
        {
            let troubled = statuses.iter().enumerate().filter_map(|(place, status)| {
                let why =
                    status.problem.as_ref().filter(|_| (status.health == Health::Up) == is_up)?;
                Some(format!("replica {place} ({}) {what}: {why}", status.upstream))
            });
            if let Some(message) = troubled.reduce(|all, one| format!("{all}; {one}")) {
                turn.raise(Alarm { name, message });
            }
        }
        turn.publish("replicas", statuses);
    }
}

impl Companion for Watch {
    /// Replicas pause out of step, so the controller is told how long the busy ones really did.
    fn before(&mut self, turn: &mut Turn) {
        let ordered_s = turn.input.paused_s
            - std::mem::replace(&mut self.ordered_paused_s, turn.input.paused_s);
        let (mut board, now_s) = (self.replicas.board.lock(), self.replicas.now_s());
        let (mut paused_s, mut busy) = (0.0, 0.0);
        for (standing, last) in board.standings.iter_mut().zip(&mut self.usages) {
            let usage = standing.usage(now_s);
            let spent = usage.since(std::mem::replace(last, usage));
            if spent.busy_s > 0.0 {
                (paused_s, busy) = (paused_s + spent.paused_s, busy + 1.0);
            }
        }
        let is_ours = busy > 0.0 && !self.replicas.are_held_by_trainer();
        self.paused_s += if is_ours { paused_s / busy } else { ordered_s };
        turn.input.paused_s = self.paused_s;
    }

    fn after(&mut self, turn: &mut Turn, decision: Option<&Decision>) {
        let powers_w = self.meter(turn);
        if let Some((controller, decision)) = turn.controller.as_deref().zip(decision) {
            let config = controller.config();
            self.replicas.is_shadow.store(config.shadow, Relaxed);
            // A safe setting is safe only on the replicas that it was proven on.
            let is_fixed = matches!(
                decision.reason,
                Reason::StaleReadings | Reason::PolicyFault | Reason::Pinned
            );
            let total_w = self.power_w(turn.now_s, 0..self.latest.len()).filter(|_| !is_fixed);
            let (mut board, now_s) = (self.replicas.board.lock(), self.replicas.now_s());
            let sight =
                Sight { now_s, powers_w: &powers_w, total_w, input: turn.input, config, decision };
            self.balance.step(&mut board, &sight);
            if !is_fixed && self.balance.take_misled(&board, turn.input) {
                turn.controller.iter_mut().for_each(|controller| controller.forget_power_model());
            }
        }
        self.show(turn);
    }
}
