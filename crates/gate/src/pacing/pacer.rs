//! An engine as something that the live loop can pause.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use http::StatusCode;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use wattgate_host::Journal;
use wattgate_live::{Pausable, PauseError, SilentHold, Workload};

use super::engine::EngineClient;
use super::turns::{Lever, Turns};
use super::{Engine, journal_call, proof, verdict};
use crate::proxy::Proxy;
use crate::upstream::{Upstream, UpstreamError};
use crate::{GateConfig, GateError};

/// After this the loop is told that the call failed. The call itself goes on, and keeps its turn.
const CALL_PATIENCE: Duration = Duration::from_millis(2500);
const PROOF_PATIENCE: Duration = Duration::from_secs(180);
/// How long admissions are held for running requests to end before a proof, and how seldom.
const LONGEST_WAIT_FOR_IDLE: Duration = Duration::from_secs(20);
const BETWEEN_WAITS_FOR_IDLE: Duration = Duration::from_secs(300);
const NEEDS_IDLE: &str = "a pause can be proven safe only while no request is running and no WebSocket is open; pacing starts at the next such moment";
const IDLE_GLANCE: Duration = Duration::from_millis(5);

pub(crate) struct EnginePacer {
    runtime: Handle,
    shared: Arc<Shared>,
    /// Where there is no gate to lend its threads.
    own_runtime: Option<Runtime>,
}

struct Shared {
    proxy: Arc<Proxy>,
    /// Which replica it is, if there are several.
    place: usize,
    turns: Arc<Turns>,
    lever: Arc<Lever>,
    /// The proven delay, until the engine is seen to go away: what comes back may be another.
    delay_s: Mutex<Option<f64>>,
    last_wait_for_idle: Mutex<Option<Instant>>,
    /// Older engines cannot be asked whether they are paused.
    can_ask: AtomicBool,
}

impl Proxy {
    /// The one upstream, or the replica at `place`.
    fn engine(&self, place: usize) -> (&GateConfig, &Arc<Upstream>, &Arc<Turns>) {
        match self.replicas.as_ref().and_then(|replicas| replicas.all.get(place)) {
            Some(replica) => (&replica.config, &replica.upstream, &replica.turns),
            None => (&self.config, &self.upstream, &self.turns),
        }
    }
}

/// Pauses an engine that no gate stands in front of, after the same proof and under the journal.
pub fn engine_pauser(
    config: GateConfig,
    engine: Engine,
    api_key: Option<&str>,
    journal: &Journal,
) -> Result<Box<dyn Pausable>, GateError> {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let (runtime, proxy) = (runtime.map_err(GateError::Threads)?, Arc::new(Proxy::new(config)?));
    let mut pacer = EnginePacer::new(proxy, 0, runtime.handle().clone(), engine, api_key, journal)?;
    pacer.own_runtime = Some(runtime);
    Ok(Box::new(pacer))
}

impl EnginePacer {
    pub(crate) fn new(
        proxy: Arc<Proxy>,
        place: usize,
        runtime: Handle,
        engine: Engine,
        api_key: Option<&str>,
        journal: &Journal,
    ) -> Result<Self, GateError> {
        let (config, upstream, turns) = proxy.engine(place);
        let turns = Arc::clone(turns);
        let journal = journal.add_engine(journal_call(config, engine.resume()))?;
        let client = EngineClient::new(Arc::clone(upstream), api_key)?;
        *turns.client.lock() = Some(client.clone());
        let lever = Arc::new(Lever { engine, client, journal });
        *turns.lever.lock() = Some(Arc::clone(&lever));
        let (delay_s, last_wait_for_idle) = Default::default();
        let shared = Shared {
            proxy,
            place,
            turns,
            lever,
            delay_s,
            last_wait_for_idle,
            can_ask: true.into(),
        };
        Ok(Self { runtime, shared: Arc::new(shared), own_runtime: None })
    }

    /// The work is never cancelled, so the engine and the journal cannot fall out of step.
    fn wait_for<T: Send + 'static>(
        &self,
        patience: Duration,
        work: impl Future<Output = Result<T, PauseError>> + Send + 'static,
    ) -> Result<T, PauseError> {
        let (done, outcome) = mpsc::channel();
        self.runtime.spawn(async move { done.send(work.await).is_ok() });
        outcome.recv_timeout(patience).unwrap_or_else(|_| {
            Err(PauseError::Unavailable("the engine is slow to answer a pause or a resume".into()))
        })
    }
}

impl Pausable for EnginePacer {
    fn prove(&mut self) -> Result<f64, PauseError> {
        let shared = Arc::clone(&self.shared);
        self.wait_for(PROOF_PATIENCE, async move { shared.prove().await })
    }

    fn pause(&mut self) -> Result<(), PauseError> {
        let shared = Arc::clone(&self.shared);
        self.wait_for(CALL_PATIENCE, async move { shared.pause().await })
    }

    fn resume(&mut self) -> Result<(), PauseError> {
        let turns = Arc::clone(&self.shared.turns);
        self.wait_for(CALL_PATIENCE, async move {
            // The trainer's turn begins with the end of our pause.
            let Ok(mut flag) = turns.take().await else { return Ok(()) };
            flag.resume().await
        })
    }

    fn held_by_trainer(&self) -> bool {
        self.shared.turns.held_by_trainer()
    }

    fn hold_if_silent(&mut self, hold: Option<SilentHold>) {
        let is_proven = self.shared.delay_s.lock().is_some();
        self.shared.lever.journal.hold_if_silent(hold.filter(|_| is_proven));
    }
}

