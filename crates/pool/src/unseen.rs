//! Closes the loop over a unit's own meter: what it shows beyond the members' readings is load too.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::View;
use crate::layout::Layout;

/// A meter lags the members, so their every move looks for a moment like a change in other load.
const RISES_OVER_S: f64 = 4.0;
const FALLS_OVER_S: f64 = 15.0;

/// By unit. It stands while its meter is stale, and goes when no member names the meter.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Unseen(BTreeMap<String, f64>);

impl Unseen {
    pub(crate) fn watts(&self, unit: &str) -> Option<f64> {
        self.0.get(unit).copied()
    }

    /// `live` holds each member's unit, or `None` for a silent one, whose draw is then unseen.
    pub(crate) fn learn(
        &mut self,
        view: &View,
        layout: &Layout,
        live: &[Option<usize>],
        elapsed_s: f64,
    ) {
        let members = || view.members.iter().map(|entry| &entry.report.needs).zip(live);
        let mut read_w: BTreeMap<&String, Option<f64>> = BTreeMap::new();
        for (meter, unit) in members().filter_map(|(needs, at)| Some((needs.meter.as_ref()?, at))) {
            let highest_w = read_w.entry(&meter.unit).or_default();
            *highest_w = highest_w.iter().copied().chain(unit.and(meter.power_w)).reduce(f64::max);
        }
        self.0.retain(|unit, _| read_w.contains_key(unit));
        if read_w.is_empty() {
            return;
        }
        let draws = members().filter_map(|(needs, unit)| Some(((*unit)?, needs.draw_w?)));
        for (unit, drawn_w) in layout.units.iter().zip(layout.sums_w(draws)) {
            let Some(&Some(meter_w)) = read_w.get(&unit.path) else { continue };
            let now_w = (meter_w - drawn_w).max(0.0);
            let unseen_w = self.0.entry(unit.path.clone()).or_insert(now_w);
            let over_s = if now_w > *unseen_w { RISES_OVER_S } else { FALLS_OVER_S };
            *unseen_w += (elapsed_s / over_s).min(1.0) * (now_w - *unseen_w);
        }
    }
}
