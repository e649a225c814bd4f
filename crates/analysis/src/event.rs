//! What a demand-response event asked for, against what was delivered.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use wattgate_control::Provenance;
use wattgate_report::format::{cell, duration, percent, power};

use crate::windows::ALL_CHECKED;

/// Less than this is the time between two looks at the clock.
const NOTABLY_LATE_S: f64 = 1.5;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventState {
    #[default]
    Running,
    /// Over, and still watched for a rebound.
    Recovering,
    Done,
}

/// One unbroken stretch in which an event set a limit. A figure without readings is `None`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EventReport {
    /// Counts the reports, so that a later state of one can replace an earlier.
    pub number: u64,
    pub id: String,
    /// Its name, or else its id.
    pub event: String,
    pub state: EventState,
    pub start: Timestamp,
    /// As planned, while it runs; `None` if it is open-ended.
    pub end: Option<Timestamp>,
    /// Cancelled, shortened or overridden before its time was up.
    pub cut_short: bool,
    /// How long after `start` it was first followed. The figures below begin there.
    pub late_s: f64,
    pub followed_s: f64,
    /// The part of `followed_s` that had readings.
    pub covered_s: f64,
    /// The mean limit.
    pub asked_w: f64,
    /// The mean draw.
    pub delivered_w: Option<f64>,
    /// The mean draw in about the last minute before the ramp in.
    pub before_w: Option<f64>,
    /// Until the draw was first at or under the limit; `None` if it never was.
    pub time_to_comply_s: Option<f64>,
    /// The share of `covered_s` spent above the limit.
    pub over_share: Option<f64>,
    pub excess_j: Option<f64>,
    pub peak_after_w: Option<f64>,
    /// The most by which the draw afterwards passed the ramp out, or the usual budget.
    pub rebound_w: Option<f64>,
    /// Of the draw. Whoever took the readings adds it.
    pub provenance: Option<Provenance>,
}

impl EventReport {
    /// All that the figures for power leave out, in words.
    pub(crate) fn story(&self) -> String {
        let late = duration(self.late_s);
        let met = match (self.time_to_comply_s, self.late_s >= NOTABLY_LATE_S) {
            _ if self.delivered_w.is_none() => "no reading shows what was delivered".to_owned(),
            (None, _) => "not met".to_owned(),
            (Some(0.0), false) => "met from the start".to_owned(),
            (Some(took_s), false) => format!("met after {}", duration(self.late_s + took_s)),
            (Some(took_s), true) => {
                format!("followed from {late} after its start, and met {} later", duration(took_s))
            }
        };
        let seen = self.covered_s / self.followed_s;
        let is_partial = self.delivered_w.is_some() && seen < ALL_CHECKED;
        let so_far = if self.state == EventState::Done { "" } else { " so far" };
        let parts = [
            Some(met),
            is_partial.then(|| format!("readings cover {} of it", percent(seen))),
            (self.state == EventState::Running).then(|| "still running".to_owned()),
            self.cut_short.then(|| "cut short".to_owned()),
            self.rebound_w.map(|watts| match watts {
                0.0 => format!("no rebound{so_far}"),
                _ => format!("a rebound of {}{so_far}", power(watts)),
            }),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}

impl fmt::Display for EventReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from {:.0}", self.event, self.start)?;
        if let Some(end) = self.end {
            write!(f, " to {end:.0}")?;
        }
        write!(f, ": asked {}", power(self.asked_w))?;
        if let Some((delivered_w, over)) = self.delivered_w.zip(self.over_share) {
            let kind = cell(self.provenance, |provenance| format!(" ({provenance})"));
            let (delivered, over) = (power(delivered_w), percent(over));
            write!(f, ", delivered {delivered}{kind}, above the limit {over} of the time")?;
        }
        write!(f, "; {}", self.story())
    }
}
