//! The gate's part in checking a configuration, reloading it, and resuming after a restart.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::ensure;
use wattgate_gate::Gate;
use wattgate_live::Spec;

use super::args::Pacing;
use super::{Args, Pace, engine_api_key};
use crate::commands::Command;
use crate::companions::memory::Subject;
use crate::companions::reload::Reload;
use crate::preflight;

const LIVE_KEYS: [&str; 3] = ["max-queue", "max-queue-bytes", "drain-timeout"];

/// Finds what would stop a start, short of touching devices and ports.
pub fn check(args: &Args) -> anyhow::Result<()> {
    let config = args.gate_config()?;
    let controller =
        args.site.fleet.with_grant(&args.control, None).rehearse(args.sensor.interval_s)?;
    ensure!(
        config.listen != config.admin || config.listen.port() == 0,
        "--listen and --admin are both {}; give them different ports",
        config.listen
    );
    args.token.read_for(config.admin)?;
    Gate::check(config)?;
    args.site.schedule.check()?;
    preflight::sensors(&args.sensor.sensors)?;
    preflight::out_folder(&args.out)?;
    let mut spec = preflight::spec("gate", controller, args.control.policy.clone());
    args.blocks.attach(&mut spec, Default::default)?;
    args.site.fleet.check()?;
    args.site.caps.check("gate")?;
    args.site.backstop.rules().map(drop)
}

/// What a reload may have changed by the time that the gate stops.
pub(super) struct Upkeep {
    drain_timeout: Arc<Mutex<Option<Duration>>>,
}

impl Upkeep {
    /// Call it once the spec has its control and its other companions.
    pub(super) fn attach(
        args: &Args,
        reload: Reload,
        gate: &Gate,
        spec: &mut Spec,
    ) -> anyhow::Result<Self> {
        let config = args.gate_config()?;
        // A process id is new after every restart.
        let pace = args.pace.first().map(|pace| matches!(pace, Pacing::Named(Pace::Engine(_))));
        let mut names: Vec<String> = config.upstreams().map(|url| url.identity()).collect();
        names.push(format!("{pace:?}"));
        let model = Box::new(gate.model_reader(engine_api_key().as_deref())?);
        args.memory.attach(spec, Subject { names, model })?;

        let drain_timeout = Arc::new(Mutex::new(args.limits.drain_timeout));
        let (latest, limit_queue) = (Arc::clone(&drain_timeout), gate.queue_limiter());
        reload.attach(spec, &LIVE_KEYS, move |command| {
            let Command::Gate(args) = command else { return };
            args.gate_config().iter().for_each(&limit_queue);
            *latest.lock().unwrap_or_else(PoisonError::into_inner) = args.limits.drain_timeout;
        })?;
        Ok(Self { drain_timeout })
    }

    pub(super) fn drain_timeout(&self) -> Option<Duration> {
        *self.drain_timeout.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
