//! Decides when a report on an event goes into a run's record.

use wattgate_analysis::{EventReport, EventState};

/// A crash loses no more of a report than this.
const RECORD_EVERY_S: f64 = 30.0;

#[derive(Debug, Default)]
pub struct Chronicle {
    /// Each report's number, and the state in which it was last recorded.
    told: Vec<(u64, EventState)>,
    due_s: f64,
    is_wound_up: bool,
}

impl Chronicle {
    /// The reports to record on this tick, each with whether its state is new. Unfinished ones are
    /// due now and then, and once more on the first tick that `is_last`.
    pub fn due<'a>(
        &mut self,
        now_s: f64,
        reports: impl Iterator<Item = &'a EventReport>,
        is_last: bool,
    ) -> Vec<(&'a EventReport, bool)> {
        let winds_up = is_last && !std::mem::replace(&mut self.is_wound_up, true);
        let is_time = winds_up || now_s >= self.due_s;
        if is_time {
            self.due_s = now_s + RECORD_EVERY_S;
        }
        let (told, mut due) = (std::mem::take(&mut self.told), Vec::new());
        for report in reports {
            let is_new = !told.contains(&(report.number, report.state));
            if is_new || (is_time && report.state != EventState::Done) {
                due.push((report, is_new));
            }
            self.told.push((report.number, report.state));
        }
        due
    }
}
