//! The flags of `wattgate pilot cap`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::ensure;
use wattgate_control::units::{parse_delay, parse_duration, parse_power};
use wattgate_firmware::parse_clock;
use wattgate_pilot::cap::Arm;

use super::requests::RequestArgs;
use crate::commands::pilot::rules::RuleArgs;
use crate::firmware_args::FirmwareArgs;
use crate::output::Output;
use crate::sensor_args::SensorArgs;

const MOST_ARMS: usize = 100;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Power caps to try, each for every device, such as 600W,500W; the baseline is the limit now in force
    #[arg(long, value_name = "POWER,POWER", value_delimiter = ',', value_parser = parse_power)]
    caps: Vec<f64>,
    /// Locked clocks to try, such as 1600MHz,1400MHz
    #[arg(long, value_name = "CLOCK,CLOCK", value_delimiter = ',', value_parser = parse_clock)]
    clocks: Vec<u32>,
    /// Variants to try, such as batch=32,64,128: each value fills {batch} in the command, and the first is the baseline's; repeat for several names
    #[arg(long, value_name = "NAME=A,B", value_parser = parse_parameter)]
    pub vary: Vec<(String, Vec<String>)>,
    /// Search for the best cap first, and then try it and a gentler one
    #[arg(long)]
    pub search: bool,
    /// The lowest cap that the search may try [default: the devices' lowest]
    #[arg(long, value_name = "POWER", requires = "search", value_parser = parse_power)]
    pub lowest_cap: Option<f64>,
    /// Runs of each arm
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=200))]
    pub repeats: u32,
    /// Uncounted runs of the baseline and of each variant, to warm caches and hardware
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(0..=200), alias = "warm-up")]
    pub warmup: u32,
    /// Rest before and after each run; a meter that lags needs longer than its lag
    #[arg(long = "settle", value_name = "DURATION", default_value = "150ms", value_parser = parse_delay)]
    pub settle_s: f64,
    /// End a run that takes longer, and count it as failed [default: none]
    #[arg(long = "timeout", value_name = "DURATION", value_parser = parse_duration)]
    pub timeout_s: Option<f64>,
    /// Count the requests that take longer as late
    #[arg(long = "request-deadline", value_name = "DURATION", value_parser = parse_duration)]
    pub request_deadline_s: Option<f64>,
    /// Know the workload by this name, such as an image's digest, in place of its command and files
    #[arg(long, value_name = "NAME")]
    pub workload: Option<String>,
    /// How long the profile stays valid
    #[arg(long = "expires", value_name = "DURATION", default_value = "30d", value_parser = parse_duration)]
    pub valid_s: f64,
    /// Seed for the order of the runs [default: by chance]
    #[arg(long, value_name = "N")]
    pub seed: Option<u32>,
    /// Check the settings and show the runs, but change, run and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Folder for the records, the report and the profile; the same command line goes on where it stopped
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    #[command(flatten)]
    pub output: Output,
    /// The unit of work: a command that does the same job each time, and ends
    #[arg(
        last = true,
        value_name = "CMD",
        required_unless_present = "upstream",
        conflicts_with = "upstream"
    )]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub rules: RuleArgs,
    #[command(flatten)]
    pub requests: RequestArgs,
    #[command(flatten)]
    pub firmware: FirmwareArgs,
    #[command(flatten)]
    pub sensor: SensorArgs,
}

impl Args {
    /// The baseline comes first. Every other arm differs from it in one thing.
    pub fn arms(&self) -> anyhow::Result<Vec<Arm>> {
        let variants = self.vary.iter().flat_map(|(name, values)| {
            values.iter().skip(1).map(move |value| Arm {
                name: format!("{name}={value}"),
                variant: Some((name.clone(), value.clone())),
                ..Arm::default()
            })
        });
        let mut arms: Vec<Arm> = ([Arm::named("baseline")].into_iter())
            .chain(self.caps.iter().copied().map(Arm::capped))
            .chain(self.clocks.iter().map(|mhz| Arm::named(&format!("{mhz}MHz"))))
            .chain(variants)
            .collect();
        ensure!(
            arms.len() > 1 || self.search,
            "give something to try: --caps 600W,500W, --clocks, --vary or --search"
        );
        ensure!(arms.len() <= MOST_ARMS, "a pilot has at most {MOST_ARMS} arms");
        for (place, (name, _)) in self.vary.iter().enumerate() {
            let is_new = self.vary[..place].iter().all(|(earlier, _)| earlier != name);
            ensure!(is_new, "--vary names `{name}` twice; give all its values at once");
        }
        // The same setting twice shows how much two equal arms differ.
        for place in (0..arms.len()).rev() {
            let twins = arms[..place].iter().filter(|arm| arm.name == arms[place].name).count();
            if twins > 0 {
                arms[place].name += &format!(" #{}", twins + 1);
            }
        }
        Ok(arms)
    }

    /// Each varied name, with its value in `arm`.
    pub fn parameters<'a>(&'a self, arm: &'a Arm) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.vary.iter().filter_map(|(name, values)| {
            let own = arm.variant.as_ref().filter(|(varied, _)| varied == name);
            Some((name.as_str(), own.map(|(_, value)| value).or(values.first())?.as_str()))
        })
    }
}

fn parse_parameter(text: &str) -> Result<(String, Vec<String>), &'static str> {
    let (name, values) = text.split_once('=').unwrap_or_default();
    let values: Vec<String> = values.split(',').map(str::to_owned).collect();
    if name.is_empty() || values.len() < 2 {
        return Err("expected a name, the baseline's value and others, such as batch=32,64,128");
    }
    Ok((name.to_owned(), values))
}
