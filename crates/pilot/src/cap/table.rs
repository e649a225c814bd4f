//! A small table of figures from runs made elsewhere: one row for each run.

use std::collections::BTreeMap;

use wattgate_control::Provenance;

use super::{Arm, Evidence, Metric, Run};
use crate::FileError;
use crate::stored::text;

const MOST_ROWS: usize = 10_000;
const MOST_ARMS: usize = 100;
const MOST_TITLE_ROWS: usize = 20;
const SUMMARY_ROWS: [&str; 5] = ["total", "grand total", "sum", "mean", "average"];

type Units = &'static [(&'static str, f64)];
const PLAIN: Units = &[("", 1.0)];
const WATTS: Units = &[("w", 1.0), ("kw", 1e3)];
const SECONDS: Units =
    &[("ms", 1e-3), ("s", 1.0), ("min", 60.0), ("h", 3600.0), ("hours", 3600.0), ("d", 86_400.0)];
const JOULES: Units =
    &[("j", 1.0), ("kj", 1e3), ("mj", 1e6), ("wh", 3600.0), ("kwh", 3.6e6), ("mwh", 3.6e9)];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Field {
    Arm,
    Block,
    Gpus,
    Cap,
    Power,
    Errors,
    HardwareErrors,
    LateRequests,
    Figure(Metric),
}

const COLUMNS: &[(&str, Field, Units)] = &[
    ("arm", Field::Arm, PLAIN),
    ("block", Field::Block, PLAIN),
    ("gpus", Field::Gpus, PLAIN),
    ("cap", Field::Cap, WATTS),
    ("power", Field::Power, WATTS),
    ("time", Field::Figure(Metric::TimeS), SECONDS),
    ("duration", Field::Figure(Metric::TimeS), SECONDS),
    ("energy", Field::Figure(Metric::EnergyJ), JOULES),
    ("node_energy", Field::Figure(Metric::NodeEnergyJ), JOULES),
    ("rack_energy", Field::Figure(Metric::RackEnergyJ), JOULES),
    ("peak", Field::Figure(Metric::PeakW), WATTS),
    ("tokens", Field::Figure(Metric::Tokens), PLAIN),
    ("p95", Field::Figure(Metric::LatencyP95S), SECONDS),
    ("p99", Field::Figure(Metric::LatencyP99S), SECONDS),
    ("step_spread", Field::Figure(Metric::StepSpread), PLAIN),
    ("errors", Field::Errors, PLAIN),
    ("hardware_errors", Field::HardwareErrors, PLAIN),
    ("late_requests", Field::LateRequests, PLAIN),
];

#[derive(Debug, Clone, Copy)]
struct Column {
    name: &'static str,
    field: Field,
    units: Units,
    /// From a unit in the heading.
    scale: Option<f64>,
}

/// The arm named `baseline`, or else the first, is the baseline.
pub fn read_table(bytes: &[u8]) -> Result<Evidence, FileError> {
    let text = text(bytes)?;
    let found = [b',', b';', b'\t', b'|'].into_iter().find_map(|delimiter| {
        let mut reader = csv::ReaderBuilder::new();
        reader.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
        let mut rows = reader.from_reader(text.as_bytes()).into_records().flatten();
        let has_arm = |row: &csv::StringRecord| {
            row.len() > 1 && row.iter().filter_map(Column::headed).any(|c| c.field == Field::Arm)
        };
        let header = rows.by_ref().take(MOST_TITLE_ROWS).find(has_arm)?;
        Some((header, rows))
    });
    let (header, rows) = found.ok_or_else(|| {
        FileError("it has no header with an `arm` column, such as arm,gpus,power_w,time_h".into())
    })?;
    let mut evidence = Evidence::default();
    let columns = columns(&header, &mut evidence.warnings)?;
    let has_runs = |row: &csv::StringRecord| {
        let is_note = row.get(0).is_some_and(|first| first.starts_with('#'));
        !is_note && *row != header && row.iter().any(|cell| !cell.is_empty())
    };
    for row in rows.filter(has_runs) {
        let name = columns
            .iter()
            .zip(&row)
            .find(|(column, _)| column.is_some_and(|c| c.field == Field::Arm));
        if let Some((_, name)) =
            name.filter(|(_, name)| SUMMARY_ROWS.contains(&&*name.to_lowercase()))
        {
            evidence.warnings.push(format!("The row `{name}` is no run, and was left out."));
            continue;
        }
        let line = row.position().map_or(0, csv::Position::line);
        add_row(&mut evidence, &columns, &row)
            .map_err(|fault| FileError(format!("line {line}: {fault}")))?;
    }
    if evidence.arms.len() < 2 {
        return Err(FileError("it needs rows for a baseline and at least one other arm".into()));
    }
    if let Some(at) = evidence.arms.iter().position(|arm| arm.name.eq_ignore_ascii_case("baseline"))
    {
        evidence.arms[..=at].rotate_right(1);
        for run in evidence.runs.iter_mut().filter(|run| run.arm <= at) {
            run.arm = (run.arm + 1) % (at + 1);
        }
    }
    Ok(evidence)
}

fn columns(
    header: &csv::StringRecord,
    warnings: &mut Vec<String>,
) -> Result<Vec<Option<Column>>, FileError> {
    let mut columns: Vec<Option<Column>> = Vec::new();
    for heading in header {
        let column = Column::headed(heading);
        match column {
            Some(new) if columns.iter().flatten().any(|old| old.field == new.field) => {
                return Err(FileError(format!("it has two columns for `{}`; keep one", new.name)));
            }
            None if !heading.is_empty() => {
                warnings.push(format!("The column `{heading}` is not known, and was left out."));
            }
            _ => {}
        }
        columns.push(column);
    }
    Ok(columns)
}

