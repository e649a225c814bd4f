//! One file per command.

pub mod analyze;
mod cap;
mod compare;
mod completions;
mod config;
mod demo;
mod doctor;
mod fit;
mod fleet;
pub mod gate;
mod grid;
mod man;
pub mod pilot;
mod record;
mod reproduce;
mod run;
mod schedule;
mod simulate;
mod status;
mod steer;
mod sweep;
mod train;
mod watchdog;

use std::process::ExitCode;

use crate::config::Configured;
use crate::control_args::ControlArgs;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// See the gate hold a budget on a simulated GPU server, in about a minute
    #[command(after_help = "Examples:
  wattgate demo
  wattgate demo --scenario chat-70b --out demo")]
    Demo(demo::Args),
    /// Hold an LLM server under a power budget, as a proxy in front of it
    #[command(after_help = "Examples:
  wattgate gate --upstream http://127.0.0.1:8000 --budget 1200W@30s --pace vllm --out run
  wattgate gate --upstream http://127.0.0.1:8000 --budget 1200W@30s --shadow --out run")]
    Gate(Box<gate::Args>),
    /// Hold any command under a power budget by pacing it
    #[command(after_help = "Examples:
  wattgate run --budget 1200W@30s --out run -- python train.py")]
    Run(Box<run::Args>),
    /// Run a command under a firmware power cap or locked clock, and put back what was there
    #[command(after_help = "Examples:
  wattgate cap --limit 560W -- python train.py
  wattgate cap --show
  wattgate cap --restore")]
    Cap(Box<cap::Args>),
    /// Show how a running gate, paced command or Python session stands
    #[command(after_help = "Examples:
  wattgate status
  wattgate status --admin 8101 --json")]
    Status(status::Args),
    /// Change a running gate, paced command or Python session: a budget, shadow or enforcing, the safe limit
    #[command(after_help = "Examples:
  wattgate steer --budget 900W
  wattgate steer --shadow")]
    Steer(steer::Args),
    /// Show which sensors work here, how to mend the others, and whether pacing can work
    #[command(after_help = "Examples:
  wattgate doctor
  wattgate doctor --sensor redfish:https://bmc")]
    Doctor(doctor::Args),
    /// Measure power, alone or around a command
    #[command(after_help = "Examples:
  wattgate record --duration 10min --out run
  wattgate record --out run -- python train.py")]
    Record(record::Args),
    /// Say what a power log or a run shows: energy, peaks, headroom and cost
    #[command(after_help = "Examples:
  wattgate analyze power.csv --budget 1200W@30s --html report.html
  wattgate analyze run --fail-violations 1%")]
    Analyze(Box<analyze::Args>),
    /// Set runs side by side, per unit of work done
    #[command(after_help = "Examples:
  wattgate compare run-a run-b
  wattgate compare before.csv after.csv --same-work")]
    Compare(Box<compare::Args>),
    /// Plan how many more GPUs fit, and share one budget among machines
    Fleet(Box<fleet::Args>),
    /// Check a schedule of budgets, and show what it will do in the coming days
    Schedule(schedule::Args),
    /// Test a trace against a utility's rules, and size the remedies
    Grid(Box<grid::Args>),
    /// Measure how much each knob moves power, and at what price
    #[command(after_help = "Examples:
  wattgate sweep --upstream http://127.0.0.1:8000 --duration 10min --out sweep
  wattgate sweep chat-8b")]
    Sweep(Box<sweep::Args>),
    /// Try a cap, or wattgate itself, and get a verdict to sign
    Pilot(Box<pilot::Args>),
    /// Run a scenario under a policy, far faster than real time
    #[command(after_help = "Examples:
  wattgate simulate chat-8b --pace --compare
  wattgate simulate grpo-8b --budget 500W@10s --policy ppo

Without --budget, the scenario's own budgets apply.")]
    Simulate(simulate::Args),
    /// Train a PPO policy on scenarios
    #[command(after_help = "Examples:
  wattgate train chat-8b random:0..20 --out policy.safetensors")]
    Train(train::Args),
    /// Turn a run or a sweep into a scenario
    #[command(after_help = "Examples:
  wattgate fit run --out server.toml")]
    Fit(Box<fit::Args>),
    /// Run the published experiments again on the simulator
    #[command(after_help = "Examples:
  wattgate reproduce --only 7b_replay --seeds 3")]
    Reproduce(Box<reproduce::Args>),
    /// Check a configuration file, or start one
    Config(config::Args),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Args),
    /// Print or install the manual pages
    Man(man::Args),
    /// Resume whatever a dead wattgate left paused, and put back its caps
    #[command(after_help = "Examples:
  wattgate watchdog

wattgate starts its own watchdog. Run this only if both were killed.")]
    Watchdog(watchdog::Args),
}

impl Command {
    pub fn run(self, configured: Option<Configured>) -> anyhow::Result<ExitCode> {
        match self {
            Self::Gate(args) => gate::run(&args, configured),
            Self::Run(args) => run::run(*args, configured),
            Self::Status(args) => status::run(&args),
            Self::Steer(args) => steer::run(&args),
            Self::Analyze(args) => analyze::run(&args),
            Self::Compare(args) => compare::run(&args),
            Self::Record(args) => record::run(&args),
            Self::Doctor(args) => doctor::run(&args),
            Self::Demo(args) => demo::run(args),
            Self::Simulate(args) => simulate::run(args),
            Self::Train(args) => train::run(args),
            Self::Cap(args) => cap::run(&args),
            Self::Fit(args) => fit::run(&args),
            Self::Fleet(args) => fleet::run(&args),
            Self::Grid(args) => grid::run(&args),
            Self::Pilot(args) => pilot::run(&args),
            Self::Reproduce(args) => reproduce::run(&args),
            Self::Schedule(args) => schedule::run(&args),
            Self::Sweep(args) => sweep::run(&args),
            Self::Config(args) => config::run(&args),
            Self::Completions(args) => completions::run(&args),
            Self::Man(args) => man::run(&args),
            Self::Watchdog(args) => watchdog::run(args),
        }
    }

    /// Finds what would stop a start, beyond what each flag's parser does. It changes nothing.
    pub fn check(&self) -> anyhow::Result<()> {
        match self {
            Self::Gate(args) => gate::check(args),
            Self::Run(args) => run::check(args),
            Self::Analyze(args) => args.check(),
            Self::Record(args) => args.check(),
            _ => Ok(()),
        }
    }

    /// The controller's flags, of a command that can reload them.
    pub fn control(&self) -> Option<&ControlArgs> {
        match self {
            Self::Gate(args) => Some(&args.control),
            Self::Run(args) => Some(&args.control),
            _ => None,
        }
    }
}
