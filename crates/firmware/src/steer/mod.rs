//! Keeps the devices' settings in step with the controller and with the job's phase.

mod allocate;
mod planner;
#[cfg(test)]
mod simulated;
mod writer;

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};
use wattgate_control::{CapRange, Decision};
use wattgate_host::wait;
use wattgate_live::{Alarm, Companion, Turn};
use wattgate_record::EventKind;

use crate::error::{FirmwareError, Result};
use crate::{Board, Firmware, Restored, Setting, Standing, restore};
use writer::Writer;

/// A paced device shows its true demand only between pauses, so its highest recent draw counts.
const PEAK_OVER_S: f64 = 1.0;
/// The loop counts as silent after this long, or three ticks.
const SILENCE_S: f64 = 1.5;
const FINISH_DEADLINE: Duration = Duration::from_secs(8);

/// What [`Steering`] is to do.
#[derive(Debug, Clone, Default)]
pub struct Plan {
    /// In force throughout, where nothing below says otherwise.
    pub base: Setting,
    /// Let the controller move the caps.
    pub steers_cap: bool,
    /// The cap or clock for each phase that has its own.
    pub phases: BTreeMap<String, Setting>,
    /// Where the job writes the name of its phase. Without it, the status's `phase` counts.
    pub phase_file: Option<PathBuf>,
    /// Start without holding or writing anything, as in shadow mode.
    pub is_hands_off: bool,
}

impl Plan {
    fn settings(&self) -> impl Iterator<Item = Setting> {
        self.phases.values().copied().chain([self.base])
    }
}

#[derive(Debug, Clone, Default)]
struct Orders {
    total_w: Option<f64>,
    ceiling_w: Option<f64>,
    /// The caps' total for when ticks have ceased, and the silence after which they count as such.
    if_silent: Option<(f64, f64)>,
    ticks: u64,
    peaks_w: Vec<Option<f64>>,
    phase: Option<String>,
    is_hands_off: bool,
    is_over: bool,
    is_new: bool,
}

#[derive(Debug, Clone, Default)]
struct Report {
    range: Option<CapRange>,
    standings: Vec<Standing>,
    problem: Option<FirmwareError>,
}

#[derive(Debug, Default)]
struct Shared {
    orders: Mutex<Orders>,
    wake: Condvar,
    report: Mutex<Report>,
}

impl Shared {
    fn order(&self, change: impl FnOnce(&mut Orders)) {
        let mut orders = self.orders.lock();
        change(&mut orders);
        orders.is_new = true;
        self.wake.notify_one();
    }
}

/// Holds the devices and follows a [`Plan`]. Clones share it, and the last to go restores them.
#[derive(Debug, Clone)]
pub struct Steering(Arc<Running>);

#[derive(Debug)]
struct Running {
    boards: Vec<Board>,
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<Result<Vec<Restored>>>>>,
    /// The phases that have a power model of their own, if the phase comes from a file.
    filed_phases: Option<Vec<String>>,
    pid: u32,
}

impl Steering {
    /// Unless the plan is hands off, each kind of write has been tried when this returns, and the
    /// base setting is in force.
    pub fn start(firmware: Firmware, plan: Plan) -> Result<Self> {
        let shared = Arc::new(Shared::default());
        shared.order(|orders| orders.is_hands_off = plan.is_hands_off);
        let filed_phases = plan.phase_file.as_ref().map(|_| plan.phases.keys().cloned().collect());
        let writer = Writer::new(firmware, plan, shared.clone())?;
        let boards = writer.boards().to_vec();
        let thread = std::thread::Builder::new()
            .name("caps".into())
            .spawn(move || writer.run())
            .map_err(FirmwareError::no_thread)?;
        let (thread, pid) = (Mutex::new(Some(thread)), std::process::id());
        Ok(Self(Arc::new(Running { boards, shared, thread, filed_phases, pid })))
    }

    /// As they were before anything was set.
    pub fn boards(&self) -> &[Board] {
        &self.0.boards
    }

    /// The caps add up to no more than this, as far as they can, whatever the controller decides.
    pub fn set_ceiling_w(&self, ceiling_w: Option<f64>) {
        self.0.shared.order(|orders| orders.ceiling_w = ceiling_w);
    }

    /// As last read; empty while nothing is held.
    pub fn standings(&self) -> Vec<Standing> {
        self.0.shared.report.lock().standings.clone()
    }

    /// Why the settings are not as the plan has them, for as long as that lasts.
    pub fn problem(&self) -> Option<FirmwareError> {
        self.0.shared.report.lock().problem.clone()
    }

    /// Joins the live loop. With `is_off` it writes nothing, whatever the controller decides.
    pub fn companion(&self, is_off: bool) -> Box<dyn Companion> {
        let (draws, told, shown, phase) = Default::default();
        Box::new(Caps { steering: self.clone(), is_off, draws, told, shown, phase })
    }

    /// Puts back what was there, within a deadline.
    pub fn finish(&self) -> Result<Vec<Restored>> {
        self.0.finish()
    }
}

