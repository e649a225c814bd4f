//! The gate between real sockets.
#![allow(clippy::unwrap_used, clippy::panic)]

mod admission;
mod classes;
mod engine_cap;
mod failures;
mod limits;
#[path = "../mock/mod.rs"]
mod mock;
mod pacing;
mod passing;
mod replicas;
mod splitting;
mod syntax;
mod tls;

use wattgate_control::{Allowance, Provenance, State};
use wattgate_gate::{Gate, GateConfig};
use wattgate_live::Status;

const CHAT: &str = "/v1/chat/completions";
const EVENT: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n";

/// A gate that holds nothing back, with a status that never changes.
fn start(upstream: &str, adjust: impl FnOnce(&mut GateConfig)) -> Gate {
    let mut config = GateConfig::new(upstream.parse().unwrap());
    adjust(&mut config);
    let mut gate = Gate::bind(config).unwrap();
    gate.workload().allow(Allowance::OPEN);
    gate.serve(|| Status {
        uptime_s: 1.0,
        provenance: Provenance::Simulated,
        power_w: Some(100.0),
        energy_j: 100.0,
        limit: 1,
        state: State::Holding,
        ..Status::starting(&wattgate_record::Manifest::new("gate", "test", 0.1, Vec::new()))
    });
    gate
}

fn limit(gate: &Gate, sequences: u32) {
    gate.workload().allow(Allowance { sequences, ..Allowance::OPEN });
}

#[track_caller]
fn wait_for_load(gate: &Gate, in_flight: u32, queued: u64) {
    mock::wait_until(&format!("{in_flight} are in flight and {queued} queued"), || {
        let load = gate.workload().load();
        (load.in_flight, load.queued) == (in_flight, queued)
    });
}
