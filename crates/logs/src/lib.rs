//! Reads other tools' power logs into one [`Trace`], in bounded memory.
//!
//! [`read`] recognises a log by its content. [`TraceBuilder`] makes the same type from any other
//! source of samples:
//!
//! ```
//! use wattgate_logs::{DeviceInfo, TraceBuilder};
//!
//! let mut builder = TraceBuilder::default();
//! let gpu = builder.add_device(DeviceInfo::named("0"));
//! builder.push_power(gpu, 0.0, 250.0);
//! builder.push_power(gpu, 1.0, 310.5);
//! let trace = builder.finish();
//! assert_eq!(trace.devices[0].power.iter().map(|sample| sample.value).sum::<f64>(), 560.5);
//! ```

mod builder;
mod error;
mod options;
mod read;
mod series;
mod trace;

pub use builder::{DeviceKey, TraceBuilder};
pub use error::ReadError;
pub use options::{DateOrder, Decimal, PowerUnit, ReadOptions, TimeUnit};
pub use read::{Progress, read};
pub use series::{Sample, Samples, Series};
pub use trace::{
    Clock, DeviceInfo, DeviceTrace, PhaseMark, ReadingKind, Side, Source, Trace, UsedColumn,
};
