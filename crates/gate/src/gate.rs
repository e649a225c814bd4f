//! The gate as its owner sees it.

mod upkeep;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::watch;
use wattgate_control::Device;
use wattgate_host::Journal;
use wattgate_live::{Companion, Pausable, Status, Workload};

use crate::admin::{Admin, Dashboard};
use crate::latency::Reporter;
use crate::pacing::{EngineClient, EnginePacer, StandsBack};
use crate::proxy::Proxy;
use crate::replicas::{Chorus, ReplicaStatus, Replicas, Watch};
use crate::server::{self, Open};
use crate::{Engine, EngineCap, GateConfig, GateError, Latencies, Traffic, socket};

/// More would only take cores from the engine.
const MOST_THREADS: usize = 4;
const HOUSEKEEPING: Duration = Duration::from_millis(500);

/// A proxy listener and an admin listener, on threads of their own. No call blocks, so it serves
/// plain and async code alike. Dropping it cuts every connection.
pub struct Gate {
    runtime: Option<Runtime>,
    handle: Handle,
    proxy: Arc<Proxy>,
    listeners: Option<(TcpListener, TcpListener)>,
    address: SocketAddr,
    admin_address: SocketAddr,
    dashboard: Dashboard,
    draining: watch::Sender<bool>,
    accepting: Arc<AtomicU64>,
}

