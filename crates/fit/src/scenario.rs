//! Writes the scenario file, and lists what in it the evidence did not pin down.

use wattgate_control::Budget;

use crate::engine::Fitted;
use crate::evidence::{Evidence, length_s, ticks};
use crate::result::Parameter;
use crate::traffic::{Arrivals, Lengths};

/// A number is pinned down when its standard error is at most this share of it.
const PINNED: f64 = 0.15;
/// The concurrency must vary by this factor to show how it moves time and power.
const LEAST_RANGE: f64 = 2.0;
const NEAR_CAP: f64 = 0.9;
const TRAINING_BUDGET_SHARE: f64 = 0.8;
const MUCH_PAUSED: f64 = 0.1;
const FEWEST_FINISHED: f64 = 30.0;
const USUAL_UPDATE_S: f64 = 5.0;
const WIDER_LOAD: &str = "the concurrency varied too little to tell a step's own cost from that of each sequence; add a run under another budget, or fit a sweep";
const WIDER_SWEEP: &str = "the trials do not tell a step's own cost from that of each sequence; sweep the concurrency for longer, or over a wider range";
const WITH_PREFILL: &str = "in a sweep, prefill rises with the sequences in flight, so its cost may lie in these; fit a gate's run of real load";
const ONLY_MISFIT: &str =
    "a sweep keeps only means, so this holds the misfit of its trials and not drift in time";
const MORE_PROMPTS: &str = "the prompts were too few or too even to tell prefill from decoding";
const BLURRED: &str = "the engine was often paused, and the record does not show what it draws then; add a run without --pace";

#[derive(Default)]
pub(crate) struct Draft {
    pub text: String,
    pub parameters: Vec<Parameter>,
    table: &'static str,
}

/// To four significant digits.
fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

fn is_paused_power_known(evidence: &Evidence, fitted: &Fitted) -> bool {
    let idle_w = fitted.model.idle_w;
    let was_paused = ticks(&evidence.fitting).any(|tick| tick.paused_s > 0.0);
    // It is small, so what matters is its error against the power of work.
    let error_w = fitted.errors[6] * (fitted.model.paused_w - idle_w);
    evidence.paused_w.is_some()
        || (was_paused && error_w <= 0.2 * PINNED * (fitted.busy_w - idle_w))
}

/// Whether watts could belong to the pauses as well as to the work between them.
fn pauses_blur_power(evidence: &Evidence, fitted: &Fitted) -> bool {
    let paused_s: f64 = ticks(&evidence.fitting).map(|tick| tick.paused_s).sum();
    paused_s > MUCH_PAUSED * length_s(&evidence.fitting) && !is_paused_power_known(evidence, fitted)
}

impl Draft {
    fn table(&mut self, name: &'static str) {
        self.table = name;
        self.text += &format!("\n[{name}]\n");
    }

    /// `doubt` says why the evidence does not pin the number down, if it does not.
    fn number(&mut self, key: &str, value: f64, error: Option<f64>, doubt: Option<&str>) {
        self.line(key, rounded(value), error, doubt);
    }

    fn count(&mut self, key: &str, value: u32, doubt: Option<&str>) {
        self.line(key, value.into(), None, doubt);
    }

    fn line(&mut self, key: &str, value: f64, error: Option<f64>, doubt: Option<&str>) {
        let mark = if doubt.is_some() { " # not pinned down" } else { "" };
        self.text += &format!("{key} = {value}{mark}\n");
        self.note(&format!("{}.{key}", self.table), Some(value), error, doubt);
    }

    fn note(
        &mut self,
        name: &str,
        value: Option<f64>,
        standard_error: Option<f64>,
        doubt: Option<&str>,
    ) {
        let (name, pinned, reason) = (name.to_owned(), doubt.is_none(), doubt.map(str::to_owned));
        self.parameters.push(Parameter { name, value, standard_error, pinned, reason });
    }

    /// `error` is a share of what `value` has above `floor`. With `is_hidden` it is not pinned down,
    /// however small that is.
    fn fitted(
        &mut self,
        key: &str,
        (value, floor): (f64, f64),
        error: f64,
        (is_hidden, why_not): (bool, &str),
    ) {
        let doubt = (is_hidden || error > PINNED).then_some(why_not);
        self.number(key, value, Some(error * (value - floor)), doubt);
    }

