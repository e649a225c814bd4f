//! Stderr, shared by the log and a status line that is redrawn beneath it.

use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

const ERASE_LINE: &str = "\r\x1b[K";

/// The status line now on the terminal; empty if there is none.
static SHOWN: Mutex<String> = Mutex::new(String::new());

fn shown() -> MutexGuard<'static, String> {
    SHOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A closed stderr must not end a run, so its errors are ignored.
fn emit(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Writes whole lines, above the status line if there is one.
pub fn print(lines: &str) {
    let shown = shown();
    let erase = if shown.is_empty() { "" } else { ERASE_LINE };
    emit(&format!("{erase}{lines}{shown}"));
}

/// Replaces the status line. An empty one takes it away.
pub fn redraw(line: &str) {
    let mut shown = shown();
    // A line that wrapped could not be erased.
    let columns = terminal_size::terminal_size_of(io::stderr()).map_or(80, |(width, _)| width.0);
    *shown = line.chars().take(usize::from(columns).saturating_sub(1)).collect();
    emit(&format!("{ERASE_LINE}{shown}"));
}

/// The log's writer. `tracing` hands it one whole event at a time.
pub struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        print(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
