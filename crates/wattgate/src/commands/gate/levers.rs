//! The gate's ways of reaching into an engine.

use anyhow::Context;
use wattgate_control::policy::PolicySpec;
use wattgate_gate::{EngineCap, Gate, GateConfig};
use wattgate_host::{Claim, Journal, ProcessPauser};
use wattgate_live::Pausable;

use super::{Args, Pace, engine_api_key};

/// Two gates at one pause flag, or one cap, would each undo what the other does.
pub(super) fn claim_engine(args: &Args, config: &GateConfig) -> anyhow::Result<Option<Claim>> {
    let is_hands_off = args.control.shadow || args.control.policy == PolicySpec::Off;
    if is_hands_off || !(args.sglang_cap || matches!(args.pace, Some(Pace::Engine(_)))) {
        return Ok(None);
    }
    let upstream = &config.upstream;
    let claim = Claim::take(&upstream.identity());
    claim.map(Some).with_context(|| format!("another wattgate is pacing {upstream}; stop it first"))
}

/// What the gate moves besides its own queue. Both are under one journal.
#[derive(Default)]
pub(super) struct Levers {
    pub(super) pausable: Option<Box<dyn Pausable>>,
    pub(super) engine_cap: Option<EngineCap>,
}

impl Levers {
    pub(super) fn open(args: &Args, gate: &Gate) -> anyhow::Result<Self> {
        if args.pace.is_none() && !args.sglang_cap {
            return Ok(Self::default());
        }
        let (journal, key) = (Journal::start()?, engine_api_key());
        let pausable = match args.pace {
            Some(Pace::Engine(engine)) => {
                Some(gate.pace_engine(engine, key.as_deref(), &journal)?)
            }
            Some(Pace::Process(pid)) => {
                Some(gate.behind_trainer(Box::new(ProcessPauser::attach(pid, &journal)?)))
            }
            None => None,
        };
        let engine_cap = args.sglang_cap.then(|| gate.cap_sglang(key.as_deref(), &journal));
        Ok(Self { pausable, engine_cap: engine_cap.transpose()? })
    }
}
