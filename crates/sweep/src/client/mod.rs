//! A blocking client that puts load on an OpenAI-style server, and counts its tokens.
//!
//! ```no_run
//! use wattgate_meters::http::Options;
//! use wattgate_sweep::client::{Ask, Client, Prompt};
//!
//! let client = Client::connect("http://127.0.0.1:8000", None, Options::default())?;
//! let prompt = Prompt::made_up(1, 100);
//! let completion = client.complete(&Ask::new(&prompt, 64), |_new_tokens| true)?;
//! println!("{} tokens", completion.tokens);
//! # Ok::<(), wattgate_sweep::client::ClientError>(())
//! ```

mod prompt;
mod reply;

use std::io::Read;
use std::time::Duration;

use serde_json::{Value, json};
use thiserror::Error;
use wattgate_meters::http::{self, HttpError, Options};

pub use prompt::Prompt;
pub use reply::Completion;

const LONGEST_REQUEST: Duration = Duration::from_secs(3600);
const QUOTED_BYTES: u64 = 4096;

#[derive(Debug, Clone, PartialEq, Eq, Error)]
pub enum ClientError {
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error("the server answered {status}: {message}")]
    Status { status: u16, message: String },
    #[error("{0}")]
    Reply(String),
    /// The caller's `on_tokens` gave false.
    #[error("the request was cancelled")]
    Cancelled,
}

/// One request, for one sequence.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Ask<'a> {
    pub prompt: &'a Prompt,
    pub max_tokens: u32,
    /// Generates all of `max_tokens`, where the server can be told to.
    pub ignore_eos: bool,
    pub temperature: Option<f64>,
    pub top_k: Option<u32>,
}

impl<'a> Ask<'a> {
    /// For exactly `max_tokens`, with the server's own sampling.
    pub fn new(prompt: &'a Prompt, max_tokens: u32) -> Self {
        Self { prompt, max_tokens, ignore_eos: true, temperature: None, top_k: None }
    }
}

/// Clones share their connections.
#[derive(Clone)]
pub struct Client {
    http: http::Client,
    root: String,
    model: String,
    timeout: Duration,
    chat_only: bool,
    /// It takes fields that OpenAI's own API lacks.
    takes_extras: bool,
    is_llama_cpp: bool,
}

impl Client {
    /// Finds what the server takes, with a request for two tokens within `options.timeout`. Without
    /// a `model`, it uses the first that the server lists.
    pub fn connect(url: &str, model: Option<&str>, options: Options) -> Result<Self, ClientError> {
        let timeout = options.timeout;
        let http = http::Client::new(url, options)?;
        let root = http.url().path().trim_end_matches('/').trim_end_matches("/v1").to_owned();
        let model = match model {
            Some(model) => model.to_owned(),
            None => first_model(&http, &root)?,
        };
        let mut client = Self {
            http,
            root,
            model,
            timeout,
            chat_only: false,
            takes_extras: true,
            is_llama_cpp: false,
        };
        let prompt = Prompt::made_up(0, 4);
        let ask = Ask { top_k: Some(5), ..Ask::new(&prompt, 2) };
        let mut refusal = None;
        for dialect in [(false, true), (true, true), (false, false), (true, false)] {
            (client.chat_only, client.takes_extras) = dialect;
            match client.exchange(&ask, &mut |_| true) {
                Ok((_, is_llama_cpp)) => {
                    return Ok(Self { is_llama_cpp, timeout: LONGEST_REQUEST, ..client });
                }
                Err(error @ ClientError::Status { status: 400 | 404 | 405 | 422 | 501, .. }) => {
                    // A route that is missing says less than one that objects.
                    let is_missing = matches!(error, ClientError::Status { status: 404, .. });
                    refusal = refusal.filter(|_| is_missing).or(Some(error));
                }
                Err(error) => return Err(error),
            }
        }
        Err(refusal.unwrap_or(ClientError::Cancelled))
    }

    pub fn model(&self) -> &str {
        &self.model
    }

