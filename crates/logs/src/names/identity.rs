//! Which device a reading belongs to, from Prometheus-style labels.

use super::{Label, among, labels, rank};

/// Labels that describe the collection, not the device.
const INCIDENTAL: &str = "job endpoint service namespace container prometheus prometheus_replica \
    cluster env exported_job";

type Labels = Vec<(String, String)>;

/// Empty fields are unknown.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    pub node: String,
    pub device: String,
    /// Tells apart series that repeat one device's power: MIG slices, pods, jobs.
    pub slice: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Description {
    pub model: String,
    pub uuid: String,
}

/// Every set of labels is its own series. Beside a GPU's number the other labels only name its
/// users; without one, they are all that tells devices apart.
pub fn from_labels(pairs: &[(String, String)]) -> (Identity, Description) {
    let best = |wanted: Label| {
        let ranked = pairs
            .iter()
            .filter(|(key, value)| key != "__name__" && !value.is_empty())
            .filter_map(|pair| Some((rank(&labels(&pair.0), wanted)?, pair)));
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, pair)| pair)
    };
    let value =
        |pair: Option<&(String, String)>| pair.map(|(_, value)| value.clone()).unwrap_or_default();
    let (node, uuid) = (best(Label::Node), best(Label::Uuid));
    let is_gpu_number = |(key, _): &&(String, String)| {
        key.to_lowercase().starts_with("gpu") || among(key, "index card minor_number")
    };
    let gpu = best(Label::Device).filter(is_gpu_number).or(uuid);
    let mut others: Vec<_> = (pairs.iter())
        .filter(|pair| {
            Some(*pair) != node && !pair.1.is_empty() && !among(&pair.0, "__name__ instance")
        })
        .filter(|(key, _)| gpu.is_some() || !among(key, INCIDENTAL))
        .collect();
    others.sort();
    let others = others.iter().map(|(_, value)| value.as_str()).collect::<Vec<_>>().join("/");
    let (device, slice) =
        if gpu.is_some() { (value(gpu), others) } else { (others, String::new()) };
    let model = if gpu.is_some() { value(best(Label::Model)) } else { String::new() };
    (Identity { node: value(node), device, slice }, Description { model, uuid: value(uuid) })
}

/// Splits `name{key="value",...} rest` into its name, labels and rest.
pub fn split_series(text: &str) -> Option<(&str, Labels, &str)> {
    let (name, mut rest) = text.split_once('{')?;
    let mut pairs = Vec::new();
    loop {
        rest = rest.trim_start_matches([',', ' ']);
        if let Some(after) = rest.strip_prefix('}') {
            return Some((name.trim(), pairs, after));
        }
        let (key, after) = rest.split_once('=')?;
        let after = after.trim_start();
        let (value, after) = match after.strip_prefix('"') {
            Some(inside) => {
                let mut escaped = false;
                let end = inside.find(|c| {
                    !std::mem::replace(&mut escaped, false) && {
                        escaped = c == '\\';
                        c == '"'
                    }
                })?;
                (&inside[..end], &inside[end + 1..])
            }
            None => after.split_at(after.find([',', '}'])?),
        };
        if pairs.len() < 64 {
            pairs.push((key.trim().to_owned(), value.to_owned()));
        }
        rest = after;
    }
}
