//! Storage between the load and the grid. The grid sees the load's running mean, and the store
//! makes up the difference.

use serde::Serialize;
use wattgate_control::units::J_PER_KWH;

use crate::Profile;

/// The state of charge stays this far from empty and from full.
const RESERVE: f64 = 0.1;

/// A kind of storage.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct StoreTerms {
    /// The share of the energy put in that comes out again.
    pub efficiency: f64,
    /// How late it answers a change of load.
    pub response_s: f64,
    /// Its capacity is at least its power for this long.
    pub shortest_discharge_s: f64,
    pub price_per_kw: f64,
    pub price_per_kwh: f64,
}

/// A store of a given size.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Battery {
    pub power_w: f64,
    pub capacity_j: f64,
    /// The time constant of the mean that the grid sees.
    pub smoothing_s: f64,
    /// A share of the capacity.
    pub first_charge: f64,
}

/// A battery, and what it went through.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Store {
    #[serde(flatten)]
    pub battery: Battery,
    pub lowest_charge: f64,
    pub highest_charge: f64,
    pub last_charge: f64,
    pub lost_j: f64,
    /// The most that it gave or took.
    pub peak_w: f64,
    pub price: f64,
}

/// Stored energy, counted from the start.
#[derive(Debug, Clone, Copy, Default)]
struct Flow {
    least_j: f64,
    most_j: f64,
    stored_j: f64,
    lost_j: f64,
    peak_w: f64,
}

impl StoreTerms {
    /// The smallest battery that never meets a limit on `load`, cut down to the largest allowed.
    pub fn size(&self, load: &Profile, smoothing_s: f64, most_w: f64, most_j: f64) -> Battery {
        let (_, flow) = self.flow(load, smoothing_s, f64::MAX, (f64::MIN, f64::MAX));
        let range_j = flow.most_j - flow.least_j;
        let power_w = flow.peak_w.min(most_w).min(most_j / self.shortest_discharge_s);
        let capacity_j =
            (range_j / (1.0 - 2.0 * RESERVE)).max(power_w * self.shortest_discharge_s).min(most_j);
        let offset = 0.5 * (flow.least_j + flow.most_j) / capacity_j.max(f64::MIN_POSITIVE);
        let first_charge = (0.5 - offset).clamp(RESERVE, 1.0 - RESERVE);
        Battery { power_w, capacity_j, smoothing_s, first_charge }
    }

    /// What the grid sees of `load` through `battery`.
    pub fn run(&self, load: &Profile, battery: Battery) -> (Profile, Store) {
        let Battery { power_w, capacity_j, smoothing_s, first_charge } = battery;
        let room_j = |charge: f64| (charge - first_charge) * capacity_j;
        let room_j = (room_j(RESERVE).min(0.0), room_j(1.0 - RESERVE).max(0.0));
        let (grid_w, flow) = self.flow(load, smoothing_s, power_w, room_j);
        let charge = |stored_j: f64| first_charge + stored_j / capacity_j.max(f64::MIN_POSITIVE);
        let store = Store {
            battery,
            lowest_charge: charge(flow.least_j),
            highest_charge: charge(flow.most_j),
            last_charge: charge(flow.stored_j),
            lost_j: flow.lost_j,
            peak_w: flow.peak_w,
            price: power_w / 1e3 * self.price_per_kw + capacity_j / J_PER_KWH * self.price_per_kwh,
        };
        (load.with(grid_w), store)
    }

