//! vLLM's and SGLang's pause routes, as their source has them: one flag with no owner, and a pause
//! that aborts running requests unless it is told otherwise.

use std::io;
use std::sync::Mutex;

use serde_json::json;

use super::wire::{Message, Wire, hang_up};
use super::{Mock, sleep_ms};

const STEP_MS: u64 = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Vllm,
    /// Before `mode` was added: it ignores the parameter, and aborts.
    OldVllm,
    VllmWithoutDevMode,
    /// It answers a pause, and runs on.
    DeafVllm,
    Sglang,
}

#[derive(Debug, Default)]
pub struct State {
    pub is_loading: bool,
    pub api_key: Option<&'static str>,
    /// How long a resume takes to act.
    pub resume_ms: u64,
    /// Resumes are lost on their way, which makes a pause last.
    pub loses_resumes: bool,
    pub is_paused: bool,
    /// The parts of vLLM that are asleep.
    pub asleep: Vec<&'static str>,
    /// Calls marked `?by=trainer` set and clear this, to catch another's call in between.
    pub is_trainers: bool,
    pub trespasses: Vec<String>,
    pub pauses: u32,
    pub running: u32,
    /// The prompts of the requests that a pause aborted.
    pub aborted: Vec<String>,
    aborts: u32,
}

pub type MockEngine = Mock<State>;

impl MockEngine {
    pub fn start(kind: Kind) -> Self {
        Self::serve(State::default(), move |state, request, wire| {
            answer(kind, state, request, wire)
        })
    }
}

/// The body of a user's streamed request.
pub fn generation(tokens: u64) -> String {
    json!({"model": "mock", "prompt": "user", "max_tokens": tokens, "stream": true}).to_string()
}

/// The tokens in a reply that ended as it should.
pub fn whole_tokens(reply: &Message) -> Option<usize> {
    let text = reply.text();
    (text.contains("\"length\"") && text.ends_with("[DONE]\n\n"))
        .then(|| text.matches("tok ").count())
}

fn answer(kind: Kind, shared: &Mutex<State>, request: &Message, wire: &mut Wire) -> io::Result<()> {
    let (path, query) = request.target().split_once('?').unwrap_or((request.target(), ""));
    if matches!(path, "/resume" | "/continue_generation") {
        let resume_ms = shared.lock().unwrap().resume_ms;
        sleep_ms(resume_ms);
        if shared.lock().unwrap().loses_resumes {
            return hang_up();
        }
    }
    let mut state = shared.lock().unwrap();
    let (is_sglang, by_trainer) = (kind == Kind::Sglang, query.contains("by=trainer"));
    let key = request.header("authorization").and_then(|value| value.strip_prefix("Bearer "));
    if state.is_loading {
        return wire.reply(503, "");
    }
    if state.api_key.is_some() && key != state.api_key && (is_sglang || path.starts_with("/v1")) {
        return wire.reply(401, r#"{"error":"Unauthorized"}"#);
    }
    let is_flag_call = ["/pause", "/resume", "/continue"].iter().any(|call| path.starts_with(call));
    if is_flag_call && state.is_trainers && !by_trainer {
        state.trespasses.push(path.to_owned());
    }
    let mut body = json!({});
    match (path, is_sglang) {
        ("/v1/models", _) => body = json!({"data": [{"id": "mock"}]}),
        ("/v1/completions", _) if request.json()["model"] == "mock" => {
            drop(state);
            return generate(shared, request, wire);
        }
        ("/health", _) => {}
        ("/openapi.json", false) => {
            let mode = json!({"name": "mode", "schema": {"enum": ["abort", "wait", "keep"]}});
            let known = if kind == Kind::OldVllm { json!({"name": "clear_cache"}) } else { mode };
            body = json!({"paths": {"/pause": {"post": {"parameters": [known]}}}});
        }
        ("/openapi.json", true) => {
            let input = json!({"properties": {"mode": {"enum": ["abort", "retract", "in_place"]}}});
            body = json!({"components": {"schemas": {"PauseGenerationReqInput": input}}});
        }
        _ if kind == Kind::VllmWithoutDevMode => return wire.reply(404, ""),
        ("/pause", false) if kind == Kind::DeafVllm => {}
        ("/pause", false) => {
            state.pause(kind == Kind::Vllm && query.contains("mode=keep"), by_trainer)
        }
        ("/pause_generation" | "/continue_generation", true) if !request.json().is_object() => {
            return wire.reply(400, "");
        }
        ("/pause_generation", true) => {
            state.pause(request.json()["mode"] == "in_place", by_trainer)
        }
        ("/resume", false) | ("/continue_generation", true) => state.resume(by_trainer),
        ("/is_paused", false) => body = json!({"is_paused": state.is_paused}),
        ("/is_sleeping", false) => body = json!({"is_sleeping": state.is_paused}),
        ("/ready", true) if state.is_paused => return wire.reply(503, ""),
        ("/ready", true) | ("/start_weight_update" | "/finish_weight_update", false) => {}
        ("/sleep", false) => {
            state.pause(false, by_trainer);
            state.asleep = vec!["weights", "kv_cache"];
        }
        ("/wake_up", false) => {
            state.asleep.retain(|part| query.contains("tags=") && !query.contains(part));
            if state.asleep.is_empty() {
                state.resume(by_trainer);
            }
        }
        // SGLang takes a pause to mean that no request is running.
        ("/update_weights_from_disk", true) if state.is_paused && !state.is_trainers => {
            state.trespasses.push("an update under the gate's pause".into());
        }
        ("/update_weights_from_disk", true) => {}
        _ => return wire.reply(404, ""),
    }
    drop(state);
    wire.reply(200, body.to_string())
}

impl State {
    fn pause(&mut self, keeps_work: bool, by_trainer: bool) {
        self.is_paused = true;
        self.is_trainers |= by_trainer;
        self.pauses += u32::from(!by_trainer);
        self.aborts += u32::from(!keeps_work);
    }

    fn resume(&mut self, by_trainer: bool) {
        self.is_paused = false;
        self.is_trainers &= !by_trainer;
    }
}

fn generate(shared: &Mutex<State>, request: &Message, wire: &mut Wire) -> io::Result<()> {
    let event = |text: &str, finish: Option<&str>| {
        format!(
            "data: {}\n\n",
            json!({"choices": [{"index": 0, "text": text, "finish_reason": finish}]})
        )
    };
    let request = request.json();
    let aborts = shared.lock().unwrap().aborts;
    let mut stream = || {
        wire.begin_stream()?;
        let (mut left, mut finish) = (request["max_tokens"].as_u64().unwrap(), "length");
        while left > 0 {
            sleep_ms(STEP_MS);
            let mut state = shared.lock().unwrap();
            if state.aborts > aborts {
                state.aborted.push(request["prompt"].as_str().unwrap().to_owned());
                (left, finish) = (0, "abort");
            } else if !state.is_paused {
                wire.send_chunk(event("tok ", None))?;
                left -= 1;
            }
        }
        wire.send_chunk(event("", Some(finish)) + "data: [DONE]\n\n")?;
        wire.send_chunk("")
    };
    shared.lock().unwrap().running += 1;
    let outcome = stream();
    shared.lock().unwrap().running -= 1;
    outcome
}
