//! `wattgate fleet`: many machines under one power tree.

mod job;
mod plan;
mod pool_args;
mod prices;
mod recording;
mod scenario;
mod set;
mod status;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use wattgate_plan::PlanFile;

use self::pool_args::PoolArgs;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Work out how many more GPUs fit, from logs, runs and scenarios
    #[command(after_help = "Examples:
  wattgate fleet plan --job train.csv:40 --job chat-8b:16 --nameplate 700W --budget 200kW@30s
  wattgate fleet plan site.toml --html plan.html")]
    Plan(Box<plan::Args>),
    /// Make a pool on etcd, or change its budget, tree or schedule
    #[command(after_help = "Examples:
  wattgate fleet set http://127.0.0.1:2379/rack-7 --budget 40kW@10s")]
    Set(Box<set::Args>),
    /// Show a pool's tree: the budget, grant, draw and state of each member
    #[command(after_help = "Examples:
  wattgate fleet status http://127.0.0.1:2379/rack-7")]
    Status(Box<PoolArgs>),
    /// Stop counting a silent member whose load is gone
    #[command(after_help = "Examples:
  wattgate fleet remove http://127.0.0.1:2379/rack-7 node-3")]
    Remove(Box<RemoveArgs>),
}

#[derive(Debug, clap::Args)]
struct RemoveArgs {
    #[command(flatten)]
    pool: PoolArgs,
    /// The members' names, as `fleet status` shows them
    #[arg(value_name = "MEMBER", required = true, help_heading = None)]
    members: Vec<String>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    match &args.command {
        Command::Plan(args) => plan::run(args),
        Command::Set(args) => set::run(args),
        Command::Status(args) => args.show(&mut args.open()?),
        Command::Remove(args) => {
            let mut pool = args.pool.open()?;
            args.members.iter().try_for_each(|member| pool.remove(member))?;
            args.pool.show(&mut pool)
        }
    }
}

fn read_fleet_file(path: &Path) -> anyhow::Result<PlanFile> {
    crate::scenario_arg::read_text(path).and_then(|text| Ok(PlanFile::parse(&text)?)).with_context(
        || {
            format!(
                "cannot use the fleet file {} (a log or a scenario goes after --job)",
                path.display()
            )
        },
    )
}
