//! What a session is to do.

use std::path::PathBuf;
use std::sync::Arc;

use wattgate_control::Controller;
use wattgate_control::policy::PolicySpec;
use wattgate_host::sensor::SensorSet;
use wattgate_record::Manifest;

use crate::pacer::{HandsOff, Plan};
use crate::remote::Remote;
use crate::{BeforeEnforcing, Companion, Granted, Pausable, Workload, scopes};

/// A controller and the levers that it may use.
pub struct Control {
    pub controller: Controller,
    /// The policy that the controller was built with.
    pub policy: PolicySpec,
    pub workload: Option<Arc<dyn Workload>>,
    /// Dropped on the pacer's thread, after the last resume.
    pub pausable: Option<Box<dyn Pausable>>,
    /// For the jitter of the pacing period.
    pub seed: u64,
    pub granted: Option<Granted>,
    pub before_enforcing: Option<BeforeEnforcing>,
}

impl Control {
    /// With no lever yet.
    pub fn new(controller: Controller, policy: PolicySpec) -> Self {
        let (workload, pausable, granted, before_enforcing) = (None, None, None, None);
        Self { controller, policy, workload, pausable, seed: 0, granted, before_enforcing }
    }

    pub(crate) fn remote(&self) -> Remote {
        let (config, is_off) = (self.controller.config().clone(), self.policy == PolicySpec::Off);
        let mut remote = Remote::new(config, is_off, self.granted);
        remote.before_enforcing.clone_from(&self.before_enforcing);
        remote
    }

    pub(crate) fn describe(&self, manifest: &mut Manifest) {
        let config = self.controller.config();
        manifest.budgets.clone_from(&config.budgets);
        manifest.max_violations = Some(config.max_violations);
        manifest.shadow = config.shadow;
        if manifest.policy.is_none() {
            let weights = match &self.policy {
                // A pipe could not be read a second time.
                PolicySpec::Ppo(Some(file)) if file.is_file() => std::fs::read(file).ok(),
                PolicySpec::Ppo(None) => Some(wattgate_control::policy::ppo::SHIPPED.to_vec()),
                _ => None,
            };
            manifest.set_policy(&self.policy.to_string(), weights.as_deref());
        }
        manifest.set("guarded", config.guarded);
        manifest.set("ramp_w_per_s", config.ramp_w_per_s);
        manifest.set("min_concurrency", config.min_concurrency);
        manifest.set("max_concurrency", config.max_concurrency);
        manifest.set("min_duty", config.min_duty);
        manifest.set("goals", serde_json::json!(config.goals));
        manifest.set("seed", self.seed);
    }

    pub(crate) fn plan(&self, interval_s: f64) -> Plan {
        let config = self.controller.config();
        let hands_off = match self.policy {
            PolicySpec::Off => Some(HandsOff::PolicyOff),
            _ => config.shadow.then_some(HandsOff::Shadow),
        };
        Plan {
            shortest_window_s: config.shortest_window_s(),
            interval_s,
            seed: self.seed,
            hands_off,
        }
    }
}

/// What a [`Session`](crate::Session) is to do.
pub struct Spec {
    /// A job of several processes adds the devices that only its other ranks can read.
    pub sensors: SensorSet,
    /// Read and recorded beside the main total, and never added to it.
    pub other_meters: Vec<SensorSet>,
    /// Add the command's own settings. The session adds the sensor's and the controller's.
    pub manifest: Manifest,
    /// Where to keep the run's record, if anywhere.
    pub out: Option<PathBuf>,
    /// `None` only measures.
    pub control: Option<Control>,
    pub companions: Vec<Box<dyn Companion>>,
    /// Keeps alarms out of the log. The status, the summary and the record still have them.
    pub quiet: bool,
}

impl Spec {
    /// Only measures, and keeps no record. `command` is the name that a record gives the run.
    pub fn new(command: &str, sensors: SensorSet, interval_s: f64) -> Self {
        Self {
            manifest: scopes::manifest_of(command, &sensors, interval_s),
            sensors,
            other_meters: Vec::new(),
            out: None,
            control: None,
            companions: Vec::new(),
            quiet: false,
        }
    }
}
