//! Events from an OpenADR 3.0 or 3.1 server (a VTN).

mod client;
mod reading;
mod timing;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wattgate_meters::http::Url;

use crate::event::Event;
use crate::level::Level;
use crate::schedule::Schedule;
use crate::series::Series;
use crate::span::seconds;
use client::Vtn;
use reading::Reading;

/// These bound what is handed from one follower to the next. The soonest are kept.
const MOST_EVENTS: usize = 200;
const MOST_PIECES: usize = 1500;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Server {
    pub url: String,
    pub token_url: Option<String>,
    pub scope: Option<String>,
    pub credentials: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub program: Option<String>,
    pub targets: Vec<String>,
    pub poll_s: f64,
    /// For limits that name none.
    pub units: Option<String>,
    /// A site's limit, less this, times `share`, is ours.
    pub other_load_w: f64,
    pub share: f64,
    /// For `SIMPLE` payloads, from the lowest number.
    pub levels: Vec<(u32, Level)>,
    pub alerts: BTreeMap<String, Level>,
}

impl Server {
    pub(crate) fn levels(&self) -> impl Iterator<Item = Level> {
        self.levels.iter().map(|(_, level)| *level).chain(self.alerts.values().copied())
    }

    pub(crate) fn exposure(&self) -> Option<String> {
        let mut urls = self.token_url.iter().chain([&self.url]).flat_map(|url| Url::parse(url));
        let url = urls.find(|url| !url.is_tls() && !url.is_loopback())?;
        Some(format!("{url} is plain HTTP, so others can read credentials and forge events."))
    }
}

pub(crate) fn watts_in(units: &str) -> Option<f64> {
    match units.trim() {
        "W" | "w" | "WATTS" => Some(1.0),
        "KW" | "kW" | "kw" => Some(1e3),
        "MW" => Some(1e6),
        _ => None,
    }
}

/// Asks one server for its events, again and again.
pub(crate) struct Poller {
    vtn: Vtn,
    server: Server,
    series: Vec<Series>,
    seed: u64,
    pub(crate) events: Vec<Event>,
}

impl Poller {
    /// Connects to nothing yet.
    pub(crate) fn new(
        server: &Server,
        series: &[Series],
        seed: u64,
        events: Vec<Event>,
    ) -> Result<Self, String> {
        let vtn = Vtn::new(server).map_err(|error| format!("[openadr]: {error}"))?;
        Ok(Self { vtn, server: server.clone(), series: series.to_vec(), seed, events })
    }

    /// Brings `events` up to date, and says what is amiss. Without a whole answer they stay.
    pub(crate) fn poll(&mut self, now_s: f64) -> Option<String> {
        let listed = match self.vtn.events(&self.events) {
            Ok(listed) => listed,
            Err(error) => return Some(format!("OpenADR: {error}; known events stay in force")),
        };
        let mut programs = HashMap::new();
        let mut program = |id: &str| {
            programs.entry(id.to_owned()).or_insert_with(|| self.vtn.program(id)).clone()
        };
        let (mut events, mut problems) = (Vec::new(), Vec::new());
        for (id, json) in listed.iter().filter(|(_, json)| is_for(json, &self.server)) {
            let earlier = self.events.iter().find(|event| event.id == *id);
            let mut reading = Reading {
                server: &self.server,
                series: &self.series,
                seed: self.seed,
                now_s,
                program: &mut program,
            };
            let (event, problem) = reading.event(id, json, earlier);
            events.extend(event);
            problems.extend(problem);
        }
        problems.extend(keep_soonest(&mut events, now_s));
        self.events = events;
        let more = problems.len().saturating_sub(1);
        let more = if more > 0 { format!(" (and {more} more)") } else { String::new() };
        problems.first().map(|first| format!("OpenADR: {first}{more}"))
    }
}

impl Schedule {
    /// For the fuzzer: the schedule without its server, and with the events that the server `listed`.
    #[doc(hidden)]
    pub fn rehearse_events(&self, listed: &[Value], now: Timestamp) -> Self {
        let Some(server) = &self.server else { return self.clone() };
        let (series, now_s, program) = (&self.series, seconds(now), &mut |_: &str| Ok(Value::Null));
        let mut reading = Reading { server, series, seed: 0, now_s, program };
        let ours = listed.iter().filter(|json| is_for(json, server));
        let mut events = ours.filter_map(|json| reading.event("id", json, None).0).collect();
        keep_soonest(&mut events, now_s);
        Self { events, server: None, ..self.clone() }
    }
}

/// Targets are plain names in 3.1, and lists of values under a type in 3.0.
fn is_for(event: &Value, server: &Server) -> bool {
    let targets = list(&event["targets"]);
    let is_ours = |name: &Value| text(name).is_some_and(|name| server.targets.contains(&name));
    let names_us = |target: &Value| is_ours(target) || list(&target["values"]).iter().any(is_ours);
    server.program.as_ref().is_none_or(|ours| text(&event["programID"]).as_ref() == Some(ours))
        && (server.targets.is_empty() || targets.is_empty() || targets.iter().any(names_us))
}

/// Says so if something within a day had to be dropped. The rest will fit when its time is near.
fn keep_soonest(events: &mut Vec<Event>, now_s: f64) -> Option<String> {
    let start_s = |it: &Event| it.pieces.iter().map(|piece| piece.start_s).fold(f64::MAX, f64::min);
    events.sort_by(|a, b| start_s(a).total_cmp(&start_s(b)));
    let mut lost_s = events.get(MOST_EVENTS).map_or(f64::MAX, start_s);
    events.truncate(MOST_EVENTS);
    let pieces = events.iter().flat_map(|event| &event.pieces);
    let mut starts_s: Vec<f64> = pieces.map(|piece| piece.start_s).collect();
    starts_s.sort_by(f64::total_cmp);
    if let Some(&last_s) = starts_s.get(MOST_PIECES) {
        lost_s = lost_s.min(last_s);
        events.iter_mut().for_each(|event| event.pieces.retain(|piece| piece.start_s < last_s));
    }
    (lost_s < now_s + 86_400.0).then(|| {
        format!(
            "only the soonest {MOST_EVENTS} events and {MOST_PIECES} intervals are followed; narrow them with `program` or `targets`"
        )
    })
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Some servers write ids as numbers.
fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string))
}
