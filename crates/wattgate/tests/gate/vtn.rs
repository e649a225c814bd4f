//! An OpenADR 3 server, with as much as a client that reads events needs.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::mock::Mock;
use crate::mock::wire::Message;

const SECRET: &str = "hush&=+";
/// Fewer than are asked for, as a server may.
const PAGE: usize = 20;

#[derive(Default)]
pub struct State {
    pub events: Vec<Value>,
    pub is_down: bool,
    /// A 3.0 server that takes the secret only in a header, and refuses `targets`.
    pub is_older: bool,
    /// Only the latest token is taken.
    pub tokens: u32,
}

pub type MockVtn = Mock<State>;

impl MockVtn {
    pub fn start(events: Vec<Value>) -> Self {
        Self::serve(State { events, ..State::default() }, |state, request, wire| {
            let (status, body) = answer(&mut state.lock().unwrap(), request);
            wire.reply(status, body.to_string())
        })
    }

    /// Writes a schedule that follows this server, with more lines before and in `[openadr]`.
    pub fn schedule_in(&self, folder: &Path, before: &str, within: &str) -> PathBuf {
        fs::write(folder.join("login"), format!("ven:{SECRET}")).unwrap();
        let (path, url) = (folder.join("schedule.toml"), self.server.url());
        let server = format!("url = '{url}/adr/'\ncredentials = 'login'\npoll = '100ms'\n{within}");
        fs::write(&path, format!("format = 1\n{before}\n[openadr]\n{server}")).unwrap();
        path
    }
}

/// An event with one interval for each value.
pub fn event(id: &str, start: &str, each: &str, signal: &str, values: &[f64]) -> Value {
    let interval = |value| json!({"id": 0, "payloads": [{"type": signal, "values": [value]}]});
    json!({
        "id": id,
        "programID": "in-kw",
        "intervalPeriod": {"start": start, "duration": each},
        "intervals": values.iter().map(interval).collect::<Vec<_>>(),
    })
}

fn answer(state: &mut State, request: &Message) -> (u16, Value) {
    let (path, query) = request.target().split_once('?').unwrap_or((request.target(), ""));
    let given = |key: &'static str| query.split('&').filter_map(move |pair| pair.strip_prefix(key));
    let authorization = request.header("authorization").unwrap_or_default();
    let in_form = "grant_type=client_credentials&client_id=ven&client_secret=hush%26%3D%2B";
    let is_known = match state.is_older {
        true => authorization == "Basic dmVuOmh1c2gmPSs=",
        false => request.text() == in_form,
    };
    match path {
        _ if state.is_down => (503, Value::Null),
        "/adr/auth/token" if is_known => {
            state.tokens += 1;
            (200, json!({"access_token": format!("hush{}", state.tokens), "expires_in": 3600}))
        }
        _ if authorization != format!("Bearer hush{}", state.tokens) => (401, Value::Null),
        "/adr/programs/in-kw" => {
            let descriptor = json!({"payloadType": "IMPORT_CAPACITY_LIMIT", "units": "KW"});
            (200, json!({"payloadDescriptors": [descriptor]}))
        }
        "/adr/events" if state.is_older && query.contains("targets") => (400, Value::Null),
        "/adr/events" => {
            let is_shown = |event: &&Value| match event["targets"][0].as_str() {
                Some(target) => given("targets=").any(|asked| asked == target),
                None => !query.contains("targets"),
            };
            let skip = given("skip=").next().unwrap().parse().unwrap();
            (200, state.events.iter().filter(is_shown).skip(skip).take(PAGE).cloned().collect())
        }
        _ => (404, Value::Null),
    }
}
