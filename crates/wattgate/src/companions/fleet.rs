//! Joins a pool, whose grant becomes one more budget.

use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::json;
use wattgate_control::policy::PolicySpec;
use wattgate_control::units::{format_power, parse_duration, parse_power};
use wattgate_control::{Budget, Scope, ScopedBudget};
use wattgate_fleet::{Application, Membership, Pool};
use wattgate_host::sensor::Sensor;
use wattgate_live::{Granted, Spec};

use crate::control_args::ControlArgs;
use crate::etcd_args::EtcdArgs;

/// The power model is scaled to the first budget, which should be near the usual ones.
const USUAL_SHARE_OF_LIMITS: f64 = 0.7;
const USUAL_TIMES_FLOOR: f64 = 2.5;
const STAND_IN: Budget = Budget { watts: 1000.0, window_s: 10.0 };

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Fleet")]
pub struct FleetArgs {
    /// Share this pool's budget, such as http://etcd-1:2379,etcd-2:2379/rack-7; --budget is then optional
    // Parsed later, because clap's error would repeat a password.
    #[arg(long, value_name = "URL/NAME")]
    fleet: Option<String>,
    /// The least that this member is granted, no less than it draws at its lowest setting [default: estimated from its idle draw and its devices' limits]
    #[arg(long, value_name = "POWER", value_parser = parse_power, requires = "fleet")]
    floor: Option<f64>,
    /// Its name in the pool, which must be the same after a restart [default: the host's name, and the port or devices]
    #[arg(long, value_name = "NAME", requires = "fleet")]
    member: Option<String>,
    /// Its place in the pool's tree, such as row-1/rack-2/node-3
    #[arg(long, value_name = "UNIT", requires = "fleet")]
    fleet_unit: Option<String>,
    /// Higher numbers get watts first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true, requires = "fleet")]
    fleet_priority: Option<i32>,
    /// What the load may draw without wattgate, if it does not end with it; the pool always reserves this
    #[arg(long, value_name = "POWER", value_parser = parse_power, requires = "fleet")]
    unmanaged: Option<f64>,
    /// How long its work takes to come down to the floor [default: three times the longest request lately, and at least 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "fleet")]
    fleet_drain: Option<f64>,
    /// The unit whose whole load this member's rack sensor reads; what it shows beyond the members is taken from them
    #[arg(long, value_name = "UNIT", requires = "fleet")]
    fleet_meter: Option<String>,
    #[command(flatten)]
    etcd: EtcdArgs,
}

/// What tells one member on a host from another.
pub enum Mark {
    Port(u16),
    Devices,
}

fn device_limits_w(spec: &Spec) -> Option<f64> {
    spec.manifest.devices.iter().map(|device| device.limit_w).sum()
}

/// A meter over the network may need a moment for its first reading.
fn draw_now_w(spec: &mut Spec) -> Option<f64> {
    let first_w = |sensor: &mut Box<dyn Sensor>| {
        (0..20).find_map(|_| {
            let power_w = sensor.read().ok().and_then(|sample| sample.power_w);
            power_w.filter(|watts| watts.is_finite()).or_else(|| {
                std::thread::sleep(Duration::from_millis(50));
                None
            })
        })
    };
    spec.sensors.sensors.iter_mut().map(first_w).sum()
}

impl FleetArgs {
    pub fn is_given(&self) -> bool {
        self.fleet.is_some()
    }

    /// Finds what would stop a start, without reaching etcd.
    pub fn check(&self) -> anyhow::Result<()> {
        if let Some(address) = &self.fleet {
            Pool::open(&address.parse()?, &self.etcd.access())?;
        }
        Ok(())
    }

    /// `given`, with a last budget that stands in for the grant until the member has joined.
    pub fn with_grant(&self, given: &ControlArgs, spec: Option<&Spec>) -> ControlArgs {
        let usual_w = spec.and_then(device_limits_w).map(|watts| USUAL_SHARE_OF_LIMITS * watts);
        let watts = usual_w.or(self.floor.map(|watts| USUAL_TIMES_FLOOR * watts));
        let budget = Budget { watts: watts.unwrap_or(STAND_IN.watts), ..STAND_IN };
        let mut args = given.clone();
        args.budgets.extend(self.is_given().then_some(ScopedBudget { scope: None, budget }));
        args
    }

