//! SGLang's live cap, as its source has it: the sequences of a batch wait inside the engine until
//! fewer than the cap are running.

use std::io;
use std::sync::Mutex;

use serde_json::{Value, json};

use super::wire::{Message, Wire};
use super::{Mock, sleep_ms};

const KEY: &str = "max_running_requests_cap";
const SLOTS: u64 = 64;
const SEQUENCE_MS: u64 = 40;

#[derive(Debug, Default)]
pub struct State {
    pub cap: Option<u64>,
    pub running: u64,
    pub waiting: u64,
    pub most_running: u64,
}

pub type MockSglang = Mock<State>;

impl MockSglang {
    pub fn start(cap: Option<u64>) -> Self {
        Self::serve(State { cap, ..State::default() }, answer)
    }
}

fn answer(shared: &Mutex<State>, request: &Message, wire: &mut Wire) -> io::Result<()> {
    let mut state = shared.lock().unwrap();
    let reply = match request.target() {
        "/server_info" => json!({"internal_states": [
            {KEY: state.cap, "dp_size": 1, "effective_max_running_requests_per_dp": SLOTS}
        ]}),
        "/v1/loads?include=core" => json!({"loads": [
            {"num_running_reqs": state.running, "num_waiting_reqs": state.waiting}
        ]}),
        "/set_internal_state" => {
            let cap = request.json()["server_args"][KEY].as_u64();
            let is_valid = cap.is_none_or(|cap| (1..=SLOTS).contains(&cap));
            state.cap = if is_valid { cap } else { state.cap };
            json!([is_valid])
        }
        "/generate" => {
            drop(state);
            generate(shared, request.json()["text"].as_array().unwrap())
        }
        _ => return wire.reply(404, ""),
    };
    wire.reply(200, reply.to_string())
}

fn generate(shared: &Mutex<State>, prompts: &[Value]) -> Value {
    let mut left = prompts.len() as u64;
    shared.lock().unwrap().waiting += left;
    while left > 0 {
        let mut state = shared.lock().unwrap();
        let started = left.min(state.cap.unwrap_or(SLOTS).saturating_sub(state.running));
        (state.running, state.waiting) = (state.running + started, state.waiting - started);
        state.most_running = state.most_running.max(state.running);
        drop(state);
        sleep_ms(SEQUENCE_MS);
        shared.lock().unwrap().running -= started;
        left -= started;
    }
    prompts
        .iter()
        .map(|text| json!({"text": text, "meta_info": {"completion_tokens": 3}}))
        .collect()
}
