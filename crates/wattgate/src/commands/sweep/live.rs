//! Opens what a sweep of a real server needs, and puts everything back after it.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use wattgate_control::units::{format_duration, format_power};
use wattgate_firmware::{Hold, Setting};
use wattgate_gate::{API_KEY_VARIABLE, GateConfig, UpstreamUrl, engine_pauser};
use wattgate_host::sensor::CpuTarget;
use wattgate_host::{Claim, Journal, ProcessPauser};
use wattgate_live::{Pausable, Spec};
use wattgate_meters::http;
use wattgate_sweep::client::Client;
use wattgate_sweep::{Firmware, Knob, Live, LiveSetup, Options, Prompts, Sweep};

use super::Args;
use crate::commands::gate::{Pace, engine_api_key, engine_credentials};
use crate::commands::watchdog;
use crate::signals;

/// The result, and the folder that holds the record of power.
pub fn run(args: &Args, url: &str, options: &Options) -> anyhow::Result<(Sweep, Option<PathBuf>)> {
    let began = Instant::now();
    let upstream: UpstreamUrl = url.parse()?;
    let prompts = args.load.prompts.as_deref().map(Prompts::read).transpose()?;
    let cpu_target = match args.knobs.pace {
        Some(Pace::Process(pid)) => CpuTarget::Process(pid),
        _ => CpuTarget::serving(upstream.host(), upstream.port()),
    };
    let mut spec = args.sensor.open("sweep", cpu_target)?;
    watchdog::repair_abandoned();
    let client = connect(args, url, options.duration_s)?;
    let name = format!("{} at {upstream}", client.model());
    spec.out.clone_from(&args.out);
    spec.manifest.set("upstream", upstream.to_string());
    spec.manifest.set("model", client.model());

    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in signals::endings()? {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }
    let hold = hold(args, options, &spec)?.map(Rc::new);
    let (pausable, _claim) =
        args.knobs.pace.map(|it| pauser(args, it, upstream)).transpose()?.unzip();
    let firmware = hold.clone().map(|hold| Box::new(Held(hold)) as _);
    tracing::info!("sweeping {name} for {}", format_duration(options.duration_s));
    let seed = options.seed;
    let mut live = Live::start(LiveSetup {
        name,
        client,
        spec,
        prompts,
        pausable,
        firmware,
        interrupted,
        began,
        seed,
    })?;
    let result = super::carry_out(&mut live, options);
    let summary = live.finish();
    let released = hold.and_then(Rc::into_inner).map(Hold::release).transpose();
    let mut result = result?;
    result.warnings.extend(summary.alarms.into_iter().map(|alarm| alarm.message));
    if let Err(error) = released {
        result.complete = false;
        result.warnings.push(format!("{error}; run `wattgate cap --restore`"));
    }
    Ok((result, summary.dir))
}

fn connect(args: &Args, url: &str, duration_s: f64) -> anyhow::Result<Client> {
    let options = http::Options {
        credentials: engine_credentials()?,
        ca_file: args.upstream_ca.clone(),
        timeout: Duration::from_secs_f64((duration_s / 2.0).clamp(5.0, 120.0)),
        ..http::Options::default()
    };
    Client::connect(url, args.model.as_deref(), options).with_context(|| {
        format!("a first request failed; check --upstream, --model and {API_KEY_VARIABLE}")
    })
}

/// With the claim that keeps another wattgate from the engine's one pause flag.
fn pauser(
    args: &Args,
    pace: Pace,
    upstream: UpstreamUrl,
) -> anyhow::Result<(Box<dyn Pausable>, Option<Claim>)> {
    let journal = Journal::start()?;
    Ok(match pace {
        Pace::Process(pid) => (Box::new(ProcessPauser::attach(pid, &journal)?), None),
        Pace::Engine(engine) => {
            let claim = Claim::take(&upstream.identity())
                .with_context(|| format!("another wattgate is pacing {upstream}; stop it first"))?;
            let upstream_ca = args.upstream_ca.clone();
            let config = GateConfig { upstream_ca, ..GateConfig::new(upstream) };
            (engine_pauser(config, engine, engine_api_key().as_deref(), &journal)?, Some(claim))
        }
    })
}

/// Takes the devices if caps or clocks were asked for, once every level is known to be allowed.
fn hold(args: &Args, options: &Options, spec: &Spec) -> anyhow::Result<Option<Hold>> {
    let caps = options.values(Knob::Cap).into_iter().map(Setting::cap);
    let clocks = options.values(Knob::Clock).into_iter().map(|mhz| Setting::clock(mhz as u32));
    let settings: Vec<Setting> = caps.chain(clocks).collect();
    if settings.is_empty() {
        return Ok(None);
    }
    let firmware = args.firmware.open(spec)?;
    settings.iter().try_for_each(|setting| firmware.check(setting))?;
    let hold = firmware.hold()?;
    let highest_w = options.values(Knob::Cap).into_iter().fold(0.0, f64::max);
    for board in hold.boards() {
        let cap_w = board.cap_w.unwrap_or(f64::INFINITY);
        ensure!(
            highest_w <= cap_w,
            "{} is capped at {}, and a sweep never raises a cap; lower --caps",
            board.id,
            format_power(cap_w)
        );
    }
    Ok(Some(hold))
}

struct Held(Rc<Hold>);

impl Firmware for Held {
    fn set(&mut self, cap_w: Option<f64>, clock_mhz: Option<u32>) -> Result<(), String> {
        let setting = Setting { cap_w, clock_mhz, ..Setting::default() };
        self.0.apply(&setting).map(drop).map_err(|error| error.to_string())
    }
}