fn add_row(
    evidence: &mut Evidence,
    columns: &[Option<Column>],
    row: &csv::StringRecord,
) -> Result<(), String> {
    if row.iter().skip(columns.len()).any(|cell| !cell.is_empty()) {
        return Err("it has more cells than the header; quote any cell that holds a comma".into());
    }
    let (mut name, mut values) = (None, BTreeMap::new());
    for (column, cell) in columns.iter().zip(row) {
        match column {
            _ if ["", "-", "n/a", "na", "null"].contains(&&*cell.to_lowercase()) => {}
            Some(Column { field: Field::Arm, .. }) => name = Some(cell),
            Some(column) => values.extend([(column.field, column.value(cell)?)]),
            None => {}
        }
    }
    let name = name.ok_or("it names no arm")?;
    let get = |field| values.get(&field).copied();
    let known = evidence.arms.iter().position(|arm| arm.name.eq_ignore_ascii_case(name));
    let arm = known.unwrap_or(evidence.arms.len());
    if known.is_none() {
        let named = Arm::named(name);
        evidence.arms.push(Arm { cap_w: get(Field::Cap).or(named.cap_w), ..named });
    }
    if evidence.runs.len() >= MOST_ROWS || arm >= MOST_ARMS {
        return Err(format!("a table holds at most {MOST_ROWS} runs of {MOST_ARMS} arms"));
    }
    let block = get(Field::Block).map(|block| block as u32);
    if block.is_some() && evidence.runs.iter().any(|run| (run.arm, run.block) == (arm, block)) {
        return Err(format!("`{name}` is twice in one block"));
    }
    let time_s = get(Field::Figure(Metric::TimeS)).filter(|time_s| *time_s > 0.0);
    let time_s = time_s.ok_or("it needs a `time` above zero, such as 6h")?;
    let from_power = |watts: f64| watts * get(Field::Gpus).unwrap_or(1.0) * time_s;
    let (energy_j, provenance) = match (get(Field::Figure(Metric::EnergyJ)), get(Field::Power)) {
        (Some(energy_j), _) => (energy_j, Provenance::Measured),
        (None, Some(watts)) => (from_power(watts), Provenance::Estimated),
        (None, None) => return Err("it needs an `energy`, or the mean `power` of a GPU".into()),
    };
    if !(energy_j > 0.0 && energy_j.is_finite()) {
        return Err("its energy must be above zero".into());
    }
    let mut run = Run::new(arm, block, provenance);
    for (field, value) in &values {
        match field {
            Field::Figure(metric) => run.set(*metric, Some(*value)),
            Field::Errors => run.errors = Some(*value as u64),
            Field::LateRequests => run.late_requests = Some(*value as u64),
            Field::HardwareErrors => run.hardware_errors.extend([("errors".into(), *value as u64)]),
            _ => {}
        }
    }
    run.set(Metric::EnergyJ, Some(energy_j));
    evidence.runs.push(run);
    Ok(())
}

impl Column {
    /// Reads `time`, `time_h` and `Time (h)` alike.
    fn headed(heading: &str) -> Option<Self> {
        let (prefix, heading) = (milli(heading), heading.to_lowercase());
        let words = heading.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let heading = words.collect::<Vec<_>>().join("_");
        COLUMNS.iter().find_map(|&(name, field, units)| {
            let scale = match heading.strip_prefix(name)? {
                "" => None,
                rest => Some(scale_of(rest.strip_prefix('_')?, units)? * prefix),
            };
            Some(Self { name, field, units, scale })
        })
    }

    fn value(&self, cell: &str) -> Result<f64, String> {
        let name = self.name;
        let digits = cell.trim_end_matches(char::is_alphabetic);
        let unit = cell[digits.len()..].to_lowercase();
        let own_scale = || Some(scale_of(&unit, self.units)? * milli(cell));
        let scale = self.scale.filter(|_| unit.is_empty()).or_else(own_scale);
        let Some(scale) = scale else {
            let units: Vec<&str> = self.units.iter().map(|(unit, _)| *unit).collect();
            return Err(match units.join(", ") {
                none if none.is_empty() => format!("`{cell}` is not a plain number for `{name}`"),
                all => format!("`{cell}` needs a unit of `{name}` ({all}), here or in the heading"),
            });
        };
        let digits: String = digits.chars().filter(|c| !c.is_whitespace()).collect();
        // A comma before exactly three digits could as well separate thousands.
        let is_ambiguous = |(whole, rest): (&str, &str)| rest.len() == 3 && whole != "0";
        if digits.split_once(',').is_some_and(is_ambiguous) {
            return Err(format!("`{cell}` is ambiguous; write it with a decimal point or no mark"));
        }
        (digits.replacen(',', ".", 1).parse::<f64>().ok().map(|value| value * scale))
            .filter(|value| value.is_finite() && *value >= 0.0)
            .ok_or_else(|| format!("`{cell}` is not a number of zero or more for `{name}`"))
    }
}

fn scale_of(unit: &str, units: Units) -> Option<f64> {
    units.iter().find(|(known, _)| *known == unit).map(|(_, scale)| *scale)
}

/// Turns mega into milli where `text` says so, which only its case can.
fn milli(text: &str) -> f64 {
    if text.contains("mJ") || text.contains("mWh") { 1e-9 } else { 1.0 }
}
