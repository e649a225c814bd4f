//! The flags of `wattgate gate`.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use wattgate_control::Priority;
use wattgate_control::units::{QuantityError, parse_duration};
use wattgate_gate::{Dialect, Engine, GateConfig, parse_priority};

use super::upstreams::Upstream;
use crate::admin_args::TokenArgs;
use crate::companions::blocks::BlocksArgs;
use crate::companions::memory::MemoryArgs;
use crate::companions::reload::ReloadArgs;
use crate::companions::site::SiteArgs;
use crate::control_args::ControlArgs;
use crate::output::Output;
use crate::sensor_args::SensorArgs;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The vLLM, SGLang or llama.cpp server, such as http://127.0.0.1:8000; repeat it for replicas, each as URL[,devices=0,1][,pid=N]
    // Parsed later, because clap's error would repeat a password.
    #[arg(long, value_name = "URL", required = true)]
    upstream: Vec<String>,
    /// Where clients connect; a bare port means loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8100", value_parser = parse_address)]
    listen: SocketAddr,
    /// Where the dashboard, /healthz, /status and /metrics are served; beyond loopback it needs a token
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8101", value_parser = parse_address)]
    admin: SocketAddr,
    #[command(flatten)]
    pub token: TokenArgs,
    /// Folder for the run's record and report
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Also pause the engine for part of each short period, which costs far fewer tokens than admission alone; `pid` finds each upstream's process by its port
    #[arg(long, value_name = "vllm|sglang|pid|pid:N", value_parser = parse_pacing)]
    pub pace: Vec<Pacing>,
    /// Open the engine's development routes (pause, sleep, weight updates, remote calls) to every client
    #[arg(long)]
    trainer_routes: bool,
    /// Split a request for a whole batch into single sequences, where this engine's reply can be put together unchanged
    #[arg(long, value_name = "vllm|sglang|llama.cpp")]
    split: Option<Dialect>,
    /// Steer SGLang's own cap on running requests, which reaches inside a batch; it is put back at exit
    #[arg(long)]
    pub sglang_cap: bool,
    /// The class of a request that names none in X-Wattgate-Priority or service_tier; batch gives way
    #[arg(long, value_name = "interactive|batch", default_value = "interactive", value_parser = parse_priority)]
    default_priority: Priority,
    /// PEM certificates to trust for an https:// upstream, besides the system's
    #[arg(long, value_name = "FILE")]
    upstream_ca: Option<PathBuf>,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub control: ControlArgs,
    #[command(flatten)]
    pub sensor: SensorArgs,
    #[command(flatten)]
    pub limits: Limits,
    #[command(flatten)]
    pub reload: ReloadArgs,
    #[command(flatten)]
    pub memory: MemoryArgs,
    #[command(flatten)]
    pub site: SiteArgs,
    #[command(flatten)]
    pub blocks: BlocksArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// Requests that may wait; more get 429
    #[arg(long, value_name = "N", default_value_t = GateConfig::MAX_QUEUE_REQUESTS)]
    max_queue: u64,
    /// Memory for the bodies of waiting requests; more get 429 [default: 4GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_queue_bytes: Option<u64>,
    /// The largest generation request; a larger one gets 413 [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_body: Option<u64>,
    /// The largest request line with its headers; a larger one gets 431 [default: 64KiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_header: Option<u64>,
    /// Open client connections; more wait to be accepted [default: half of `ulimit -Hn`]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_connections: Option<u64>,
    /// For connecting to the upstream [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_timeout)]
    connect_timeout: Option<Duration>,
    /// For a reply's headers, counted from admission [default: none]
    #[arg(long, value_name = "DURATION", value_parser = parse_timeout)]
    first_byte_timeout: Option<Duration>,
    /// For silence within a reply [default: none]
    #[arg(long, value_name = "DURATION", value_parser = parse_timeout)]
    idle_timeout: Option<Duration>,
    /// For a client that is silent, or does not read its reply [default: 5min]
    #[arg(long, value_name = "DURATION", value_parser = parse_timeout)]
    client_timeout: Option<Duration>,
    /// Bytes a second below which a client that sends or reads uses up --client-timeout [default: 1KiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    min_client_rate: Option<u64>,
    /// For running and queued requests to finish after SIGTERM [default: none]
    #[arg(long, value_name = "DURATION", value_parser = parse_timeout)]
    pub drain_timeout: Option<Duration>,
}

