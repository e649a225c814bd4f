//! Writes a trace as a tidy table: one row for each reading of each device in the total.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use wattgate_logs::{Clock, Trace};

use super::files;

pub fn export(trace: &Trace, path: &Path) -> anyhow::Result<()> {
    files::replace(path, |file| {
        write_csv(trace, file)?;
        Ok(trace.check()?)
    })?;
    tracing::info!("trace: {}", path.display());
    Ok(())
}

fn write_csv(trace: &Trace, file: &mut File) -> anyhow::Result<()> {
    let mut out = BufWriter::new(file);
    let origin = match trace.clock {
        Clock::Wall { origin, zone_assumed, .. } => Some((origin.as_microsecond(), zone_assumed)),
        Clock::Relative | Clock::Snapshot => None,
    };
    writeln!(out, "{}time_s,device,power_w", if origin.is_some() { "timestamp," } else { "" })?;
    for device in trace.counted() {
        let id = csv_text(&device.info.id);
        for sample in &device.power {
            if let Some((origin_us, zone_assumed)) = origin {
                let at = jiff::Timestamp::from_microsecond(
                    origin_us + (sample.t_s * 1e6).round() as i64,
                )?;
                // A time that came without a zone does not gain one.
                let local = jiff::tz::Offset::UTC.to_datetime(at);
                write!(out, "{local:.6}{},", if zone_assumed { "" } else { "Z" })?;
            }
            writeln!(out, "{},{id},{}", sample.t_s, sample.value)?;
        }
    }
    Ok(out.flush()?)
}

/// A spreadsheet would run a cell that starts like a formula.
fn csv_text(text: &str) -> String {
    let guard = if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
    if text.contains([',', ';', '"', '\n', '\r', '\t']) {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}
