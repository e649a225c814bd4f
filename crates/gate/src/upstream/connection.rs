//! One connection to the upstream.
//!
//! It has no task of its own: whoever waits on it drives it. That saves a hand-over between
//! threads for each event, and dropping a reply closes its socket at once.

use std::io::ErrorKind;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::{HeaderValue, Method, StatusCode};
use http_body::Body;
use http_body_util::Either;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use super::RequestBody;
use crate::wire::{self, Framing, Inbox, LAST_CHUNK, Outbox, Request, Response, Terms, WireError};

const MOST_HEAD_BYTES: usize = 512 << 10;
const WRITE_BYTES: usize = 64 << 10;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {
    fn socket(&self) -> &TcpStream;
}

impl Stream for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }
}

impl Stream for TlsStream<TcpStream> {
    fn socket(&self) -> &TcpStream {
        self.get_ref().0
    }
}

/// What is left of a request's body.
struct Upload {
    body: RequestBody,
    piece: Bytes,
    is_chunked: bool,
}

impl Upload {
    /// Adds some of it to `out`. True once that was the last.
    fn poll_next(
        &mut self,
        context: &mut Context<'_>,
        out: &mut Vec<u8>,
    ) -> Poll<Result<bool, WireError>> {
        if self.piece.is_empty() {
            let frame = match &mut self.body {
                Either::Left(whole) => {
                    ready!(Pin::new(whole).poll_frame(context)).and_then(Result::ok)
                }
                Either::Right(body) => ready!(Pin::new(body).poll_frame(context)).transpose()?,
            };
            self.piece = frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
        }
        let size = self.piece.len().min(WRITE_BYTES);
        wire::write_piece(out, &self.piece[..size], self.is_chunked);
        self.piece.advance(size);
        let is_over = self.piece.is_empty() && self.body.is_end_stream();
        if is_over && self.is_chunked {
            out.extend_from_slice(LAST_CHUNK);
        }
        Poll::Ready(Ok(is_over))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Sending {
    UnderWay,
    Done,
    Failed,
}

pub(super) struct Connection {
    stream: Box<dyn Stream>,
    inbox: Inbox,
    outbox: Outbox,
    upload: Option<Upload>,
    sending: Sending,
}

impl Connection {
    pub(super) fn over(stream: Box<dyn Stream>) -> Box<Self> {
        let (inbox, outbox) = Default::default();
        Box::new(Self { stream, inbox, outbox, upload: None, sending: Sending::Done })
    }

    /// It goes out while the reply is awaited and read, since a server may answer early.
    pub(super) fn begin(&mut self, request: Request<RequestBody>, host: &HeaderValue) {
        let Request { head, body } = request;
        let length = body.size_hint().exact();
        wire::write_request(self.outbox.bytes(), &head, host, length);
        self.upload = Some(Upload { body, piece: Bytes::new(), is_chunked: length.is_none() });
        self.sending = Sending::UnderWay;
    }

    /// Fails only with the request's own body. An upstream that stops reading may have said why.
    fn send_some(&mut self, context: &mut Context<'_>) -> Result<(), WireError> {
        let mut has_more = true;
        while self.sending == Sending::UnderWay && has_more {
            if let Some(upload) = &mut self.upload
                && self.outbox.unsent() < WRITE_BYTES
            {
                match upload.poll_next(context, self.outbox.bytes()) {
                    Poll::Ready(Ok(true)) => self.upload = None,
                    Poll::Ready(Ok(false)) => {}
                    Poll::Ready(Err(error)) => return Err(WireError::Request(error.into())),
                    Poll::Pending => has_more = false,
                }
            }
            match self.outbox.poll_flush(context, &mut self.stream) {
                Poll::Ready(Ok(())) if self.upload.is_none() => self.sending = Sending::Done,
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(_)) => (self.sending, self.upload) = (Sending::Failed, None),
                Poll::Pending => break,
            }
        }
        Ok(())
    }

    /// Interim replies are skipped, but for an upgrade that was asked for.
    pub(super) fn poll_head(
        &mut self,
        context: &mut Context<'_>,
        method: &Method,
        may_upgrade: bool,
    ) -> Poll<Result<Response<Terms>, WireError>> {
        self.send_some(context)?;
        loop {
            let read = |bytes: &[u8]| wire::read_response(bytes, method);
            let Some(reply) = self.inbox.take_head(MOST_HEAD_BYTES, read)? else {
                ready!(self.inbox.poll_fill(context, &mut self.stream))?;
                continue;
            };
            return Poll::Ready(match reply.status() {
                StatusCode::SWITCHING_PROTOCOLS if may_upgrade => Ok(reply),
                StatusCode::SWITCHING_PROTOCOLS => Err(WireError::Malformed("an unasked upgrade")),
                status if status.is_informational() => continue,
                _ => Ok(reply),
            });
        }
    }

    pub(super) fn poll_content(
        &mut self,
        context: &mut Context<'_>,
        framing: &mut Framing,
        sink: &mut impl FnMut(&[u8]),
    ) -> Poll<Result<(), WireError>> {
        self.send_some(context)?;
        while !self.inbox.take_content(framing, sink)? {
            match ready!(self.inbox.poll_fill(context, &mut self.stream)) {
                Err(WireError::Closed) if *framing == Framing::UntilClose => {
                    *framing = Framing::OVER;
                }
                came => drop(came?),
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Nothing of the last request or its reply is left over.
    pub(super) fn is_clean(&self) -> bool {
        self.sending == Sending::Done && self.inbox.bytes().is_empty()
    }

    /// Between requests an upstream sends nothing but its close.
    pub(super) fn is_open(&self) -> bool {
        self.stream.socket().try_read(&mut [0]).is_err_and(|it| it.kind() == ErrorKind::WouldBlock)
    }

    pub(super) fn into_stream(self) -> (Box<dyn Stream>, Inbox) {
        (self.stream, self.inbox)
    }
}
