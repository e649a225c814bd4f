//! What goes into one step of the controller, and what comes out.

use serde::{Deserialize, Serialize};

use crate::guard::Command;
use crate::meter::PowerSpan;
use crate::pacing::Pacing;
use crate::{Allowance, Budget, CapRange, Load, Sampling, Scope, Signals};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Input {
    /// Total power since the last span given, if the meter has any.
    pub power: Option<PowerSpan>,
    /// `None` where there is no queue to steer, as when pacing a plain command.
    pub load: Option<Load>,
    /// `None` while the workload cannot be paced.
    pub pacing: Option<Pacing>,
    /// All the time that the workload has spent paused, by us or by its trainer.
    pub paused_s: f64,
    /// `None` while the devices' power caps cannot be moved.
    pub cap: Option<CapRange>,
    /// A small number for each kind of work that the job does in turn, such as rollout and update.
    /// Each has a power model of its own.
    pub phase: u8,
    pub signals: Signals,
    /// Power itself is steered under this on this tick, whatever the windows. It is not judged.
    pub ceiling_w: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Decision {
    /// What was decided. In shadow mode this is what would have been done.
    pub command: Command,
    /// What to give the queue.
    pub allowance: Allowance,
    /// The share of the time for which to let the workload run.
    pub duty: f64,
    /// What the devices' caps are to add up to. `None` means the caps that were there before.
    pub cap_w: Option<f64>,
    pub sampling: Sampling,
    pub reason: Reason,
    pub state: State,
    /// How far under the tightest budget the guard aims.
    pub margin_w: f64,
}

/// What settled a decision.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The policy's proposal stood, or nothing had to wait.
    Policy,
    /// A knob's hard bound.
    Bound,
    /// The most that a knob may move in one tick.
    StepLimit,
    /// Concurrency grows gradually where its power is not yet known.
    Exploring,
    /// More sequences, or more running time, would pass a budget.
    Budget,
    /// The next prompt's prefill would pass a budget.
    Prefill,
    /// Power would rise faster than the ramp limit.
    Ramp,
    /// A device is too hot.
    Temperature,
    /// A device's memory is too busy.
    MemoryActivity,
    /// A lever at its lowest is being tried higher, to see whether it moves power at all.
    Probing,
    /// The lowest setting, which is still over a budget.
    Floor,
    /// The last safe setting, because readings stopped.
    StaleReadings,
    /// The last safe setting, because the policy proposed nonsense.
    PolicyFault,
    /// The last safe setting, because an operator pinned it.
    Pinned,
}

impl Reason {
    /// Whether a budget is what held work back.
    pub fn is_power(self) -> bool {
        matches!(self, Self::Budget | Self::Prefill | Self::Floor)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// No reading yet.
    Starting,
    /// Every budget holds.
    Holding,
    /// Too large a share of violations, or one too long or too high, in the last ten busy minutes.
    NotHolding,
    /// Even the lowest setting draws more than a budget.
    Unattainable,
    /// Running at the last safe setting without readings.
    Stale,
    /// Running at the last safe setting without the policy.
    PolicyFault,
}

impl State {
    /// The name used in JSON and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Holding => "holding",
            Self::NotHolding => "not_holding",
            Self::Unattainable => "unattainable",
            Self::Stale => "stale",
            Self::PolicyFault => "policy_fault",
        }
    }
}

/// How one budget has fared.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// Set where the budget is on another scope than the main total, whose own meter judges it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    pub watts: f64,
    pub window_s: f64,
    /// The trailing mean now, once a whole window has been seen.
    pub mean_w: Option<f64>,
    /// Over the whole run.
    pub violation_share: f64,
    pub excess_j: f64,
    pub longest_episode_s: f64,
    pub peak_w: f64,
    /// Over the last ten minutes of busy time.
    pub recent_violation_share: f64,
    pub holding: bool,
}

impl Standing {
    pub fn budget(&self) -> Budget {
        Budget { watts: self.watts, window_s: self.window_s }
    }

    pub fn scoped_budget(&self) -> crate::ScopedBudget {
        crate::ScopedBudget { scope: self.scope, budget: self.budget() }
    }
}
