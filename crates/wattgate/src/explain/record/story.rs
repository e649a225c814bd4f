//! What a record says beside power: decisions, alarms, phases and changes.

use std::collections::BTreeMap;

use wattgate_analysis::{Change, RunSummary};
use wattgate_control::Reason;
use wattgate_record::{EventKind, RecordError};
use wattgate_report::format::duration;

use super::Loader;
use super::changes::Changes;

impl Loader<'_> {
    /// Reads the decisions and the events.
    pub(super) fn story(&mut self, changes: &mut Changes) -> Result<RunSummary, RecordError> {
        let manifest = self.record.manifest();
        let mut run = RunSummary {
            dir: self.record.dir().display().to_string(),
            command: manifest.command.clone(),
            sensor: manifest.sensor.clone(),
            policy: manifest.policy.clone(),
            shadow: manifest.shadow,
            ..RunSummary::default()
        };
        self.decisions(&mut run)?;
        self.events(&mut run, changes)?;
        if !run.ended {
            self.warn("The record has no end: the run is still going, or was killed.");
        }
        let has_command = manifest.settings().contains_key("has_command");
        run.is_cut_short = has_command && run.ended && run.exit_status.is_none();
        if run.is_cut_short {
            self.warn("The record ended before its command did, so it holds a part of the job.");
        }
        if let Some(status) = run.exit_status.filter(|status| *status != 0) {
            self.warn(&format!("The command failed, with exit status {status}."));
        }
        Ok(run)
    }

    fn decisions(&mut self, run: &mut RunSummary) -> Result<(), RecordError> {
        let mut reasons: Vec<(Reason, f64)> = Vec::new();
        let mut rows = self.record.decisions();
        while let Some(row) = rows.next().transpose()? {
            self.count_tokens(row.t_s, row.tokens);
            run.served |= row.in_flight.is_some();
            run.paused_s = Some(row.paused_s);
            match reasons.iter_mut().find(|(reason, _)| *reason == row.reason) {
                Some((_, count)) => *count += 1.0,
                None => reasons.push((row.reason, 1.0)),
            }
        }
        self.note_damage(&rows, "decisions");
        let all: f64 = reasons.iter().map(|(_, count)| count).sum();
        let share = |(reason, count): (Reason, f64)| {
            Some((serde_json::to_value(reason).ok()?.as_str()?.to_owned(), count / all))
        };
        run.reason_shares = reasons.into_iter().filter_map(share).collect();
        Ok(())
    }

    fn events(&mut self, run: &mut RunSummary, changes: &mut Changes) -> Result<(), RecordError> {
        let mut alarms = BTreeMap::new();
        let (mut dropped_readings, mut dropped_rows) = (0_u64, 0_u64);
        let mut rows = self.record.events();
        while let Some(event) = rows.next().transpose()? {
            match event.kind {
                EventKind::Phase { name } => self.trace.mark_phase(event.t_s + self.offset_s, name),
                EventKind::Alarm { name, message } => {
                    alarms.entry(name).or_insert((event.t_s, message));
                }
                EventKind::DroppedReadings { count, .. } => {
                    dropped_readings = dropped_readings.saturating_add(count);
                }
                EventKind::DroppedRows { count } => {
                    dropped_rows = dropped_rows.saturating_add(count)
                }
                EventKind::End(totals) => {
                    self.count_tokens(event.t_s, totals.tokens);
                    (run.ended, run.exit_status) = (true, totals.exit_status);
                    (run.paused_s, run.pacing_gain) = (Some(totals.paused_s), totals.pacing_gain);
                }
                EventKind::Change { name, value } => {
                    changes.take(Change { t_s: event.t_s + self.offset_s, name, value });
                }
                _ => {}
            }
        }
        self.note_damage(&rows, "events");
        (run.changes, run.changes_left_out) =
            (std::mem::take(&mut changes.listed), changes.left_out);
        if changes.lost_a_window {
            self.warn(
                "The budgets had too many different windows, and the later ones are not checked.",
            );
        }
        run.changes.sort_by(|a, b| a.t_s.total_cmp(&b.t_s));
        for (name, (t_s, message)) in alarms {
            let message = message.trim_end_matches('.');
            self.warn(&format!("Alarm `{name}`, first at {}: {message}.", duration(t_s)));
        }
        if dropped_readings > 0 {
            self.warn(&format!("Failed or impossible readings were dropped: {dropped_readings}."));
        }
        if dropped_rows > 0 {
            self.warn(&format!(
                "Rows were lost while the record could not be written: {dropped_rows}."
            ));
        }
        Ok(())
    }

    fn count_tokens(&mut self, t_s: f64, so_far: Option<u64>) {
        let Some(so_far) = so_far else { return };
        if self.alone {
            if self.tokens.is_none() {
                self.trace.push_tokens(0.0, 0.0);
            }
            self.trace.push_tokens(t_s, so_far as f64);
        }
        self.tokens = Some(so_far);
    }
}
