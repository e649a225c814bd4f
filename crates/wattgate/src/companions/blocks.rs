//! Alternates control and shadow in random blocks, for a pilot.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::json;
use wattgate_gate::Traffic;
use wattgate_live::{Alarm, Companion, Spec, Turn};
use wattgate_pilot::operator::{Conductor, Counters, Mode, Stage, Tick};

use crate::commands::pilot::records;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Pilot")]
pub struct BlocksArgs {
    /// Follow this plan from `wattgate pilot plan`: alternate control and shadow in random blocks, and obey its stop rules
    #[arg(long, value_name = "PLAN")]
    pilot: Option<PathBuf>,
    /// The plan's stage to run: shadow, control or density [default: control, or shadow with --shadow]
    #[arg(long, value_name = "STAGE", requires = "pilot", conflicts_with = "shadow")]
    pilot_stage: Option<Stage>,
}

impl BlocksArgs {
    pub fn is_given(&self) -> bool {
        self.pilot.is_some()
    }

    pub fn attach(
        &self,
        spec: &mut Spec,
        traffic: impl Fn() -> Traffic + Send + 'static,
    ) -> anyhow::Result<()> {
        let Some(path) = &self.pilot else { return Ok(()) };
        let plan = records::read_plan(path)?;
        let controller = &mut spec.control.as_mut().context("a pilot needs control")?.controller;
        let config = controller.config();
        let usual = if config.shadow { Stage::Shadow } else { Stage::Control };
        let stage = self.pilot_stage.unwrap_or(usual);
        ensure!(stage != Stage::Measure, "the measure stage needs no gate; run `wattgate record`");
        let flags: String = plan.budgets.iter().map(|one| format!("--budget {one} ")).collect();
        ensure!(
            config.budgets.len() == plan.budgets.len()
                && plan.budgets.iter().all(|budget| config.budgets.contains(budget))
                && config.max_violations <= plan.go.max_violations + 1e-9,
            "{} was fixed for other budgets; give {flags}--max-violations {}",
            path.display(),
            plan.go.max_violations
        );
        let history = records::own_history(&plan, spec.out.as_deref())?;
        records::mark(&mut spec.manifest, &plan, stage);
        let conductor = Conductor::new(plan, stage, history);
        // A gate that may come to control proves its pause now, while the engine is idle.
        let is_watching = stage == Stage::Shadow || stage == Stage::Control && conductor.is_over();
        controller.set_shadow(is_watching);
        tracing::info!("pilot: {stage} stage of {}", path.display());
        spec.companions.push(Box::new(Blocks { conductor, stage, traffic }));
        Ok(())
    }
}

struct Blocks<T> {
    conductor: Conductor,
    stage: Stage,
    traffic: T,
}

impl<T: Fn() -> Traffic> Blocks<T> {
    /// An operator has chosen a mode that the pilot would not run in, and that choice wins.
    fn is_overruled(&self, turn: &Turn) -> bool {
        let stays_in_shadow =
            self.stage == Stage::Shadow || self.stage == Stage::Control && self.conductor.is_over();
        turn.steered_shadow() == Some(!stays_in_shadow)
    }

    fn conduct(&mut self, turn: &mut Turn) {
        let (load, traffic) = (turn.input.load.unwrap_or_default(), (self.traffic)());
        let news = self.conductor.step(&Tick {
            now_s: turn.now_s,
            counters: Counters {
                tokens: load.tokens,
                admitted_sequences: load.admitted_sequences,
                requests: traffic.admitted_requests + traffic.refused_queue_full,
                failed_requests: traffic.upstream_errors + traffic.refused_queue_full,
            },
            in_flight: load.in_flight,
            queued: load.queued,
            power_w: turn.status().power_w,
            budgets: &turn.status().budgets,
        });
        news.iter().for_each(|news| turn.record(news.event()));
        let mode = self.conductor.mode();
        if let Some(controller) = &mut turn.controller
            && controller.config().shadow != (mode == Mode::Shadow)
        {
            controller.set_shadow(mode == Mode::Shadow);
        }
    }
}

impl<T: Fn() -> Traffic + Send> Companion for Blocks<T> {
    fn before(&mut self, turn: &mut Turn) {
        let is_overruled = self.is_overruled(turn);
        if is_overruled {
            self.conductor.suspend();
        } else {
            self.conduct(turn);
        }
        let is_shadow = turn.controller.as_ref().is_some_and(|it| it.config().shadow);
        let (conductor, mode) =
            (&self.conductor, if is_shadow { Mode::Shadow } else { Mode::Control });
        let progress = json!({
            "stage": self.stage,
            "mode": mode,
            "pairs_done": conductor.pairs_done(),
            "pairs": conductor.plan().blocks.pairs,
            "over": conductor.is_over(),
            "stopped": conductor.stopped(),
        });
        turn.publish("pilot", progress);
        if let Some(why) = conductor.stopped() {
            let now = match mode {
                Mode::Shadow => "The gate now holds nothing back",
                Mode::Control => "Control is on",
            };
            let steps = conductor.plan().rollback.join(" ");
            let message = format!("the pilot has stopped: {why}. {now}. Roll back: {steps}");
            turn.raise(Alarm { name: "pilot_stopped", message });
        } else if is_overruled && !conductor.is_over() {
            let message = "an operator has overruled the pilot's mode, so no block counts; switch back to go on";
            turn.raise(Alarm { name: "pilot_suspended", message: message.into() });
        } else if conductor.is_over() && !is_overruled {
            let message = "the pilot has all its blocks, and the gate now holds nothing back; run `wattgate pilot report`";
            turn.raise(Alarm { name: "pilot_finished", message: message.into() });
        }
    }
}
