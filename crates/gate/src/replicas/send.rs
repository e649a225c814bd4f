//! Sends a request to one replica or to all. It moves on to another only if not a byte has left.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body::Body;
use http_body_util::{BodyExt, Either};
use thiserror::Error;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::board::Wish;
use super::wishes::{self, REPLICA_HEADER};
use super::{Replicas, Seat};
use crate::route::Effect;
use crate::upstream::{RequestBody, UpstreamBody, UpstreamError};
use crate::wire::{Request, RequestHead, Response};

/// Up to this size, a body that would be streamed is read first, so that another replica can take it.
const SMALL_BODY_BYTES: u64 = 256 << 10;
const PROOF_GLANCE: Duration = Duration::from_millis(10);

#[derive(Debug, Error)]
pub(crate) enum SendError {
    #[error("the X-Wattgate-Replica header must be a number from 0 to {0}")]
    NoSuchReplica(usize),
    #[error(
        "each replica needs ranks of its own in a trainer's group, so this call cannot go to all; send one to each, with the header X-Wattgate-Replica: N"
    )]
    NeedsOneReplica,
    #[error("the request's body broke off or stalled")]
    BadBody,
    #[error("a body for every replica may have {0} bytes; raise --max-body")]
    TooLarge(u64),
    #[error("replica {0}: {1}")]
    Upstream(usize, UpstreamError),
    #[error("the call must reach every replica, and others may have acted on it, but {0}")]
    Missed(String),
}

impl SendError {
    /// With the code for the error's JSON.
    pub(crate) fn status(&self) -> (StatusCode, &'static str) {
        match self {
            Self::NoSuchReplica(_) | Self::NeedsOneReplica => {
                (StatusCode::BAD_REQUEST, "bad_replica")
            }
            Self::BadBody => (StatusCode::BAD_REQUEST, "bad_body"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "body_too_large"),
            Self::Upstream(_, UpstreamError::Silent(_)) => {
                (StatusCode::GATEWAY_TIMEOUT, "upstream_timeout")
            }
            Self::Upstream(..) | Self::Missed(_) => (StatusCode::BAD_GATEWAY, "upstream_error"),
        }
    }
}

type Sent = Result<Response<UpstreamBody>, SendError>;

impl Replicas {
    /// `sequences` is 0 for a request that generates nothing. Only one that does gets a seat.
    pub(crate) async fn send(
        self: &Arc<Self>,
        request: Request<RequestBody>,
        sequences: u32,
    ) -> Result<(Response<UpstreamBody>, Option<Seat>), SendError> {
        let Request { mut head, body } = request;
        let (named, generates) = (self.named(&mut head)?, sequences > 0);
        if named.is_none() && wishes::changes_settings(&head) {
            let reply = self.call_for_trainer(Request { head, body }, Effect::None).await;
            return Ok((reply?, None));
        }
        let is_small = body.size_hint().exact().is_some_and(|bytes| bytes <= SMALL_BODY_BYTES);
        let (whole, mut stream) = match generates || is_small {
            true => (self.read(body).await?, None),
            false => (Bytes::new(), Some(body)),
        };
        let tie = wishes::tie(head.uri.path(), &whole, generates);
        let wish = named.map_or_else(|| self.responses.lock().wish(tie), Wish::Only);
        let stores = generates && wishes::stores_a_response(head.uri.path());
        if stores {
            head.fields.remove("accept-encoding");
        }
        let (mut tried, mut failure) = (Vec::new(), SendError::NoSuchReplica(self.all.len() - 1));
        while let Some(mut seat) = self.take_seat(wish, sequences, &tried).await {
            let (place, is_only_try) = (seat.place, stream.is_some());
            let body = stream.take().unwrap_or_else(|| Either::Left(whole.clone().into()));
            match self.send_to(place, Request { head: head.clone(), body }, generates).await {
                Ok(reply) => {
                    seat.opening = (stores && reply.status().is_success()).then(Vec::new);
                    return Ok((reply, generates.then_some(seat)));
                }
                Err(UpstreamError::Broken(error)) if error.is_user() => {
                    return Err(SendError::BadBody);
                }
                Err(error) if error.may_have_arrived() || is_only_try => {
                    return Err(SendError::Upstream(place, error));
                }
                Err(error) => failure = SendError::Upstream(place, error),
            }
            tried.push(place);
        }
        Err(failure)
    }