    /// Waits until the pool has set the floor aside. The spec's controller must come from
    /// [`with_grant`](Self::with_grant). Drop the result once the work has stopped.
    pub fn attach(
        &self,
        spec: &mut Spec,
        mark: Mark,
        may_shadow: bool,
        is_cancelled: &mut dyn FnMut() -> bool,
    ) -> anyhow::Result<Option<Membership>> {
        let Some(address) = &self.fleet else { return Ok(None) };
        let mut application = self.application(address, spec, mark, may_shadow)?;
        application.idle_w = self.floor.is_none().then(|| draw_now_w(spec)).flatten();
        let (pool, name) = (application.address.name.clone(), application.name.clone());
        let membership = Membership::join(application, is_cancelled)?;
        let terms = membership.terms();
        let floor = format_power(terms.floor_w);
        tracing::info!("joined the pool {pool} as {name}, with a floor of {floor}");
        if self.floor.is_none() {
            tracing::warn!(
                "that floor is an estimate; give what the lowest setting draws as --floor"
            );
        }
        spec.manifest.set("fleet", json!({ "pool": pool, "member": name, "terms": terms }));
        let control = spec.control.as_mut().context("a member needs control")?;
        let place = control.controller.config().budgets.len() - 1;
        control.controller.config().check_budget(membership.budget())?;
        control.controller.set_budget(place, membership.budget());
        control.controller.share_budget();
        let may_shadow = terms.unmanaged_w.is_some();
        control.granted = Some(Granted { place, floor_w: terms.floor_w, may_shadow });
        spec.companions.push(membership.companion(place));
        Ok(Some(membership))
    }

    fn application(
        &self,
        address: &str,
        spec: &Spec,
        mark: Mark,
        may_shadow: bool,
    ) -> anyhow::Result<Application> {
        let control = spec.control.as_ref().context("a member needs control")?;
        let config = control.controller.config();
        let enforces =
            !(may_shadow || config.shadow || !config.guarded || control.policy == PolicySpec::Off);
        let most_w = device_limits_w(spec);
        let unmanaged_w = self.unmanaged.or(most_w.filter(|_| !enforces));
        ensure!(
            enforces || unmanaged_w.is_some(),
            "this member may not hold its grant, so the pool must reserve all that it can draw; give that as --unmanaged"
        );
        let has_meter = spec
            .other_meters
            .iter()
            .flat_map(|set| &set.sensors)
            .any(|it| it.device().scope == Scope::Rack);
        ensure!(
            has_meter || self.fleet_meter.is_none(),
            "--fleet-meter needs a second --sensor of the rack scope, such as redfish:URL,scope=rack"
        );
        Ok(Application {
            address: address.parse()?,
            access: self.etcd.access(),
            name: self.member.clone().unwrap_or_else(|| default_name(spec, mark)),
            unit: self.fleet_unit.clone().unwrap_or_default(),
            floor_w: self.floor,
            idle_w: None,
            most_w: unmanaged_w.or(most_w),
            unmanaged_w,
            outlives: self.unmanaged.is_some(),
            priority: self.fleet_priority.unwrap_or(0),
            drain_s: self.fleet_drain,
            metered_unit: self.fleet_meter.clone(),
        })
    }
}

/// The same for the same load, so that a restart takes its own place and not a second one.
fn default_name(spec: &Spec, mark: Mark) -> String {
    let system = nix::sys::utsname::uname();
    let host = system.map(|it| it.nodename().to_string_lossy().into_owned()).unwrap_or_default();
    let first = spec.manifest.devices.first();
    let mark = match (mark, first) {
        (Mark::Port(port), _) => port.to_string(),
        (Mark::Devices, Some(device)) if device.scope != Scope::Process => device.id.clone(),
        (Mark::Devices, _) => std::process::id().to_string(),
    };
    let plain = |c: char| if c.is_ascii_alphanumeric() || "-.:".contains(c) { c } else { '_' };
    format!("{host}:{mark}").chars().map(plain).take(128).collect()
}