impl Shared {
    async fn pause(&self) -> Result<(), PauseError> {
        let mut flag = self.turns.take().await?;
        if flag.is_ours() {
            return Ok(());
        }
        if self.delay_s.lock().is_none() {
            return Err(PauseError::Unavailable("a pause has not been proven safe yet".into()));
        }
        self.check_running().await?;
        flag.pause(&self.lever).await
    }

    async fn prove(&self) -> Result<f64, PauseError> {
        let needs_idle = self.delay_s.lock().is_none();
        // Requests go around a replica that is being proven, so only a lone engine stops the queue.
        let _barrier =
            (needs_idle && self.proxy.replicas.is_none()).then(|| self.proxy.admission.barrier());
        let models = self.lever.client.get("/v1/models").await.map_err(|error| self.lost(error))?;
        verdict::on_any("/v1/models", models.status)?;
        if needs_idle {
            self.wait_for_idle().await?;
        }
        let mut flag = self.turns.take().await?;
        flag.resume().await?;
        self.check_running().await?;
        if let Some(delay_s) = *self.delay_s.lock() {
            return Ok(delay_s);
        }
        let delay_s = proof::prove(&mut flag, &self.lever, &models.json["data"][0]["id"]).await?;
        *self.delay_s.lock() = Some(delay_s);
        Ok(delay_s)
    }

    /// An engine that aborts on a pause would lose whatever is running during the proof. One that
    /// never empties is tried as it is, if it says itself that it can keep its work.
    async fn wait_for_idle(&self) -> Result<(), PauseError> {
        let began = Instant::now();
        let may_wait = self
            .last_wait_for_idle
            .lock()
            .is_none_or(|last| last.elapsed() > BETWEEN_WAITS_FOR_IDLE);
        while self.in_flight() > 0 || self.proxy.tunnels() > 0 {
            if self.turns.held_by_trainer() {
                return Err(PauseError::HeldByTrainer);
            }
            // Back in shadow, no request may be held.
            if self.proxy.admission.is_open() {
                return Err(PauseError::Unavailable(NEEDS_IDLE.into()));
            }
            if !may_wait || self.proxy.tunnels() > 0 || began.elapsed() > LONGEST_WAIT_FOR_IDLE {
                if began.elapsed() > LONGEST_WAIT_FOR_IDLE {
                    *self.last_wait_for_idle.lock() = Some(began);
                }
                return match self.lever.client.get("/openapi.json").await {
                    Ok(api) if self.lever.engine.offers_to_keep_work(&api.json) => Ok(()),
                    _ => Err(PauseError::Unavailable(NEEDS_IDLE.into())),
                };
            }
            tokio::time::sleep(IDLE_GLANCE).await;
        }
        Ok(())
    }

    fn in_flight(&self) -> u32 {
        match &self.proxy.replicas {
            Some(replicas) => replicas.in_flight(self.place),
            None => self.proxy.admission.load().in_flight,
        }
    }

    /// Our resume would undo a pause that is already there.
    async fn check_running(&self) -> Result<(), PauseError> {
        let is_proven = self.delay_s.lock().is_some();
        if is_proven && !self.can_ask.load(SeqCst) {
            return Ok(());
        }
        let Lever { client, engine, .. } = &*self.lever;
        let (is_paused, status) = loop {
            let silences = self.lever.take_back().await?;
            let answer = client.ask_if_paused(*engine).await.map_err(|error| self.lost(error))?;
            // Otherwise the pause may have been our own watchdog's.
            if self.lever.take_back().await? == silences || !answer.0 {
                break answer;
            }
        };
        self.can_ask.store(status != StatusCode::NOT_FOUND, SeqCst);
        if is_paused {
            return Err(verdict::paused_by_someone_else(is_proven));
        }
        if matches!(status, StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE) {
            *self.delay_s.lock() = None;
        }
        verdict::on_any(engine.state_route(), status)
    }

    fn lost(&self, error: UpstreamError) -> PauseError {
        if error.is_refused() {
            *self.delay_s.lock() = None;
        }
        error.into()
    }
}

/// Another way of pacing, kept out of a trainer's way.
pub(crate) struct StandsBack {
    pausable: Box<dyn Pausable>,
    turns: Arc<Turns>,
}

impl StandsBack {
    pub(crate) fn new(pausable: Box<dyn Pausable>, proxy: &Proxy, place: usize) -> Self {
        let (_, upstream, turns) = proxy.engine(place);
        turns.ask_through(upstream);
        Self { pausable, turns: Arc::clone(turns) }
    }

    fn check_turn(&self) -> Result<(), PauseError> {
        if self.held_by_trainer() { Err(PauseError::HeldByTrainer) } else { Ok(()) }
    }
}

impl Pausable for StandsBack {
    fn prove(&mut self) -> Result<f64, PauseError> {
        self.check_turn().and_then(|()| self.pausable.prove())
    }

    fn pause(&mut self) -> Result<(), PauseError> {
        self.check_turn().and_then(|()| self.pausable.pause())
    }

    fn resume(&mut self) -> Result<(), PauseError> {
        self.pausable.resume()
    }

    fn hold_if_silent(&mut self, hold: Option<SilentHold>) {
        self.pausable.hold_if_silent(hold);
    }

    fn held_by_trainer(&self) -> bool {
        self.turns.held_by_trainer()
    }
}
