//! What the user tells the gate.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use thiserror::Error;
use wattgate_control::Priority;

use crate::{Dialect, UpstreamUrl};

#[derive(Debug, Clone)]
pub struct GateConfig {
    pub upstream: UpstreamUrl,
    /// More engines that serve the same model as `upstream`.
    pub replicas: Vec<UpstreamUrl>,
    /// A PEM file of certificates to trust besides the system's.
    pub upstream_ca: Option<PathBuf>,
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    /// Opens the engine's development routes.
    pub trainer_routes: bool,
    /// Splits a request for a whole batch, by this engine's rules.
    pub split: Option<Dialect>,
    /// For requests that do not name their class.
    pub default_priority: Priority,
    pub max_queue_requests: u64,
    /// For all the bodies that are arriving or waiting.
    pub max_queue_bytes: u64,
    /// For one generation request. Other bodies are streamed, and have no limit.
    pub max_body_bytes: u64,
    pub max_header_bytes: u64,
    /// The limit on open files may allow fewer.
    pub max_connections: Option<u64>,
    pub connect_timeout: Duration,
    /// From the start of sending a request until its reply's headers.
    pub first_byte_timeout: Option<Duration>,
    /// Between two pieces of a reply.
    pub idle_timeout: Option<Duration>,
    /// How long a client may keep the gate waiting, as it sends or as it reads.
    pub client_timeout: Duration,
    /// Each time a client moves this many bytes, it earns a second of that back.
    pub min_client_bytes_per_s: u64,
}

impl GateConfig {
    /// Deep, because a 429 ends a TRL run.
    pub const MAX_QUEUE_REQUESTS: u64 = 100_000;

    /// The defaults, with both listeners on free loopback ports.
    pub fn new(upstream: UpstreamUrl) -> Self {
        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        Self {
            upstream,
            replicas: Vec::new(),
            upstream_ca: None,
            listen: any_port,
            admin: any_port,
            trainer_routes: false,
            split: None,
            default_priority: Priority::Interactive,
            max_queue_requests: Self::MAX_QUEUE_REQUESTS,
            max_queue_bytes: 4 << 30,
            max_body_bytes: 1 << 30,
            max_header_bytes: 64 << 10,
            max_connections: None,
            connect_timeout: Duration::from_secs(10),
            first_byte_timeout: None,
            idle_timeout: None,
            client_timeout: Duration::from_secs(300),
            min_client_bytes_per_s: 1 << 10,
        }
    }

    /// The first and its replicas.
    pub fn upstreams(&self) -> impl Iterator<Item = &UpstreamUrl> {
        std::iter::once(&self.upstream).chain(&self.replicas)
    }
}

#[derive(Debug, Error)]
pub enum GateError {
    /// It does not repeat the URL, which may hold a password.
    #[error("the upstream URL {0}; write it like http://127.0.0.1:8000")]
    Url(&'static str),
    #[error("cannot listen on {address}: {cause}; choose another address with {flag}")]
    Listen { flag: &'static str, address: SocketAddr, cause: io::Error },
    #[error(
        "the upstream is the gate's own address, {0}; give --listen another port than the engine's"
    )]
    OwnUpstream(SocketAddr),
    #[error("{0}")]
    Certificates(String),
    #[error("{0}")]
    Replicas(String),
    #[error("the engine's API key holds characters that cannot be sent in a header")]
    ApiKey,
    #[error(transparent)]
    Journal(#[from] wattgate_host::JournalError),
    #[error("cannot start the gate's threads: {0}")]
    Threads(io::Error),
}