    /// Goes to all replicas at once, since a weight transfer returns only when all have joined it.
    /// The answer is a failure if there is one, and else the first replica's.
    pub(crate) async fn call_for_trainer(
        self: &Arc<Self>,
        request: Request<RequestBody>,
        effect: Effect,
    ) -> Sent {
        let Request { mut head, body } = request;
        let places = match self.named(&mut head)? {
            Some(place) => place..place + 1,
            None if wishes::joins_a_group(head.uri.path()) => {
                return Err(SendError::NeedsOneReplica);
            }
            None => 0..self.all.len(),
        };
        let body = self.read(body).await?;
        let replaces_weights = wishes::replaces_weights(head.uri.path());
        let mut calls = JoinSet::new();
        for place in places {
            let request = Request { head: head.clone(), body: Either::Left(body.clone().into()) };
            let replicas = Arc::clone(self);
            calls.spawn(async move { (place, replicas.call(place, request, effect).await) });
        }
        // In a task of its own, so that a client that hangs up leaves no call half made.
        let outcomes = tokio::spawn(calls.join_all()).await.unwrap_or_default();
        let is_done = |sent: &Sent| sent.as_ref().is_ok_and(|it| it.status().is_success());
        if replaces_weights && outcomes.iter().any(|(_, sent)| is_done(sent)) {
            let standings = &mut self.board.lock().standings;
            for (place, sent) in &outcomes {
                standings[*place].has_new_weights = true;
                standings[*place].is_stale = !is_done(sent);
            }
        }
        let worst =
            outcomes.into_iter().min_by_key(|(at, sent)| (is_done(sent), sent.is_ok(), *at));
        worst.map_or_else(|| Err(SendError::Missed("it was cut short".into())), |(_, sent)| sent)
    }

    async fn call(&self, place: usize, request: Request<RequestBody>, effect: Effect) -> Sent {
        let replica = &self.all[place];
        let missed = |why: String| {
            SendError::Missed(format!(
                "replica {place} ({}) failed: {why}",
                replica.config.upstream
            ))
        };
        let turn = replica.turns.begin_trainer_call(effect).await;
        let turn =
            turn.map_err(|error| missed(format!("the gate could not step aside: {error}")))?;
        let reply = self.send_to(place, request, false).await;
        replica.turns.end_trainer_call(turn, reply.as_ref().map(Response::status)).await;
        reply.map_err(|error| missed(error.to_string()))
    }

    async fn send_to(
        &self,
        place: usize,
        request: Request<RequestBody>,
        generates: bool,
    ) -> Result<Response<UpstreamBody>, UpstreamError> {
        let replica = &self.all[place];
        let sent = replica.upstream.send(request, replica.config.first_byte_timeout).await;
        let is_error = !sent.as_ref().is_ok_and(|reply| !reply.status().is_server_error());
        if generates && !sent.as_ref().is_err_and(|error| !error.may_have_arrived()) {
            self.board.lock().standings[place].answered(self.now_s(), is_error);
        }
        if is_error {
            replica.doubt.notify_one();
        }
        let mut reply = sent.inspect_err(|error| match error {
            UpstreamError::Broken(error) if error.is_user() => {}
            // It may only be busy.
            UpstreamError::Silent(_) => {}
            _ => self.found_unreachable(place, error),
        })?;
        let (fields, url) = (&mut reply.head.fields, &replica.config.upstream);
        if let Some(path) = fields.text("location").and_then(|it| url.without_origin(it)) {
            fields.set("location", &path);
        }
        fields.set(REPLICA_HEADER, &place.into());
        Ok(reply)
    }

    /// Waits while the best that there is proves that it can be paused.
    async fn take_seat(
        self: &Arc<Self>,
        wish: Wish,
        sequences: u32,
        tried: &[usize],
    ) -> Option<Seat> {
        loop {
            {
                let mut board = self.board.lock();
                let place = board.choose(wish, tried, |it| self.all[it].turns.held_by_trainer())?;
                let standing = &mut board.standings[place];
                if sequences == 0 || !standing.is_proving || standing.is_unreachable {
                    let (replicas, began) =
                        (Arc::clone(self), standing.begin(self.now_s(), sequences));
                    return Some(Seat {
                        replicas,
                        place,
                        sequences,
                        began,
                        tokens: 0,
                        opening: None,
                    });
                }
            }
            sleep(PROOF_GLANCE).await;
        }
    }

    fn named(&self, head: &mut RequestHead) -> Result<Option<usize>, SendError> {
        let Some(value) = head.fields.get(REPLICA_HEADER) else { return Ok(None) };
        let place = str::from_utf8(value).ok().and_then(|text| text.trim().parse().ok());
        head.fields.remove(REPLICA_HEADER);
        let place = place.filter(|place| *place < self.all.len());
        place.map(Some).ok_or(SendError::NoSuchReplica(self.all.len() - 1))
    }

    async fn read(&self, mut body: RequestBody) -> Result<Bytes, SendError> {
        let (config, mut pieces, mut bytes) = (&self.all[0].config, Vec::new(), 0);
        while !body.is_end_stream() {
            let frame = timeout(config.client_timeout, body.frame()).await;
            let Some(frame) = frame.map_err(|_| SendError::BadBody)? else { break };
            let piece = frame.map_err(|_| SendError::BadBody)?.into_data().unwrap_or_default();
            bytes += piece.len() as u64;
            if bytes > config.max_body_bytes {
                return Err(SendError::TooLarge(config.max_body_bytes));
            }
            pieces.push(piece);
        }
        Ok(if let [only] = &pieces[..] { only.clone() } else { pieces.concat().into() })
    }
}
