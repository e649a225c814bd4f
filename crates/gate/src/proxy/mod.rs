//! What happens to one request on the proxy listener.

mod conversation;
mod parts;
mod refusal;
mod reply;

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Poll;
use std::time::Instant;

use bytes::Bytes;
use http::{Method, StatusCode};
use http_body::Body;
use http_body_util::Either;

pub(crate) use self::conversation::Arrival;
use self::refusal::Refusal;
use self::reply::Reply;
use crate::admission::{Admission, Permit, Room};
use crate::latency::{LatencyLog, Stopwatch};
use crate::pacing::Turns;
use crate::replicas::Replicas;
use crate::route::{self, Effect, Route};
use crate::scan::{DemandScanner, TokenCounter};
use crate::server::Open;
use crate::traffic::Counters;
use crate::upstream::{RequestBody, Upstream, UpstreamBody};
use crate::wire::{Incoming, Request, RequestHead, Response};
use crate::{Engine, GateConfig, GateError, priority, socket};

/// What follows a response's head.
enum Answer {
    Whole(Bytes),
    Passed(Box<Reply>),
    Tunnel(UpstreamBody, Open),
}

pub(crate) struct Proxy {
    pub(crate) config: GateConfig,
    /// With `turns`, the first replica's if there are several.
    pub(crate) upstream: Arc<Upstream>,
    /// `None` for one upstream.
    pub(crate) replicas: Option<Arc<Replicas>>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) turns: Arc<Turns>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) latency: Arc<LatencyLog>,
    /// Client connections, WebSocket tunnels among them.
    pub(crate) connections: Arc<AtomicU64>,
    most_connections: u64,
    tunnels: Arc<AtomicU64>,
}

impl Proxy {
    pub(crate) fn new(config: GateConfig) -> Result<Self, GateError> {
        let (upstream, turns) = (Arc::new(Upstream::new(&config)?), Arc::default());
        Ok(Self {
            admission: Arc::new(Admission::new(config.max_queue_requests, config.max_queue_bytes)),
            replicas: Replicas::new(&config, &upstream, &turns)?,
            turns,
            upstream,
            most_connections: socket::make_room_for_connections()
                .min(config.max_connections.unwrap_or(u64::MAX)),
            config,
            counters: Arc::default(),
            latency: Arc::default(),
            connections: Arc::default(),
            tunnels: Arc::default(),
        })
    }

    /// Never while a trainer holds the engine: no request would end to make room for its resume.
    pub(crate) fn is_crowded(&self) -> bool {
        self.connections.load(SeqCst) >= self.most_connections && !self.turns.held_by_trainer()
    }

