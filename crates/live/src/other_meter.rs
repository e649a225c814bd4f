//! A meter that is read beside the main total, such as a node's beside its boards. It keeps its
//! own record and its own score, and a budget on it is steered through the main total.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use wattgate_control::meter::PowerSpan;
use wattgate_control::{Controller, Device, EnergyHistory, Provenance, Scope, Standing};
use wattgate_record::{EventKind, Manifest, Recorder, Sample};

use crate::correction::Correction;
use crate::gauges::Gauges;
use crate::ledger::Ledger;
use crate::status::provenance_of;
use crate::{Alarm, conditions};

/// Until the meter has answered, the main total gets this share of a budget on it.
const UNINFORMED_SHARE: f64 = 0.5;
/// Where the rest of the node leaves nothing, the controller is still given a number.
const LEAST_SHARE: f64 = 0.001;
/// Smaller moves would only unsettle the controller, and fill the record.
const LEAST_MOVE: f64 = 0.003;
const LEAST_RECORDED_MOVE: f64 = 0.02;

/// How another meter stands. Its power overlaps the main total, and is never added to it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct MeterStatus {
    pub sensor: String,
    pub scope: Scope,
    pub provenance: Provenance,
    /// `None` without a fresh reading from every device.
    pub power_w: Option<f64>,
    /// An estimate of its power now, from the main total as this meter corrects it.
    pub estimated_w: Option<f64>,
    pub energy_j: f64,
    pub mean_w: Option<f64>,
    /// How often its readings really change, once that is known.
    pub refresh_s: Option<f64>,
    pub dropped_readings: u64,
}

/// A budget on this meter, and what stands for it in the controller.
struct Translated {
    place: usize,
    score: wattgate_control::Ledger,
    given_w: Option<f64>,
    recorded_w: f64,
}

/// What the main total did in this tick.
pub(crate) struct MainTotal<'a> {
    pub(crate) history: &'a EnergyHistory,
    pub(crate) latest: Option<PowerSpan>,
    pub(crate) age_s: f64,
    pub(crate) is_shadow: bool,
}

pub(crate) struct OtherMeter {
    devices: Vec<Device>,
    gauges: Arc<Mutex<Gauges>>,
    ledger: Ledger,
    history: EnergyHistory,
    correction: Correction,
    budgets: Vec<Translated>,
    pub(crate) recorder: Option<Recorder>,
    /// Takes the corrected main total.
    pub(crate) estimate_recorder: Option<Recorder>,
    pub(crate) status: MeterStatus,
    pub(crate) is_stale: bool,
}

impl OtherMeter {
    /// `places` are those of the manifest's budgets in the controller's list.
    pub(crate) fn new(
        manifest: &Manifest,
        places: Vec<usize>,
        gauges: Arc<Mutex<Gauges>>,
        contains_main: bool,
    ) -> Self {
        let windows_s = || manifest.budgets.iter().map(|budget| budget.window_s);
        let translated = |(place, budget): (usize, &_)| Translated {
            place,
            score: wattgate_control::Ledger::new(*budget, manifest.max_violations.unwrap_or(0.0)),
            given_w: None,
            recorded_w: 0.0,
        };
        Self {
            devices: manifest.devices.clone(),
            gauges,
            ledger: Ledger::new(manifest.devices.len()),
            history: EnergyHistory::new(windows_s().fold(0.0, f64::max) + 5.0),
            correction: Correction::new(contains_main, windows_s().reduce(f64::min).unwrap_or(1.0)),
            budgets: places.into_iter().zip(&manifest.budgets).map(translated).collect(),
            recorder: None,
            estimate_recorder: None,
            status: MeterStatus {
                sensor: manifest.sensor.clone(),
                scope: manifest.scope().unwrap_or(Scope::Node),
                provenance: provenance_of(manifest),
                power_w: None,
                estimated_w: None,
                energy_j: 0.0,
                mean_w: None,
                refresh_s: None,
                dropped_readings: 0,
            },
            is_stale: false,
        }
    }

    pub(crate) fn has_budget(&self) -> bool {
        !self.budgets.is_empty()
    }

