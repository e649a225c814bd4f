//! `wattgate gate`: a proxy that holds an LLM server under a power budget.

mod args;
mod levers;
mod outcome;
mod upkeep;
mod upstreams;

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Context;
use signal_hook::consts::SIGHUP;
use signal_hook::iterator::Signals;
use wattgate_gate::{API_KEY_VARIABLE, Gate, GateConfig};
use wattgate_live::Session;
use wattgate_meters::http::Credentials;
use wattgate_record::Manifest;

pub use self::args::{Args, Pace, parse_address, parse_pace};
use self::levers::Levers;
use self::outcome::Outcome;
use self::upkeep::Upkeep;
pub use self::upkeep::check;
use super::watchdog;
use crate::companions::fleet::Mark;
use crate::config::Configured;
use crate::status_line::StatusLine;
use crate::{explain, signals};

const GLANCE: Duration = Duration::from_millis(20);
/// The proof of a pause needs an idle engine. If it takes longer, it holds requests itself.
const PROOF_HEAD_START_S: f64 = 0.1;

pub fn run(args: &Args, configured: Option<Configured>) -> anyhow::Result<ExitCode> {
    let result = serve(args, configured)?;
    let printed = args.output.print(&result);
    if let Some(dir) = &result.summary.dir {
        signals::stop_catching();
        explain::leave_report_of_run(dir);
    }
    printed?;
    Ok(if result.is_drained { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Runs the gate until it is told to stop, and puts back all that it moved.
fn serve(args: &Args, configured: Option<Configured>) -> anyhow::Result<Outcome> {
    let reload = args.reload.on_hangup(configured)?;
    let (upstreams, config) = (args.upstreams()?, args.gate_config()?);
    let (mut spec, ties) = upstreams::open_sensors(&args.sensor, &upstreams)?;
    let control = args.site.fleet.with_grant(&args.control, Some(&spec));
    let controller = control.controller(args.sensor.interval_s)?;
    let token = args.token.read_for(config.admin)?;
    let mut gate = Gate::bind(config.clone())?;
    let mut signals = Signals::new(reload.endings()?).context("cannot catch signals")?;
    watchdog::repair_abandoned();

    spec.out = Some(args.out.clone());
    describe(&mut spec.manifest, &config, args);
    gate.dashboard().attach(&mut spec, gate.admin_address(), token)?;
    spec.companions.extend(gate.replica_companion(&spec.manifest.devices, ties));
    spec.companions.push(gate.latency_companion());
    let levers = Levers::attach(args, &upstreams, &gate, controller, &mut spec)?;
    // Before the site's parts, since a pilot's stage can put the gate in shadow.
    args.blocks.attach(&mut spec, gate.traffic_reader())?;
    let mark = Mark::Port(gate.address().port());
    let is_signalled = &mut || signals.pending().next().is_some();
    let site = args.site.attach(&mut spec, mark, args.blocks.is_given(), is_signalled)?;
    let upkeep = Upkeep::attach(args, reload, &gate, &mut spec)?;

    let session = Session::start(spec)?;
    let monitor = session.monitor();
    monitor.wait_for_proof(PROOF_HEAD_START_S);
    gate.dashboard().steer_through(monitor.clone());
    gate.serve(move || monitor.status());
    announce(&gate, &config);
    let status_line = StatusLine::start(session.monitor());
    signals.forever().next();

    let is_drained = drain(&gate, &mut signals, upkeep.drain_timeout());
    drop(status_line);
    let (traffic, latency) = (gate.traffic(), gate.latencies());
    let summary = session.stop();
    let outcome = Outcome { traffic, latency, replicas: gate.replicas(), is_drained, summary };
    // In this order, since putting the engine back needs the gate's threads.
    drop((levers, gate, site));
    Ok(outcome)
}

/// The key for the gate's own calls. Clients' keys pass through, and are never borrowed.
pub fn engine_api_key() -> Option<String> {
    let set = |name| std::env::var(name).ok().filter(|key| !key.is_empty());
    set(API_KEY_VARIABLE).or_else(|| set("VLLM_API_KEY"))
}

/// For a command that makes requests of its own: that key, or a user and a password.
pub fn engine_credentials() -> anyhow::Result<Option<Credentials>> {
    match engine_api_key() {
        Some(key) => Ok(Some(Credentials::Bearer(key.trim().to_owned()))),
        None => Ok(Credentials::find("WATTGATE_ENGINE", None)?),
    }
}

fn describe(manifest: &mut Manifest, config: &GateConfig, args: &Args) {
    manifest.set("upstream", config.upstream.to_string());
    let paces = args.pace.iter().map(ToString::to_string);
    manifest.set("pace", paces.reduce(|all, one| format!("{all},{one}")));
    manifest.set("split", config.split.map(|dialect| dialect.to_string()));
    manifest.set("sglang_cap", args.sglang_cap);
    manifest.set("default_priority", serde_json::json!(config.default_priority));
    manifest.set("trainer_routes", config.trainer_routes);
    manifest.set("max_queue", config.max_queue_requests);
    manifest.set("max_queue_bytes", config.max_queue_bytes);
    manifest.set("max_body_bytes", config.max_body_bytes);
    manifest.set("max_header_bytes", config.max_header_bytes);
    manifest.set("max_connections", config.max_connections);
    manifest.set("min_client_bytes_per_s", config.min_client_bytes_per_s);
    for (name, timeout) in [
        ("connect_timeout_s", Some(config.connect_timeout)),
        ("first_byte_timeout_s", config.first_byte_timeout),
        ("idle_timeout_s", config.idle_timeout),
        ("client_timeout_s", Some(config.client_timeout)),
    ] {
        manifest.set(name, timeout.map(|timeout| timeout.as_secs_f64()));
    }
}

fn announce(gate: &Gate, config: &GateConfig) {
    let upstreams: Vec<String> = config.upstreams().map(ToString::to_string).collect();
    tracing::info!("listening on http://{} for {}", gate.address(), upstreams.join(", "));
    tracing::info!("admin on http://{}", gate.admin_address());
    if config.trainer_routes && !gate.address().ip().is_loopback() {
        tracing::warn!(
            "whoever can reach {} can pause the engine, replace its weights and run code in it",
            gate.address()
        );
    }
}

/// False if a second signal or the timeout cut requests short.
fn drain(gate: &Gate, signals: &mut Signals, timeout: Option<Duration>) -> bool {
    gate.drain();
    // `timeout` sends its one signal twice at once, and a closing terminal may hang up twice.
    sleep(GLANCE);
    signals.pending().for_each(drop);
    let (began, load) = (Instant::now(), gate.workload().load());
    let websockets = match gate.websockets() {
        0 => String::new(),
        1 => ", and waiting for 1 open WebSocket to close".into(),
        open => format!(", and waiting for {open} open WebSockets to close"),
    };
    tracing::info!(
        "draining {} running and {} queued sequences{websockets}; signal again to stop at once",
        load.in_flight,
        load.queued
    );
    while !gate.is_drained() {
        let is_signalled = signals.pending().any(|signal| signal != SIGHUP);
        if is_signalled || timeout.is_some_and(|most| began.elapsed() > most) {
            tracing::warn!(
                "{} ends the drain; connections cut: {}, WebSockets among them: {}",
                if is_signalled { "a second signal" } else { "--drain-timeout" },
                gate.traffic().connections,
                gate.websockets()
            );
            return false;
        }
        sleep(GLANCE);
    }
    true
}
