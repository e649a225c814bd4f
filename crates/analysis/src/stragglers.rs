//! Devices that behave unlike their peers. In a job that runs in step, one slow device sets the
//! pace of all.

use std::collections::BTreeMap;

use serde::Serialize;
use wattgate_report::format::{percent, power};
use wattgate_stats::median;

use crate::DeviceStats;

/// With fewer there is no telling which one is odd.
const FEWEST_PEERS: usize = 3;
const POWER_SHARE: f64 = 0.10;
const SPREADS: f64 = 4.0;
const HOTTER_C: f64 = 12.0;
const MORE_THROTTLED: f64 = 0.05;

/// Inferred: a device that is merely doing other work looks the same.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Straggler {
    pub id: String,
    /// Its mean power against the median of the devices of its model.
    pub power_change: f64,
    pub evidence: String,
}

pub(crate) fn find(devices: &[DeviceStats]) -> Vec<Straggler> {
    let mut models: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for device in devices.iter().filter(|device| device.in_total && device.covered_s > 0.0) {
        models.entry(&device.model).or_default().push(device);
    }
    let groups = models.values().filter(|peers| peers.len() >= FEWEST_PEERS);
    groups.flat_map(|peers| among(peers)).collect()
}

fn among(peers: &[&DeviceStats]) -> Vec<Straggler> {
    let slowed = |device: &DeviceStats| {
        device.throttling.map(|shares| shares.thermal_share.max(shares.hardware_share))
    };
    let usual = |measure: &dyn Fn(&DeviceStats) -> Option<f64>| {
        median(peers.iter().filter_map(|peer| measure(peer)))
    };
    let Some(usual_w) = usual(&|peer| Some(peer.average_w())).filter(|watts| *watts > 0.0) else {
        return Vec::new();
    };
    let spread_w = usual(&|peer| Some((peer.average_w() - usual_w).abs())).unwrap_or(0.0);
    let (usual_c, usual_slowed) = (usual(&|peer| peer.mean_temperature_c), usual(&slowed));

    let judge = |device: &DeviceStats| {
        let power_change = device.average_w() / usual_w - 1.0;
        let mut signs = Vec::new();
        if power_change.abs() > POWER_SHARE.max(SPREADS * spread_w / usual_w) {
            let way = if power_change < 0.0 { "less" } else { "more" };
            let (change, peers_w) = (percent(power_change.abs()), power(usual_w));
            signs.push(format!("draws {change} {way} than its peers' {peers_w}"));
        }
        if let Some((own_c, usual_c)) = device.mean_temperature_c.zip(usual_c)
            && own_c > usual_c + HOTTER_C
        {
            signs.push(format!("runs {:.0} °C hotter than its peers", own_c - usual_c));
        }
        if let Some((own, usual)) = slowed(device).zip(usual_slowed)
            && own > usual + MORE_THROTTLED
        {
            signs.push(format!("is slowed by heat or hardware {} of the time", percent(own)));
        }
        let evidence = signs.join(" and ");
        (!signs.is_empty()).then(|| Straggler { id: device.id.clone(), power_change, evidence })
    };
    peers.iter().filter_map(|device| judge(device)).collect()
}