    /// Lets the other connections that are ready read first. Writes then leave close together, and
    /// wake their peer once for all, which under load saves a tenth of a request's time.
    async fn gather_writes(&self) {
        let mut has_waited = self.connections.load(Relaxed) < 2;
        // Tokio's own yield also polls the sockets, which costs as much as this saves.
        poll_fn(|context| {
            if std::mem::replace(&mut has_waited, true) {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }

    pub(crate) fn tunnels(&self) -> u64 {
        self.tunnels.load(SeqCst)
    }

    /// A request that `came_late`, after the drain began, is served only if it is a trainer's.
    async fn answer(
        self: &Arc<Self>,
        request: Request<Incoming>,
        came_late: bool,
    ) -> Response<Answer> {
        self.counters.requests.add(1);
        let Request { head, body } = request;
        self.dispatch(head, body, came_late).await.unwrap_or_else(|refusal| self.refuse(&refusal))
    }

    fn refuse(&self, refusal: &Refusal) -> Response<Answer> {
        refusal.count(&self.counters);
        refusal.response().map(Answer::Whole)
    }

    async fn dispatch(
        self: &Arc<Self>,
        mut head: RequestHead,
        body: Incoming,
        came_late: bool,
    ) -> Result<Response<Answer>, Refusal> {
        let url = &self.upstream.url;
        let route =
            route::classify(&head.method, url.base_path(), head.uri.path(), head.uri.query());
        let Some(target) = url.target(head.uri).filter(|_| head.method != Method::CONNECT) else {
            return Err(Refusal::BadTarget);
        };
        head.uri = target;
        let wants_websocket = head.method == Method::GET && head.asks_for_websocket;
        match (route, self.config.trainer_routes) {
            (Route::Outside, _) => Err(Refusal::BadTarget),
            (Route::Development(_), false) => Err(Refusal::Forbidden),
            (Route::ServerInfo, false) if self.turns.paces(Engine::Vllm) => Err(Refusal::Forbidden),
            (Route::Development(effect), true) => {
                Box::pin(self.call_for_trainer(head, body, effect)).await
            }
            // Stepping aside keeps the gate's own pause out of the answer.
            (Route::PauseQuery, true) => {
                Box::pin(self.call_for_trainer(head, body, Effect::None)).await
            }
            _ if came_late => Err(Refusal::Draining),
            (Route::Generation, _) => self.generate(head, body).await,
            _ if wants_websocket => Box::pin(self.open_tunnel(head, body)).await,
            _ => {
                let reply = self.send(streamed(head, body), None).await?;
                Ok(self.pass_on(reply, None).map(Answer::Passed))
            }
        }
    }

    /// Reads a generation request, waits for its turn, and sends it on.
    async fn generate(
        self: &Arc<Self>,
        head: RequestHead,
        mut body: Incoming,
    ) -> Result<Response<Answer>, Refusal> {
        let arrived = Instant::now();
        let named = priority::from_header(head.fields.get(priority::HEADER))
            .map_err(|_| Refusal::BadPriority)?;
        let mut scanner = DemandScanner::default();
        let mut room = self.admission.room();
        let whole = Bytes::from(self.read(&mut body, &mut scanner, &mut room).await?);
        let priority = named.or(scanner.priority()).unwrap_or(self.config.default_priority);
        let is_upload =
            || head.fields.items("content-type").any(|it| it.starts_with(b"multipart/"));
        let demand = scanner.demand(is_upload);
        let mut stopwatch = Stopwatch::new(&self.latency, arrived, priority, demand.sequences);
        if demand.sequences > 1
            && let Some(batch) = Box::pin(self.split(&head, &whole)).await
        {
            drop(whole);
            let reply = Box::pin(self.send_parts(head, batch, priority)).await;
            if !reply.as_ref().is_ok_and(|reply| reply.status().is_success()) {
                stopwatch.expect_no_tokens();
            }
            return Ok(reply?.map(Answer::Whole));
        }
        let queued = Instant::now();
        let entered = self.admission.enter(priority, demand).await;
        let mut permit = entered.inspect_err(|_| stopwatch.expect_no_tokens())?;
        self.counters.admitted(queued);
        drop(room);
        self.gather_writes().await;
        let reply =
            self.send(Request { head, body: Either::Left(whole.into()) }, Some(&mut permit)).await;
        if !reply.as_ref().is_ok_and(|it| it.status().is_success() && !it.body.is_end_stream()) {
            stopwatch.expect_no_tokens();
        }
        permit.stopwatch = Some(stopwatch);
        Ok(self.pass_on(reply?, Some(permit)).map(Answer::Passed))
    }

    async fn read(
        &self,
        body: &mut Incoming,
        scanner: &mut DemandScanner,
        room: &mut Room<'_>,
    ) -> Result<Vec<u8>, Refusal> {
        let mut whole = Vec::new();
        loop {
            let most = self.config.max_body_bytes;
            if body.size_hint().lower().saturating_add(whole.len() as u64) > most {
                return Err(Refusal::TooLarge(most));
            }
            if body.is_end_stream() {
                return Ok(whole);
            }
            let before = whole.len();
            let came = poll_fn(|context| body.poll_content(context, |piece| whole.extend(piece)));
            came.await.map_err(Refusal::of_body)?;
            room.grow((whole.len() - before) as u64)?;
            scanner.feed(&whole[before..]);
        }
    }

    /// The call runs to its end even if the trainer hangs up, since the engine's work does too.
    async fn call_for_trainer(
        self: &Arc<Self>,
        head: RequestHead,
        body: Incoming,
        effect: Effect,
    ) -> Result<Response<Answer>, Refusal> {
        let (proxy, request) = (Arc::clone(self), Box::new(streamed(head, body)));
        let call = tokio::spawn(async move {
            if let Some(replicas) = &proxy.replicas {
                return Ok(replicas.call_for_trainer(*request, effect).await?);
            }
            let turn = proxy.turns.begin_trainer_call(effect).await.map_err(Refusal::InTheWay)?;
            let reply = proxy.upstream.send(*request, proxy.config.first_byte_timeout).await;
            proxy.turns.end_trainer_call(turn, reply.as_ref().map(Response::status)).await;
            reply.map_err(Refusal::from)
        });
        Ok(self.pass_on(call.await.map_err(|_| Refusal::Draining)??, None).map(Answer::Passed))
    }

    async fn open_tunnel(
        &self,
        mut head: RequestHead,
        body: Incoming,
    ) -> Result<Response<Answer>, Refusal> {
        head.fields.set_text("connection", "Upgrade");
        head.fields.set_text("upgrade", "websocket");
        let reply = self.send(streamed(head, body), None).await?;
        if reply.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(self.pass_on(reply, None).map(Answer::Passed));
        }
        Ok(reply.map(|body| Answer::Tunnel(body, Open::count(&self.tunnels))))
    }

    async fn send(
        &self,
        request: Request<RequestBody>,
        permit: Option<&mut Permit>,
    ) -> Result<Response<UpstreamBody>, Refusal> {
        if let Some(replicas) = &self.replicas {
            let sequences = permit.as_ref().map_or(0, |permit| permit.sequences.max(1));
            let (reply, seat) = Box::pin(replicas.send(request, sequences)).await?;
            if let Some(permit) = permit {
                permit.seat = seat;
            }
            return Ok(reply);
        }
        Ok(self.upstream.send(request, self.config.first_byte_timeout).await?)
    }

    fn pass_on(
        &self,
        reply: Response<UpstreamBody>,
        permit: Option<Permit>,
    ) -> Response<Box<Reply>> {
        let Response { mut head, body } = reply;
        // A redirect to the upstream's own address would lead the client around the gate.
        if let Some(path) =
            head.fields.text("location").and_then(|it| self.upstream.url.relative(it))
        {
            head.fields.set("location", &path);
        }
        let is_gzip = head.fields.items("content-encoding").any(|coding| coding == b"gzip");
        let slot = permit.map(|permit| (permit, TokenCounter::new(is_gzip)));
        let body = Reply::new(body, slot, self.config.idle_timeout, Arc::clone(&self.counters));
        Response { head, body }
    }
}

fn streamed(head: RequestHead, body: Incoming) -> Request<RequestBody> {
    Request { head, body: Either::Right(body) }
}
