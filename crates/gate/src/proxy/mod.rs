//! What happens to one request on the proxy listener.

mod headers;
mod parts;
mod refusal;
mod reply;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{
    CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, LOCATION, TRANSFER_ENCODING,
};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body::Body;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::time::timeout;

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
use crate::upstream::{RequestBody, Upstream, UpstreamBody, UpstreamError};
use crate::{Engine, GateConfig, GateError, priority, socket};

/// How long the rest of a refused body is read and thrown away. Closing on a client that is still
/// sending would reset the connection before it has read the refusal.
const LINGER: Duration = Duration::from_secs(10);

pub(crate) type ResponseBody = Either<Full<Bytes>, Reply>;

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
            config,
            counters: Arc::default(),
            latency: Arc::default(),
            connections: Arc::default(),
            most_connections: socket::make_room_for_connections(),
            tunnels: Arc::default(),
        })
    }

    /// Never while a trainer holds the engine: no request would end to make room for its resume.
    pub(crate) fn is_crowded(&self) -> bool {
        self.connections.load(SeqCst) >= self.most_connections && !self.turns.held_by_trainer()
    }

    pub(crate) fn has_tunnels(&self) -> bool {
        self.tunnels.load(SeqCst) > 0
    }

    /// A request that `came_late`, after the drain began, is served only if it is a trainer's.
    pub(crate) async fn answer(
        self: &Arc<Self>,
        request: Request<Incoming>,
        came_late: bool,
    ) -> Response<ResponseBody> {
        self.counters.requests.add(1);
        let (head, body) = request.into_parts();
        let mut response = self.dispatch(head, body, came_late).await.unwrap_or_else(|refusal| {
            refusal.count(&self.counters);
            refusal.response().map(Either::Left)
        });
        // An idle connection would keep a place from the clients that wait to be accepted.
        if self.is_crowded() {
            response.headers_mut().entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
        }
        response
    }

    async fn dispatch(
        self: &Arc<Self>,
        mut head: Parts,
        body: Incoming,
        came_late: bool,
    ) -> Result<Response<ResponseBody>, Refusal> {
        let url = &self.upstream.url;
        let route =
            route::classify(&head.method, url.base_path(), head.uri.path(), head.uri.query());
        let Some(target) = url.target(&head.uri).filter(|_| head.method != Method::CONNECT) else {
            return Err(discard(body, Refusal::BadTarget));
        };
        let wants_websocket = head.method == Method::GET && headers::is_websocket(&head.headers);
        (head.uri, head.version) = (target, Version::HTTP_11);
        headers::remove_hop_by_hop(&mut head.headers);
        match (route, self.config.trainer_routes) {
            (Route::Outside, _) => Err(discard(body, Refusal::BadTarget)),
            (Route::Development(_), false) => Err(discard(body, Refusal::Forbidden)),
            (Route::ServerInfo, false) if self.turns.paces(Engine::Vllm) => {
                Err(discard(body, Refusal::Forbidden))
            }
            (Route::Development(effect), true) => self.call_for_trainer(head, body, effect).await,
            // Stepping aside keeps the gate's own pause out of the answer.
            (Route::PauseQuery, true) => self.call_for_trainer(head, body, Effect::None).await,
            _ if came_late => Err(discard(body, Refusal::Draining)),
            (Route::Generation, _) => self.generate(head, body).await,
            _ if wants_websocket => Box::pin(self.open_tunnel(head, body)).await,
            _ => Ok(self.pass_on(self.send(streamed(head, body), None).await?, None)),
        }
    }

    /// Reads a generation request, waits for its turn, and sends it on.
    async fn generate(
        self: &Arc<Self>,
        head: Parts,
        mut body: Incoming,
    ) -> Result<Response<ResponseBody>, Refusal> {
        let arrived = Instant::now();
        let Ok(named) = priority::from_headers(&head.headers) else {
            return Err(discard(body, Refusal::BadPriority));
        };
        let is_upload =
            headers::tokens(&head.headers, CONTENT_TYPE).any(|kind| kind.starts_with("multipart/"));
        let mut scanner = DemandScanner::new(!is_upload);
        let mut room = self.admission.room();
        let whole = match self.read(&mut body, &mut scanner, &mut room).await {
            Ok(whole) => Bytes::from(whole),
            Err(refusal) => return Err(discard(body, refusal)),
        };
        let priority = named.or(scanner.priority()).unwrap_or(self.config.default_priority);
        let demand = scanner.demand();
        let mut stopwatch = Stopwatch::new(&self.latency, arrived, priority, demand.sequences);
        if demand.sequences > 1
            && let Some(batch) = Box::pin(self.split(&head, &whole)).await
        {
            drop(whole);
            let reply = Box::pin(self.send_parts(head, batch, priority)).await;
            if !reply.as_ref().is_ok_and(|reply| reply.status().is_success()) {
                stopwatch.expect_no_tokens();
            }
            return Ok(reply?.map(|body| Either::Left(body.into())));
        }
        let queued = Instant::now();
        let entered = self.admission.enter(priority, demand).await;
        let mut permit = entered.inspect_err(|_| stopwatch.expect_no_tokens())?;
        self.counters.admitted(queued);
        drop(room);
        let reply = self
            .send(Request::from_parts(head, Either::Left(whole.into())), Some(&mut permit))
            .await;
        if !reply.as_ref().is_ok_and(|it| it.status().is_success() && !it.body().is_end_stream()) {
            stopwatch.expect_no_tokens();
        }
        permit.stopwatch = Some(stopwatch);
        Ok(self.pass_on(reply?, Some(permit)))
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
            let frame = timeout(self.config.client_timeout, body.frame()).await;
            let Some(frame) = frame.map_err(|_| Refusal::Stalled)? else { return Ok(whole) };
            if let Some(chunk) = frame.map_err(|_| Refusal::BadBody)?.data_ref() {
                room.grow(chunk.len() as u64)?;
                scanner.feed(chunk);
                whole.extend_from_slice(chunk);
            }
        }
    }

    /// The call runs to its end even if the trainer hangs up, since the engine's work does too.
    async fn call_for_trainer(
        self: &Arc<Self>,
        head: Parts,
        body: Incoming,
        effect: Effect,
    ) -> Result<Response<ResponseBody>, Refusal> {
        let (proxy, request) = (Arc::clone(self), Box::new(streamed(head, body)));
        let call = tokio::spawn(async move {
            if let Some(replicas) = &proxy.replicas {
                return Ok(replicas.call_for_trainer(*request, effect).await?);
            }
            let turn = proxy.turns.begin_trainer_call(effect).await.map_err(Refusal::InTheWay)?;
            let reply = proxy.upstream.send(*request, proxy.config.first_byte_timeout).await;
            proxy.turns.end_trainer_call(turn, reply.as_ref().map(Response::status)).await;
            reply.map_err(Refusal::Upstream)
        });
        Ok(self.pass_on(call.await.map_err(|_| Refusal::Draining)??, None))
    }

    async fn open_tunnel(
        &self,
        mut head: Parts,
        body: Incoming,
    ) -> Result<Response<ResponseBody>, Refusal> {
        let client = head.extensions.remove::<OnUpgrade>().ok_or(Refusal::BadTarget)?;
        headers::add_websocket(&mut head.headers);
        let mut reply = self.send(streamed(head, body), None).await?;
        if reply.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(self.pass_on(reply, None));
        }
        let server = hyper::upgrade::on(&mut reply);
        let (head, mut body) = reply.into_parts();
        let open = [&self.connections, &self.tunnels].map(Open::count);
        tokio::spawn(async move {
            if let (Ok(server), Ok(client)) = (body.drive_until(server).await, client.await) {
                let (mut server, mut client) = (TokioIo::new(server), TokioIo::new(client));
                // Either side's failure closes the other, which is how it learns of it.
                let _ = tokio::io::copy_bidirectional(&mut server, &mut client).await;
            }
            drop(open);
        });
        Ok(Response::from_parts(head, Either::Left(Full::default())))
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
        match self.upstream.send(request, self.config.first_byte_timeout).await {
            Err(UpstreamError::Broken(error)) if error.is_user() => Err(Refusal::BadBody),
            reply => Ok(reply?),
        }
    }

    fn pass_on(
        &self,
        reply: Response<UpstreamBody>,
        permit: Option<Permit>,
    ) -> Response<ResponseBody> {
        let (mut head, body) = reply.into_parts();
        head.version = Version::HTTP_11;
        if head.headers.contains_key(TRANSFER_ENCODING) {
            head.headers.remove(CONTENT_LENGTH);
        }
        headers::remove_hop_by_hop(&mut head.headers);
        // A redirect to the upstream's own address would lead the client around the gate.
        if let Some(location) = head.headers.get(LOCATION).and_then(|value| value.to_str().ok())
            && let Some(Ok(path)) = self.upstream.url.relative(location).map(HeaderValue::from_str)
        {
            head.headers.insert(LOCATION, path);
        }
        let is_gzip =
            headers::tokens(&head.headers, CONTENT_ENCODING).any(|coding| coding == "gzip");
        let slot = permit.map(|permit| (permit, TokenCounter::new(is_gzip)));
        let reply = Reply::new(body, slot, self.config.idle_timeout, Arc::clone(&self.counters));
        Response::from_parts(head, Either::Right(reply))
    }
}

fn streamed(mut head: Parts, body: Incoming) -> Request<RequestBody> {
    if body.size_hint().exact().is_none() {
        head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    Request::from_parts(head, Either::Right(body))
}

fn discard(mut body: Incoming, refusal: Refusal) -> Refusal {
    if !body.is_end_stream() && !matches!(refusal, Refusal::Stalled) {
        tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }));
    }
    refusal
}
