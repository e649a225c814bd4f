//! One client's connection: its requests in, and their replies out.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::time::timeout;

use super::head::{has_body, read_request, write_response};
use super::{
    Framing, Inbox, LAST_CHUNK, Outbox, Patience, Request, ResponseHead, WireError, write_piece,
};
use crate::GateConfig;

const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";
/// How long the rest of a refused request is read and thrown away. Closing on a client that is still
/// sending would reset the connection before it has read the refusal.
const LINGER: Duration = Duration::from_secs(10);

/// The side that a request's body shares with the connection.
struct Inbound {
    stream: OwnedReadHalf,
    inbox: Inbox,
    body: Framing,
    awaits_continue: bool,
    patience: Patience,
}

impl Inbound {
    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<Result<(), WireError>> {
        match self.inbox.poll_fill(context, &mut self.stream) {
            Poll::Ready(came) => Poll::Ready(came.map(|bytes| self.patience.moved(bytes))),
            Poll::Pending => self.patience.poll_run_out(context).map(|()| Err(WireError::Slow)),
        }
    }
}

pub(crate) struct Client {
    inbound: Arc<Mutex<Inbound>>,
    most_head_bytes: usize,
    stream: OwnedWriteHalf,
    outbox: Outbox,
    patience: Patience,
    /// These are of the current request and its reply.
    method: Method,
    is_http_11: bool,
    keeps_alive: bool,
    is_chunked: bool,
    has_body: bool,
}

impl Client {
    pub(crate) fn new(stream: TcpStream, config: &GateConfig) -> Self {
        let (reading, writing) = stream.into_split();
        let patience = || Patience::new(config.client_timeout, config.min_client_bytes_per_s);
        let inbound = Inbound {
            stream: reading,
            inbox: Inbox::default(),
            body: Framing::OVER,
            awaits_continue: false,
            patience: patience(),
        };
        Self {
            inbound: Arc::new(Mutex::new(inbound)),
            most_head_bytes: config.max_header_bytes.try_into().unwrap_or(usize::MAX),
            stream: writing,
            outbox: Outbox::default(),
            patience: patience(),
            method: Method::GET,
            is_http_11: true,
            keeps_alive: false,
            is_chunked: false,
            has_body: true,
        }
    }

    /// No byte of another request has come.
    pub(crate) fn is_idle(&self) -> bool {
        let inbound = self.inbound.lock();
        inbound.body == Framing::OVER && inbound.inbox.bytes().is_empty()
    }

