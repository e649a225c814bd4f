//! The column recogniser: what a column, a JSON key or a metric holds, judged by its name.

pub mod identity;
mod metric;
mod words;

pub use metric::{Certainty, Covers, Metric, Quantity};
use words::place_in;
pub use words::{Words, among};

use crate::TimeUnit;
use crate::cell::time::unit_named;

/// Stands between a nested field's parents and its own name.
pub const PATH_SEPARATOR: &str = " / ";

/// A column that says when or where a reading was taken, or what it is a reading of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Label {
    Time,
    /// May be a time, but may be a duration or a count: its values must prove it.
    MaybeTime,
    Node,
    Device,
    Uuid,
    /// One of several parts of a device that each have their own power.
    Tile,
    /// One of several users of a device that each repeat its power.
    Slice,
    Model,
    MetricName,
    Value,
    Unit,
}

/// For each label, whole names without their punctuation, best first.
const LABELS: [(Label, &str); 9] = [
    (
        Label::Device,
        "gpuindex gpuidx gpuid gpu index idx deviceindex device deviceid card entity entityid \
         gpunum gpunumber gpuno cardid dev accelerator npu npuid chip chipid socket outlet pdu psu meter \
         meterid channel feed circuit rail component domain zone rank localrank minornumber pcibusid busid \
         gpubusid bdf serial serialnumber gpuserial sensorid id",
    ),
    (Label::Uuid, "uuid gpuuuid"),
    (
        Label::Node,
        "hostname host node nodename nodeid server servername machine instance hostid ip bmc rack",
    ),
    (Label::Tile, "tileid tile"),
    (Label::Slice, "slice gpuiid gpuinstanceid migid miginstance xcp partitionid pod pid"),
    (
        Label::Model,
        "modelname gpuname productname gpumodel marketname cardseries devicename name model",
    ),
    (
        Label::MetricName,
        "metric metricname field fieldname metricstype metricid variable key parameter measurement \
         sensor sensorname series tag name item type",
    ),
    (Label::Value, "value values reading val metricvalue sensorvalue readingvalue"),
    (Label::Unit, "unit units readingunits"),
];
const TIMES: &str = "timestamp datetime time ts date readingtime unixtime utc localtime zeit \
    zeitstempel datum fecha hora heure 时间 時間 時刻 日時";
const MAYBE_TIMES: &str = "elapsed runtime uptime epoch t stamp relative at clock monotonic";

/// The last part of a nested name.
pub fn leaf(name: &str) -> &str {
    name.rsplit(PATH_SEPARATOR).next().unwrap_or(name)
}

/// The labels that a name could be, each with a rank: lower is likelier.
pub fn labels(name: &str) -> Vec<(Label, usize)> {
    let words = Words::of(leaf(name));
    let joined = words.joined();
    let depth = 100 * name.matches(PATH_SEPARATOR).count();

    let mut found: Vec<_> = LABELS
        .iter()
        .filter_map(|&(label, list)| Some((label, depth + place_in(list, &joined)?)))
        .collect();
    let unitless: String =
        words.all.iter().filter(|word| unit_named(word).is_none()).map(String::as_str).collect();
    if let Some(rank) = place_in(TIMES, &unitless) {
        found.push((Label::Time, depth + rank));
    } else if words.has(TIMES)
        || words.has(MAYBE_TIMES)
        || unitless.is_empty() && !joined.is_empty()
    {
        found.push((Label::MaybeTime, depth + 50));
    }
    found
}

/// The rank of `wanted` among what [`labels`] gave, if it is there.
pub fn rank(labels: &[(Label, usize)], wanted: Label) -> Option<usize> {
    labels.iter().find(|(label, _)| *label == wanted).map(|&(_, rank)| rank)
}

pub fn time_unit(name: &str) -> Option<TimeUnit> {
    Words::of(leaf(name)).all.iter().rev().find_map(|word| unit_named(word))
}

/// Whether a flag's value names this column.
pub fn is_named(name: &str, wanted: &str) -> bool {
    let bare = name.split(['[', '(', '{']).next().unwrap_or(name).trim();
    [name, leaf(name), bare].iter().any(|form| form.eq_ignore_ascii_case(wanted.trim()))
}
