//! The flags that override what the log readers guess, shared by every command that reads a log.

use std::path::Path;

use indicatif::ProgressStyle;
use jiff::tz::TimeZone;
use wattgate_control::units::parse_duration;
use wattgate_logs::{DateOrder, Decimal, PowerUnit, Progress, ReadOptions, TimeUnit, Trace};

use crate::console::{QUIET_FOR, progress_bar};

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Reading logs (a COLUMN is a name, or a position from 1)")]
pub struct ReadArgs {
    /// Time between one device's readings, such as 100ms; replaces the log's clock if it has one
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    interval: Option<f64>,
    /// Zone of times that name none: Europe/Berlin, UTC, +05:30 or local
    #[arg(long, value_name = "TZ", value_parser = parse_timezone, allow_hyphen_values = true)]
    timezone: Option<TimeZone>,
    /// Names for the columns, such as timestamp,index,power.draw, in place of any header
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    header: Vec<String>,
    /// The column that holds the time
    #[arg(long, value_name = "COLUMN")]
    time_column: Option<String>,
    /// Unit of a time written as a number: ns, us, ms, s, min, h or d
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<TimeUnit>,
    /// The time's strptime pattern, such as '%d.%m.%Y %H:%M:%S%.f'
    #[arg(long, value_name = "PATTERN")]
    time_format: Option<String>,
    /// How to read a date such as 01/02/03: dmy, mdy or ymd
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// The column or metric that holds power; repeat to add several up
    #[arg(long = "power-column", value_name = "COLUMN")]
    power_columns: Vec<String>,
    /// Unit of the power readings: uW, mW, W, kW or MW
    #[arg(long, value_name = "UNIT")]
    power_unit: Option<PowerUnit>,
    /// The column that names each row's device; repeat when several do so together
    #[arg(long = "device-column", value_name = "COLUMN")]
    device_columns: Vec<String>,
    /// How many devices take turns in a log that does not name them
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    device_count: Option<u16>,
    /// Keep only these devices, such as 0,1
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    devices: Vec<String>,
    /// What separates the columns: one character, tab or space
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// The decimal mark: point or comma
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
}

impl ReadArgs {
    pub fn options(&self) -> ReadOptions {
        let args = self.clone();
        ReadOptions {
            interval_s: args.interval,
            timezone: args.timezone,
            header: args.header,
            time_column: args.time_column,
            time_unit: args.time_unit,
            time_format: args.time_format,
            date_order: args.date_order,
            power_columns: args.power_columns,
            power_unit: args.power_unit,
            device_columns: args.device_columns,
            device_count: args.device_count.map(usize::from),
            devices: args.devices,
            delimiter: args.delimiter,
            decimal: args.decimal,
        }
    }

    /// Reads logs into one trace, with a progress bar on a terminal once it takes a while.
    pub fn read(&self, paths: &[impl AsRef<Path>]) -> anyhow::Result<Trace> {
        let bar = progress_bar(None);
        let sized = ProgressStyle::with_template("reading {wide_bar} {bytes}/{total_bytes} {eta}")?;
        let piped = ProgressStyle::with_template("reading {bytes} at {bytes_per_sec}")?;
        bar.set_style(piped);
        let trace = wattgate_logs::read(paths, &self.options(), &|progress: Progress| {
            if bar.elapsed() < QUIET_FOR {
                return;
            }
            if let (None, Some(total_bytes)) = (bar.length(), progress.total_bytes) {
                bar.set_style(sized.clone());
                bar.set_length(total_bytes);
            }
            bar.set_position(progress.done_bytes);
        });
        bar.finish_and_clear();
        Ok(trace?)
    }
}

pub fn parse_timezone(text: &str) -> Result<TimeZone, String> {
    let zone = match text {
        "local" => TimeZone::try_system(),
        "Z" | "UTC" | "utc" => Ok(TimeZone::UTC),
        _ => jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(text),
    };
    zone.map_err(|_| "not a known zone; write it like Europe/Berlin, UTC, +05:30 or local".into())
}

fn parse_delimiter(text: &str) -> Result<u8, String> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        b"space" => Ok(b' '),
        &[byte] if !byte.is_ascii_alphanumeric() && !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("expected one punctuation character, tab or space".into()),
    }
}
