//! What happened between two rows of a record's decisions.

use wattgate_record::DecisionRow;

use crate::evidence::Tick;

/// With nothing in flight for this long, the devices are idle or at other work.
pub(crate) const EMPTY_S: f64 = 1.0;
/// Counts across a longer hole between rows say little of what happened in it.
const LONGEST_TICK_S: f64 = 5.0;
/// More than any engine runs at once. It keeps a damaged row from filling memory.
const MOST_SEQUENCES: u32 = 65_536;

/// From one row of decisions to the next.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Step {
    pub end_s: f64,
    pub tick: Tick,
    pub in_flight_before: u32,
    pub tokens: f64,
    /// In flight or queued, at its end.
    pub outstanding: f64,
    pub arrived: f64,
    /// Of one device, and the time for which that is known.
    pub energy_j: f64,
    pub metered_s: f64,
}

impl Step {
    pub fn between(before: &DecisionRow, row: &DecisionRow) -> Option<Self> {
        let rise = |of: fn(&DecisionRow) -> Option<u64>| of(row)?.checked_sub(of(before)?);
        let length_s = Some(row.t_s - before.t_s).filter(|s| *s > 0.0 && *s <= LONGEST_TICK_S)?;
        let counted = |count: u64| u32::try_from(count).ok().filter(|n| *n <= MOST_SEQUENCES);
        let admitted = counted(rise(|row| row.admitted_sequences)?)?;
        let queued = [before, row].map(|row| row.queued.unwrap_or(0) as f64);
        let tick = Tick {
            length_s,
            paused_s: (row.paused_s - before.paused_s).clamp(0.0, length_s),
            in_flight: counted(row.in_flight?.into())?,
            admitted,
            prompt_tokens: rise(|row| row.admitted_prompt_tokens)? as f64,
        };
        Some(Self {
            end_s: row.t_s,
            tick,
            in_flight_before: counted(before.in_flight?.into())?,
            tokens: rise(|row| row.tokens)? as f64,
            outstanding: f64::from(tick.in_flight) + queued[1],
            arrived: (f64::from(admitted) + queued[1] - queued[0]).max(0.0),
            energy_j: 0.0,
            metered_s: 0.0,
        })
    }

    pub fn start_s(&self) -> f64 {
        self.end_s - self.tick.length_s
    }

    pub fn finished(&self) -> f64 {
        f64::from((self.in_flight_before + self.tick.admitted).saturating_sub(self.tick.in_flight))
    }

    pub fn is_empty(&self) -> bool {
        self.in_flight_before + self.tick.admitted + self.tick.in_flight == 0
    }
}

/// Of one device; `None` when readings cover too little of these steps.
pub(crate) fn mean_w(steps: &[Step]) -> Option<f64> {
    let metered_s: f64 = steps.iter().map(|step| step.metered_s).sum();
    let energy_j: f64 = steps.iter().map(|step| step.energy_j).sum();
    (metered_s > 0.8 * span_s(steps)).then(|| energy_j / metered_s)
}

pub(crate) fn span_s(steps: &[Step]) -> f64 {
    steps.iter().map(|step| step.tick.length_s).sum()
}
