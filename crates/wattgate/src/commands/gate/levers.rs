//! The gate's ways of reaching into an engine.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use wattgate_control::Controller;
use wattgate_control::policy::PolicySpec;
use wattgate_gate::{EngineCap, Gate};
use wattgate_host::sensor::server_on;
use wattgate_host::{Claim, Journal, PaceError, ProcessPauser};
use wattgate_live::{BeforeEnforcing, Control, Pausable, PauseError, SilentHold, Spec};

use super::args::Pacing;
use super::upstreams::Upstream;
use super::{Args, Pace, engine_api_key};

/// What the gate moves besides its own queue. Keep it until the session has stopped.
pub(super) struct Levers {
    _engine_cap: Option<EngineCap>,
    _claims: BeforeEnforcing,
}

impl Levers {
    /// Gives the spec its control, with every lever that was asked for under one journal.
    pub(super) fn attach(
        args: &Args,
        upstreams: &[Upstream],
        gate: &Gate,
        controller: Controller,
        spec: &mut Spec,
    ) -> anyhow::Result<Self> {
        let claims = claim_engines(args, upstreams)?;
        let (mut pausable, mut engine_cap) = (None, None);
        if !args.pace.is_empty() || args.sglang_cap {
            let journal = Journal::start()?;
            if let Some(pacing) = args.pace.first() {
                pausable = Some(pauser(*pacing, upstreams, gate, &journal)?);
            }
            if args.sglang_cap {
                engine_cap = Some(gate.cap_sglang(engine_api_key().as_deref(), &journal)?);
            }
        }
        spec.companions.extend(engine_cap.as_ref().map(EngineCap::companion));
        spec.control = Some(Control {
            workload: Some(
                engine_cap.as_ref().map_or_else(|| gate.workload(), EngineCap::workload),
            ),
            pausable,
            seed: args.control.seed,
            before_enforcing: Some(claims.clone()),
            ..Control::new(controller, args.control.policy.clone())
        });
        Ok(Self { _engine_cap: engine_cap, _claims: claims })
    }
}

fn pauser(
    pacing: Pacing,
    upstreams: &[Upstream],
    gate: &Gate,
    journal: &Journal,
) -> anyhow::Result<Box<dyn Pausable>> {
    let levers: Vec<Box<dyn Pausable>> = match (pacing, upstreams) {
        (Pacing::Named(Pace::Engine(engine)), _) => {
            return Ok(gate.pace_engine(engine, engine_api_key().as_deref(), journal)?);
        }
        (Pacing::Named(Pace::Process(pid)), [_]) => {
            vec![Box::new(ProcessPauser::attach(pid, journal)?)]
        }
        _ => {
            let lever = |upstream| Ok(Box::new(ServerPauser::new(upstream, journal)?) as _);
            upstreams.iter().map(lever).collect::<anyhow::Result<_>>()?
        }
    };
    Ok(gate.behind_trainer(levers)?)
}

/// Two gates at one pause flag, or one cap, would each undo what the other does. A gate in shadow
/// takes its claims once it is told to enforce. They last as long as the result.
fn claim_engines(args: &Args, upstreams: &[Upstream]) -> anyhow::Result<BeforeEnforcing> {
    let is_needed = args.sglang_cap || matches!(args.pace[..], [Pacing::Named(Pace::Engine(_))]);
    let named: BTreeMap<_, _> =
        upstreams.iter().map(|it| (it.url.identity(), it.url.clone())).collect();
    let claims = OnceLock::new();
    let take = move || {
        if is_needed && claims.get().is_none() {
            let taken = named.iter().map(|(name, url)| {
                Claim::take(name)
                    .ok_or_else(|| format!("another wattgate is pacing {url}; stop it first"))
            });
            let _ = claims.set(taken.collect::<Result<Vec<_>, _>>()?);
        }
        Ok(())
    };
    if !args.control.shadow && args.control.policy != PolicySpec::Off {
        take().map_err(anyhow::Error::msg::<String>)?;
    }
    Ok(BeforeEnforcing(Arc::new(take)))
}

/// An upstream's process tree, and after a restart that of whatever listens on its port.
struct ServerPauser {
    port: Option<u16>,
    journal: Journal,
    pauser: Option<ProcessPauser>,
}

impl ServerPauser {
    fn new(upstream: &Upstream, journal: &Journal) -> anyhow::Result<Self> {
        let (url, port) = (&upstream.url, upstream.local_port());
        anyhow::ensure!(
            port.is_some() || upstream.pid.is_some(),
            "{url} is not on loopback, so its process cannot be found; name it with --upstream URL,pid=N"
        );
        let pid = upstream.pid.or_else(|| server_on(port?));
        let pauser = pid.map(|pid| ProcessPauser::attach(pid, journal)).transpose();
        let pauser = pauser.with_context(|| format!("cannot pace {url}"))?;
        Ok(Self { port, journal: journal.clone(), pauser })
    }

    fn with<T>(
        &mut self,
        action: impl FnOnce(&ProcessPauser) -> Result<T, PaceError>,
    ) -> Result<T, PauseError> {
        match self.pauser.as_ref().map(action) {
            Some(Err(PaceError::Exited(_))) if self.port.is_some() => self.pauser = None,
            Some(outcome) => return Ok(outcome?),
            None => {}
        }
        Err(PauseError::Unavailable(
            "no process of this user listens on its port; pacing starts when one does".into(),
        ))
    }
}

impl Pausable for ServerPauser {
    fn prove(&mut self) -> Result<f64, PauseError> {
        let outcome = self.with(ProcessPauser::measure_stop_s);
        let Some(pid) = self.port.filter(|_| self.pauser.is_none()).and_then(server_on) else {
            return outcome;
        };
        self.pauser = match ProcessPauser::attach(pid, &self.journal) {
            Err(PaceError::NoSuchProcess(_)) => None,
            attached => Some(attached?),
        };
        self.with(ProcessPauser::measure_stop_s)
    }

    fn pause(&mut self) -> Result<(), PauseError> {
        self.with(ProcessPauser::pause)
    }

    fn resume(&mut self) -> Result<(), PauseError> {
        Ok(self.pauser.as_ref().map_or(Ok(()), ProcessPauser::resume)?)
    }

    fn hold_if_silent(&mut self, hold: Option<SilentHold>) {
        self.pauser.iter().for_each(|pauser| pauser.hold_if_silent(hold));
    }
}