impl Args {
    /// At least one, each with the process that `--pace` names for it.
    pub fn upstreams(&self) -> anyhow::Result<Vec<Upstream>> {
        let upstreams = self.upstream.iter().map(|text| Upstream::parse(text));
        let mut upstreams = upstreams.collect::<anyhow::Result<Vec<_>>>()?;
        ensure!(
            upstreams.len() == 1 || !self.sglang_cap,
            "--sglang-cap steers one server's cap, so it takes one --upstream; with replicas, --split sglang reaches inside a batch"
        );
        let pid = |pacing: &Pacing| match pacing {
            Pacing::Named(Pace::Process(pid)) => Some(*pid),
            _ => None,
        };
        let pids: Vec<u32> = self.pace.iter().filter_map(pid).collect();
        ensure!(
            if pids.is_empty() {
                self.pace.len() <= 1
            } else {
                [self.pace.len(), upstreams.len()] == [pids.len(); 2]
            },
            "give --pace once, as vllm, sglang or pid, or else --pace pid:N for each --upstream in the same order"
        );
        for (upstream, pid) in upstreams.iter_mut().zip(pids) {
            let url = &upstream.url;
            ensure!(
                *upstream.pid.get_or_insert(pid) == pid,
                "--pace and pid= name different processes for {url}"
            );
        }
        Ok(upstreams)
    }

    pub fn gate_config(&self) -> anyhow::Result<GateConfig> {
        let mut urls = self.upstreams()?.into_iter().map(|upstream| upstream.url);
        let (usual, limits) =
            (GateConfig::new(urls.next().context("give an --upstream")?), &self.limits);
        Ok(GateConfig {
            upstream: usual.upstream,
            replicas: urls.collect(),
            upstream_ca: self.upstream_ca.clone(),
            listen: self.listen,
            admin: self.admin,
            trainer_routes: self.trainer_routes,
            split: self.split,
            default_priority: self.default_priority,
            max_queue_requests: limits.max_queue,
            max_queue_bytes: limits.max_queue_bytes.unwrap_or(usual.max_queue_bytes),
            max_body_bytes: limits.max_body.unwrap_or(usual.max_body_bytes),
            max_header_bytes: limits.max_header.unwrap_or(usual.max_header_bytes),
            max_connections: limits.max_connections,
            min_client_bytes_per_s: limits.min_client_rate.unwrap_or(usual.min_client_bytes_per_s),
            connect_timeout: limits.connect_timeout.unwrap_or(usual.connect_timeout),
            first_byte_timeout: limits.first_byte_timeout,
            idle_timeout: limits.idle_timeout,
            client_timeout: limits.client_timeout.unwrap_or(usual.client_timeout),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Engine(Engine),
    Process(u32),
}

impl fmt::Display for Pace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Engine(engine) => f.write_str(&engine.to_string().to_lowercase()),
            Self::Process(pid) => write!(f, "pid:{pid}"),
        }
    }
}

pub fn parse_pace(text: &str) -> Result<Pace, &'static str> {
    match text.to_lowercase().as_str() {
        "vllm" => Ok(Pace::Engine(Engine::Vllm)),
        "sglang" => Ok(Pace::Engine(Engine::Sglang)),
        other => (other.strip_prefix("pid:").and_then(|pid| pid.parse().ok()).map(Pace::Process))
            .ok_or(
                "expected vllm, sglang, or pid:N with the engine's process id (for llama.cpp too)",
            ),
    }
}

/// What the gate's `--pace` takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pacing {
    Named(Pace),
    /// Each upstream's own process.
    Servers,
}

impl fmt::Display for Pacing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(pace) => pace.fmt(f),
            Self::Servers => f.write_str("pid"),
        }
    }
}

fn parse_pacing(text: &str) -> Result<Pacing, &'static str> {
    if text.eq_ignore_ascii_case("pid") {
        Ok(Pacing::Servers)
    } else {
        parse_pace(text).map(Pacing::Named)
    }
}

pub fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    // Clients of `localhost` fall back to IPv4, but clients of 127.0.0.1 do not try IPv6.
    let found = text.to_socket_addrs().into_iter().flatten().min_by_key(SocketAddr::is_ipv6);
    found.ok_or("expected a port, or an address with one, such as 8100 or 0.0.0.0:8100")
}

fn parse_timeout(text: &str) -> Result<Duration, QuantityError> {
    parse_duration(text).map(Duration::from_secs_f64)
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    const EXPECTED: &str = "expected a size above zero, such as 512MiB or 2GB";
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit_bytes: u64 = match unit.to_lowercase().as_str() {
        "" | "b" => 1,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "kib" => 1 << 10,
        "mib" => 1 << 20,
        "gib" => 1 << 30,
        _ => return Err(EXPECTED),
    };
    let bytes = number.trim().parse::<f64>().map_err(|_| EXPECTED)? * unit_bytes as f64;
    if bytes >= 1.0 { Ok(bytes as u64) } else { Err(EXPECTED) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_without_a_host_is_loopback() {
        for text in ["8100", ":8100", "localhost:8100"] {
            assert_eq!(parse_address(text).unwrap().to_string(), "127.0.0.1:8100");
        }
        assert!(parse_address("0.0.0.0:1").unwrap().ip().is_unspecified());
        assert!(parse_address("70000").is_err() && parse_address("127.0.0.1").is_err());
    }

    #[test]
    fn sizes_carry_their_units() {
        assert_eq!(parse_size("1.5 MiB"), Ok(3 << 19));
        assert_eq!(parse_size("2GB"), Ok(2_000_000_000));
        assert!(["0", "-1MB", "MB", "3 parsecs"].iter().all(|text| parse_size(text).is_err()));
    }
}
