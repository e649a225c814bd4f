//! `wattgate fleet set`: makes a pool, or changes only what is given.

use std::cell::Cell;
use std::path::PathBuf;
use std::process::ExitCode;

use wattgate_control::Budget;
use wattgate_control::units::{
    QuantityError, format_duration, format_power, parse_duration, parse_ramp,
};
use wattgate_demand::Schedule;
use wattgate_fleet::{FleetError, Settings};
use wattgate_plan::Tree;
use wattgate_pool::{Level, Spec};

use super::pool_args::PoolArgs;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pool: PoolArgs,
    #[command(flatten)]
    change: Change,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "What to set; the rest stays as it is")]
struct Change {
    /// A fleet file, as for `fleet plan`, whose power tree to apply
    #[arg(value_name = "FILE", help_heading = None)]
    file: Option<PathBuf>,
    /// The budget of the whole pool, such as 40kW@10s (the window defaults to 1s); if repeated, the lowest is held over the shortest window
    #[arg(long = "budget", value_name = "POWER[@WINDOW]")]
    budgets: Vec<Budget>,
    /// How fast the members' grants may rise together, such as 500W/s, or off
    #[arg(long, value_name = "RATE|off", value_parser = |text: &str| or_word(text, "off", parse_ramp))]
    ramp: Option<OrNot>,
    /// The least time between two members' rollout starts, or off [default: 500ms]
    #[arg(long, value_name = "DURATION|off", value_parser = |text: &str| or_word(text, "off", parse_duration))]
    stagger: Option<OrNot>,
    /// How long a member that has lost etcd keeps its grant, for those that join from now on [default: 6s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    lease: Option<f64>,
    /// Lower the budget by this file's periods, prices, carbon and demand-response events
    #[arg(long, value_name = "FILE")]
    schedule: Option<PathBuf>,
    /// Follow no schedule any more
    #[arg(long, conflicts_with = "schedule")]
    no_schedule: bool,
    /// Compact the history of this whole etcd beyond this age, or `all` to leave that to etcd [default: 5min]
    #[arg(long, value_name = "DURATION|all", value_parser = |text: &str| or_word(text, "all", parse_duration))]
    keep_history: Option<OrNot>,
}

#[derive(Debug, Clone, Copy)]
struct OrNot(Option<f64>);

fn or_word(
    text: &str,
    word: &str,
    parse: fn(&str) -> Result<f64, QuantityError>,
) -> Result<OrNot, QuantityError> {
    if text == word { Ok(OrNot(None)) } else { parse(text).map(Some).map(OrNot) }
}

pub fn run(Args { pool: args, change }: &Args) -> anyhow::Result<ExitCode> {
    let tree = change.file.as_deref().map(super::read_fleet_file).transpose()?.map(|it| it.tree);
    let schedule = change.schedule.as_ref().map(Schedule::load).transpose()?;
    let mut pool = args.open()?;
    let new_schedule = (schedule.is_some() || change.no_schedule).then_some(schedule.as_ref());
    let (windows_s, is_tree) = (Cell::new(None), Cell::new(false));
    let edit = |old: Option<Settings>| {
        let was_s = old.as_ref().map(|it| it.spec.window_s);
        let new = change.applied(old, tree.as_ref())?;
        windows_s.set(was_s.zip(Some(new.spec.window_s)));
        is_tree.set(new.spec.levels.len() > 1);
        Ok(new)
    };
    pool.set(edit, new_schedule)?;
    if let Some((was_s, now_s)) = windows_s.get().filter(|(was_s, now_s)| was_s != now_s) {
        let (was, now) = (format_duration(was_s), format_duration(now_s));
        let file = if is_tree.get() { " after the fleet file" } else { "" };
        tracing::warn!(
            "the window was {was} and is now {now}; to keep it, write --budget POWER@{was}{file}"
        );
    } else if let Some((asked, (_, now_s))) = lowest(&change.budgets).zip(windows_s.get())
        && asked.window_s > now_s
    {
        tracing::warn!(
            "the window stays {}, which the limits inside the tree may need; only a fleet file can lengthen it",
            format_duration(now_s)
        );
    }
    for warning in
        schedule.iter().flat_map(|it| it.warnings(lowest(&change.budgets).map(|it| it.watts)))
    {
        tracing::warn!("{warning}");
    }
    if tree.as_ref().is_some_and(|tree| !tree.gpu_limits.is_empty()) {
        tracing::warn!("a pool does not hold gpu_limits; use `wattgate cap` for those");
    }
    if let Some(lowest) = lowest(&change.budgets).filter(|it| !change.budgets.contains(it)) {
        let (power, window) = (format_power(lowest.watts), format_duration(lowest.window_s));
        tracing::info!("the pool holds {power} over {window}, which holds each budget given");
    }
    args.show(&mut pool)
}

impl Change {
    fn applied(&self, old: Option<Settings>, tree: Option<&Tree>) -> Result<Settings, FleetError> {
        let mut settings = old.unwrap_or_else(|| Settings::new(Spec::flat(f64::INFINITY, 1.0)));
        let spec = &mut settings.spec;
        if let Some(tree) = tree {
            let limits = tree.levels().iter().flat_map(|level| &level.limits);
            let window_s = limits.map(|limit| limit.window_s).fold(f64::INFINITY, f64::min);
            (spec.levels, spec.pue, spec.window_s) = (levels(tree), tree.pue, window_s);
        }
        if let Some(Budget { watts, window_s }) = lowest(&self.budgets) {
            spec.levels[0].limit_w = Some(watts);
            // The limits inside a tree still need their window.
            spec.window_s =
                if spec.levels.len() > 1 { spec.window_s.min(window_s) } else { window_s };
        }
        spec.ramp_w_per_s = self.ramp.map_or(spec.ramp_w_per_s, |rate| rate.0);
        spec.stagger_s = self.stagger.map_or(spec.stagger_s, |gap| gap.0.unwrap_or(0.0));
        spec.lease_s = self.lease.unwrap_or(spec.lease_s);
        settings.history_s = self.keep_history.map_or(settings.history_s, |age| age.0);
        Ok(settings)
    }
}

/// The one budget that holds them all.
fn lowest(budgets: &[Budget]) -> Option<Budget> {
    let both = |a: Budget, b: Budget| Budget {
        watts: a.watts.min(b.watts),
        window_s: a.window_s.min(b.window_s),
    };
    budgets.iter().copied().reduce(both)
}

/// Limits hold with the redundant feeds lost, and every machine in the tree counts as present.
fn levels(tree: &Tree) -> Vec<Level> {
    let own = |level: &wattgate_plan::Level| Level {
        name: level.name.clone(),
        parent: level.parent,
        count: level.count,
        limit_w: lowest(&level.limits).map(|limit| limit.watts * level.usable_share),
        other_w: level.other_load_w + f64::from(level.gpus.unwrap_or(0)) * tree.load_per_gpu_w,
    };
    let mut levels: Vec<Level> = tree.levels().iter().map(own).collect();
    for index in (0..levels.len()).rev() {
        if let Some(parent) = levels[index].parent {
            levels[parent].other_w += f64::from(levels[index].count) * levels[index].other_w;
        }
    }
    levels
}
