//! A live loop that asks what a pool's member asks, in a process of its own that a test can freeze.

use std::fs;
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use wattgate::embed::{self, LoopArgs};
use wattgate_control::policy::{Observation, Policy, PolicySpec, Proposal};
use wattgate_control::{Config, Controller};
use wattgate_gate::{Engine, Gate, GateConfig};
use wattgate_host::{Journal, Launcher, ProcessPauser};
use wattgate_live::{Companion, Control, Session, Turn};

use crate::fake_nvml::FakeNvml;
use crate::mock::wait_until;

const ROLE: &str = "WATTGATE_TEST_MEMBER";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Role {
    /// The engine to front and pace, and whether it is SGLang.
    pub engine: Option<(String, bool)>,
    pub pid: u32,
    pub duty: f64,
    pub slot: Option<(u32, u32)>,
    pub if_silent: Option<(f64, Option<f64>)>,
}

impl Policy for Role {
    fn propose(&mut self, _: &Observation) -> Proposal {
        Proposal { duty: self.duty, ..Proposal::EVERYTHING }
    }
}

impl Companion for Role {
    fn before(&mut self, turn: &mut Turn) {
        self.slot.into_iter().for_each(|(slot, slots)| turn.interleave(slot, slots));
        self.if_silent.into_iter().for_each(|(duty, cap_w)| turn.hold_if_silent(duty, cap_w));
    }
}

#[test]
#[ignore = "other tests start it"]
fn play() {
    let Ok(role) = std::env::var(ROLE) else { return };
    let role: Role = serde_json::from_str(&role).unwrap();
    let program = env!("CARGO_BIN_EXE_wattgate").into();
    Launcher { program, args: Vec::new(), env: Vec::new() }.install();
    let has_cap = role.if_silent.is_some_and(|(_, cap_w)| cap_w.is_some());
    let flags = ["--sensor", "nvml"].into_iter().chain(has_cap.then_some("--cap"));
    let args: LoopArgs = embed::parse(&flags.map(String::from).collect::<Vec<_>>()).unwrap();
    let config = Config { guarded: false, ..Config::new(vec!["9kW@5s".parse().unwrap()]) };
    let controller = Controller::new(config, Box::new(role.clone())).unwrap();
    let mut control = Control::new(controller, PolicySpec::Auto);
    control.seed = std::process::id().into();
    let (journal, mut gate) = (Journal::start().unwrap(), None);
    control.pausable = Some(match &role.engine {
        Some((url, is_sglang)) => {
            let mut config = GateConfig::new(url.parse().unwrap());
            config.trainer_routes = true;
            let gate = gate.insert(Gate::bind(config).unwrap());
            control.workload = Some(gate.workload());
            let engine = if *is_sglang { Engine::Sglang } else { Engine::Vllm };
            gate.pace_engine(engine, None, &journal).unwrap()
        }
        None => Box::new(ProcessPauser::attach(role.pid, &journal).unwrap()),
    });
    let mut spec = args.open().unwrap();
    spec.control = Some(control);
    spec.companions.push(Box::new(role));
    let _held = args.attach_companions(&mut spec).unwrap();
    let session = Session::start(spec).unwrap();
    let monitor = session.monitor();
    monitor.wait_for_proof(30.0);
    if let Some(gate) = &mut gate {
        gate.serve(move || monitor.status());
        fs::write("address", gate.address().to_string()).unwrap();
    }
    std::thread::sleep(Duration::from_secs(120));
}

/// Killed when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn member(gpu: &FakeNvml, role: &Role) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["member::play", "--exact", "--ignored", "--nocapture"]);
        command.envs(gpu.wattgate().get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.env_remove("CUDA_VISIBLE_DEVICES").env(ROLE, serde_json::to_string(role).unwrap());
        Self(command.current_dir(gpu.dir()).stdout(Stdio::null()).spawn().unwrap())
    }

    /// In a session of its own, like a service.
    pub fn workload() -> Self {
        let workload = Self(Command::new("setsid").args(["sleep", "120"]).spawn().unwrap());
        wait_until("the workload has its session", || workload.stat().contains("(sleep)"));
        workload
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id().cast_signed()), signal).unwrap();
    }

    pub fn is_running(&self) -> bool {
        !self.stat().contains(") T ")
    }

    fn stat(&self) -> String {
        fs::read_to_string(format!("/proc/{}/stat", self.0.id())).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn address_of_member(gpu: &FakeNvml) -> SocketAddr {
    let read = || fs::read_to_string(gpu.dir().join("address")).ok()?.parse().ok();
    wait_until("the member listens", || read().is_some());
    read().unwrap()
}
