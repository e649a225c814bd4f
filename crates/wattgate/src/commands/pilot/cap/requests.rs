//! A fixed mix of requests to a server as the unit of work.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use wattgate_gate::UpstreamUrl;
use wattgate_host::sensor::CpuTarget;
use wattgate_meters::http::Options;
use wattgate_pilot::cap::{Arm, JobLog, Workload};
use wattgate_pilot::sha256;
use wattgate_report::format::duration;
use wattgate_sweep::Prompts;
use wattgate_sweep::client::{Ask, Client, ClientError, Prompt};

use super::Args;
use super::halt::{Endings, GLANCE, Halt};
use super::measure::Done;
use crate::commands::gate::engine_credentials;
use crate::commands::pilot::plan::any_seed;

const MOST_CONCURRENCY: u32 = 4096;

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "A request mix, in place of a command")]
pub struct RequestArgs {
    /// The OpenAI-style server on these GPUs, such as http://127.0.0.1:8000; its key comes from WATTGATE_ENGINE_API_KEY
    // Parsed later, because clap's error would repeat a password.
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// The model to ask for [default: the first that the server lists]
    #[arg(long, value_name = "NAME", requires = "upstream")]
    model: Option<String>,
    /// Requests in one run
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    requests: u32,
    /// Requests in flight at most; --vary concurrency=A,B tries several
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = parse_concurrency)]
    concurrency: u32,
    /// Requests a second, evenly spaced; latency then includes any wait for a turn [default: as fast as they are answered]
    #[arg(long, value_name = "N", requires = "upstream", value_parser = parse_rate)]
    rate: Option<f64>,
    /// Replay these prompts: one a line, JSON Lines or a JSON list [default: made-up ones]
    #[arg(long, value_name = "FILE", requires = "upstream")]
    prompts: Option<PathBuf>,
    /// Sizes of the made-up prompts, taken in turn
    #[arg(long, value_name = "N,N", value_delimiter = ',', default_value = "256", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    prompt_tokens: Vec<u32>,
    /// Lengths of the answers, taken in turn
    #[arg(long, value_name = "N,N", value_delimiter = ',', default_value = "128", value_parser = clap::value_parser!(u32).range(1..), visible_alias = "completion-tokens")]
    max_tokens: Vec<u32>,
    /// PEM certificates to trust for an https:// upstream, besides the system's
    #[arg(long, value_name = "FILE", requires = "upstream")]
    upstream_ca: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Mix {
    args: RequestArgs,
    client: Client,
    prompts: Option<Arc<Prompts>>,
}

/// What the threads of one run share.
struct Round {
    mix: Mix,
    began: Instant,
    /// Fresh for each run, so that no made-up prompt is in the server's cache.
    seed: u64,
    next: AtomicU32,
    is_over: AtomicBool,
}

impl RequestArgs {
    /// Whose CPU time to follow if it comes to an estimate.
    pub fn cpu_target(&self) -> anyhow::Result<CpuTarget> {
        let Some(url) = &self.upstream else { return Ok(CpuTarget::Children) };
        let upstream: UpstreamUrl = url.parse()?;
        Ok(CpuTarget::serving(upstream.host(), upstream.port()))
    }
}

impl Mix {
    /// `None` without --upstream. It sends one small request, to learn what the server takes.
    pub fn connect(args: &Args) -> anyhow::Result<Option<Self>> {
        let mix = &args.requests;
        let Some(url) = &mix.upstream else { return Ok(None) };
        for (name, values) in &args.vary {
            ensure!(
                name == "concurrency",
                "a request mix can only --vary concurrency, not `{name}`"
            );
            values
                .iter()
                .try_for_each(|value| parse_concurrency(value).map(drop))
                .map_err(anyhow::Error::msg)?;
        }
        let prompts = mix.prompts.as_deref().map(Prompts::read).transpose()?.map(Arc::new);
        let options = Options {
            credentials: engine_credentials()?,
            ca_file: mix.upstream_ca.clone(),
            ..Options::default()
        };
        let client =
            Client::connect(url, mix.model.as_deref(), options).context("cannot use the server")?;
        Ok(Some(Self { args: mix.clone(), client, prompts }))
    }

    pub fn model(&self) -> &str {
        self.client.model()
    }