    /// Whether the server takes `top_k` and `ignore_eos`. If not, they are left out.
    pub(crate) fn takes_extras(&self) -> bool {
        self.takes_extras
    }

    /// How many sequences the server runs at once. Only llama.cpp says.
    pub fn slots(&self) -> Option<u32> {
        let ask = || self.http.get(&format!("{}/props", self.root)).ok();
        let props: Value = serde_json::from_slice(&self.is_llama_cpp.then(ask)??.body).ok()?;
        props["total_slots"].as_u64()?.try_into().ok()
    }

    /// Streams one completion, and never sends it twice. `on_tokens` is told of new tokens as they
    /// come, and hangs up by giving false.
    pub fn complete(
        &self,
        ask: &Ask,
        mut on_tokens: impl FnMut(u64) -> bool,
    ) -> Result<Completion, ClientError> {
        self.exchange(ask, &mut on_tokens).map(|(completion, _)| completion)
    }

    /// Also says whether it was llama.cpp that answered.
    fn exchange(
        &self,
        ask: &Ask,
        on_tokens: &mut dyn FnMut(u64) -> bool,
    ) -> Result<(Completion, bool), ClientError> {
        let (route, body) = self.request(ask);
        // llama.cpp offers keep-alive, yet closes the connection after every stream.
        let connection = if self.is_llama_cpp { "close" } else { "keep-alive" };
        let headers = [("content-type", "application/json"), ("connection", connection)];
        let target = format!("{}{route}", self.root);
        let mut reply =
            self.http.post_streaming(&target, &headers, body.as_bytes(), self.timeout)?;
        if !(200..300).contains(&reply.status) {
            let mut said = Vec::new();
            // Whatever part of it comes is worth quoting.
            let _ = reply.by_ref().take(QUOTED_BYTES).read_to_end(&mut said);
            let said = serde_json::from_slice(&said).unwrap_or_default();
            let message = match reply.status {
                401 | 403 => "it needs an API key, or refuses this one".to_owned(),
                _ => reply::complaint(&said).unwrap_or(format!("it will not serve {target}")),
            };
            return Err(ClientError::Status { status: reply.status, message });
        }
        let is_llama_cpp = reply.header("server").is_some_and(|it| it.starts_with("llama.cpp"));
        Ok((reply::read(reply, on_tokens)?, is_llama_cpp))
    }

    fn request(&self, ask: &Ask) -> (&'static str, String) {
        const CHAT: &str = "/v1/chat/completions";
        const TEXT: &str = "/v1/completions";
        let (route, key, prompt) = match ask.prompt {
            Prompt::Text(text) if self.chat_only => {
                (CHAT, "messages", json!([{"role": "user", "content": text}]))
            }
            Prompt::Text(text) => (TEXT, "prompt", json!(text)),
            Prompt::TokenIds(ids) => (TEXT, "prompt", json!(ids)),
            Prompt::Messages(messages) => (CHAT, "messages", json!(messages)),
        };
        let mut body = json!({
            "model": self.model,
            key: prompt,
            "max_tokens": ask.max_tokens,
            "stream": true,
        });
        let extras = [
            ("stream_options", Some(json!({"include_usage": true}))),
            ("ignore_eos", ask.ignore_eos.then_some(json!(true))),
            ("top_k", ask.top_k.map(Value::from)),
        ];
        let extras = extras.into_iter().filter(|_| self.takes_extras);
        for (key, value) in extras.chain([("temperature", ask.temperature.map(Value::from))]) {
            value.into_iter().for_each(|value| body[key] = value);
        }
        (route, body.to_string())
    }
}

fn first_model(http: &http::Client, root: &str) -> Result<String, ClientError> {
    let listed = http.checked(http.get(&format!("{root}/v1/models"))?)?;
    let listed: Value = serde_json::from_slice(&listed.body).unwrap_or_default();
    let name = listed["data"][0]["id"].as_str().map(str::to_owned);
    name.ok_or_else(|| ClientError::Reply("the server lists no model; give --model".into()))
}