impl Gate {
    /// Takes both addresses. Clients that connect wait until [`serve`](Self::serve).
    pub fn bind(config: GateConfig) -> Result<Self, GateError> {
        let (address, admin_address) = (config.listen, config.admin);
        let proxy = Arc::new(Self::proxy(config)?);
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads.min(MOST_THREADS))
            .thread_name("gate")
            .enable_all()
            .build()
            .map_err(GateError::Threads)?;
        let mut gate = Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
            proxy,
            listeners: None,
            address,
            admin_address,
            dashboard: Dashboard::default(),
            draining: watch::Sender::new(false),
            accepting: Arc::default(),
        };
        let listen = |flag, address: &mut SocketAddr| {
            let _in_runtime = gate.handle.enter();
            let failed = |cause| GateError::Listen { flag, address: *address, cause };
            let listener = socket::listen(*address).map_err(failed)?;
            *address = listener.local_addr().map_err(failed)?;
            Ok::<_, GateError>(listener)
        };
        gate.listeners = Some((
            listen("--listen", &mut gate.address)?,
            listen("--admin", &mut gate.admin_address)?,
        ));
        if let Some(replicas) = &gate.proxy.replicas {
            for replica in &replicas.all[1..] {
                gate.handle.spawn(Arc::clone(&replica.turns).follow_engine(HOUSEKEEPING));
            }
            for place in 0..replicas.all.len() {
                gate.handle.spawn(Arc::clone(replicas).watch_health(place));
            }
        }
        Ok(gate)
    }

    fn proxy(config: GateConfig) -> Result<Proxy, GateError> {
        if config.upstreams().any(|upstream| upstream.is_served_by(config.listen)) {
            return Err(GateError::OwnUpstream(config.listen));
        }
        Proxy::new(config)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.admin_address
    }

    pub fn dashboard(&self) -> &Dashboard {
        &self.dashboard
    }

    /// The queue, for the live loop to steer. Until it does, requests pass one at a time.
    pub fn workload(&self) -> Arc<dyn Workload> {
        Arc::clone(&self.proxy.admission) as _
    }

    /// Paces the upstream through its pause routes, under the journal's watchdog. Its calls block.
    ///
    /// Its proof needs an idle engine, so give it to the live loop before calling `serve`.
    pub fn pace_engine(
        &self,
        engine: Engine,
        api_key: Option<&str>,
        journal: &Journal,
    ) -> Result<Box<dyn Pausable>, GateError> {
        let pacer = |place| {
            let (proxy, runtime) = (Arc::clone(&self.proxy), self.handle.clone());
            Ok(Box::new(EnginePacer::new(proxy, place, runtime, engine, api_key, journal)?) as _)
        };
        let places = 0..self.proxy.config.upstreams().count();
        self.as_one(places.map(pacer).collect::<Result<_, GateError>>()?)
    }

    fn as_one(&self, mut levers: Vec<Box<dyn Pausable>>) -> Result<Box<dyn Pausable>, GateError> {
        let unmatched = || GateError::Replicas("pacing needs one lever for each upstream".into());
        match &self.proxy.replicas {
            _ if levers.len() != self.proxy.config.upstreams().count() => Err(unmatched()),
            None => levers.pop().ok_or_else(unmatched),
            Some(replicas) => {
                Ok(Box::new(Chorus::new(Arc::clone(replicas), levers).map_err(GateError::Threads)?))
            }
        }
    }

    /// Steers requests by each replica's own power, and adds the replicas to the status. `ties`
    /// holds each one's places among the loop's `devices`. `None` for one upstream.
    pub fn replica_companion(
        &self,
        devices: &[Device],
        ties: Vec<Vec<usize>>,
    ) -> Option<Box<dyn Companion>> {
        Some(Box::new(Watch::new(self.proxy.replicas.clone()?, devices, ties)))
    }

    /// Empty for one upstream.
    pub fn replicas(&self) -> Vec<ReplicaStatus> {
        self.proxy.replicas.as_deref().map(Replicas::statuses).unwrap_or_default()
    }

    /// Steers SGLang's own cap on running requests, under the journal's watchdog.
    pub fn cap_sglang(
        &self,
        api_key: Option<&str>,
        journal: &Journal,
    ) -> Result<EngineCap, GateError> {
        let client = EngineClient::new(Arc::clone(&self.proxy.upstream), api_key)?;
        Ok(EngineCap::start(Arc::clone(&self.proxy), &self.handle, client, journal.clone()))
    }

    /// Hands each request's latency to the controller, and adds the percentiles to the status.
    pub fn latency_companion(&self) -> Box<dyn Companion> {
        Box::new(Reporter::new(Arc::clone(&self.proxy.latency)))
    }

    /// Since the gate started.
    pub fn latencies(&self) -> Latencies {
        self.proxy.latency.latencies()
    }

    /// Paces in another way, by one lever for each upstream. Each stands back while a trainer holds
    /// its engine.
    pub fn behind_trainer(
        &self,
        levers: Vec<Box<dyn Pausable>>,
    ) -> Result<Box<dyn Pausable>, GateError> {
        let behind = |(place, lever)| Box::new(StandsBack::new(lever, &self.proxy, place)) as _;
        self.as_one(levers.into_iter().enumerate().map(behind).collect())
    }

    /// Starts answering. The admin routes show what `status` gives. A second call does nothing.
    pub fn serve(&mut self, status: impl Fn() -> Status + Send + Sync + 'static) {
        let Some((listener, admin_listener)) = self.listeners.take() else { return };
        let (proxy, draining) = (Arc::clone(&self.proxy), self.draining.subscribe());
        let admin = Admin {
            proxy: Arc::clone(&proxy),
            draining: draining.clone(),
            status: Box::new(status),
        };
        self.handle.spawn(admin.serve(admin_listener, self.dashboard.clone()));
        self.handle.spawn(server::serve(listener, proxy, draining, Open::count(&self.accepting)));
        let upstream = Arc::clone(&self.proxy.upstream);
        self.handle.spawn(async move {
            loop {
                tokio::time::sleep(HOUSEKEEPING).await;
                upstream.close_old_connections();
            }
        });
        self.handle.spawn(Arc::clone(&self.proxy.turns).follow_engine(HOUSEKEEPING));
    }

    pub fn traffic(&self) -> Traffic {
        Traffic::of(&self.proxy, *self.draining.borrow())
    }

    /// [`traffic`](Self::traffic), for another thread.
    pub fn traffic_reader(&self) -> impl Fn() -> Traffic + Send + 'static {
        let (proxy, draining) = (Arc::clone(&self.proxy), self.draining.subscribe());
        move || Traffic::of(&proxy, *draining.borrow())
    }

    /// Takes no new requests. Those that are running or queued go on, under the same control.
    pub fn drain(&self) {
        self.draining.send_replace(true);
    }

    /// The open ones, which a drain waits for too.
    pub fn websockets(&self) -> u64 {
        self.proxy.tunnels()
    }

    pub fn is_drained(&self) -> bool {
        *self.draining.borrow()
            && self.accepting.load(SeqCst) == 0
            && self.proxy.connections.load(SeqCst) == 0
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Traffic {
    pub(crate) fn of(proxy: &Proxy, draining: bool) -> Self {
        Self {
            connections: proxy.connections.load(SeqCst),
            queued_requests: proxy.admission.load().queued_requests,
            queued_bytes: proxy.admission.held_bytes(),
            draining,
            held_by_trainer: proxy.turns.held_by_trainer()
                || proxy
                    .replicas
                    .iter()
                    .flat_map(|it| &it.all)
                    .any(|it| it.turns.held_by_trainer()),
            ..proxy.counters.totals()
        }
    }
}