impl Running {
    fn finish(&self) -> Result<Vec<Restored>> {
        let Some(thread) = self.thread.lock().take() else { return Ok(Vec::new()) };
        self.shared.order(|orders| orders.is_over = true);
        wait::until(FINISH_DEADLINE, || thread.is_finished());
        let outcome = thread.is_finished().then(|| thread.join().ok()).flatten();
        outcome.unwrap_or_else(|| {
            restore::verdict(&[restore::unrestored("", &FirmwareError::unanswered())])
                .map(|()| Vec::new())
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // A forked worker has a copy, without the thread.
        if self.pid == std::process::id()
            && let Err(error) = self.finish()
        {
            tracing::error!("{error}");
        }
    }
}

struct Caps {
    steering: Steering,
    is_off: bool,
    /// Recent readings: when, which device, and watts.
    draws: VecDeque<(f64, usize, f64)>,
    /// The last change that was recorded.
    told: Value,
    /// What the status shows: the devices, and the total that was decided.
    shown: Option<(Vec<Standing>, Option<f64>)>,
    phase: Option<String>,
}

impl Caps {
    fn peaks_w(&mut self, turn: &Turn) -> Vec<Option<f64>> {
        let draws = turn.samples.iter().filter_map(|it| Some((turn.now_s, it.device, it.power_w?)));
        self.draws.extend(draws);
        self.draws.retain(|(at_s, ..)| turn.now_s - at_s <= PEAK_OVER_S);
        let mut peaks_w: Vec<Option<f64>> = Vec::new();
        for &(_, device, watts) in &self.draws {
            peaks_w.resize(peaks_w.len().max(device + 1), None);
            peaks_w[device] = Some(peaks_w[device].map_or(watts, |peak_w| peak_w.max(watts)));
        }
        peaks_w
    }

    fn tell(&mut self, turn: &mut Turn, decided_w: Option<f64>) {
        let Report { standings, problem, .. } = self.steering.0.shared.report.lock().clone();
        if let Some(error) = problem {
            turn.raise(Alarm { name: "cap_failed", message: error.to_string() });
        }
        let ceded = standings.iter().filter(|standing| !standing.changed_by_others.is_empty());
        let ceded: Vec<&str> = ceded.map(|standing| standing.id.as_str()).collect();
        if !ceded.is_empty() {
            let ids = ceded.join(", ");
            let message =
                format!("someone else has set {ids}; that is left, and budgeted as it stands");
            turn.raise(Alarm { name: "cap_changed_by_others", message });
        }
        let latest = (standings, decided_w);
        if self.shown.as_ref() != Some(&latest) {
            self.show(turn, &latest.0, decided_w);
            self.shown = Some(latest);
        }
    }

    fn show(&mut self, turn: &mut Turn, standings: &[Standing], decided_w: Option<f64>) {
        let caps_w: Vec<_> = standings.iter().map(|standing| standing.cap_w).collect();
        let clocks_mhz: Vec<_> = standings.iter().map(|standing| standing.clock_mhz).collect();
        let total_w = caps_w.iter().copied().sum::<Option<f64>>().filter(|_| !caps_w.is_empty());
        let change = json!({ "total_w": total_w, "caps_w": caps_w, "clocks_mhz": clocks_mhz });
        if !standings.is_empty() && change != self.told {
            turn.record(EventKind::Change { name: "caps".into(), value: change.clone() });
            self.told = change;
        }
        turn.publish(
            "caps",
            json!({ "total_w": total_w, "decided_w": decided_w, "devices": standings }),
        );
    }
}

impl Companion for Caps {
    fn before(&mut self, turn: &mut Turn) {
        let Running { shared, filed_phases, .. } = &*self.steering.0;
        turn.input.cap = shared.report.lock().range;
        let Some(known) = filed_phases else {
            // A trainer's companion runs first, and has published and recorded its phase.
            let name = turn.status().more.get("phase").and_then(Value::as_str).map(str::to_owned);
            return shared.order(|orders| orders.phase = name);
        };
        let Some(name) = shared.orders.lock().phase.clone() else { return };
        let number = known.iter().position(|known| *known == name).map_or(0, |place| place + 1);
        turn.input.phase = u8::try_from(number).unwrap_or(0);
        if self.phase.replace(name.clone()).as_ref() != Some(&name) {
            turn.record(EventKind::Phase { name });
        }
    }

    fn after(&mut self, turn: &mut Turn, decision: Option<&Decision>) {
        let peaks_w = self.peaks_w(turn);
        let is_shadow = turn.controller.as_ref().map(|controller| controller.config().shadow);
        let is_offered = turn.input.cap.is_some();
        let silence_s = turn.controller.as_ref().map_or(0.0, |it| 3.0 * it.config().tick_s);
        let if_silent = turn.cap_if_silent_w().map(|cap_w| (cap_w, silence_s.max(SILENCE_S)));
        self.steering.0.shared.order(|orders| {
            (orders.if_silent, orders.ticks) = (if_silent, orders.ticks + 1);
            orders.peaks_w = peaks_w;
            orders.is_hands_off = self.is_off || is_shadow.unwrap_or(orders.is_hands_off);
            // Without a decision on the caps, they stay as the backstop.
            if let Some(decision) = decision.filter(|_| is_offered) {
                orders.total_w = decision.cap_w;
            }
        });
        self.tell(turn, decision.and_then(|decision| decision.cap_w));
    }
}
