//! What a GPU's sensor makes of the true power: late, stepped, noisy glimpses.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;
use wattgate_control::meter::{Reading, SensorTraits};

use crate::scenario::{SensorSpec, Stretch};
use crate::{Scenario, Server};

/// The sensor of one GPU. Each refreshes at its own moments.
#[derive(Debug)]
pub struct GpuSensor {
    spec: SensorSpec,
    share_of_total: f64,
    limit_w: f64,
    rng: ChaCha8Rng,
    phase_s: f64,
    /// When the values last refreshed, with the power and the energy then.
    latest: Option<(f64, f64, f64)>,
}

impl GpuSensor {
    /// One for each of the scenario's GPUs.
    pub fn all(scenario: &Scenario, seed: u64) -> Vec<Self> {
        let sensor = |index: u32| {
            let mut rng = ChaCha8Rng::seed_from_u64(seed);
            rng.set_stream(100 + u64::from(index));
            Self {
                spec: scenario.sensor.clone(),
                share_of_total: 1.0 / f64::from(scenario.gpu.count),
                limit_w: scenario.gpu.limit_w,
                phase_s: rng.random::<f64>() * scenario.sensor.refresh_s,
                rng,
                latest: None,
            }
        };
        (0..scenario.gpu.count).map(sensor).collect()
    }

    pub fn traits(&self) -> SensorTraits {
        SensorTraits {
            plausible_w: 0.1..=10.0 * self.limit_w,
            counter_steps: true,
            longest_hole_s: 0.5,
        }
    }

    /// `None` during an outage, and before the first refresh.
    pub fn read(&mut self, server: &Server) -> Option<Reading> {
        let (spec, at_s) = (&self.spec, server.now_s());
        if Stretch::any_holds(&spec.outages, at_s) {
            return None;
        }
        let refreshed_s =
            ((at_s - self.phase_s) / spec.refresh_s).floor() * spec.refresh_s + self.phase_s;
        if self.latest.is_none_or(|(then_s, ..)| then_s < refreshed_s) {
            let seen_s = refreshed_s - spec.lag_s;
            let true_w = server.meter().mean_w(seen_s - spec.averaged_over_s, seen_s)?;
            let noise = 1.0 + spec.noise * self.rng.sample::<f64, _>(StandardNormal);
            let energy_j = server.meter().energy_until_j(seen_s);
            self.latest = Some((
                refreshed_s,
                self.share_of_total * true_w * noise,
                self.share_of_total * energy_j,
            ));
        }
        let (_, power_w, counter_j) = self.latest?;
        Some(Reading {
            at_s,
            power_w: Some(power_w),
            // A real driver does not own up to a glimpse.
            averaged_over_s: if spec.averaged_over_s > spec.refresh_s {
                spec.averaged_over_s
            } else {
                0.0
            },
            counter_j: spec.energy_counter.then_some(counter_j),
        })
    }
}
