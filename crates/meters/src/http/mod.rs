//! A small blocking HTTP client for one server. Credentials go to that server alone, and no
//! message holds them, or a URL's query. Proxies in the environment are not used.
//!
//! ```no_run
//! use wattgate_meters::http::{Client, Credentials, Options};
//!
//! let credentials = Credentials::find("WATTGATE_PROMETHEUS", None)?;
//! let client = Client::new("https://prom:9090", Options { credentials, ..Options::default() })?;
//! let reply = client.get(&client.url().join("/api/v1/query", &[("query", "up")]))?;
//! println!("{}", client.checked(reply)?.text());
//! # Ok::<(), wattgate_meters::http::HttpError>(())
//! ```

mod credentials;
mod stream;
mod tls;
mod url;

use std::borrow::Cow;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use http::header::{AUTHORIZATION, LOCATION};
use http::request::Builder;
use http::{HeaderMap, Request, StatusCode};
use thiserror::Error;
use ureq::Agent;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{Connector, TcpConnector};

pub use credentials::Credentials;
pub use stream::Streaming;
pub use tls::tls_config;
pub use url::Url;

const MOST_REDIRECTS: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq, Error)]
pub enum HttpError {
    /// A URL, a credentials file or a certificate file cannot be used.
    #[error("{0}")]
    Setup(String),
    /// The server's certificate is not trusted.
    #[error("{0}")]
    Untrusted(String),
    /// No whole reply came. It may next time.
    #[error("{0}")]
    Transport(String),
    #[error("{0}")]
    TooLarge(String),
    /// From [`Client::checked`] only.
    #[error("{message}")]
    Status { status: u16, message: String },
}

#[derive(Debug, Clone)]
pub struct Options {
    pub credentials: Option<Credentials>,
    /// PEM certificates to trust beside the system's. One may be the server's own.
    pub ca_file: Option<PathBuf>,
    /// PEM files of a client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Accepts any certificate.
    pub insecure: bool,
    /// For one request, from connecting to the last byte of its reply.
    pub timeout: Duration,
    pub most_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            credentials: None,
            ca_file: None,
            identity: None,
            insecure: false,
            timeout: Duration::from_secs(10),
            most_bytes: 64 << 20,
        }
    }
}

/// A whole reply, of any status.
pub struct Reply {
    pub status: u16,
    pub body: Vec<u8>,
    headers: HeaderMap,
    /// The path that was asked for, without its query.
    path: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }
}

/// Clones share their connections.
#[derive(Clone)]
pub struct Client {
    agent: Agent,
    url: Url,
    options: Options,
}

