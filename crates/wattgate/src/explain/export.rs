//! Writes a trace as a tidy table: one row for each reading of each device in the total.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use wattgate_logs::{Clock, Sample, Trace};

use super::files;

const ROW_GROUP_ROWS: usize = 1 << 18;

#[derive(Debug, Clone)]
pub struct Export {
    pub path: PathBuf,
    is_parquet: bool,
}

/// Time zero. A time that came without a zone does not gain one.
#[derive(Clone, Copy)]
struct Origin {
    us: i64,
    is_utc: bool,
}

impl Origin {
    fn us_of(self, sample: &Sample) -> i64 {
        self.us.saturating_add((sample.t_s * 1e6).round() as i64)
    }
}

impl Export {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let extension = Path::new(text).extension().map(|text| text.to_ascii_lowercase());
        let is_parquet = match extension.as_ref().and_then(|extension| extension.to_str()) {
            Some("parquet") => true,
            Some("csv") | None => false,
            Some(_) => return Err("the name must end in .csv or .parquet"),
        };
        Ok(Self { path: text.into(), is_parquet })
    }

    pub fn write(&self, trace: &Trace) -> anyhow::Result<()> {
        let origin = match trace.clock {
            Clock::Wall { origin, zone_assumed, .. } => {
                Some(Origin { us: origin.as_microsecond(), is_utc: !zone_assumed })
            }
            Clock::Relative | Clock::Snapshot => None,
        };
        let write = if self.is_parquet { write_parquet } else { write_csv };
        files::replace(&self.path, |file| {
            write(trace, origin, file)?;
            Ok(trace.check()?)
        })?;
        tracing::info!("trace: {}", self.path.display());
        Ok(())
    }
}

fn write_csv(trace: &Trace, origin: Option<Origin>, file: &mut File) -> anyhow::Result<()> {
    let mut out = BufWriter::new(file);
    writeln!(out, "{}time_s,device,power_w", if origin.is_some() { "timestamp," } else { "" })?;
    for device in trace.counted() {
        let id = csv_text(&device.info.id);
        for sample in &device.power {
            if let Some(origin) = origin {
                let at = Timestamp::from_microsecond(origin.us_of(&sample))?;
                let at = jiff::tz::Offset::UTC.to_datetime(at);
                write!(out, "{at:.6}{},", if origin.is_utc { "Z" } else { "" })?;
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

fn write_parquet(trace: &Trace, origin: Option<Origin>, file: &mut File) -> anyhow::Result<()> {
    let timestamp = origin.map_or(String::new(), |Origin { is_utc, .. }| {
        format!("required int64 timestamp (TIMESTAMP(MICROS,{is_utc}));")
    });
    let schema = parse_message_type(&format!(
        "message trace {{ {timestamp} required double time_s; required binary device (STRING); required double power_w; }}"
    ))?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties))?;
    let mut rows = trace.counted().flat_map(|device| {
        let id = ByteArray::from(device.info.id.as_str());
        device.power.iter().map(move |sample| (id.clone(), sample))
    });
    loop {
        let (ids, samples): (Vec<_>, Vec<_>) = rows.by_ref().take(ROW_GROUP_ROWS).unzip();
        if ids.is_empty() {
            writer.close()?;
            return Ok(());
        }
        let mut group = writer.next_row_group()?;
        if let Some(origin) = origin {
            column::<Int64Type>(&mut group, samples.iter().map(|sample| origin.us_of(sample)))?;
        }
        column::<DoubleType>(&mut group, samples.iter().map(|sample| sample.t_s))?;
        column::<ByteArrayType>(&mut group, ids)?;
        column::<DoubleType>(&mut group, samples.iter().map(|sample| sample.value))?;
        group.close()?;
    }
}

fn column<T: DataType>(
    group: &mut SerializedRowGroupWriter<'_, &mut File>,
    values: impl IntoIterator<Item = T::T>,
) -> parquet::errors::Result<()> {
    if let Some(mut column) = group.next_column()? {
        column.typed::<T>().write_batch(&Vec::from_iter(values), None, None)?;
        column.close()?;
    }
    Ok(())
}