    pub(crate) fn poll_request(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Request<Incoming>, WireError>> {
        (self.method, self.keeps_alive) = (Method::GET, false);
        let inbound = &mut *self.inbound.lock();
        let Request { head, body: terms } = loop {
            if let Some(request) = inbound.inbox.take_head(self.most_head_bytes, read_request)? {
                break request;
            }
            let was_idle = inbound.inbox.bytes().is_empty();
            ready!(inbound.poll_fill(context))?;
            // The rest between requests is not charged to the next. Blank lines do not end it.
            if was_idle && !inbound.inbox.bytes().trim_ascii_start().is_empty() {
                inbound.patience.renew();
            }
        };
        (self.method, self.is_http_11) = (head.method.clone(), terms.is_http_11);
        (inbound.body, self.keeps_alive) = (terms.framing, terms.keeps_alive);
        inbound.awaits_continue = terms.awaits_continue;
        Poll::Ready(Ok(Request { head, body: Incoming(Arc::clone(&self.inbound)) }))
    }

    /// Ready once the client has hung up. Until a body has been read, its reader finds that out.
    pub(crate) fn poll_gone(&self, context: &mut Context<'_>) -> Poll<()> {
        let inbound = &mut *self.inbound.lock();
        while inbound.body == Framing::OVER && inbound.inbox.bytes().len() < self.most_head_bytes {
            if ready!(inbound.inbox.poll_fill(context, &mut inbound.stream)).is_err() {
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }

    /// The reply's `length` is `None` if it is not known yet.
    pub(crate) fn begin_reply(
        &mut self,
        mut head: ResponseHead,
        length: Option<u64>,
        is_last: bool,
    ) {
        let inbound = &mut *self.inbound.lock();
        inbound.awaits_continue = false;
        // A refused body that has all come is skipped. Any other ends the connection.
        let is_unread = Arc::strong_count(&self.inbound) == 1 && inbound.body != Framing::OVER;
        if is_unread && inbound.inbox.take_content(&mut inbound.body, &mut |_| {}).is_err() {
            self.keeps_alive = false;
        }
        self.has_body = has_body(head.status, &self.method);
        let length = match head.status {
            _ if self.has_body => length,
            StatusCode::NO_CONTENT | StatusCode::SWITCHING_PROTOCOLS => None,
            _ => head.stated_length,
        };
        let is_open_ended = self.has_body && length.is_none();
        self.is_chunked = is_open_ended && self.is_http_11;
        self.keeps_alive &=
            !is_last && inbound.body == Framing::OVER && is_open_ended == self.is_chunked;
        if !(self.keeps_alive && self.is_http_11) && head.fields.get("connection").is_none() {
            head.fields
                .set_text("connection", if self.keeps_alive { "keep-alive" } else { "close" });
        }
        write_response(self.outbox.bytes(), &head, length, self.is_chunked);
        self.patience.renew();
    }

    pub(crate) fn put(&mut self, piece: &[u8]) {
        if self.has_body {
            write_piece(self.outbox.bytes(), piece, self.is_chunked);
        }
    }

    pub(crate) fn end_reply(&mut self) {
        if self.is_chunked {
            self.outbox.bytes().extend_from_slice(LAST_CHUNK);
        }
        self.inbound.lock().patience.renew();
    }

    pub(crate) fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<Result<(), WireError>> {
        let unsent = self.outbox.unsent();
        let flushed = self.outbox.poll_flush(context, &mut self.stream)?;
        if let sent @ 1.. = unsent - self.outbox.unsent() {
            self.patience.moved(sent);
        }
        match flushed {
            Poll::Ready(()) => Poll::Ready(Ok(())),
            Poll::Pending => self.patience.poll_run_out(context).map(|()| Err(WireError::Slow)),
        }
    }

    /// Whether another request may follow the reply.
    pub(crate) fn keeps_alive(&self) -> bool {
        self.keeps_alive
    }

    pub(crate) async fn close(self) {
        if self.is_idle() {
            return self.stream.forget();
        }
        drop(self.stream);
        let until_closed = poll_fn(|context| {
            let inbound = &mut *self.inbound.lock();
            while ready!(inbound.inbox.poll_fill(context, &mut inbound.stream)).is_ok() {
                inbound.inbox = Inbox::default();
            }
            Poll::Ready(())
        });
        let _ = timeout(LINGER, until_closed).await;
    }

    /// Ends a reply that is not whole. It takes a reset to drop what a slow client has not read,
    /// and to tell a client that reads until the close.
    pub(crate) fn cut(self, why: &WireError) {
        if matches!(why, WireError::Slow) || !self.is_http_11 {
            let _ = SockRef::from(self.stream.as_ref()).set_linger(Some(Duration::ZERO));
        }
        self.stream.forget();
    }

    /// For another protocol, with what has come of that already.
    pub(crate) fn into_stream(self) -> Option<(TcpStream, Inbox)> {
        let inbound = Arc::into_inner(self.inbound)?.into_inner();
        Some((inbound.stream.reunite(self.stream).ok()?, inbound.inbox))
    }
}

/// A request's body, read from the connection as it is asked for.
pub(crate) struct Incoming(Arc<Mutex<Inbound>>);

impl Incoming {
    /// Gives `sink` what has come, if anything is left.
    pub(crate) fn poll_content(
        &mut self,
        context: &mut Context<'_>,
        mut sink: impl FnMut(&[u8]),
    ) -> Poll<Result<(), WireError>> {
        let inbound = &mut *self.0.lock();
        // The last reply has been sent, so there is room for this unless the client reads nothing.
        if std::mem::take(&mut inbound.awaits_continue)
            && inbound.stream.as_ref().try_write(CONTINUE)? < CONTINUE.len()
        {
            return Poll::Ready(Err(WireError::Slow));
        }
        while !inbound.inbox.take_content(&mut inbound.body, &mut sink)? {
            ready!(inbound.poll_fill(context))?;
        }
        Poll::Ready(Ok(()))
    }
}

impl Body for Incoming {
    type Data = Bytes;
    type Error = WireError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, WireError>>> {
        let mut content = Vec::new();
        while content.is_empty() && !self.is_end_stream() {
            ready!(self.poll_content(context, |piece| content.extend_from_slice(piece)))?;
        }
        Poll::Ready((!content.is_empty()).then(|| Ok(Frame::data(content.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.lock().body == Framing::OVER
    }

    fn size_hint(&self) -> SizeHint {
        self.0.lock().body.length().map(SizeHint::with_exact).unwrap_or_default()
    }
}
