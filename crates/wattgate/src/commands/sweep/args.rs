//! The flags of `wattgate sweep`.

use std::path::PathBuf;

use wattgate_control::units::{parse_delay, parse_duration, parse_power, parse_share};
use wattgate_firmware::parse_clock;
use wattgate_sweep::{Knob, Options};

use crate::commands::gate::{Pace, parse_pace};
use crate::explain::HtmlArg;
use crate::firmware_args::FirmwareArgs;
use crate::output::Output;
use crate::scenario_arg;
use crate::sensor_args::SensorArgs;

const LIVE_DURATION_S: f64 = 300.0;
const SIMULATED_DURATION_S: f64 = 7200.0;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Args {
    #[arg(group = "target", help = scenario_arg::help())]
    pub scenario: Option<String>,
    /// An OpenAI-style server with no other load on it, such as http://127.0.0.1:8000
    #[arg(long, value_name = "URL", group = "target")]
    pub upstream: Option<String>,
    /// The model to ask for [default: the first that the server lists]
    #[arg(long, value_name = "NAME", conflicts_with = "scenario")]
    pub model: Option<String>,
    /// The time for the whole sweep [default: 5min, or 2h of a scenario's time]
    #[arg(long = "duration", value_name = "DURATION", value_parser = parse_duration)]
    duration_s: Option<f64>,
    /// Folder for sweep.json, report.html and the record of power
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub html: HtmlArg,
    /// PEM certificates to trust for an https:// upstream, besides the system's
    #[arg(long, value_name = "FILE", conflicts_with = "scenario")]
    pub upstream_ca: Option<PathBuf>,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub knobs: KnobArgs,
    #[command(flatten)]
    pub load: LoadArgs,
    #[command(flatten)]
    pub sensor: SensorArgs,
    #[command(flatten)]
    pub firmware: FirmwareArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Knobs")]
pub struct KnobArgs {
    /// Sweep only these: concurrency, group_concurrency, group_volume, completion_length, pause, pacing, temperature, top_k [default: all that fit the time]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    knobs: Vec<Knob>,
    /// A knob's values in place of the usual ones, such as concurrency=1,8,64; repeat for several
    #[arg(long, value_name = "KNOB=LIST", value_parser = parse_levels)]
    levels: Vec<(Knob, Vec<f64>)>,
    /// Sweep pacing too, by pausing the engine in this way
    #[arg(long, value_name = "vllm|sglang|pid:N", value_parser = parse_pace, conflicts_with = "scenario")]
    pub pace: Option<Pace>,
    /// Sweep these power caps too, each for one device, such as 300W,450W
    #[arg(long = "caps", value_name = "POWER,POWER", value_delimiter = ',', value_parser = parse_power)]
    caps_w: Vec<f64>,
    /// Sweep these locked clocks too, such as 900MHz,1400MHz
    #[arg(long = "clocks", value_name = "CLOCK,CLOCK", value_delimiter = ',', value_parser = parse_clock, conflicts_with = "scenario")]
    clocks_mhz: Vec<u32>,
    /// The swing in mean power above which a knob has authority
    #[arg(long, value_name = "SHARE", default_value = "5%", value_parser = parse_share)]
    threshold: f64,
    /// The least wait after each change, before measuring [default: the sensor's lag]
    #[arg(long = "settle", value_name = "DURATION", value_parser = parse_delay)]
    settle_s: Option<f64>,
    /// Seed for the order of the trials
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Load")]
pub struct LoadArgs {
    /// Replay these prompts: one a line, JSON Lines or a JSON list [default: made-up ones]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["scenario", "prompt_tokens"])]
    pub prompts: Option<PathBuf>,
    /// The most sequences at once [default: the slots of a scenario or of llama.cpp, or else 64]
    #[arg(long, value_name = "N")]
    max_concurrency: Option<u32>,
    /// The size of a made-up prompt [default: that of a completion]
    #[arg(long, value_name = "N")]
    prompt_tokens: Option<u32>,
    /// The typical number of tokens to ask for [default: 8 to 192, to suit the time]
    #[arg(long, value_name = "N", visible_alias = "max-tokens")]
    completion_tokens: Option<u32>,
}

impl Args {
    pub fn options(&self) -> Options {
        let Self { knobs, load, .. } = self;
        let usual_s = if self.scenario.is_some() { SIMULATED_DURATION_S } else { LIVE_DURATION_S };
        let clocks_mhz = knobs.clocks_mhz.iter().copied().map(f64::from).collect();
        let firmware = [(Knob::Cap, knobs.caps_w.clone()), (Knob::Clock, clocks_mhz)];
        let paced = knobs.pace.filter(|_| !knobs.knobs.is_empty()).map(|_| Knob::Pacing);
        Options {
            seed: knobs.seed,
            threshold: knobs.threshold,
            knobs: knobs.knobs.iter().copied().chain(paced).collect(),
            levels: knobs.levels.iter().cloned().chain(firmware).collect(),
            max_concurrency: load.max_concurrency,
            prompt_tokens: load.prompt_tokens,
            completion_tokens: load.completion_tokens,
            settle_s: knobs.settle_s,
            ..Options::new(self.duration_s.unwrap_or(usual_s))
        }
    }
}

fn parse_levels(text: &str) -> Result<(Knob, Vec<f64>), String> {
    const EXPECTED: &str = "expected a knob, `=` and numbers, such as concurrency=1,8,64";
    let (knob, list) = text.split_once('=').ok_or(EXPECTED)?;
    let number = |text: &str| text.trim().parse().or_else(|_| parse_share(text)).or(Err(EXPECTED));
    Ok((knob.parse()?, list.split(',').map(number).collect::<Result<_, _>>()?))
}
