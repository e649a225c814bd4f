//! The live loop on stderr: a status line while it runs, and a summary at exit.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use wattgate_live::{Monitor, Status, Summary};

use crate::console;

const REDRAW_EVERY: Duration = Duration::from_millis(250);
const FIRST_PLAIN_LINE: Duration = Duration::from_secs(5);
const PLAIN_LINES_SLOW_TO: Duration = Duration::from_secs(300);
/// A stderr that nobody reads must not hold up an exit.
const LAST_WRITE_DEADLINE: Duration = Duration::from_secs(1);

/// Shows the status until it is dropped or finished.
#[derive(Debug)]
pub struct StatusLine {
    last_words: Sender<String>,
    ended: Receiver<()>,
}

impl StatusLine {
    /// One redrawn line on a terminal, and an occasional plain one elsewhere.
    pub fn start(monitor: Monitor) -> Self {
        Self::spawn(monitor, console::can_redraw())
    }

    /// Plain lines only, for when a wrapped command writes to the same terminal.
    pub fn plain(monitor: Monitor) -> Self {
        Self::spawn(monitor, false)
    }

    /// Takes the line away and writes the summary in its place.
    pub fn finish(self, summary: &Summary) {
        let _ = self.last_words.send(summary.to_string());
    }

    fn spawn(monitor: Monitor, redrawn: bool) -> Self {
        let (last_words, heard) = mpsc::channel();
        let (ending, ended) = mpsc::channel();
        // Without a thread the run goes on unseen.
        let _ = std::thread::Builder::new().name("status".into()).spawn(move || {
            show(&monitor, redrawn, &heard);
            ending.send(())
        });
        Self { last_words, ended }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        let _ = self.last_words.send(String::new());
        let _ = self.ended.recv_timeout(LAST_WRITE_DEADLINE);
    }
}

fn show(monitor: &Monitor, redrawn: bool, heard: &Receiver<String>) {
    let mut wait = if redrawn { REDRAW_EVERY } else { FIRST_PLAIN_LINE };
    let last_words = loop {
        match heard.recv_timeout(wait) {
            Err(RecvTimeoutError::Timeout) if redrawn => console::redraw(&line(&monitor.status())),
            Err(RecvTimeoutError::Timeout) => {
                tracing::info!("{}", line(&monitor.status()));
                wait = (2 * wait).min(PLAIN_LINES_SLOW_TO);
            }
            ended => break ended.unwrap_or_default(),
        }
    };
    if redrawn {
        console::redraw("");
    }
    console::print(&last_words);
}

/// The most important comes first, since a narrow terminal cuts the end off.
fn line(status: &Status) -> String {
    let mut parts = vec![format!("{:.0} s", status.uptime_s)];
    parts.extend(status.alarms.iter().map(|alarm| alarm.name.to_uppercase()));
    parts.push(match status.power_w {
        Some(watts) => format!("{watts:.1} W {}", status.provenance),
        None => "no reading".into(),
    });
    parts.extend(status.other_meters.iter().filter_map(|meter| {
        Some(format!("{} {:.0} W {}", meter.scope, meter.power_w?, meter.provenance))
    }));
    match status.budgets.first() {
        Some(first) => {
            let budget = first.scoped_budget();
            let shadow = if status.shadow { " (shadow)" } else { "" };
            parts.push(format!("{budget} {}{shadow}", status.state.name()));
        }
        None => parts.push(format!("{:.0} J", status.energy_j)),
    }
    if status.duty < 1.0 {
        parts.push(format!("duty {:.0}%", 100.0 * status.duty));
    }
    if status.in_flight > 0 || status.tokens > 0 {
        let limit =
            if status.limit < u32::MAX { format!("/{}", status.limit) } else { String::new() };
        parts.push(format!("{}{limit} running, {} queued", status.in_flight, status.queued));
        parts.push(format!("{} tokens", status.tokens));
    }
    parts.join(" | ")
}