    /// Takes and records its new readings, and gives its alarms.
    pub(crate) fn read(&mut self, now_s: f64, is_last: bool, main: &MainTotal) -> Vec<Alarm> {
        let mut gauges = self.gauges.lock();
        let span = gauges.meter.take_total();
        let samples = self.ledger.take_samples(now_s, &mut gauges);
        let stale = conditions::stale(now_s, &self.devices, &gauges);
        let windows_s = self.budgets.iter().map(|budget| budget.score.budget().window_s);
        let slow = windows_s
            .reduce(f64::min)
            .and_then(|window_s| conditions::slow_readings(now_s, window_s, &gauges));
        let (held_w, age_s) = (gauges.held_w(now_s), gauges.age_s(now_s).max(main.age_s));
        self.status.refresh_s = gauges.refresh_s();
        drop(gauges);

        self.is_stale = stale.is_some();
        self.budgets.iter_mut().for_each(|budget| budget.score.set_shadow(main.is_shadow));
        if let Some((latest, held_w)) = main.latest.zip(held_w) {
            self.correction.begin(latest.mean_w, held_w);
        }
        if let Some(span) = span {
            self.correction.learn(main.history, &span, age_s);
            self.keep_score(&span);
        }
        let corrected = main.latest.filter(|_| !self.is_stale).and_then(|latest| {
            Some(PowerSpan { mean_w: self.correction.wide_w(latest.mean_w)?, ..latest })
        });
        if let Some(recorder) = &self.recorder {
            samples.into_iter().for_each(|sample| recorder.sample(sample));
            self.ledger.report_drops(now_s, is_last, recorder);
        }
        if let Some((recorder, span)) = self.estimate_recorder.as_ref().zip(corrected) {
            recorder.sample(Sample::new(span.end_s, 0, Some(span)));
        }
        let is_fresh = !self.is_stale && main.history.end_s().is_some_and(|s| now_s - s < 2.0);
        let recent_w = main.history.recent_w(1.0).filter(|_| is_fresh);
        self.status.estimated_w = recent_w.and_then(|main_w| self.correction.wide_w(main_w));
        self.status.power_w = held_w;
        self.status.energy_j = self.ledger.energy_j();
        self.status.mean_w = self.ledger.mean_w();
        self.status.dropped_readings = self.ledger.dropped();

        let scope = self.status.scope;
        let alarms = [("other_meter_stale", stale), ("other_meter_slow", slow)];
        let named = |(name, alarm): (_, Option<Alarm>)| {
            Some(Alarm { name, message: format!("the {scope} meter: {}", alarm?.message) })
        };
        alarms.into_iter().filter_map(named).collect()
    }

    fn keep_score(&mut self, span: &PowerSpan) {
        self.history.push(span.start_s, span.end_s, span.mean_w);
        for Translated { score, .. } in &mut self.budgets {
            let budget = score.budget();
            let busy = span.mean_w > 0.5 * budget.watts;
            let mean_w = self.history.whole_window_w(budget.window_s);
            score.enter(mean_w, span.end_s - span.start_s, busy);
        }
    }

    /// Gives the controller, for each budget on this meter, the main total that would hold it.
    /// While the meter is silent, what it last taught stands.
    pub(crate) fn steer(
        &mut self,
        now_s: f64,
        controller: &mut Controller,
        log: Option<&Recorder>,
    ) {
        for budget in &mut self.budgets {
            let Some(&found) = controller.config().budgets.get(budget.place) else { continue };
            // Whoever else sets this budget means the meter's own watts.
            if budget.given_w != Some(found.watts) {
                budget.score.set_budget_w(found.watts);
            }
            let wide_w = budget.score.budget().watts;
            let wanted_w = self.correction.fast_budget_w(wide_w);
            let wanted_w = wanted_w.unwrap_or(UNINFORMED_SHARE * wide_w).max(LEAST_SHARE * wide_w);
            let is_near = |watts: f64, share: f64| (watts / wanted_w - 1.0).abs() < share;
            let watts = budget.given_w.filter(|w| is_near(*w, LEAST_MOVE)).unwrap_or(wanted_w);
            controller.set_budget_w(budget.place, watts);
            budget.given_w = controller.config().budgets.get(budget.place).map(|set| set.watts);
            if let Some(log) = log.filter(|_| !is_near(budget.recorded_w, LEAST_RECORDED_MOVE)) {
                budget.recorded_w = watts;
                let value = json!({
                    "scope": self.status.scope,
                    "watts": wide_w,
                    "window_s": found.window_s,
                    "estimated_main_total_w": watts,
                });
                log.event(now_s, EventKind::Change { name: "translation".into(), value });
            }
        }
    }

    /// Puts this meter's own verdicts in place of the controller's on their translations.
    pub(crate) fn judge(&self, standings: &mut [Standing]) {
        for budget in &self.budgets {
            if let Some(standing) = standings.get_mut(budget.place) {
                let own = budget.score.standing();
                let mean_w = own.mean_w.filter(|_| !self.is_stale);
                *standing = Standing { scope: Some(self.status.scope), mean_w, ..own };
            }
        }
    }
}
