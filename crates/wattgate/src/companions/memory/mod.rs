//! Keeps what the controller has learned in the state folder, and gives it back after a restart.

mod keeper;
mod store;

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use nix::sys::utsname::uname;
use serde_json::json;
use wattgate_control::policy::PolicySpec;
use wattgate_control::{Decision, Memory, State};
use wattgate_live::{Companion, Spec, Turn};
use wattgate_record::EventKind;

use self::keeper::{Keeper, Order};
pub use self::store::rehearse_memory;
use self::store::{Recalled, Store};

/// Less work than this teaches nothing worth keeping, and after it a memory comes too late.
const LEARNING_S: f64 = 5.0;
const SAVE_EVERY_BUSY_S: f64 = 30.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Mode {
    Resume,
    Fresh,
    Off,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Reload and restart")]
pub struct MemoryArgs {
    /// What to do about all that was learned of this engine and these devices: fresh replaces it, and off neither reads nor keeps it
    #[arg(long, value_name = "MODE", default_value = "resume")]
    memory: Mode,
}

/// What is being controlled.
pub struct Subject {
    /// What tells it from others, besides its devices.
    pub names: Vec<String>,
    /// Asks it what it serves. It may block.
    pub model: Box<dyn Fn() -> Result<String, String> + Send>,
}

impl MemoryArgs {
    /// Call it once the spec has its control and its caps.
    pub fn attach(&self, spec: &mut Spec, subject: Subject) -> anyhow::Result<()> {
        let Some(control) = &spec.control else { return Ok(()) };
        // An experiment's arms must not learn from each other.
        let is_experiment =
            control.policy == PolicySpec::Off || !control.controller.config().guarded;
        if self.memory == Mode::Off || is_experiment {
            return Ok(());
        }
        let manifest = &spec.manifest;
        let levers = ["cap", "sglang_cap"].map(|name| manifest.settings().get(name));
        // Machines may share a home folder, but a pod's name is new each time that it starts.
        let are_unique = manifest.devices.iter().all(|device| device.id.contains("GPU-"));
        let host = uname().ok().filter(|_| !are_unique);
        let host = host.map(|host| host.nodename().to_string_lossy().into_owned());
        let key = json!([manifest.command, subject.names, host, manifest.devices, levers]);
        let store = match Store::for_key(&key.to_string()) {
            Ok(store) => store,
            Err(error) => {
                tracing::warn!("what is learned will not be kept: {error:#}");
                return Ok(());
            }
        };
        let ((orders, ordered), (recalls, recalled)) = (mpsc::channel(), mpsc::channel());
        let keeper = Keeper::new(store, subject.model, ordered);
        let recalls = (self.memory == Mode::Resume).then_some(recalls);
        let thread = std::thread::Builder::new().name("memory".into());
        spec.companions.push(Box::new(Remembering {
            thread: Some(thread.spawn(move || keeper.serve(recalls))?),
            orders: Some(orders),
            recalled,
            last_s: 0.0,
            busy_s: 0.0,
            save_at_s: LEARNING_S,
            unsaved: None,
        }));
        Ok(())
    }
}

struct Remembering {
    thread: Option<JoinHandle<()>>,
    orders: Option<Sender<Order>>,
    recalled: Receiver<Recalled>,
    last_s: f64,
    busy_s: f64,
    save_at_s: f64,
    /// As of the last busy tick: an idle engine, or a missing sensor, teaches nothing.
    unsaved: Option<Memory>,
}

impl Remembering {
    fn order(&self, order: Order) {
        self.orders.as_ref().map(|orders| orders.send(order));
    }
}

impl Companion for Remembering {
    fn before(&mut self, turn: &mut Turn) {
        if self.busy_s < LEARNING_S
            && let Some(controller) = &mut turn.controller
            && let Ok(Recalled { memory, saved_at }) = self.recalled.try_recv()
        {
            controller.recall(&memory.without_head_start());
            let value = json!({ "saved_at": saved_at });
            turn.publish("resumed", &value);
            turn.record(EventKind::Change { name: "resumed".into(), value });
            self.order(Order::Announce(saved_at));
        }
    }

    fn after(&mut self, turn: &mut Turn, decision: Option<&Decision>) {
        let elapsed_s = turn.now_s - std::mem::replace(&mut self.last_s, turn.now_s);
        let is_seeing =
            decision.is_some_and(|it| !matches!(it.state, State::Starting | State::Stale));
        if !is_seeing || turn.input.load.is_some_and(|load| load.in_flight == 0) {
            return;
        }
        self.busy_s += elapsed_s;
        if self.busy_s >= LEARNING_S {
            self.unsaved = turn.controller.as_ref().map(|controller| controller.memory());
        }
        if let Some(memory) = self.unsaved.take_if(|_| self.busy_s >= self.save_at_s) {
            self.save_at_s = self.busy_s + self.busy_s.min(SAVE_EVERY_BUSY_S);
            self.order(Order::Save(memory));
        }
    }
}

impl Drop for Remembering {
    /// The session bounds this wait, should the disk hang.
    fn drop(&mut self) {
        if let Some(memory) = self.unsaved.take() {
            self.order(Order::SaveLast(memory));
        }
        self.orders = None;
        if self.busy_s >= LEARNING_S {
            self.thread.take().map(JoinHandle::join);
        }
    }
}
