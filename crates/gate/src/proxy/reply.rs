//! A reply on its way to the client. It owns the request's slot until its last byte.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::time::{Instant, Sleep};

use crate::admission::Permit;
use crate::latency::Stopwatch;
use crate::scan::TokenCounter;
use crate::traffic::Counters;
use crate::upstream::{UpstreamBody, UpstreamError};

pub(crate) struct Reply {
    // Before the slot, so that the connection is free by the time the next request is admitted.
    body: UpstreamBody,
    slot: Option<(Permit, TokenCounter)>,
    idle: Option<IdleTimer>,
    failure: Option<UpstreamError>,
    counters: Arc<Counters>,
}

impl Reply {
    pub(super) fn new(
        body: UpstreamBody,
        slot: Option<(Permit, TokenCounter)>,
        idle_timeout: Option<Duration>,
        counters: Arc<Counters>,
    ) -> Self {
        Self { body, slot, idle: idle_timeout.map(IdleTimer::new), failure: None, counters }
    }

    fn poll_upstream(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, UpstreamError>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        let Some(idle) = &mut self.idle else { return frame };
        if frame.is_ready() {
            idle.is_running = false;
            return frame;
        }
        idle.poll_expired(context).map(|()| Some(Err(UpstreamError::Silent("--idle-timeout"))))
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = UpstreamError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, UpstreamError>>> {
        if let Some(failure) = self.failure.take() {
            return Poll::Ready(Some(Err(failure)));
        }
        let frame = ready!(self.poll_upstream(context));
        let is_last = !matches!(frame, Some(Ok(_))) || self.body.is_end_stream();
        if let Some((permit, counter)) = &mut self.slot {
            if let Some(chunk) = frame.iter().flatten().find_map(Frame::data_ref) {
                let tokens = counter.feed(chunk);
                permit.count_tokens(tokens, counter.is_stream());
                permit.seat.iter_mut().for_each(|seat| seat.saw(chunk, tokens));
            }
            if is_last {
                permit.stopwatch.iter_mut().for_each(Stopwatch::expect_no_tokens);
            }
        }
        match frame {
            Some(Ok(frame)) => Poll::Ready(Some(Ok(frame))),
            Some(Err(failure)) => {
                self.counters.upstream_error(&failure);
                // hyper drops what it has not yet written when a body fails, so let it write first.
                self.failure = Some(failure);
                context.waker().wake_by_ref();
                Poll::Pending
            }
            None => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.failure.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Runs only while the gate waits for the upstream, so a slow reader does not set it off.
struct IdleTimer {
    limit: Duration,
    sleep: Pin<Box<Sleep>>,
    is_running: bool,
}

impl IdleTimer {
    fn new(limit: Duration) -> Self {
        Self { limit, sleep: Box::pin(tokio::time::sleep(limit)), is_running: true }
    }

    fn poll_expired(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if !std::mem::replace(&mut self.is_running, true) {
            self.sleep.as_mut().reset(Instant::now() + self.limit);
        }
        self.sleep.as_mut().poll(context)
    }
}
