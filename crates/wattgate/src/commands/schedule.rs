//! `wattgate schedule`: checks a schedule, and shows the budgets that it will give.

use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use wattgate_control::Budget;
use wattgate_demand::{Preview, Schedule};
use wattgate_report::format::{cell, duration, power};
use wattgate_report::{Report, Section, Table};

use crate::output::Output;
use crate::quantities::parse_instant;
use crate::read_args::parse_timezone;

const MOST_ROWS: usize = 100;
const EXAMPLE: &str = r#"Examples:
  wattgate schedule schedule.toml --budget 1200W --days 2

An example file (docs/budgets.md has every key):

  format = 1
  timezone = "Europe/Berlin"

  [[period]]
  days = "mon-fri"
  from = "17:00"
  to = "20:00"
  budget = "75%"

  [price]
  file = "day-ahead.csv"
  steps = [{ above = "150EUR/MWh", budget = "60%" }]

  [openadr]
  url = "https://vtn.example.com/openadr3"
  levels = { 1 = "90%", 2 = "75%", 3 = "50%" }

The server's credentials come from WATTGATE_OPENADR_CLIENT_ID and WATTGATE_OPENADR_CLIENT_SECRET.
The exit status is 1 if following the file would raise an alarm now."#;

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// The file that --schedule is to be given
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// The usual budget, such as 1200W; without it each limit is listed as it is written
    #[arg(long, value_name = "POWER[@WINDOW]")]
    budget: Option<Budget>,
    /// How many days to show
    #[arg(long, value_name = "N", default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..=400))]
    days: u16,
    /// Where to begin, such as 2027-03-27T00:00Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_instant)]
    from: Option<Timestamp>,
    /// Do not ask the OpenADR server for its events
    #[arg(long)]
    offline: bool,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let from =
        args.from.map_or_else(|| Timestamp::from_second(Timestamp::now().as_second()), Ok)?;
    let until = from.checked_add(SignedDuration::from_hours(24 * i64::from(args.days)))?;
    let budget_w = args.budget.map(|budget| budget.watts);
    let preview =
        Schedule::load_from(&args.file, from)?.preview(from..until, budget_w, !args.offline)?;
    let is_sound = preview.problems.is_empty();
    args.output.print(&Shown(preview))?;
    Ok(if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[derive(Serialize)]
struct Shown(Preview);

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(preview) = self;
        let zone = parse_timezone(&preview.timezone).unwrap_or(TimeZone::UTC);
        let time = |at: Timestamp| {
            let text = at.to_zoned_datetime(zone.clone()).strftime("%a %F %T %Z").to_string();
            text.replacen(":00 ", " ", 1)
        };
        let mut table = Table::new(["From", "For", "Budget", "Cause"]);
        for stretch in preview.stretches.iter().take(MOST_ROWS) {
            let name =
                if stretch.name.is_empty() { String::new() } else { format!(": {}", stretch.name) };
            table.row([
                time(stretch.start),
                duration(seconds(stretch)),
                stretch.budget_w.map_or(stretch.level.clone(), power),
                format!("{}{name}", stretch.cause),
            ]);
        }
        let more = preview.stretches.len().checked_sub(MOST_ROWS).filter(|more| *more > 0);
        let ramps = preview.ramp_in_w_per_s.zip(preview.ramp_out_w_per_s).map(|(down, up)| {
            let (down, lead, up) = (power(down), duration(preview.lead_s), power(up));
            format!("The budget falls by {down} a second to reach each limit {lead} early, and rises by {up} a second after it.")
        });
        let note = ramps
            .unwrap_or("Where limits overlap the lowest holds; --budget shows which.".into())
            + &cell(more, |more| format!(" {more} more stretches follow; --json lists them."));
        let budgets = Section::new("Budgets").table(table);
        Report::new("Schedule", finding(preview))
            .section(Section::new("Problems").list(&preview.problems))
            .section(Section::new("Warnings").list(&preview.warnings))
            .section(if preview.stretches.is_empty() { budgets } else { budgets.note(note) })
            .fmt(f)
    }
}

fn seconds(stretch: &wattgate_demand::Stretch) -> f64 {
    stretch.end.duration_since(stretch.start).as_secs_f64()
}

fn finding(preview: &Preview) -> String {
    let verdict = if preview.problems.is_empty() {
        "The file is sound"
    } else {
        "The file can be read, but would raise an alarm"
    };
    let whole = duration(preview.until.duration_since(preview.from).as_secs_f64());
    let lowered = || preview.stretches.iter().filter(|stretch| stretch.cause != "usual");
    let lowest_w = lowered().filter_map(|stretch| stretch.budget_w).reduce(f64::min);
    let effect = match (lowered().count(), preview.budget_w.zip(lowest_w)) {
        (0, _) => "nothing lowers the budget".to_owned(),
        (1, None) => "it sets one limit".to_owned(),
        (count, None) => format!("it sets {count} limits"),
        (_, Some((usual_w, lowest_w))) => format!(
            "it lowers {} for {}, to {} at the lowest",
            power(usual_w),
            duration(lowered().map(seconds).sum()),
            power(lowest_w)
        ),
    };
    format!("{verdict}. In the {whole} shown {effect}.")
}
