//! The HTTP client. It sends each request at most once.

mod connection;
mod tls;
mod url;

use std::error::Error;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, HOST, SERVER};
use http::{Request, Response};
use http_body::{Body, Frame, SizeHint};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use rustls::pki_types::ServerName;
use thiserror::Error;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use self::connection::{Connection, Pool};
pub use self::url::UpstreamUrl;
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
    #[error("the upstream broke off: {}", root_cause(.0))]
    Broken(hyper::Error),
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

fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// llama.cpp offers keep-alive, yet closes the connection after every stream. A request sent before
/// that close arrives, which a pause can delay, would be lost.
fn closes_unannounced(reply: &Response<Incoming>) -> bool {
    let headers = reply.headers();
    headers.get(SERVER).is_some_and(|server| server.as_bytes().starts_with(b"llama.cpp"))
        && !headers.contains_key(CONTENT_LENGTH)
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
            Some((tls::connector(config.upstream_ca.as_deref())?, name))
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
        request.headers_mut().insert(HOST, self.url.host_header.clone());
        if let Some(credentials) = self.url.basic_auth() {
            request.headers_mut().entry(AUTHORIZATION).or_insert_with(|| credentials.clone());
        }
        loop {
            let (mut connection, rest) = match self.pool.take() {
                Some((connection, rest)) => (connection, Some(rest)),
                // Boxed, or a TLS handshake's state would sit in every request's future.
                None => (Box::pin(self.connect()).await?, None),
            };
            let mut reply = pin!(connection.sender.try_send_request(request));
            let reply = poll_fn(|context| {
                connection.drive(context);
                reply.as_mut().poll(context)
            });
            let reply = match headers_within {
                None => reply.await,
                Some(limit) => Box::pin(tokio::time::timeout(limit, reply))
                    .await
                    .map_err(|_| UpstreamError::Silent("--first-byte-timeout"))?,
            };
            let mut error = match reply {
                Ok(reply) => {
                    let pool = (!closes_unannounced(&reply)).then(|| Arc::clone(&self.pool));
                    let connection = Some(connection);
                    return Ok(reply.map(|body| UpstreamBody { body, connection, pool }));
                }
                Err(error) => error,
            };
            if let Some(rest) = rest {
                self.pool.found_closed_after(rest);
            }
            // hyper hands a request back only if no byte of it was written.
            request = match error.take_message() {
                Some(unsent) if rest.is_some() => unsent,
                _ => return Err(UpstreamError::Broken(error.into_error())),
            };
        }
    }

    async fn connect(&self) -> Result<Connection, UpstreamError> {
        let connecting = async {
            let address = (self.url.host(), self.url.port());
            let stream = TcpStream::connect(address).await.map_err(UpstreamError::Connect)?;
            socket::tune(&stream);
            let connection = match &self.tls {
                None => Connection::over(stream).await,
                Some((connector, name)) => {
                    let stream = connector.connect(name.clone(), stream).await;
                    Connection::over(stream.map_err(UpstreamError::Tls)?).await
                }
            };
            connection.map_err(UpstreamError::Broken)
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
    body: Incoming,
    connection: Option<Connection>,
    pool: Option<Arc<Pool>>,
}

impl UpstreamBody {
    fn rest(&mut self) {
        if let (Some(connection), Some(pool)) = (self.connection.take(), &self.pool) {
            pool.put(connection);
        }
    }

    /// Waits for `event`, such as an upgrade, that comes only while the connection is driven.
    pub(crate) async fn drive_until<T>(&mut self, event: impl Future<Output = T>) -> T {
        let mut event = pin!(event);
        poll_fn(|context| {
            self.connection.iter_mut().for_each(|connection| connection.drive(context));
            event.as_mut().poll(context)
        })
        .await
    }
}

impl Body for UpstreamBody {
    type Data = Bytes;
    type Error = UpstreamError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, UpstreamError>>> {
        let this = &mut *self;
        let mut frame = Pin::new(&mut this.body).poll_frame(context);
        if frame.is_pending()
            && let Some(connection) = &mut this.connection
        {
            connection.drive(context);
            frame = Pin::new(&mut this.body).poll_frame(context);
        }
        if matches!(frame, Poll::Ready(None)) {
            this.rest();
        }
        frame.map_err(UpstreamError::Broken)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for UpstreamBody {
    fn drop(&mut self) {
        if self.body.is_end_stream() {
            self.rest();
        }
    }
}
