//! One override for each guess that the readers make.

use std::str::FromStr;

use jiff::tz::TimeZone;

/// Columns are named as in the header (ignoring case), or by their position from 1.
#[derive(Debug, Clone, Default)]
pub struct ReadOptions {
    /// The time between one device's readings. It replaces the log's own clock, if there is one.
    pub interval_s: Option<f64>,
    /// The zone of times that name none.
    pub timezone: Option<TimeZone>,
    /// Names for the columns of a table, in place of its header or when it has none.
    pub header: Vec<String>,
    pub time_column: Option<String>,
    /// The unit of a time written as a number.
    pub time_unit: Option<TimeUnit>,
    /// A `strptime` pattern.
    pub time_format: Option<String>,
    pub date_order: Option<DateOrder>,
    /// Columns or metrics to add up.
    pub power_columns: Vec<String>,
    pub power_unit: Option<PowerUnit>,
    /// Columns that together name a row's device.
    pub device_columns: Vec<String>,
    /// How many devices take turns in a log that does not name them.
    pub device_count: Option<usize>,
    /// Keep only the devices with these ids.
    pub devices: Vec<String>,
    pub delimiter: Option<u8>,
    pub decimal: Option<Decimal>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PowerUnit {
    Microwatts,
    Milliwatts,
    Watts,
    Kilowatts,
    Megawatts,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimeUnit {
    Nanoseconds,
    Microseconds,
    Milliseconds,
    Seconds,
    Minutes,
    Hours,
    Days,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DateOrder {
    DayMonthYear,
    MonthDayYear,
    YearMonthDay,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decimal {
    Point,
    Comma,
}

/// Gives an option its spellings: `FromStr` and `name`.
macro_rules! spelled {
    ($kind:ty: $($text:literal => $variant:ident),+) => {
        impl $kind {
            /// As it is written on the command line.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }

        impl FromStr for $kind {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text {
                    $($text => Ok(Self::$variant),)+
                    _ => Err(format!("expected one of {}", [$($text),+].join(", "))),
                }
            }
        }
    };
}

spelled!(PowerUnit: "uW" => Microwatts, "mW" => Milliwatts, "W" => Watts, "kW" => Kilowatts,
    "MW" => Megawatts);
spelled!(TimeUnit: "ns" => Nanoseconds, "us" => Microseconds, "ms" => Milliseconds, "s" => Seconds,
    "min" => Minutes, "h" => Hours, "d" => Days);
spelled!(DateOrder: "dmy" => DayMonthYear, "mdy" => MonthDayYear, "ymd" => YearMonthDay);
spelled!(Decimal: "point" => Point, "comma" => Comma);
