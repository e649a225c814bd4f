//! Shows, on a request of our own, that a pause stops an engine's work and keeps it.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use http_body_util::BodyExt;
use memchr::memmem;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout, timeout_at};
use wattgate_live::PauseError;

use super::turns::{Flag, Lever};
use super::verdict;
use crate::scan::TokenCounter;
use crate::upstream::UpstreamBody;

const PROMPT: &str = "Count upward for as long as you can: 1, 2, 3, 4,";
/// The longer one is for an engine so fast that it ends the shorter before a pause can act.
const LENGTHS: [u32; 2] = [256, 4096];
const TOKEN_DEADLINE: Duration = Duration::from_secs(10);
/// The tokens that are timed before the pause, and awaited after it.
const TOKENS_WATCHED: u32 = 3;
/// The engine has stopped once it has been silent for this many of its gaps between tokens.
const SILENT_GAPS: u32 = 5;
const SHORTEST_SILENCE: Duration = Duration::from_millis(200);
const LONGEST_SILENCE: Duration = Duration::from_millis(1500);
const LONGEST_DELAY: Duration = Duration::from_secs(1);
/// A longer delay is timed again, since one hiccup could make a short window look impossible.
const UNREMARKABLE_DELAY: Duration = Duration::from_millis(25);
const MOST_TIMINGS: usize = 3;

/// The seconds from asking for a pause until it has acted and been answered.
pub(super) async fn prove(
    flag: &mut Flag,
    lever: &Arc<Lever>,
    model: &Value,
) -> Result<f64, PauseError> {
    let mut delay = Duration::MAX;
    for _ in 0..MOST_TIMINGS {
        delay = delay.min(time_a_pause(flag, lever, model).await?);
        if delay <= UNREMARKABLE_DELAY {
            break;
        }
    }
    Ok(delay.as_secs_f64())
}

async fn time_a_pause(
    flag: &mut Flag,
    lever: &Arc<Lever>,
    model: &Value,
) -> Result<Duration, PauseError> {
    let fix = format!("upgrade {}", lever.engine);
    for length in LENGTHS {
        let probe = timeout(TOKEN_DEADLINE, Probe::start(lever, model, length)).await;
        match try_pause(flag, lever, probe.map_err(|_| no_tokens())??).await? {
            Finding::Kept { delay } => return Ok(delay),
            Finding::Lost => {
                return Err(verdict::refused("a pause aborted the gate's own test request", &fix));
            }
            Finding::RanOn => {
                return Err(verdict::refused(
                    "a pause did not stop the gate's own test request within 1 s",
                    &fix,
                ));
            }
            Finding::EndedFirst => {}
        }
    }
    Err(verdict::refused("the gate's own test requests ended instead of pausing", &fix))
}

fn no_tokens() -> PauseError {
    PauseError::Unavailable(
        "the engine sent no tokens for the gate's own test request; it may still be loading".into(),
    )
}

enum Finding {
    Kept { delay: Duration },
    Lost,
    RanOn,
    EndedFirst,
}

async fn try_pause(
    flag: &mut Flag,
    lever: &Arc<Lever>,
    mut probe: Probe,
) -> Result<Finding, PauseError> {
    let mut first = None;
    for _ in 0..TOKENS_WATCHED {
        match probe.next(TOKEN_DEADLINE).await {
            Event::Token => first = first.or(Some(Instant::now())),
            Event::Finished => return Ok(Finding::EndedFirst),
            Event::Broken | Event::Silence => return Err(no_tokens()),
        }
    }
    let gap = first.map(|first| first.elapsed()).unwrap_or_default() / (TOKENS_WATCHED - 1);
    let silence = (gap * SILENT_GAPS).clamp(SHORTEST_SILENCE, LONGEST_SILENCE);

    let asked = Instant::now();
    let pausing = async { flag.pause(lever).await.map(|()| asked.elapsed()) };
    let (answered, stopped) = tokio::join!(pausing, probe.watch_stop(asked, silence));
    let resumed = flag.resume().await;
    let answered = answered?;
    resumed?;
    let (mut probe, last_token) = match stopped {
        Ok(stopped) => stopped,
        Err(finding) => return Ok(finding),
    };
    for _ in 0..TOKENS_WATCHED {
        match probe.next(TOKEN_DEADLINE).await {
            Event::Token => {}
            Event::Finished => return Ok(Finding::EndedFirst),
            Event::Broken | Event::Silence => return Ok(Finding::Lost),
        }
    }
    Ok(Finding::Kept { delay: answered.max(last_token) })
}

enum Event {
    Token,
    /// The stream ended as a generation should.
    Finished,
    Broken,
    Silence,
}

/// Our own streamed generation. Dropping it cancels it.
struct Probe {
    body: UpstreamBody,
    counter: TokenCounter,
    /// The end of the stream so far, which will hold the finish reason.
    tail: Vec<u8>,
}

impl Probe {
    const TAIL_BYTES: usize = 4096;

    async fn start(lever: &Lever, model: &Value, length: u32) -> Result<Self, PauseError> {
        let mut status = StatusCode::NOT_FOUND;
        for (route, key, prompt) in [
            ("/v1/completions", "prompt", json!(PROMPT)),
            ("/v1/chat/completions", "messages", json!([{"role": "user", "content": PROMPT}])),
        ] {
            let mut request =
                json!({key: prompt, "max_tokens": length, "ignore_eos": true, "stream": true});
            if model.is_string() {
                request["model"] = model.clone();
            }
            let reply = lever.client.open(Method::POST, route, request.to_string()).await?;
            status = reply.status();
            verdict::on_any("a test request", status)?;
            if status.is_success() {
                let (body, counter) = (reply.body, TokenCounter::new(false));
                return Ok(Self { body, counter, tail: Vec::new() });
            }
        }
        Err(verdict::refused(
            &format!(
                "the engine answered a test request for {length} tokens with {status}, so a pause cannot be proven safe"
            ),
            "check that --upstream names a server that generates text",
        ))
    }

    async fn next(&mut self, within: Duration) -> Event {
        let deadline = Instant::now() + within;
        loop {
            let chunk = match timeout_at(deadline, self.body.frame()).await {
                Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
                Ok(None) if self.has_finish_reason() => return Event::Finished,
                Ok(_) => return Event::Broken,
                Err(_) => return Event::Silence,
            };
            self.tail.drain(..self.tail.len().saturating_sub(Self::TAIL_BYTES));
            self.tail.extend_from_slice(&chunk);
            if self.counter.feed(&chunk) > 0 {
                return Event::Token;
            }
        }
    }

    fn has_finish_reason(&self) -> bool {
        [r#""length""#, r#""stop""#]
            .iter()
            .any(|reason| memmem::find(&self.tail, reason.as_bytes()).is_some())
    }

    /// Waits for silence, and gives the time from `asked` to the last token. Otherwise the probe is
    /// dropped here, which frees a pause call that waits for running requests to end.
    async fn watch_stop(
        mut self,
        asked: Instant,
        silence: Duration,
    ) -> Result<(Self, Duration), Finding> {
        let mut last_token = Duration::ZERO;
        while last_token < LONGEST_DELAY {
            match self.next(silence).await {
                Event::Token => last_token = asked.elapsed(),
                Event::Silence => return Ok((self, last_token)),
                Event::Finished => return Err(Finding::EndedFirst),
                Event::Broken => return Err(Finding::Lost),
            }
        }
        Err(Finding::RanOn)
    }
}
