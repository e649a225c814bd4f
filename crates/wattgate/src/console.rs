//! Stderr: the log, as text above a status line that is redrawn, or as JSON and nothing else.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Work that is over sooner shows no progress bar.
pub const QUIET_FOR: Duration = Duration::from_millis(500);
const BAR_STEPS: u64 = 1000;
const ERASE_LINE: &str = "\r\x1b[K";
const FORMAT_VARIABLE: &str = "WATTGATE_LOG_FORMAT";

static IS_JSON: AtomicBool = AtomicBool::new(false);

/// The status line now on the terminal; empty if there is none.
static SHOWN: Mutex<String> = Mutex::new(String::new());

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Debug, clap::Args)]
pub struct LogArgs {
    /// With json, each line that wattgate writes to stderr is an object with timestamp, level and message
    #[arg(long, global = true, value_name = "FORMAT", env = FORMAT_VARIABLE, default_value = "text", help_heading = "Every command")]
    log_format: Format,
}

impl LogArgs {
    /// Call it once, before anything is logged.
    pub fn start(&self) {
        let log = tracing_subscriber::fmt().with_writer(|| Log).with_target(false);
        if self.log_format == Format::Text {
            return log.without_time().init();
        }
        IS_JSON.store(true, Relaxed);
        log.json().flatten_event(true).init();
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
}

/// Ends the process as clap would, but in JSON if the line that could not be read asks for that.
pub fn refuse(error: &clap::Error) -> ! {
    let words: Vec<_> = std::env::args_os().take_while(|word| word != "--").collect();
    let asks = words.iter().any(|word| word == "--log-format=json")
        || words.windows(2).any(|pair| pair == ["--log-format", "json"])
        || std::env::var_os(FORMAT_VARIABLE).is_some_and(|format| format == "json");
    if !(asks && error.use_stderr()) {
        error.exit();
    }
    LogArgs { log_format: Format::Json }.start();
    tracing::error!("{}", error.to_string().trim_start_matches("error: ").trim_end());
    std::process::exit(error.exit_code())
}

/// Says why the command fails, in the shape that clap gives a mistake in the flags.
pub fn fail(why: &impl Display) {
    if IS_JSON.load(Relaxed) {
        tracing::error!("{why:#}");
    } else {
        write_above_status(&format!("error: {why:#}\n"));
    }
}

/// Whether a line may be drawn again and again.
pub fn can_redraw() -> bool {
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    io::stderr().is_terminal() && !is_dumb && !IS_JSON.load(Relaxed)
}

/// Hidden wherever a status line would be.
pub fn progress_bar(length: Option<u64>) -> ProgressBar {
    let target =
        if can_redraw() { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() };
    ProgressBar::with_draw_target(length, target)
}

/// Runs `work`, which reports shares up to 1, with a bar on a terminal once it takes a while.
pub fn with_progress<T>(doing: &'static str, work: impl FnOnce(&(dyn Fn(f64) + Sync)) -> T) -> T {
    let bar = progress_bar(Some(BAR_STEPS));
    if let Ok(style) = ProgressStyle::with_template(&format!("{doing} {{wide_bar}} {{eta}}")) {
        bar.set_style(style);
    }
    let result = work(&|share| {
        if bar.elapsed() >= QUIET_FOR {
            bar.set_position((share * BAR_STEPS as f64) as u64);
        }
    });
    bar.finish_and_clear();
    result
}

fn shown() -> MutexGuard<'static, String> {
    SHOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A closed stderr must not end a run, so its errors are ignored.
fn emit(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Writes whole lines as they are, or as one event of a JSON log.
pub fn print(lines: &str) {
    if !IS_JSON.load(Relaxed) {
        write_above_status(lines);
    } else if !lines.is_empty() {
        tracing::info!("{}", lines.trim_end());
    }
}

fn write_above_status(lines: &str) {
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
struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        write_above_status(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
