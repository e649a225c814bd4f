//! How a run went, for the message at exit.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;
use wattgate_control::{Provenance, Standing, State};

use crate::{Alarm, MeterStatus, conditions};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Summary {
    pub duration_s: f64,
    pub sensor: String,
    pub provenance: Provenance,
    /// Gaps add nothing.
    pub energy_j: f64,
    /// `None` if a device never gave power.
    pub mean_w: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_meters: Vec<MeterStatus>,
    /// `None` where there was no queue to count them.
    pub tokens: Option<u64>,
    pub paused_s: f64,
    pub shadow: bool,
    pub state: State,
    pub budgets: Vec<Standing>,
    /// Estimated tokens with pacing over tokens without, when admission alone was costing much.
    pub pacing_gain: Option<f64>,
    pub dropped_readings: u64,
    /// Rows that the record lacks.
    pub dropped_rows: u64,
    /// The latest alarm of each kind that was raised, cleared since or not.
    pub alarms: Vec<Alarm>,
    /// The record's folder.
    pub dir: Option<PathBuf>,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { duration_s, sensor, provenance, energy_j, .. } = self;
        write!(f, "ran for {duration_s:.1} s: ")?;
        match self.mean_w {
            Some(mean_w) => {
                writeln!(f, "{energy_j:.0} J, mean {mean_w:.1} W ({provenance}, {sensor})")?
            }
            None => writeln!(f, "total power was never known ({sensor})")?,
        }
        for MeterStatus { scope, sensor, provenance, energy_j, mean_w, .. } in &self.other_meters {
            match mean_w {
                Some(mean_w) => writeln!(
                    f,
                    "{scope} meter: {energy_j:.0} J, mean {mean_w:.1} W ({provenance}, {sensor})"
                )?,
                None => writeln!(f, "{scope} meter: its power was never known ({sensor})")?,
            }
        }
        if let Some(tokens) = self.tokens {
            writeln!(f, "tokens: {tokens} ({:.1} a second)", tokens as f64 / duration_s.max(1e-3))?;
        }
        if self.paused_s > 0.0 {
            let percent = 100.0 * (self.paused_s / duration_s).min(1.0);
            writeln!(f, "paused: {:.1} s ({percent:.0}% of the time)", self.paused_s)?;
        }
        for standing in &self.budgets {
            let meter = self.other_meters.iter().find(|meter| Some(meter.scope) == standing.scope);
            let provenance = meter.map_or(*provenance, |meter| meter.provenance);
            write!(f, "budget {}: ", standing.scoped_budget())?;
            if standing.mean_w.is_none() && standing.peak_w <= 0.0 {
                writeln!(f, "no whole window was seen")?;
                continue;
            }
            writeln!(
                f,
                "{}, over it {:.2}% of the time, peak {:.1} W, excess {:.0} J ({provenance})",
                verdict(standing),
                100.0 * standing.violation_share,
                standing.peak_w,
                standing.excess_j
            )?;
        }
        if self.shadow {
            writeln!(f, "it ended in shadow mode, which holds nothing back")?;
        }
        if let Some(gain) = self.pacing_gain {
            writeln!(f, "{}", conditions::pacing_advice(gain))?;
        }
        for alarm in &self.alarms {
            writeln!(f, "alarm during the run: {}", alarm.message)?;
        }
        match (&self.dir, self.dropped_rows) {
            (Some(dir), 0) => writeln!(f, "record: {}", dir.display()),
            (Some(dir), rows) => writeln!(f, "record: {} ({rows} rows lost)", dir.display()),
            (None, _) => Ok(()),
        }
    }
}

/// Holding is judged on recent time under control, and the run may have been worse before it.
fn verdict(standing: &Standing) -> &'static str {
    const NOTABLY_WORSE: f64 = 0.01;
    let was_worse = standing.violation_share > standing.recent_violation_share + NOTABLY_WORSE;
    match (standing.holding, was_worse) {
        (false, _) => "NOT HELD",
        (true, true) => "held only toward the end",
        (true, false) => "held",
    }
}
