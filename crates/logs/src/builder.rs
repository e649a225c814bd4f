//! Makes a [`Trace`] from samples that arrive one at a time.

use std::sync::Arc;

use crate::series::{Point, Series, Store};
use crate::trace::{Clock, DeviceInfo, DeviceTrace, PhaseMark, Side, Trace};

/// Names a device of the builder that gave it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct DeviceKey(usize);

/// Samples may arrive in any order. One whose time or value is not finite is left out. Times are
/// kept as given, so the caller chooses time zero.
#[derive(Debug)]
pub struct TraceBuilder {
    trace: Trace,
}

impl Default for TraceBuilder {
    fn default() -> Self {
        let store = Arc::new(Store::default());
        let trace = Trace {
            devices: Vec::new(),
            clock: Clock::Relative,
            phases: Vec::new(),
            tokens: Series::new(&store),
            sources: Vec::new(),
            warnings: Vec::new(),
            store,
        };
        Self { trace }
    }
}

impl TraceBuilder {
    pub fn add_device(&mut self, info: DeviceInfo) -> DeviceKey {
        let empty = Series::new(&self.trace.store);
        let side = Side::ALL.map(|_| empty.clone());
        self.trace.devices.push(DeviceTrace { info, power: empty, side });
        DeviceKey(self.trace.devices.len() - 1)
    }

    pub fn device_mut(&mut self, device: DeviceKey) -> &mut DeviceInfo {
        &mut self.trace.devices[device.0].info
    }

    /// A reading taken at one instant.
    pub fn push_power(&mut self, device: DeviceKey, t_s: f64, watts: f64) {
        push(&mut self.trace.devices[device.0].power, t_s, t_s, watts);
    }

    /// The mean power from `from_s` to `to_s`.
    pub fn push_mean_power(&mut self, device: DeviceKey, from_s: f64, to_s: f64, watts: f64) {
        push(&mut self.trace.devices[device.0].power, from_s, to_s, watts);
    }

    pub fn push_side(&mut self, device: DeviceKey, side: Side, t_s: f64, value: f64) {
        push(&mut self.trace.devices[device.0].side[side as usize], t_s, t_s, value);
    }

    pub fn push_tokens(&mut self, t_s: f64, tokens_so_far: f64) {
        push(&mut self.trace.tokens, t_s, t_s, tokens_so_far);
    }

    pub fn mark_phase(&mut self, t_s: f64, name: impl Into<String>) {
        self.trace.phases.push(PhaseMark { t_s, name: name.into() });
    }

    pub fn set_clock(&mut self, clock: Clock) {
        self.trace.clock = clock;
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.trace.warnings.push(warning.into());
    }

    /// Devices that never gave a power sample are left out.
    pub fn finish(self) -> Trace {
        let mut trace = self.trace;
        trace.devices.retain(|device| !device.power.is_empty());
        for device in &mut trace.devices {
            device.power.sort();
            device.side.iter_mut().for_each(Series::sort);
        }
        trace.tokens.sort();
        trace.phases.sort_by(|a, b| a.t_s.total_cmp(&b.t_s));
        trace
    }
}

fn push(series: &mut Series, from_s: f64, to_s: f64, value: f64) {
    if from_s.is_finite() && to_s.is_finite() && value.is_finite() {
        let [from_us, us] = [from_s, to_s].map(|seconds| (seconds * 1e6).round() as i64);
        series.push(Point { us, value, span_us: us.saturating_sub(from_us).max(0) as u64 });
    }
}
