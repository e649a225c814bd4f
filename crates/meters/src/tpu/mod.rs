//! Google TPUs. Their runtime tells no power, so it is estimated from each chip's duty cycle.

mod wire;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use wattgate_control::{Provenance, Scope};
use wattgate_host::sensor::{Assignment, Cadence, SensorError, SensorSet};

use crate::Request;
use crate::feed::{ANY_POWER_W, Feed, Found, MOST_DEVICES, POLITE_PERIOD_S};
use crate::http::Url;

const USUAL_ADDRESS: &str = "localhost:8431";
const GOOGLE: &str = "0x1ae0";
/// By PCI device id. v2 has v3's, and another subsystem id.
const MODELS: [(&str, &str); 6] = [
    ("0x0027", "v3"),
    ("0x005e", "v4"),
    ("0x0063", "v5e"),
    ("0x0062", "v5p"),
    ("0x006f", "v6e"),
    ("0x0076", "7x"),
];
/// The least and most that Google's documentation gives as measured. It has none for later chips.
const V3_W: [f64; 2] = [123.0, 262.0];
const V4_W: [f64; 2] = [90.0, 192.0];

/// The model of this machine's chips, and how many there are.
fn chips(sysfs: &Path) -> Option<(&'static str, usize)> {
    let (mut model, mut slots) = (None, BTreeSet::new());
    for entry in fs::read_dir(sysfs.join("bus/pci/devices")).ok()?.flatten() {
        let is = |file, id: &str| {
            fs::read_to_string(entry.path().join(file)).is_ok_and(|t| t.trim() == id)
        };
        if is("vendor", GOOGLE)
            && let Some((_, name)) = MODELS.iter().find(|(id, _)| is("device", id))
        {
            model = Some(if is("subsystem_device", "0x004e") { "v2" } else { name });
            // A chip may have a PCI function for each core.
            slots.insert(entry.path().with_extension(""));
        }
    }
    Some((model?, slots.len()))
}

pub(crate) fn is_present(sysfs: &Path) -> bool {
    chips(sysfs).is_some()
}

pub(crate) fn open(
    request: &Request,
    sysfs: &Path,
    interval_s: f64,
) -> Result<SensorSet, SensorError> {
    let local = chips(sysfs);
    if request.target.is_empty() && local.is_none() {
        let why = "this machine has no TPU; tpu:HOST:PORT reads a runtime elsewhere";
        return Err(SensorError::Absent(why.into()));
    }
    let target = if request.target.is_empty() { USUAL_ADDRESS } else { &request.target };
    let url = Url::parse(target).map_err(|error| request.explain(error))?;
    let address = url.authority().to_owned();
    let local = local.filter(|_| url.is_loopback());
    let model = local.map_or("of unknown model", |(model, _)| model);
    let ([idle_w, peak_w], note) = figures(request, model)?;
    let visible = Assignment::of(&["TPU_VISIBLE_CHIPS"]).map(|list| list.entries.len());
    let expected = request.parsed("chips", str::parse::<usize>)?;
    let expected = expected.or(local.map(|(_, count)| visible.unwrap_or(count)));

    let name = if request.target.is_empty() { "tpu".into() } else { format!("tpu:{address}") };
    let (prefix, timeout, mut count) = (name.clone(), request.timeout()?, None);
    let fetch = move || {
        let asked = wire::duty_cycles(&address, timeout).and_then(|percents| match count {
            _ if percents.is_empty() => Err("it lists no chip".into()),
            Some(count) if count != percents.len() => Err(format!(
                "it lists {} chips, not {count}; say so with `,chips=`",
                percents.len()
            )),
            _ => Ok(percents),
        });
        let asked = asked.map_err(|why| SensorError::Failed(format!(
            "no duty cycle from the TPU runtime at {address} ({why}); it answers only while a workload runs, and `,chips=N` lets a recording start before that"
        )));
        // Where the chips are known, the workload may start later.
        let chips = match (&asked, count.or(expected)) {
            (Ok(percents), _) => percents.len(),
            (Err(_), Some(chips)) => chips.min(MOST_DEVICES + 1),
            (Err(error), None) => return Err(error.clone()),
        };
        count = Some(chips);
        let found = |chip: usize| {
            let percent = asked.as_ref().ok().and_then(|percents| percents[chip]);
            let percent = percent.filter(|percent| (0.0..=100.0).contains(percent));
            let watts = percent.map(|percent| idle_w + (peak_w - idle_w) * percent / 100.0);
            let mut found =
                Found::new(format!("{prefix}/{chip}"), format!("TPU {model}"), Scope::Board, watts);
            found.device.provenance = Provenance::Estimated;
            found.read = asked.clone().and(found.read);
            found.telemetry.get_or_insert_default().utilization = percent.map(|p| p / 100.0);
            found
        };
        Ok((0..chips).map(found).collect())
    };
    let cadence = Cadence { period_s: POLITE_PERIOD_S, refresh_s: None };
    let mut set =
        Feed { request, name, interval_s, cadence, plausible_w: ANY_POWER_W }.open(fetch)?;
    set.notes.push(note);
    Ok(set)
}

/// A chip's power when idle and when always busy, and where those come from.
fn figures(request: &Request, model: &str) -> Result<([f64; 2], String), SensorError> {
    let (given, usual) =
        ([request.watts("idle")?, request.watts("peak")?], if model == "v3" { V3_W } else { V4_W });
    let [idle_w, peak_w] = [given[0].unwrap_or(usual[0]), given[1].unwrap_or(usual[1])];
    if idle_w >= peak_w {
        return Err(SensorError::Unusable(format!("idle={idle_w}W must be under peak={peak_w}W")));
    }
    let source = match (given, model) {
        ([Some(_), Some(_)], _) => "as given",
        (_, "v3" | "v4") => "by Google's figures where `,idle=` and `,peak=` are not given",
        _ => "by v4's figures, which may be far off for this chip; give `,idle=` and `,peak=`",
    };
    let note = format!(
        "TPU power is estimated, not measured: from {idle_w} W to {peak_w} W a chip with its duty cycle, {source}"
    );
    Ok(([idle_w, peak_w], note))
}