    pub fn new(evidence: &Evidence, fitted: &Fitted, budgets: &[Budget]) -> Self {
        let mut draft = Self::default();
        let mut budgets =
            if budgets.is_empty() { evidence.budgets.clone() } else { budgets.to_vec() };
        if budgets.is_empty() {
            let watts =
                (TRAINING_BUDGET_SHARE * fitted.busy_w * f64::from(evidence.devices)).ceil();
            budgets.push(Budget { watts, window_s: 1.0 });
            draft.note("budgets", Some(watts), None, Some("none was in force, so it is 80% of the mean power under load; --budget gives yours"));
        }
        let description = format!("Fitted to {} ({} power)", evidence.source, evidence.provenance);
        let budgets: Vec<String> = budgets.iter().map(|budget| format!("\"{budget}\"")).collect();
        let round_s: f64 = evidence.traffic.mixes.iter().map(|mix| mix.lasts_s).sum();
        draft.text = format!(
            "format = 1\ndescription = {}\nduration_s = {:.0}\nbudgets = [{}]\n",
            serde_json::Value::from(description.replace(char::is_control, " ")),
            if evidence.traffic.mixes.len() > 1 { round_s.clamp(210.0, 3600.0) } else { 210.0 },
            budgets.join(", ")
        );
        draft.server(evidence, fitted);
        draft.sensor(evidence);
        draft.traffic(evidence, fitted);
        draft
    }

    fn server(&mut self, evidence: &Evidence, fitted: &Fitted) {
        let (model, errors, idle_w) = (fitted.model, fitted.errors, fitted.model.idle_w);
        self.table("gpu");
        self.count("count", evidence.devices, None);
        let was_idle = evidence.idle_w.is_some_and(|seen_w| seen_w <= idle_w);
        self.number(
            "idle_w",
            idle_w,
            None,
            (!was_idle).then_some("the devices were never seen idle"),
        );
        let no_limit =
            "the sensor named no power limit that fits its readings, so it is set out of reach";
        self.number(
            "limit_w",
            model.limit_w.max(1.001 * (idle_w + 1.0)),
            None,
            (!fitted.found_limit).then_some(no_limit),
        );

        self.table("engine");
        let no_slots = "the engine never showed a limit of its own, so it may have any number from the most that were in flight";
        self.count("slots", model.slots, (!fitted.found_slots).then_some(no_slots));
        let (fewest, most) = evidence.concurrency();
        let is_sweep = !evidence.traffic.is_the_users;
        let narrow = (most < LEAST_RANGE * fewest, if is_sweep { WIDER_SWEEP } else { WIDER_LOAD });
        let holds_prefill = is_sweep && !narrow.0 && errors[2] > PINNED;
        let sequence = if holds_prefill { (true, WITH_PREFILL) } else { narrow };
        let is_blurred = pauses_blur_power(evidence, fitted);
        let unless_blurred = |doubt| if is_blurred { (true, BLURRED) } else { doubt };
        // Not `clamp`: a whole rack can idle above the upper bound, and is refused later.
        let power = |watts: f64| (watts.min(1e5).max(1.001 * idle_w), idle_w);
        self.fitted("step_s", (model.step_s.clamp(1e-4, 10.0), 0.0), errors[0], narrow);
        self.fitted("step_w", power(model.step_w), errors[3], unless_blurred(narrow));
        self.fitted("sequence_s", (model.sequence_s.min(10.0), 0.0), errors[1], sequence);
        self.fitted("sequence_w", power(model.sequence_w), errors[4], unless_blurred(sequence));
        let prefill_rate = model.prefill_token_s.recip().clamp(1.0, 1e8);
        self.fitted("prefill_tokens_per_s", (prefill_rate, 0.0), errors[2], (false, MORE_PROMPTS));
        let is_capped = fitted.found_limit && model.prefill_w > NEAR_CAP * model.limit_w;
        let why_not =
            if is_capped { "the firmware cap hides what prefill would draw" } else { MORE_PROMPTS };
        self.fitted(
            "prefill_w",
            power(model.prefill_w),
            errors[5],
            unless_blurred((is_capped, why_not)),
        );
        let unseen = Some(
            "nothing shows the length of contexts or of chunks, so their cost lies in the other numbers",
        );
        ["engine.context_token_s", "engine.prefill_chunk_tokens"]
            .iter()
            .for_each(|name| self.note(name, None, None, unseen));

        self.table("drift");
        self.number("wander", fitted.wander.min(0.2), None, is_sweep.then_some(ONLY_MISFIT));

        self.table("pause");
        let above_w = (model.paused_w - idle_w).min(1e4);
        let doubt = (!is_paused_power_known(evidence, fitted)).then_some(
            "the engine was paused too little, or too evenly; a gate with --pace measures it",
        );
        self.number("above_idle_w", above_w, Some(errors[6] * above_w), doubt);
        let too_brief =
            Some("these are briefer than the time between readings, so they keep their defaults");
        ["pause.delay_s", "pause.resume_s", "sensor.lag_s", "sensor.noise"]
            .iter()
            .for_each(|name| self.note(name, None, None, too_brief));
    }

