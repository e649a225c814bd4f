//! The command's flags, for a host that runs the loop or the simulator in its own process.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::anyhow;
use clap::Parser;
use wattgate_control::policy::{Policy, PolicySpec};
use wattgate_control::units::parse_duration;
use wattgate_control::{Config, Controller, SamplingBounds};
use wattgate_host::sensor::CpuTarget;
use wattgate_live::{Control, Spec};
use wattgate_sim::{Scenario, Setup};

use crate::admin_args::TokenArgs;
pub use crate::commands::gate::engine_api_key;
use crate::commands::gate::parse_address;
use crate::companions::fleet::Mark;
use crate::companions::site::SiteArgs;
use crate::control_args::ControlArgs;
use crate::sensor_args::SensorArgs;
use crate::{console, scenario_arg};

/// Covers a pause that lands three ticks late on a job that draws three times its budget.
const FIRST_RESERVE_S: f64 = 0.6;

/// Reads flags that come without a program's name.
pub fn parse<T: Parser>(flags: &[String]) -> anyhow::Result<T> {
    let command = T::command().no_binary_name(true).disable_help_flag(true);
    let parsed = command.try_get_matches_from(flags).and_then(|found| T::from_arg_matches(&found));
    parsed.map_err(|error| anyhow!("{}", cause_of(&error)))
}

/// The message without the lines about usage.
pub(crate) fn cause_of(error: &clap::Error) -> String {
    let text = error.to_string();
    let cause = text.split("\nUsage:").next().unwrap_or_default();
    cause.trim_start_matches("error: ").trim_end().to_owned()
}

/// Sends the log to stderr, each line under wattgate's name.
pub fn log_as_guest() {
    let log = tracing_subscriber::fmt().with_writer(|| Named).with_target(false).without_time();
    // A second session finds the log in place.
    let _ = log.try_init();
}

struct Named;

impl Write for Named {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        console::print(&format!("wattgate {}", String::from_utf8_lossy(bytes).trim_start()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Debug, Parser)]
pub struct LoopArgs {
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub admin: Option<SocketAddr>,
    #[command(flatten)]
    pub token: TokenArgs,
    #[command(flatten)]
    control: ControlArgs,
    #[command(flatten)]
    sensor: SensorArgs,
    #[command(flatten)]
    site: SiteArgs,
}

impl LoopArgs {
    /// Opens the sensor. An estimate follows this process and its descendants.
    pub fn open(&self) -> anyhow::Result<Spec> {
        let mut spec = self.sensor.open("python", CpuTarget::Process(std::process::id()))?;
        spec.out.clone_from(&self.out);
        Ok(spec)
    }

    /// With no lever yet; `None` without a budget.
    pub fn control(
        &self,
        spec: &Spec,
        sampling: SamplingBounds,
    ) -> anyhow::Result<Option<Control>> {
        let args = self.site.fleet.with_grant(&self.control, Some(spec));
        if args.budgets.is_empty() {
            return Ok(None);
        }
        let first_reserve_s = Some(FIRST_RESERVE_S);
        let config = Config { sampling, first_reserve_s, ..args.config(self.sensor.interval_s) };
        let controller = Controller::new(config, self.control.policy()?)?;
        let control = Control::new(controller, self.control.policy.clone());
        Ok(Some(Control { seed: self.control.seed, ..control }))
    }

    pub fn holds_back(&self) -> bool {
        !(self.control.budgets.is_empty() && !self.site.fleet.is_given()
            || self.control.shadow
            || self.control.policy == PolicySpec::Off)
    }

    /// Call once `spec` has its control, and keep what it gives until the session has stopped.
    pub fn attach_companions(&self, spec: &mut Spec) -> anyhow::Result<Box<dyn Send>> {
        Ok(Box::new(self.site.attach(spec, Mark::Devices, false, &mut || false)?))
    }
}

#[derive(Debug, Parser)]
pub struct SimulationArgs {
    #[arg(long)]
    scenario: String,
    #[arg(long)]
    pace: bool,
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    duration: Option<f64>,
    #[command(flatten)]
    control: ControlArgs,
}

impl SimulationArgs {
    pub fn load(&self) -> anyhow::Result<(Scenario, Setup, Box<dyn Policy>)> {
        let mut scenario = scenario_arg::load(&self.scenario)?;
        scenario.duration_s = self.duration.unwrap_or(scenario.duration_s);
        scenario.check()?;
        let mut setup = Setup::new(&scenario, self.control.seed);
        (setup.pace, setup.config) = (self.pace, self.control.config(setup.config.tick_s));
        if setup.config.budgets.is_empty() {
            setup.config.budgets.clone_from(&scenario.budgets);
        }
        Ok((scenario, setup, self.control.policy()?))
    }
}
