//! The temperature and memory activity of the device that has the most of each.

use wattgate_control::Signals;
use wattgate_record::Sample;

/// Telemetry comes less often than ticks, and not on the same tick for every device, so the last
/// that was seen of each device stands.
#[derive(Debug)]
pub(crate) struct Vitals(Vec<Signals>);

impl Vitals {
    pub(crate) fn new(devices: usize) -> Self {
        Self(vec![Signals::default(); devices])
    }

    pub(crate) fn take(&mut self, samples: &[Sample]) -> Signals {
        for sample in samples {
            if let Some(last) = self.0.get_mut(sample.device) {
                last.temperature_c = sample.temperature_c.or(last.temperature_c);
                last.memory_activity = sample.memory_activity.or(last.memory_activity);
            }
        }
        let highest =
            |value: fn(&Signals) -> Option<f64>| self.0.iter().filter_map(value).reduce(f64::max);
        Signals {
            temperature_c: highest(|last| last.temperature_c),
            memory_activity: highest(|last| last.memory_activity),
            ..Signals::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cool_device_that_reports_a_tick_later_does_not_hide_a_hot_one() {
        let mut vitals = Vitals::new(2);
        let mut hottest_c = |device, temperature_c| {
            vitals.take(&[Sample { device, temperature_c, ..Sample::default() }]).temperature_c
        };
        assert_eq!(hottest_c(0, Some(90.0)), Some(90.0));
        assert_eq!(hottest_c(1, Some(50.0)), Some(90.0));
        assert_eq!(hottest_c(0, None), Some(90.0));
        assert_eq!(hottest_c(0, Some(40.0)), Some(50.0));
    }
}
