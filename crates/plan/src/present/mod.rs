//! A plan as a report.

mod tables;

use std::fmt;

use wattgate_control::Provenance;
use wattgate_report::format::{change, duration, number, percent, power};
use wattgate_report::{Axis, Chart, Line, Report, Section};

use crate::{Capacity, Outcome, Plan};

const ALIGNED: usize = 0;
const RANDOM: usize = 1;
const STAGGERED: usize = 2;

fn count(gpus: u64) -> String {
    number(gpus as f64)
}

fn limiter(capacity: &Capacity) -> String {
    format!("{} over {}", capacity.limiting_level, duration(capacity.limiting_window_s))
}

pub(crate) fn finding(plan: &Plan) -> String {
    let label = if plan.provenance == Provenance::Simulated { "Simulated" } else { "Estimated" };
    let (aligned, random) =
        (&plan.arrangements[ALIGNED].outcome, &plan.arrangements[RANDOM].outcome);
    let (gpus, risk, horizon) = (count(plan.gpus), percent(plan.risk), duration(plan.horizon_s));
    let Some(capacity) = &random.capacity else {
        let share = |outcome: &Outcome| {
            outcome
                .window(plan.planning_window_s)
                .map_or(String::new(), |at| percent(at.peak_over_nameplate))
        };
        return format!(
            "{label}: no number of GPUs can be called safe at {risk} risk; the warnings say what is missing. As replayed, {gpus} GPUs peak over {} at {} of their nameplate when aligned, and {} at random.",
            duration(plan.planning_window_s),
            share(aligned),
            share(random)
        );
    };
    if !capacity.holds {
        let rest = match capacity.safe_gpus {
            safe if safe < plan.gpus => format!("{} would be safe", count(safe)),
            _ => "they would fit if spread over the other units".to_owned(),
        };
        return format!(
            "{label}: no GPUs can be added. The {gpus} already there cannot be shown to keep a limit ({}) at {risk} risk in {horizon}; {rest}. Enforcing the limits would cost {} of the throughput.",
            limiter(capacity),
            percent(random.enforcement_cost)
        );
    }
    let worst = aligned.capacity.as_ref().map_or(String::new(), |worst| {
        format!(" If all jobs peak together, {} can.", count(worst.gpus_addable))
    });
    format!(
        "{label}: {} GPUs can be added to these {gpus}, if the jobs are independent, at {risk} risk of passing a limit in {horizon}. The limit that binds is {}.{worst} This is not permission to install.",
        count(capacity.gpus_addable),
        limiter(capacity)
    )
}

impl Plan {
    /// Every arrangement without control, and then with it.
    fn outcomes(&self) -> impl Iterator<Item = (String, &Outcome)> {
        let free = self.arrangements.iter().map(|one| (one.name.to_owned(), &one.outcome));
        let held = self.arrangements.iter().filter_map(|one| {
            Some((format!("{} + control", one.name), one.with_control.as_ref()?))
        });
        free.chain(held)
    }

    pub fn report(&self) -> Report {
        let random = &self.arrangements[RANDOM].outcome;
        let mut report = Report::new("Fleet plan", &self.finding)
            .subtitle(format!(
                "{} from {} draws at steps of {}",
                self.provenance,
                count(self.draws.into()),
                duration(self.step_s)
            ))
            .figure("GPUs", count(self.gpus), format!("{} of nameplate", power(self.nameplate_w)))
            .figure(
                "Mean power",
                power(self.mean_w),
                format!("{} of nameplate", percent(self.mean_w / self.nameplate_w)),
            );
        if let Some(capacity) = &random.capacity {
            report = report.figure(
                "Can be added",
                count(capacity.gpus_addable),
                "at random, without control",
            );
            if let Some(share) = capacity.safe_oversubscription {
                let note = format!(
                    "over the {} GPUs that fit at nameplate",
                    count(capacity.nameplate_gpus)
                );
                report = report.figure("Safe oversubscription", change(share), note);
            }
        }
        let unresolved = self
            .outcomes()
            .flat_map(|(_, outcome)| &outcome.windows)
            .any(|window| !window.resolved);
        let star = if unresolved {
            " * Finer than the traces resolve: the true peak may be higher."
        } else {
            ""
        };
        report
            .section(Section::new("Warnings").list(&self.warnings))
            .section(tables::capacity(self))
            .section(
                Section::new("Peak GPU power over nameplate, as replayed")
                    .chart(self.window_chart())
                    .table(tables::peaks(self))
                    .note(format!("Random is the draw at the risk, or the highest draw where there is no tail claim.{star}")),
            )
            .section(Section::new("One replay").chart(self.replay_chart()))
            .section(tables::limits(self))
            .section(tables::density(self))
            .section(tables::jobs(self))
            .section(tables::economics(&self.economics))
            .section(tables::sensitivity(&self.economics))
            .section(Section::new("Assumptions").list(&self.assumptions))
            .section(Section::new("An observed average is not permission to install. Engineering must still validate").list(&self.validate))
    }

    fn window_chart(&self) -> Chart {
        let windows = self.arrangements[ALIGNED].outcome.windows.iter();
        let chart =
            Chart::new(Axis::Categories(windows.map(|at| duration(at.window_s)).collect()), "%");
        self.outcomes().fold(chart.level("nameplate", 100.0), |chart, (name, outcome)| {
            let points = outcome.windows.iter().enumerate();
            chart.line(Line::new(
                &name,
                points.map(|(x, at)| (x as f64, Some(100.0 * at.peak_over_nameplate))),
            ))
        })
    }

    fn replay_chart(&self) -> Chart {
        let caption = format!(
            "All the GPUs without control, as a mean over {}.",
            duration(self.planning_window_s)
        );
        let mut chart = Chart::new(Axis::Seconds, "W").caption(caption);
        for arrangement in [&self.arrangements[RANDOM], &self.arrangements[STAGGERED]] {
            let points = arrangement.outcome.sample.iter().map(|(t_s, watts)| (*t_s, Some(*watts)));
            chart = chart.line(Line::new(arrangement.name, points));
        }
        let worst = self.arrangements[ALIGNED].outcome.window(self.planning_window_s);
        worst.into_iter().fold(chart, |chart, worst| chart.level("aligned peak", worst.peak_w))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.report().fmt(f)
    }
}
