//! Puts the reports on events into the status and the record.

use wattgate_control::Provenance;
use wattgate_demand::{Chronicle, EventReport, EventState};
use wattgate_live::Turn;
use wattgate_record::EventKind;
use wattgate_report::format::power;

const MOST_IN_STATUS: usize = 8;
const PUBLISH_EVERY_S: f64 = 0.5;

#[derive(Debug, Default)]
pub(super) struct Reporter {
    chronicle: Chronicle,
    publish_at_s: f64,
}

impl Reporter {
    /// Call it on every tick. It gives a line for the log on each event that began or ended.
    pub(super) fn tell(
        &mut self,
        turn: &mut Turn,
        reports: &[EventReport],
        provenance: Provenance,
        is_last: bool,
    ) -> Vec<String> {
        let labelled =
            |report: &EventReport| EventReport { provenance: Some(provenance), ..report.clone() };
        let mut news = Vec::new();
        for (report, is_new) in self.chronicle.due(turn.now_s, reports.iter(), is_last) {
            let value = serde_json::to_value(labelled(report)).unwrap_or_default();
            turn.record(EventKind::Change { name: "event".into(), value });
            news.extend(is_new.then(|| match report.state {
                EventState::Running => {
                    format!("event {} asks for {}", report.event, power(report.asked_w))
                }
                _ => format!("event {}", labelled(report)),
            }));
        }
        if !news.is_empty() || turn.now_s >= self.publish_at_s {
            self.publish_at_s = turn.now_s + PUBLISH_EVERY_S;
            let older = reports.len().saturating_sub(MOST_IN_STATUS);
            let shown = reports
                .iter()
                .enumerate()
                .filter(|(n, it)| *n >= older || it.state == EventState::Running);
            turn.publish("events", shown.map(|(_, report)| labelled(report)).collect::<Vec<_>>());
        }
        news
    }
}
