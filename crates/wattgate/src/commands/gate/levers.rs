//! The gate's ways of reaching into an engine.

use std::sync::{Arc, OnceLock};

use wattgate_control::policy::PolicySpec;
use wattgate_gate::{EngineCap, Gate, GateConfig};
use wattgate_host::{Claim, Journal, ProcessPauser};
use wattgate_live::{BeforeEnforcing, Pausable};

use super::{Args, Pace, engine_api_key};

/// Two gates at one pause flag, or one cap, would each undo what the other does. A gate in shadow
/// takes its claim once it is told to enforce. The claim lasts as long as the result.
pub(super) fn claim_engine(args: &Args, config: &GateConfig) -> anyhow::Result<BeforeEnforcing> {
    let is_needed = args.sglang_cap || matches!(args.pace, Some(Pace::Engine(_)));
    let (upstream, claim) = (config.upstream.clone(), OnceLock::new());
    let take = move || {
        if is_needed && claim.get().is_none() {
            let refusal = || format!("another wattgate is pacing {upstream}; stop it first");
            let _ = claim.set(Claim::take(&upstream.identity()).ok_or_else(refusal)?);
        }
        Ok(())
    };
    if !args.control.shadow && args.control.policy != PolicySpec::Off {
        take().map_err(anyhow::Error::msg::<String>)?;
    }
    Ok(BeforeEnforcing(Arc::new(take)))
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
