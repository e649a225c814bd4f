//! Counts what was done to a file's readings, and says it once.

use std::collections::BTreeMap;

use crate::collect::Tally;
use crate::error::{listed, quoted};

#[derive(Debug, Default)]
pub struct Notes {
    pub missing: usize,
    pub wrong_sign: usize,
    pub zeros: usize,
    pub is_reversed: bool,
    pub was_sorted: bool,
    pub was_spread: bool,
    pub runs_overlap: bool,
    pub copies: usize,
    pub stray_times: usize,
    /// For each reason and unit, the columns.
    pub unit_guesses: BTreeMap<(&'static str, &'static str), Vec<String>>,
    warnings: Vec<String>,
}

impl Notes {
    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub fn into_warnings(self, tally: &Tally) -> Vec<String> {
        let mut warnings = self.warnings;
        let mut say = |applies: bool, warning: String| warnings.extend(applies.then_some(warning));
        let such_as = |example: &Option<String>| {
            example.as_ref().map(|text| format!(", such as {}", quoted(text))).unwrap_or_default()
        };
        for ((why, unit), columns) in &self.unit_guesses {
            let others = if columns.len() > 1 {
                format!(" (like {})", listed(&columns[1..columns.len().min(2)]))
            } else {
                String::new()
            };
            say(
                true,
                format!(
                    "{}{others} {why}, so it was read as {unit}; --power-unit says otherwise.",
                    quoted(&columns[0])
                ),
            );
        }
        say(
            tally.rejected > 0,
            format!(
                "Skipped {}: torn, or without a readable time{}.",
                counted(tally.rejected as usize, "row"),
                such_as(&tally.rejected_row)
            ),
        );
        say(
            self.missing > 0,
            format!(
                "Skipped {} as missing, not as zero{}.",
                counted(self.missing, "power value"),
                such_as(&tally.unreadable_cell)
            ),
        );
        say(self.is_reversed, "The readings are negative, as from a meter wired in reverse, so their sign was flipped.".into());
        say(
            self.wrong_sign > 0,
            format!(
                "Skipped {} as glitches.",
                counted(
                    self.wrong_sign,
                    if self.is_reversed { "positive reading" } else { "negative reading" }
                )
            ),
        );
        say(
            self.zeros > 0,
            format!(
                "Kept {} of exactly 0 W as logged; if those are failed polls, the mean and the energy are too low.",
                counted(self.zeros, "reading")
            ),
        );
        say(
            self.stray_times > 0,
            format!(
                "Skipped {} dated over a year from the rest.",
                counted(self.stray_times, "reading")
            ),
        );
        say(
            self.copies > 0,
            format!("Skipped {} that came twice.", counted(self.copies, "reading")),
        );
        say(self.was_sorted, "The rows were not in time order, and were sorted.".into());
        say(self.runs_overlap, "Some runs in the log overlap in time; their readings were sorted together as one device's, not added.".into());
        say(self.was_spread, "Several readings of a device share each tick of the log's clock; they were spread evenly across it.".into());
        warnings
    }
}

fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
