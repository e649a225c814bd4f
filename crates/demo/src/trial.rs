//! One arm: a simulated server, a real gate in front of it, and the scenario's clients.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::mpsc::Sender;
use std::time::Duration;

use thiserror::Error;
use tokio::net::TcpSocket;
use tokio::task::JoinSet;
use wattgate_control::policy::{self, PolicyFileError, PolicySpec};
use wattgate_control::{ConfigError, Controller, Priority};
use wattgate_gate::{AdminToken, Engine, Gate, GateConfig, GateError, TokenError};
use wattgate_host::{Journal, JournalError};
use wattgate_live::{Control, Session, Spec, StartError, Summary};
use wattgate_sim::{Outcome, Scenario, Score, Setup, Traffic};

use crate::client::GateClient;
use crate::plant::Plant;
use crate::stalls::Stalls;
use crate::{routes, sensor};

const GLANCE: Duration = Duration::from_millis(4);
const LEAVING: Duration = Duration::from_millis(200);
const LISTEN_BACKLOG: u32 = 4096;
const MOST_TRACE_POINTS: f64 = 2000.0;

#[derive(Debug, Error)]
pub enum TrialError {
    #[error("cannot start the simulated server: {0}")]
    Server(#[from] std::io::Error),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Policy(#[from] PolicyFileError),
    #[error(transparent)]
    Gate(#[from] GateError),
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Token(#[from] TokenError),
}

#[derive(Debug, Clone)]
pub struct Trial {
    pub policy: PolicySpec,
    pub setup: Setup,
    /// Where the gate keeps its run record.
    pub out: Option<PathBuf>,
}

/// Where a trial's gate serves its dashboard, from which it can also be steered.
#[derive(Debug)]
pub struct Showing {
    pub address: SocketAddr,
    pub token: Option<AdminToken>,
    /// Is told the address, with its port, once the dashboard answers.
    pub ready: Sender<SocketAddr>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Replies {
    pub whole: u64,
    pub damaged: u64,
}

/// The first budget's trailing mean by the server's own meter, over a short stretch.
#[derive(Debug, Clone, Copy)]
pub struct TracePoint {
    pub at_s: f64,
    pub lowest_w: f64,
    pub highest_w: f64,
}

#[derive(Debug)]
pub struct Findings {
    /// By the server's own meter, which the gate never sees.
    pub outcome: Outcome,
    pub replies: Replies,
    pub trace: Vec<TracePoint>,
    /// What the gate made of the run.
    pub gate: Summary,
    /// Someone changed the gate while it ran.
    pub was_steered: bool,
    /// The share of the run, after its warm-up, that the server spent in stalls, waiting for a CPU.
    pub late_share: f64,
}

impl Trial {
    /// Takes as long as the scenario lasts. Pacing starts this program again as its watchdog.
    pub fn run(
        &self,
        scenario: &Scenario,
        showing: Option<Showing>,
    ) -> Result<Findings, TrialError> {
        let Setup { config, seed, .. } = &self.setup;
        let controller =
            Controller::new(config.clone(), policy::build(&self.policy, None, *seed)?)?;
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let plant = Plant::new(scenario, *seed, config.longest_window_s());
        let upstream = runtime.block_on(start_server(plant.clone()))?;

        let usual = GateConfig::new(format!("http://{upstream}").parse()?);
        let admin = showing.as_ref().map_or(usual.admin, |showing| showing.address);
        let mut gate = Gate::bind(GateConfig { admin, ..usual })?;
        let pausable = match self.setup.pace {
            true => Some(gate.pace_engine(Engine::Vllm, None, &Journal::start()?)?),
            false => None,
        };
        let mut spec = Spec::new("demo", sensor::sensors(scenario, *seed, &plant), config.tick_s);
        spec.control = Some(Control {
            workload: Some(gate.workload()),
            pausable,
            seed: *seed,
            ..Control::new(controller, self.policy.clone())
        });
        (spec.out, spec.quiet) = (self.out.clone(), true);
        if let Some(Showing { token, .. }) = &showing {
            spec.companions.push(gate.latency_companion());
            gate.dashboard().attach(&mut spec, gate.admin_address(), token.clone())?;
        }
        let session = Session::start(spec)?;
        let monitor = session.monitor();
        gate.dashboard().steer_through(monitor.clone());
        gate.serve(move || monitor.status());
        if let Some(Showing { ready, .. }) = showing {
            let _ = ready.send(gate.admin_address());
        }

        let mut clients = JoinSet::new();
        let (outcome, replies, trace, late_share) =
            runtime.block_on(self.drive(scenario, &plant, gate.address(), &mut clients));
        let summary = session.stop();
        // The clients leave first, or the gate would report that its server broke off.
        runtime.block_on(async {
            clients.shutdown().await;
            tokio::time::sleep(LEAVING).await;
        });
        let was_steered = gate.dashboard().change_count() > 0;
        Ok(Findings { outcome, replies, trace, gate: summary, was_steered, late_share })
    }

    async fn drive(
        &self,
        scenario: &Scenario,
        plant: &Plant,
        gate: SocketAddr,
        clients: &mut JoinSet<(Priority, bool)>,
    ) -> (Outcome, Replies, Vec<TracePoint>, f64) {
        let Setup { config, seed, warm_up_s, .. } = &self.setup;
        let client = GateClient::new(gate);
        let mut traffic = Traffic::new(&scenario.traffic, *seed);
        let mut score = Score::new(&config.budgets, config.max_violations, *warm_up_s);
        let (mut replies, mut trace) = (Replies::default(), Vec::new());
        let mut stalls = Stalls::new(*warm_up_s, GLANCE.as_secs_f64());
        loop {
            tokio::time::sleep(GLANCE).await;
            while let Some(answer) = clients.try_join_next() {
                let (priority, is_whole) = answer.unwrap_or((Priority::Interactive, false));
                match priority {
                    Priority::Interactive => traffic.answered(1),
                    Priority::Batch => traffic.batch_answered(),
                }
                *(if is_whole { &mut replies.whole } else { &mut replies.damaged }) += 1;
            }
            let mut state = plant.now();
            score.sample(&state.server, state.is_busy());
            let at_s = state.server.now_s();
            stalls.note_glance(at_s);
            if let Some(mean_w) = config
                .budgets
                .first()
                .and_then(|budget| state.server.meter().whole_window_w(budget.window_s))
            {
                extend_trace(&mut trace, at_s, mean_w, scenario.duration_s / MOST_TRACE_POINTS);
            }
            if at_s >= scenario.duration_s {
                return (score.outcome(), replies, trace, stalls.share());
            }
            let due = [
                (Priority::Interactive, traffic.due(&mut state.server)),
                (Priority::Batch, traffic.batch_due(at_s)),
            ];
            for (priority, requests) in due {
                for request in requests {
                    let client = client.clone();
                    clients
                        .spawn(async move { (priority, client.complete(request, priority).await) });
                }
            }
        }
    }
}

async fn start_server(plant: Plant) -> std::io::Result<SocketAddr> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let listener = socket.listen(LISTEN_BACKLOG)?;
    let address = listener.local_addr()?;
    tokio::spawn(routes::serve(listener, plant));
    Ok(address)
}

/// Points lie on one grid, so that the traces of several arms line up.
fn extend_trace(trace: &mut Vec<TracePoint>, at_s: f64, mean_w: f64, shortest_step_s: f64) {
    let step_s = shortest_step_s.max(0.1);
    let at_s = (at_s / step_s).floor() * step_s;
    match trace.last_mut().filter(|point| point.at_s == at_s) {
        Some(point) => {
            (point.lowest_w, point.highest_w) =
                (point.lowest_w.min(mean_w), point.highest_w.max(mean_w))
        }
        None => trace.push(TracePoint { at_s, lowest_w: mean_w, highest_w: mean_w }),
    }
}