    /// The profile is applied around the server's command, which the pilot never saw. So the
    /// workload is known by a name: the model's, unless another is given.
    pub fn workload(&self, name: Option<&str>) -> Workload {
        let RequestArgs { requests, concurrency, rate, prompt_tokens, max_tokens, .. } = &self.args;
        let mix =
            (self.model(), requests, concurrency, rate, prompt_tokens, max_tokens, &self.prompts);
        Workload {
            name: Some(name.unwrap_or(self.model()).to_owned()),
            command_sha256: sha256(format!("{mix:?}").as_bytes()),
            ..Workload::default()
        }
    }

    pub fn run(&self, args: &Args, arm: &Arm, endings: &Endings) -> anyhow::Result<Done> {
        let varied = args.parameters(arm).find_map(|(_, value)| parse_concurrency(value).ok());
        let (began, seed) = (Instant::now(), u64::from(any_seed()) << 32);
        let round = Arc::new(Round {
            mix: self.clone(),
            began,
            seed,
            next: 0.into(),
            is_over: false.into(),
        });
        let done = round.gather(varied.unwrap_or(self.args.concurrency), args.timeout_s, endings);
        round.is_over.store(true, SeqCst);
        done
    }
}

impl Round {
    /// The threads are never joined: one may wait long on a silent server.
    fn gather(
        self: &Arc<Self>,
        clients: u32,
        timeout_s: Option<f64>,
        endings: &Endings,
    ) -> anyhow::Result<Done> {
        let (requests, (tell, heard)) = (self.mix.args.requests, mpsc::channel());
        for _ in 0..clients.min(requests) {
            let (round, tell) = (self.clone(), tell.clone());
            std::thread::Builder::new().name("client".into()).spawn(move || {
                while round.ask().is_some_and(|answer| tell.send(answer).is_ok()) {}
            })?;
        }
        drop(tell);
        let (mut log, mut failed, mut last_error) = (JobLog::default(), 0, None);
        let failure = loop {
            endings.check()?;
            if let Some(most_s) =
                timeout_s.filter(|most_s| self.began.elapsed().as_secs_f64() > *most_s)
            {
                break Some(format!("not done within {}", duration(most_s)));
            }
            match heard.recv_timeout(GLANCE) {
                Ok(Ok(answer)) => log.request(Some(answer)),
                Ok(Err(error)) => {
                    log.request(None);
                    (failed, last_error) = (failed + 1, Some(error));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    break (failed == requests).then(|| "every request failed".to_owned());
                }
            }
        };
        let lasted = self.began..Instant::now();
        if let Some(error) = last_error {
            tracing::warn!("{failed} of {requests} requests failed; the last: {error}");
        }
        Ok(Done { lasted, failure: failure.map(Halt::refused), log, log_path: None })
    }

    /// Sends the next request, and gives its latency and its tokens. `None` when there is no more.
    fn ask(&self) -> Option<Result<(f64, u64), ClientError>> {
        let Mix { args, client, prompts } = &self.mix;
        let number =
            Some(self.next.fetch_add(1, SeqCst)).filter(|number| *number < args.requests)?;
        let turn = |list: &[u32], turns: usize| list.get(turns % list.len().max(1)).copied();
        // Every size of prompt meets every length of answer.
        let max_tokens = turn(&args.max_tokens, number as usize / args.prompt_tokens.len().max(1))?;
        let prompt = match prompts {
            Some(prompts) => prompts.nth(number.into()).clone(),
            None => Prompt::made_up(
                self.seed + u64::from(number),
                turn(&args.prompt_tokens, number as usize)?,
            ),
        };
        let due = args.rate.map_or_else(Instant::now, |rate| {
            self.began + Duration::from_secs_f64(f64::from(number) / rate)
        });
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        let goes_on = || !self.is_over.load(SeqCst);
        let answer =
            goes_on().then(|| client.complete(&Ask::new(&prompt, max_tokens), |_| goes_on()))?;
        Some(answer.map(|completion| (due.elapsed().as_secs_f64(), completion.tokens)))
    }
}

fn parse_concurrency(text: &str) -> Result<u32, String> {
    let number = text.parse().ok().filter(|number| (1..=MOST_CONCURRENCY).contains(number));
    number.ok_or_else(|| format!("`{text}` is not a concurrency from 1 to {MOST_CONCURRENCY}"))
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.strip_suffix("/s").unwrap_or(text).parse().ok();
    rate.filter(|rate| (1e-3..=1e6).contains(rate)).ok_or("expected requests a second, such as 20")
}