impl Client {
    /// Connects to nothing yet.
    pub fn new(url: &str, options: Options) -> Result<Self, HttpError> {
        let url = Url::parse(url)?;
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .user_agent(concat!("wattgate/", env!("CARGO_PKG_VERSION")))
            .timeout_global(Some(options.timeout))
            .build();
        let resolver = DefaultResolver::default();
        let agent = if url.is_tls() {
            let connector = TcpConnector::default().chain(tls::Tls::new(&options)?);
            Agent::with_parts(config, connector, resolver)
        } else {
            Agent::with_parts(config, TcpConnector::default(), resolver)
        };
        Ok(Self { agent, url, options })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// `target` is a path from the server's root, with its query.
    pub fn get(&self, target: &str) -> Result<Reply, HttpError> {
        self.send("GET", target, &[], None)
    }

    /// Follows redirects that stay on this server and keep the method.
    pub fn send(
        &self,
        method: &str,
        target: &str,
        headers: &[(&str, &str)],
        body: Option<&[u8]>,
    ) -> Result<Reply, HttpError> {
        let mut reply = self.exchange(method, target, headers, body)?;
        for _ in 0..MOST_REDIRECTS {
            let follows = matches!((reply.status, method), (307 | 308, _) | (301..=303, "GET"));
            let next = reply.header(LOCATION.as_str()).and_then(|to| self.url.target_of(to));
            let Some(next) = next.filter(|_| follows) else { break };
            reply = self.exchange(method, &next, headers, body)?;
        }
        Ok(reply)
    }

    /// Turns any status but 2xx into an error. The body is left out: it may echo a secret.
    pub fn checked(&self, reply: Reply) -> Result<Reply, HttpError> {
        let hint = match reply.status {
            200..=299 => return Ok(reply),
            300..=399 => "; it points to another server or scheme, so give that address instead",
            401 | 403 if self.options.credentials.is_some() => "; it refuses these credentials",
            _ => "",
        };
        let (origin, path, status) = (self.url.origin(), &reply.path, reply.status);
        let reason = StatusCode::from_u16(status).ok().and_then(|code| code.canonical_reason());
        let message = format!("{origin}{path} answers {status} {}{hint}", reason.unwrap_or("?"));
        Err(HttpError::Status { status, message })
    }

    fn exchange(
        &self,
        method: &str,
        target: &str,
        headers: &[(&str, &str)],
        body: Option<&[u8]>,
    ) -> Result<Reply, HttpError> {
        let target = target.strip_prefix('/').unwrap_or(target);
        let path = format!("/{}", target.split('?').next().unwrap_or_default());
        let request = self.request(method, target, headers);
        let unsendable = |_| self.unsendable(&path);
        let response = match body {
            Some(body) => self.agent.run(request.body(body).map_err(unsendable)?),
            None => self.agent.run(request.body(()).map_err(unsendable)?),
        };
        let (head, body) = response.map_err(|error| self.explain(error))?.into_parts();
        let body = body.into_with_config().limit(self.options.most_bytes).read_to_vec();
        let body = body.map_err(|error| self.explain(error))?;
        Ok(Reply { status: head.status.as_u16(), body, headers: head.headers, path })
    }

    fn request(&self, method: &str, target: &str, headers: &[(&str, &str)]) -> Builder {
        // The slash keeps a target from reaching into the host's name.
        let uri = format!("{}/{target}", self.url.origin());
        let mut request = Request::builder().method(method).uri(uri);
        if let Some(credentials) = &self.options.credentials {
            request = request.header(AUTHORIZATION, credentials.authorization());
        }
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))
    }

    fn unsendable(&self, path: &str) -> HttpError {
        HttpError::Setup(format!(
            "the request for {}{path} has a character that HTTP does not allow, in its path or credentials",
            self.url.origin()
        ))
    }

    fn explain(&self, error: ureq::Error) -> HttpError {
        let origin = self.url.origin();
        let why = match error {
            ureq::Error::BodyExceedsLimit(bytes) => {
                let mib = bytes as f64 / f64::from(1 << 20);
                return HttpError::TooLarge(format!("a reply from {origin} is over {mib} MiB"));
            }
            ureq::Error::Io(error) => match error.get_ref().and_then(|e| e.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(why)) => {
                    let why = tls::describe(why);
                    return HttpError::Untrusted(format!("the certificate of {origin} {why}"));
                }
                Some(rustls::Error::AlertReceived(
                    rustls::AlertDescription::CertificateRequired
                    | rustls::AlertDescription::BadCertificate
                    | rustls::AlertDescription::UnknownCA,
                )) => "it wants a client certificate that it trusts".into(),
                Some(other) => format!("TLS failed ({other}); is it plain http://?"),
                None if error.kind() == ErrorKind::ConnectionRefused => {
                    "nothing listens there".into()
                }
                None => error.to_string(),
            },
            ureq::Error::Timeout(_) => {
                format!("no answer within {} s", self.options.timeout.as_secs_f64())
            }
            ureq::Error::HostNotFound => "no such host".into(),
            // The others may quote the URL or the reply.
            _ => "the reply is not valid HTTP".into(),
        };
        HttpError::Transport(format!("cannot read from {origin}: {why}"))
    }
}
