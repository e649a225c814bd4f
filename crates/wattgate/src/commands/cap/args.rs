//! The flags of `wattgate cap`.

use std::ffi::OsString;
use std::path::PathBuf;

use wattgate_control::units::{parse_delay, parse_power, parse_ramp, parse_share};
use wattgate_firmware::{Setting, Smoothing, parse_clock};

use crate::commands::pilot::profile::ProfileArgs;
use crate::firmware_args::{FirmwareArgs, PhaseArgs};
use crate::output::Output;
use crate::sensor_args::SensorArgs;

const SETTINGS: [&str; 5] = ["limit_w", "clock_mhz", "command", "SmoothingArgs", "PhaseArgs"];

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("instead").conflicts_with_all(SETTINGS))]
pub struct Args {
    /// Power cap for each device, such as 560W
    #[arg(long = "limit", value_name = "POWER", value_parser = parse_power)]
    limit_w: Option<f64>,
    /// Lock each device's clock, such as 1200MHz (on AMD, its highest clock)
    #[arg(long = "clock", value_name = "CLOCK", value_parser = parse_clock)]
    clock_mhz: Option<u32>,
    /// Show each device's cap, ranges and error counters, and change nothing
    #[arg(long, group = "instead")]
    pub show: bool,
    /// Put back what a crashed wattgate left, from the journal
    #[arg(long, group = "instead")]
    pub restore: bool,
    /// Be the root helper, which sets devices for other users within the limits in this file
    #[arg(long, value_name = "FILE", group = "instead")]
    pub serve: Option<PathBuf>,
    #[command(flatten)]
    pub output: Output,
    /// The command to run, with its arguments; its exit status passes through
    #[arg(last = true, value_name = "CMD", required_unless_present = "instead")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub profile: ProfileArgs,
    #[command(flatten)]
    smoothing: SmoothingArgs,
    #[command(flatten)]
    pub phases: PhaseArgs,
    #[command(flatten)]
    pub firmware: FirmwareArgs,
    #[command(flatten)]
    pub sensor: SensorArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Power smoothing (NVIDIA Blackwell and newer)")]
struct SmoothingArgs {
    /// The least that a working GPU draws, as a share of its power ceiling, such as 65%
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    smooth_floor: Option<f64>,
    /// How fast each GPU's power may rise, such as 100W/s
    #[arg(long, value_name = "RATE", value_parser = parse_ramp)]
    smooth_ramp_up: Option<f64>,
    /// How fast each GPU's power may fall
    #[arg(long, value_name = "RATE", value_parser = parse_ramp)]
    smooth_ramp_down: Option<f64>,
    /// How long the floor is held after work stops, such as 2s
    #[arg(long, value_name = "DURATION", value_parser = parse_delay)]
    smooth_stop_delay: Option<f64>,
    /// The preset to program and activate; values not given stay its own [default: the active one]
    #[arg(long, value_name = "N")]
    smooth_preset: Option<u32>,
}

impl Args {
    pub fn setting(&self) -> Setting {
        let flags = &self.smoothing;
        let smoothing = Smoothing {
            preset: flags.smooth_preset,
            floor: flags.smooth_floor,
            ramp_up_w_per_s: flags.smooth_ramp_up,
            ramp_down_w_per_s: flags.smooth_ramp_down,
            stop_delay_s: flags.smooth_stop_delay,
        };
        let smoothing = Some(smoothing).filter(|it| *it != Smoothing::default());
        Setting { cap_w: self.limit_w, clock_mhz: self.clock_mhz, smoothing }
    }
}
