//! Puts the reports on events into the status and the record.

use wattgate_control::Provenance;
use wattgate_demand::{EventReport, EventState};
use wattgate_live::Turn;
use wattgate_record::EventKind;
use wattgate_report::format::power;

const MOST_IN_STATUS: usize = 8;
const PUBLISH_EVERY_S: f64 = 0.5;
/// A crash loses no more of a report than this.
const RECORD_EVERY_S: f64 = 30.0;

#[derive(Debug, Default)]
pub struct Reporter {
    /// Each report's number, and the state in which it was last recorded.
    told: Vec<(u64, EventState)>,
    publish_at_s: f64,
    record_at_s: f64,
    is_wound_up: bool,
}

impl Reporter {
    /// Call it on every tick. It gives a line for the log on each event that began or ended.
    pub fn tell(
        &mut self,
        turn: &mut Turn,
        reports: &[EventReport],
        provenance: Provenance,
    ) -> Vec<String> {
        let labelled =
            |report: &EventReport| EventReport { provenance: Some(provenance), ..report.clone() };
        let is_due = turn.now_s >= self.record_at_s;
        let mut news = Vec::new();
        for report in reports {
            let is_new = !self.told.contains(&(report.number, report.state));
            if is_new || (is_due && report.state != EventState::Done) {
                let value = serde_json::to_value(labelled(report)).unwrap_or_default();
                turn.record(EventKind::Change { name: "event".into(), value });
            }
            news.extend(is_new.then(|| match report.state {
                EventState::Running => {
                    format!("event {} asks for {}", report.event, power(report.asked_w))
                }
                _ => format!("event {}", labelled(report)),
            }));
        }
        if !news.is_empty() || turn.now_s >= self.publish_at_s {
            self.publish_at_s = turn.now_s + PUBLISH_EVERY_S;
            self.told = reports.iter().map(|report| (report.number, report.state)).collect();
            let older = reports.len().saturating_sub(MOST_IN_STATUS);
            let shown = reports
                .iter()
                .enumerate()
                .filter(|(n, it)| *n >= older || it.state == EventState::Running);
            turn.publish("events", shown.map(|(_, report)| labelled(report)).collect::<Vec<_>>());
        }
        if is_due {
            self.record_at_s = turn.now_s + RECORD_EVERY_S;
        }
        news
    }

    /// Has the next [`tell`](Self::tell) record whatever is unfinished, for the loop's last turn.
    pub fn wind_up(&mut self) {
        if !std::mem::replace(&mut self.is_wound_up, true) {
            self.record_at_s = 0.0;
        }
    }
}
