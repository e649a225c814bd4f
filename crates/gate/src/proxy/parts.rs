//! Sends a split request, each part as the queue admits it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use bytes::Bytes;
use http::HeaderValue;
use http_body_util::Either;
use tokio::task::{JoinSet, spawn_blocking};
use wattgate_control::Priority;

use super::{Proxy, Refusal};
use crate::admission::Place;
use crate::split::{Batch, Form};
use crate::wire::{Request, RequestHead, Response, ResponseHead};

/// Of one request, queued or running. Each that runs has a connection of its own.
const MOST_PARTS_AT_ONCE: u64 = 4096;
/// An engine or a router would take parts that share one of these for repeats of one request.
const NAMING_HEADERS: [&str; 2] = ["x-request-id", "idempotency-key"];

/// What the parts of one request share.
struct Split {
    proxy: Arc<Proxy>,
    head: RequestHead,
    batch: Batch,
    queued: Instant,
    has_failed: AtomicBool,
}

impl Proxy {
    /// `None` if the request is to be sent whole, as all are while nothing is held back.
    pub(super) async fn split(&self, head: &RequestHead, body: &Bytes) -> Option<Batch> {
        let dialect = self.config.split.filter(|_| !self.admission.is_open())?;
        let (form, body) = (Form::of(dialect, head.uri.path())?, body.clone());
        spawn_blocking(move || Batch::parse(dialect, form, &body)).await.ok()?
    }

    /// The first error is the answer, as the engine gave it. After that, or when this is dropped
    /// because the client has left, running parts are hung up on and the rest are never sent.
    pub(super) async fn send_parts(
        self: &Arc<Self>,
        mut head: RequestHead,
        batch: Batch,
        priority: Priority,
    ) -> Result<Response<Bytes>, Refusal> {
        self.admission.check_room()?;
        self.counters.split_requests.add(1);
        head.fields.set_text("accept-encoding", "identity");
        let (proxy, queued, parts) = (Arc::clone(self), Instant::now(), batch.parts());
        let split = Arc::new(Split { proxy, head, batch, queued, has_failed: false.into() });
        let at_once = MOST_PARTS_AT_ONCE.min(self.most_connections) as usize;
        let (mut unsent, mut under_way) = (0..parts, JoinSet::new());
        let (mut head, mut bodies) = (ResponseHead::default(), vec![Bytes::new(); parts]);
        loop {
            for part in unsent.by_ref().take(at_once - under_way.len()) {
                let place = self.admission.join_as_part(priority, split.batch.demand(part));
                let split = Arc::clone(&split);
                under_way.spawn(async move { (part, split.send(part, place).await) });
            }
            let Some(done) = under_way.join_next().await else { break };
            let (part, reply) = done.map_err(|_| Refusal::Draining)?;
            let Some(reply) = reply? else { continue };
            if !reply.status().is_success() {
                return Ok(reply);
            }
            bodies[part] = reply.body;
            if part == 0 {
                head = reply.head;
            }
        }
        let joined = spawn_blocking(move || split.batch.join(&bodies)).await.ok().flatten();
        joined.map(|body| Response { head, body: body.into() }).ok_or(Refusal::UnfitPart)
    }
}

impl Split {
    /// `None` if another part has failed by the time that this one's turn comes.
    async fn send(&self, part: usize, place: Place) -> Result<Option<Response<Bytes>>, Refusal> {
        let mut permit = place.admitted().await?;
        if self.has_failed.load(SeqCst) {
            return Ok(None);
        }
        let (proxy, mut head) = (&self.proxy, self.head.clone());
        proxy.counters.sent_parts.add(1);
        if part == 0 {
            proxy.counters.admitted(self.queued);
        }
        // The first part keeps the name, since the reply's `id` may come from it.
        for name in NAMING_HEADERS.into_iter().filter(|_| part > 0) {
            let suffix = format!("-{part}");
            let named = head.fields.get(name).map(|it| [it, suffix.as_bytes()].concat());
            if let Some(Ok(named)) = named.map(HeaderValue::try_from) {
                head.fields.set(name, &named);
            }
        }
        let body = Either::Left(self.batch.part(part).into());
        let reply = proxy.send(Request { head, body }, Some(&mut permit)).await;
        // Before the permit goes, and so before another part can take its place.
        self.has_failed.fetch_or(!reply.as_ref().is_ok_and(|it| it.status().is_success()), SeqCst);
        let Response { head, mut body } = proxy.pass_on(reply?, Some(permit));
        let body = body.collect().await.map_err(|_| Refusal::BrokenPart)?;
        Ok(Some(Response { head, body }))
    }
}