    fn flow(
        &self,
        load: &Profile,
        smoothing_s: f64,
        power_w: f64,
        (least_j, most_j): (f64, f64),
    ) -> (Vec<f64>, Flow) {
        let each_way = self.efficiency.sqrt();
        let (mut flow, mut mean_w, mut loss_w) = (Flow::default(), load.watts[0], 0.0);
        let steps = load.watts.iter().zip(load.delayed_w(self.response_s)).zip(load.weights_s());
        let step = |((&load_w, seen_w), span_s): ((&f64, f64), f64)| {
            if span_s <= 0.0 {
                return load_w;
            }
            // The grid makes good the losses too, or the store would run down.
            mean_w += (seen_w + loss_w - mean_w) * span_s / (smoothing_s + span_s);
            let most_in_w = power_w.min((most_j - flow.stored_j) / each_way / span_s);
            let most_out_w = power_w.min((flow.stored_j - least_j) * each_way / span_s);
            // It never feeds the grid.
            let in_w = (mean_w - seen_w).min(most_in_w).max(-most_out_w.min(load_w.max(0.0)));
            let stored_w = if in_w > 0.0 { in_w * each_way } else { in_w / each_way };
            loss_w = in_w - stored_w;
            flow.stored_j += stored_w * span_s;
            flow.lost_j += loss_w * span_s;
            flow.least_j = flow.least_j.min(flow.stored_j);
            flow.most_j = flow.most_j.max(flow.stored_j);
            flow.peak_w = flow.peak_w.max(in_w.abs());
            load_w + in_w
        };
        let grid_w = steps.map(step).collect();
        (grid_w, flow)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Uneven, with a gap now and then.
    fn loads() -> impl Strategy<Value = Profile> {
        let step_s = prop_oneof![20 => 0.05..0.2, 1 => 2.0..9.0];
        prop::collection::vec((step_s, 0.0..1e6), 20..200).prop_map(|steps| {
            let points = steps.into_iter().scan(0.0, |t_s: &mut f64, (step_s, watts)| {
                *t_s += step_s;
                Some((*t_s, watts))
            });
            Profile::of_points(points).unwrap()
        })
    }

    fn terms() -> impl Strategy<Value = StoreTerms> {
        (0.5..=1.0, 0.0..0.3).prop_map(|(efficiency, response_s)| StoreTerms {
            efficiency,
            response_s,
            shortest_discharge_s: 0.0,
            price_per_kw: 0.0,
            price_per_kwh: 0.0,
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_battery_conserves_energy_and_keeps_its_limits(
            load in loads(),
            terms in terms(),
            (power_w, capacity_j) in (0.0..1e6, 1.0..3e6),
            (smoothing_s, first_charge) in (0.01..100.0, 0.1..0.9),
        ) {
            let (grid, store) = terms.run(&load, Battery { power_w, capacity_j, smoothing_s, first_charge });
            let stored_j = (store.last_charge - first_charge) * capacity_j;
            let balance_j = grid.energy_j() - load.energy_j() - stored_j - store.lost_j;
            prop_assert!(balance_j.abs() < 1e-9 * load.energy_j(), "{balance_j}");
            prop_assert!(store.lowest_charge > 0.1 - 1e-6 && store.highest_charge < 0.9 + 1e-6);

            // The losses again, from the meters on either side alone.
            let (mut in_j, mut out_j) = (0.0, 0.0);
            for ((grid_w, load_w), span_s) in grid.watts.iter().zip(&load.watts).zip(load.weights_s()) {
                prop_assert!(*grid_w >= 0.0 && (grid_w - load_w).abs() <= power_w + 1e-6);
                in_j += (grid_w - load_w).max(0.0) * span_s;
                out_j += (load_w - grid_w).max(0.0) * span_s;
            }
            let each_way = terms.efficiency.sqrt();
            prop_assert!((in_j * each_way - out_j / each_way - stored_j).abs() < 1e-9 * load.energy_j());
        }

        #[test]
        fn a_sized_battery_does_what_an_endless_one_would(
            load in loads(), terms in terms(), smoothing_s in 0.01..100.0,
        ) {
            let battery = terms.size(&load, smoothing_s, f64::MAX, f64::MAX);
            let endless = Battery { power_w: 1e12, capacity_j: 1e15, first_charge: 0.5, ..battery };
            let (sized, store) = terms.run(&load, battery);
            for (sized_w, endless_w) in sized.watts.iter().zip(&terms.run(&load, endless).0.watts) {
                prop_assert!((sized_w - endless_w).abs() < 1e-2);
            }
            prop_assert!((store.highest_charge - store.lowest_charge - 0.8).abs() < 1e-6);
        }
    }
}