    fn sensor(&mut self, evidence: &Evidence) {
        let Some(sensor) = evidence.sensor else {
            return self.note(
                "sensor",
                None,
                None,
                Some("a sweep keeps only means, so it is a fast one with an energy counter"),
            );
        };
        self.table("sensor");
        self.number("refresh_s", sensor.refresh_s.clamp(1e-3, 60.0), None, None);
        if sensor.averaged_over_s > 0.0 {
            self.number("averaged_over_s", sensor.averaged_over_s.clamp(1e-3, 60.0), None, None);
        }
        self.text += &format!("energy_counter = {}\n", sensor.has_counter);
    }

    fn traffic(&mut self, evidence: &Evidence, fitted: &Fitted) {
        let traffic = &evidence.traffic;
        let own_load = (!traffic.is_the_users)
            .then_some("a sweep brings its own load; write in yours, or fit a run of it");
        self.table("traffic.arrivals");
        match traffic.arrivals {
            Arrivals::Clients(clients) => {
                self.text += "kind = \"clients\"\n";
                self.count("clients", clients.min(100_000), own_load);
            }
            Arrivals::Random { requests_per_s, burstiness } => {
                self.text += "kind = \"random\"\n";
                self.number("requests_per_s", requests_per_s.min(1e4), None, None);
                self.number("burstiness", burstiness, None, None);
            }
            Arrivals::Rollouts { requests, update_s, update_w } => {
                self.text += "kind = \"rollouts\"\n";
                self.count("requests", requests.min(100_000), None);
                let doubt = update_s.is_none().then_some("there was only one wave");
                self.number("update_s", update_s.unwrap_or(USUAL_UPDATE_S), None, doubt);
                if let Some(update_w) = update_w {
                    let doubt = pauses_blur_power(evidence, fitted).then_some(BLURRED);
                    self.number("update_w", update_w.max(1.001 * fitted.model.idle_w), None, doubt);
                }
            }
        }
        let written = |lengths: Lengths| {
            let (median, most) =
                (rounded(lengths.median().clamp(1.0, 1e7)), lengths.most.clamp(1.0, 1e7));
            format!("{{ median = {median}, spread = {:.2}, most = {most:.0} }}", lengths.spread)
        };
        for mix in &traffic.mixes {
            let (prompt, output) = (written(mix.prompt), written(mix.output));
            self.text += &format!(
                "\n[[traffic.mixes]]\nlasts_s = {:.0}\nprompt = {prompt}\noutput = {output}\n",
                mix.lasts_s
            );
        }
        let too_few =
            (traffic.finished < FEWEST_FINISHED).then_some("fewer than 30 requests ended");
        self.note("traffic.mixes", None, None, own_load.or(too_few));
        self.note(
            "traffic.mixes.output.spread",
            None,
            None,
            Some("tokens are counted in all, not for each request, so only their mean is known"),
        );
        let no_most = "it is set to ten times the mean; write in your max_tokens, since a wave of rollouts lasts as long as its longest output";
        self.note("traffic.mixes.output.most", None, None, Some(no_most));
    }
}
