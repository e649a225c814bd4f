//! Evidence from a sweep's trials.

use wattgate_stats::mean;
use wattgate_sweep::{Sweep, Trial};

use crate::evidence::{Block, Evidence, FitError, Stretch, Tick};
use crate::traffic::Traffic;

/// A trial is one steady load, which is replayed for this long whatever it lasted.
const TICKS: u32 = 100;
const TICK_S: f64 = 0.1;
const FEWEST_TRIALS: usize = 4;
const MOST_A_TICK: f64 = 65_536.0;

/// The mean lengths of its prompts and completions.
fn lengths(trial: &Trial) -> (f64, f64) {
    let prompt = trial.prompt_tokens.unwrap_or(trial.setting.prompt_tokens.into());
    (
        prompt.max(1.0),
        trial.completion_tokens.unwrap_or(trial.setting.completion_tokens.into()).max(1.0),
    )
}

fn stretch(trial: &Trial, devices: u32) -> Stretch {
    let in_flight = trial.mean_concurrency.round().clamp(1.0, MOST_A_TICK) as u32;
    let (prompt, completion) = lengths(trial);
    let a_tick = (trial.tokens_per_s * TICK_S / completion).min(MOST_A_TICK);
    let tick = |index: u32| {
        let admitted =
            (a_tick * f64::from(index + 1)).round() - (a_tick * f64::from(index)).round();
        Tick {
            length_s: TICK_S,
            paused_s: (1.0 - trial.setting.duty).clamp(0.0, 1.0) * TICK_S,
            in_flight,
            admitted: admitted as u32,
            prompt_tokens: admitted * prompt,
        }
    };
    let block = Block {
        ticks: (0..TICKS).map(tick).collect(),
        mean_w: trial.mean_w.map(|total_w| total_w / f64::from(devices)),
        tokens: trial.tokens_per_s * TICK_S * f64::from(TICKS),
    };
    Stretch { in_flight, blocks: vec![block] }
}

impl Evidence {
    /// From the trials of a steady load on devices that were left as they were found. Those ran in
    /// random order, and the last quarter of them is held out.
    pub fn of_sweep(sweep: &Sweep) -> Result<Self, FitError> {
        let is_steady = |trial: &&Trial| {
            let setting = trial.setting;
            (setting.pause_share, setting.cap_w, setting.clock_mhz) == (None, None, None)
                && trial.mean_w.is_some()
                && trial.tokens_per_s > 0.0
                && trial.failed_requests <= trial.sent_requests / 10
        };
        let (mut trials, mut warnings): (Vec<&Trial>, _) =
            (sweep.trials.iter().filter(is_steady).collect(), Vec::new());
        match trials.iter().filter(|trial| trial.settled).count() {
            FEWEST_TRIALS.. => trials.retain(|trial| trial.settled),
            _ => warnings.push("Few trials had time to settle, so the others were used too; a longer sweep fits better.".to_owned()),
        }
        if trials.len() < FEWEST_TRIALS {
            return Err(FitError::Nothing(format!(
                "the sweep has {} trials with power and tokens under a steady load, and a fit needs {FEWEST_TRIALS}; sweep the concurrency, for longer",
                trials.len()
            )));
        }
        let subject = &sweep.subject;
        let devices = subject.devices.max(1);
        let mut fitting: Vec<Stretch> =
            trials.iter().map(|trial| stretch(trial, devices)).collect();
        let held_out = fitting.split_off(trials.len() - trials.len() / 4);
        let longest = trials.iter().map(|trial| trial.setting.completion_tokens).max();
        let usual =
            || trials.iter().filter(|trial| Some(trial.setting.completion_tokens) == longest);
        let prompt = mean(usual().map(|trial| lengths(trial).0)).unwrap_or(1.0);
        let output = mean(usual().map(|trial| lengths(trial).1)).unwrap_or(1.0);
        let clients = trials.iter().map(|trial| trial.setting.concurrency).max().unwrap_or(1);
        Ok(Self {
            source: format!("the sweep of {}", subject.name),
            provenance: subject.provenance,
            devices,
            idle_w: sweep.idle_w.map(|total_w| total_w / f64::from(devices)),
            paused_w: None,
            limit_w: subject.limit_w,
            slots: subject.slots,
            sensor: None,
            budgets: Vec::new(),
            traffic: Traffic::of_sweep(clients, prompt, output),
            fitting,
            held_out,
            tokens_come_late: false,
            warnings,
        })
    }
}
