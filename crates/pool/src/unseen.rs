//! Closes the loop over a unit's own meter: what it shows beyond the members' readings is load too.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::View;
use crate::layout::Layout;

/// A meter lags the members, so their every move looks for a moment like a change in other load.
const RISES_OVER_S: f64 = 4.0;
const FALLS_OVER_S: f64 = 15.0;
/// How long a meter may go on showing what the members drew before.
const LAG_S: f64 = 5.0;

/// By unit. It stands while its meter is stale, and goes when no member names the meter.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Unseen {
    by_unit_w: BTreeMap<String, f64>,
    /// What the members of each of those units have lately drawn: its age, and watts.
    #[serde(skip)]
    draws: BTreeMap<String, VecDeque<(f64, f64)>>,
}

impl Unseen {
    pub(crate) fn watts(&self, unit: &str) -> Option<f64> {
        self.by_unit_w.get(unit).copied()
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
        let mut read_w: BTreeMap<String, Option<f64>> = BTreeMap::new();
        for (meter, unit) in members().filter_map(|(needs, at)| Some((needs.meter.as_ref()?, at))) {
            // A member that started while etcd was away names the unit as its user wrote it.
            let Ok(path) = view.spec.unit(&meter.unit) else { continue };
            let highest_w = read_w.entry(path).or_default();
            *highest_w = highest_w.iter().copied().chain(unit.and(meter.power_w)).reduce(f64::max);
        }
        self.by_unit_w.retain(|unit, _| read_w.contains_key(unit));
        self.draws.retain(|unit, _| read_w.contains_key(unit));
        if read_w.is_empty() {
            return;
        }
        let draws = members().filter_map(|(needs, unit)| Some(((*unit)?, needs.draw_w?)));
        for (unit, drawn_w) in layout.units.iter().zip(layout.sums_w(draws)) {
            let Some(&Some(meter_w)) = read_w.get(&unit.path) else { continue };
            let lately = self.draws.entry(unit.path.clone()).or_default();
            lately.iter_mut().for_each(|(age_s, _)| *age_s += elapsed_s);
            lately.retain(|(age_s, _)| *age_s <= LAG_S);
            lately.push_back((0.0, drawn_w));
            let lowest_w = lately.iter().map(|(_, watts)| *watts).fold(drawn_w, f64::min);
            // A rise of theirs that the meter has yet to show must not pass for a fall in other load.
            let [least_w, most_w] = [drawn_w, lowest_w].map(|watts| (meter_w - watts).max(0.0));
            let unseen_w = self.by_unit_w.entry(unit.path.clone()).or_insert(least_w);
            let (to_w, over_s) = match least_w > *unseen_w {
                true => (least_w, RISES_OVER_S),
                false => (most_w.min(*unseen_w), FALLS_OVER_S),
            };
            *unseen_w += (elapsed_s / over_s).min(1.0) * (to_w - *unseen_w);
        }
    }
}
