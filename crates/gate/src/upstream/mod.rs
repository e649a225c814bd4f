//! The HTTP client. It sends each request at most once.

mod connection;
mod pool;
mod url;

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::{Either, Full};
use rustls::pki_types::ServerName;
use thiserror::Error;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use wattgate_meters::http::tls_config;

use self::connection::{Connection, Stream};
use self::pool::Pool;
pub use self::url::UpstreamUrl;
use crate::wire::{Framing, Inbox, Incoming, Request, Response, ResponseHead, Terms, WireError};
use crate::{GateConfig, GateError, socket};

pub(crate) type RequestBody = Either<Full<Bytes>, Incoming>;

#[derive(Debug, Error)]
pub(crate) enum UpstreamError {
    /// Nothing was sent.
    #[error("cannot connect to the upstream: {0}")]
    Connect(io::Error),
    #[error(
        "cannot set up TLS with the upstream: {0}; for a private certificate give --upstream-ca"
    )]
    Tls(io::Error),
    #[error("the upstream broke off: {0}")]
    Broken(WireError),
    #[error("the upstream sent nothing within {0}")]
    Silent(&'static str),
}

impl UpstreamError {
    pub(crate) fn may_have_arrived(&self) -> bool {
        matches!(self, Self::Broken(_) | Self::Silent(_))
    }

    /// Nothing listens there, so the engine is gone, and any pause with it.
    pub(crate) fn is_refused(&self) -> bool {
        matches!(self, Self::Connect(error) if error.kind() == io::ErrorKind::ConnectionRefused)
    }
}

/// llama.cpp offers keep-alive, yet closes the connection after every stream. A request sent before
/// that close arrives, which a pause can delay, would be lost.
fn closes_unannounced(reply: &ResponseHead) -> bool {
    reply.stated_length.is_none()
        && reply.fields.get("server").is_some_and(|server| server.starts_with(b"llama.cpp"))
}

pub(crate) struct Upstream {
    pub(crate) url: UpstreamUrl,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    connect_timeout: Duration,
    pool: Arc<Pool>,
}

impl Upstream {
    pub(crate) fn new(config: &GateConfig) -> Result<Self, GateError> {
        let url = config.upstream.clone();
        let tls = if url.is_https {
            let name = ServerName::try_from(url.host().to_owned())
                .map_err(|_| GateError::Url("has a host that no certificate can name"))?;
            let trust = tls_config(config.upstream_ca.as_deref(), false)
                .map_err(|error| GateError::Certificates(error.to_string()))?;
            Some((trust.into(), name))
        } else if config.upstream_ca.is_some() {
            return Err(GateError::Certificates("--upstream-ca needs an https:// upstream".into()));
        } else {
            None
        };
        Ok(Self { url, tls, connect_timeout: config.connect_timeout, pool: Arc::new(Pool::new()) })
    }

    /// `headers_within` counts from when there is a connection.
    pub(crate) async fn send(
        &self,
        mut request: Request<RequestBody>,
        headers_within: Option<Duration>,
    ) -> Result<Response<UpstreamBody>, UpstreamError> {
        if let Some(credentials) = self.url.basic_auth()
            && request.head.fields.get("authorization").is_none()
        {
            request.head.fields.set("authorization", credentials);
        }
        let (mut connection, rest) = match self.pool.take() {
            Some((connection, rest)) => (connection, Some(rest)),
            // Boxed, or a TLS handshake's state would sit in every request's future.
            None => (Box::pin(self.connect()).await?, None),
        };
        let (method, may_upgrade) =
            (request.head.method.clone(), request.head.fields.get("upgrade").is_some());
        connection.begin(request, &self.url.host_header);
        let reply = poll_fn(|context| connection.poll_head(context, &method, may_upgrade));
        let reply = match headers_within {
            None => reply.await,
            Some(limit) => Box::pin(tokio::time::timeout(limit, reply))
                .await
                .map_err(|_| UpstreamError::Silent("--first-byte-timeout"))?,
        };
        if let (Some(rest), Err(WireError::Closed | WireError::Io(_))) = (rest, &reply) {
            self.pool.found_closed_after(rest);
        }
        let reply = reply.map_err(UpstreamError::Broken)?;
        let is_reusable =
            reply.body.keeps_alive && !may_upgrade && !closes_unannounced(&reply.head);
        let (connection, pool) = (Some(connection), is_reusable.then(|| Arc::clone(&self.pool)));
        Ok(reply.map(|Terms { framing, .. }| UpstreamBody { framing, connection, pool }))
    }

    async fn connect(&self) -> Result<Box<Connection>, UpstreamError> {
        let connecting = async {
            let address = (self.url.host(), self.url.port());
            let stream = TcpStream::connect(address).await.map_err(UpstreamError::Connect)?;
            socket::tune(&stream);
            let Some((connector, name)) = &self.tls else {
                return Ok(Connection::over(Box::new(stream)));
            };
            let stream = connector.connect(name.clone(), stream).await;
            Ok(Connection::over(Box::new(stream.map_err(UpstreamError::Tls)?)))
        };
        tokio::time::timeout(self.connect_timeout, connecting).await.unwrap_or_else(|_| {
            Err(UpstreamError::Connect(io::Error::other("no answer within --connect-timeout")))
        })
    }

    pub(crate) fn close_old_connections(&self) {
        self.pool.sweep();
    }
}

/// A reply's body with its connection, which is kept only if the body is read to its end.
pub(crate) struct UpstreamBody {
    framing: Framing,
    connection: Option<Box<Connection>>,
    pool: Option<Arc<Pool>>,
}

impl UpstreamBody {
    /// Gives `sink` what has come, a chunk at a time, if anything is left.
    pub(crate) fn poll_content(
        &mut self,
        context: &mut Context<'_>,
        mut sink: impl FnMut(&[u8]),
    ) -> Poll<Result<(), UpstreamError>> {
        let Some(connection) = &mut self.connection else { return Poll::Ready(Ok(())) };
        let came = ready!(connection.poll_content(context, &mut self.framing, &mut sink));
        self.rest_if_over();
        Poll::Ready(came.map_err(UpstreamError::Broken))
    }

    fn rest_if_over(&mut self) {
        if let Some(pool) = self.pool.as_ref().filter(|_| self.framing == Framing::OVER)
            && let Some(connection) = self.connection.take()
        {
            pool.put(connection);
        }
    }

    /// After an upgrade, with what has come of the new protocol already.
    pub(crate) fn into_stream(mut self) -> Option<(Box<dyn Stream>, Inbox)> {
        self.connection.take().map(|connection| connection.into_stream())
    }
}

impl Body for UpstreamBody {
    type Data = Bytes;
    type Error = UpstreamError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, UpstreamError>>> {
        let mut content = Vec::new();
        while content.is_empty() && !self.is_end_stream() {
            ready!(self.poll_content(context, |piece| content.extend_from_slice(piece)))?;
        }
        Poll::Ready((!content.is_empty()).then(|| Ok(Frame::data(content.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.framing == Framing::OVER
    }

    fn size_hint(&self) -> SizeHint {
        self.framing.length().map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl Drop for UpstreamBody {
    fn drop(&mut self) {
        self.rest_if_over();
    }
}
