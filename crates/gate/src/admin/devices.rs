//! How each device stands, from the samples that the loop takes.

use serde::Serialize;
use wattgate_control::{Device, EnergyHistory};
use wattgate_record::Sample;

/// A device's power is shown as a mean over this long, since a paced load ripples.
const SHOWN_SPAN_S: f64 = 1.0;

#[derive(Debug, Clone, Serialize)]
pub(super) struct DeviceStatus {
    #[serde(flatten)]
    pub(super) device: Device,
    /// Gaps add nothing.
    pub(super) energy_j: f64,
    #[serde(flatten)]
    pub(super) now: Readings,
}

/// All are `None` while the device is silent.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub(super) struct Readings {
    pub(super) power_w: Option<f64>,
    pub(super) temperature_c: Option<f64>,
    pub(super) utilization: Option<f64>,
    pub(super) sm_clock_mhz: Option<f64>,
}

#[derive(Debug)]
struct Followed {
    status: DeviceStatus,
    heard_s: f64,
    history: EnergyHistory,
}

#[derive(Debug, Default)]
pub(super) struct Devices {
    all: Vec<Followed>,
    silent_after_s: f64,
}

impl Devices {
    pub(super) fn new(devices: &[Device], interval_s: f64) -> Self {
        let follow = |device: &Device| Followed {
            status: DeviceStatus {
                device: device.clone(),
                energy_j: 0.0,
                now: Readings::default(),
            },
            heard_s: 0.0,
            history: EnergyHistory::new(2.0 * SHOWN_SPAN_S),
        };
        Self {
            all: devices.iter().map(follow).collect(),
            silent_after_s: (5.0 * interval_s).max(0.5),
        }
    }

    /// While the loop has a total, it counts every device as fresh, however slow its meter is.
    pub(super) fn take(&mut self, now_s: f64, samples: &[Sample], has_total: bool) {
        for sample in samples {
            if let Some(device) = self.all.get_mut(sample.device) {
                device.take(sample);
            }
        }
        for device in self.all.iter_mut().filter(|_| !has_total) {
            if now_s - device.heard_s > self.silent_after_s {
                device.status.now = Readings::default();
            }
        }
    }

    pub(super) fn statuses(&self, is_stalled: bool) -> Vec<DeviceStatus> {
        let status = |Followed { status, .. }: &Followed| DeviceStatus {
            now: if is_stalled { Readings::default() } else { status.now },
            ..status.clone()
        };
        self.all.iter().map(status).collect()
    }
}

impl Followed {
    fn take(&mut self, sample: &Sample) {
        let now = &mut self.status.now;
        // Telemetry comes less often than power.
        now.temperature_c = sample.temperature_c.or(now.temperature_c);
        now.utilization = sample.utilization.or(now.utilization);
        now.sm_clock_mhz = sample.sm_clock_mhz.or(now.sm_clock_mhz);
        let (Some(power_w), Some(start_s), Some(end_s)) =
            (sample.power_w, sample.start_s, sample.end_s)
        else {
            return;
        };
        self.heard_s = sample.t_s;
        self.status.energy_j += power_w * (end_s - start_s);
        self.history.push(start_s, end_s, power_w);
        now.power_w = self.history.recent_w(SHOWN_SPAN_S).or(Some(power_w));
    }
}
