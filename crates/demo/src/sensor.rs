//! The simulated GPUs as sensors for the live loop.

use std::ops::RangeInclusive;

use wattgate_control::{Device, Provenance, Scope};
use wattgate_host::sensor::{Sample, Sensor, SensorError, SensorSet};
use wattgate_sim::{GpuSensor, Scenario};

use crate::plant::Plant;

struct SimulatedGpu {
    index: usize,
    limit_w: f64,
    sensor: GpuSensor,
    plant: Plant,
}

pub(crate) fn sensors(scenario: &Scenario, seed: u64, plant: &Plant) -> SensorSet {
    let gpu = |(index, sensor)| -> Box<dyn Sensor> {
        Box::new(SimulatedGpu {
            index,
            limit_w: scenario.gpu.limit_w,
            sensor,
            plant: plant.clone(),
        })
    };
    SensorSet::new(
        "simulated",
        GpuSensor::all(scenario, seed).into_iter().enumerate().map(gpu).collect(),
    )
}

impl Sensor for SimulatedGpu {
    fn device(&self) -> Device {
        Device {
            id: format!("simulated-{}", self.index),
            name: "simulated GPU".into(),
            scope: Scope::Board,
            provenance: Provenance::Simulated,
            limit_w: Some(self.limit_w),
        }
    }

    fn read(&mut self) -> Result<Sample, SensorError> {
        let sample = self.sensor.read(&self.plant.now().server).map(|reading| Sample {
            power_w: reading.power_w,
            averaged_over_s: reading.averaged_over_s,
            counter_j: reading.counter_j,
        });
        Ok(sample.unwrap_or_default())
    }

    fn plausible_w(&self) -> RangeInclusive<f64> {
        self.sensor.traits().plausible_w
    }

    fn counter_steps(&self) -> bool {
        self.sensor.traits().counter_steps
    }
}
