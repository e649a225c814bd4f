//! A reply on its way to the client. It owns the request's slot until the upstream has sent it all.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::Body;

use crate::admission::Permit;
use crate::latency::Stopwatch;
use crate::scan::TokenCounter;
use crate::traffic::Counters;
use crate::upstream::{UpstreamBody, UpstreamError};
use crate::wire::Patience;

pub(crate) struct Reply {
    // Before the slot, so that the connection is free by the time the next request is admitted.
    body: UpstreamBody,
    slot: Option<(Permit, TokenCounter)>,
    /// Runs only while the gate waits for the upstream, so a slow reader does not set it off.
    idle: Option<Patience>,
    counters: Arc<Counters>,
}

impl Reply {
    pub(super) fn new(
        body: UpstreamBody,
        slot: Option<(Permit, TokenCounter)>,
        idle_timeout: Option<Duration>,
        counters: Arc<Counters>,
    ) -> Box<Self> {
        let idle = idle_timeout.map(|timeout| Patience::new(timeout, 0));
        Box::new(Self { body, slot, idle, counters })
    }

    pub(crate) fn length(&self) -> Option<u64> {
        self.body.size_hint().exact()
    }

    /// Gives `sink` what has come, a chunk at a time. True once that was the last.
    pub(crate) fn poll_content(
        &mut self,
        context: &mut Context<'_>,
        mut sink: impl FnMut(&[u8]),
    ) -> Poll<Result<bool, UpstreamError>> {
        let mut tokens = 0;
        let came = self.body.poll_content(context, |piece| {
            sink(piece);
            let Some((permit, counter)) = &mut self.slot else { return };
            let added = counter.feed(piece);
            permit.seat.iter_mut().for_each(|seat| seat.saw(piece, added));
            tokens += added;
        });
        let came = match (came, &mut self.idle) {
            (Poll::Ready(came), idle) => {
                idle.iter_mut().for_each(Patience::renew);
                came.map(|()| self.body.is_end_stream())
            }
            (Poll::Pending, idle) => {
                if idle.as_mut().is_none_or(|idle| idle.poll_run_out(context).is_pending()) {
                    return Poll::Pending;
                }
                Err(UpstreamError::Silent("--idle-timeout"))
            }
        };
        if let Some((permit, counter)) = &mut self.slot {
            permit.count_tokens(tokens, counter.is_stream());
            if !matches!(came, Ok(false)) {
                permit.stopwatch.iter_mut().for_each(Stopwatch::expect_no_tokens);
            }
        }
        match &came {
            Err(UpstreamError::Broken(error)) if error.is_user() => {}
            Err(error) => self.counters.upstream_error(error),
            Ok(_) => {}
        }
        Poll::Ready(came)
    }

    pub(super) async fn collect(&mut self) -> Result<Bytes, UpstreamError> {
        let mut whole = Vec::new();
        while !poll_fn(|context| self.poll_content(context, |it| whole.extend(it))).await? {}
        Ok(whole.into())
    }
}
