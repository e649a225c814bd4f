//! Turns a server's event into levels over time.

use jiff::Timestamp;
use serde_json::Value;

use super::timing::{Timing, luck};
use super::{Server, list, text, watts_in};
use crate::event::{Event, Piece};
use crate::file::tidy;
use crate::level::Level;
use crate::series::Series;
use crate::span::{Cause, seconds};

/// What has just ended still shows where the event that it overrode took over.
const KEPT_PAST_S: f64 = 120.0;
const SAME_TIME_S: f64 = 1e-3;

pub(super) struct Reading<'a> {
    pub server: &'a Server,
    pub series: &'a [Series],
    pub seed: u64,
    pub now_s: f64,
    /// Fetches a program, whose descriptors stand in for an event's.
    pub program: &'a mut dyn FnMut(&str) -> Result<Value, String>,
}

impl Reading<'_> {
    /// The event, if any of it is still to come, and what could not be understood. If nothing of a
    /// new version can be, the `earlier` one stays.
    pub(super) fn event(
        &mut self,
        id: &str,
        json: &Value,
        earlier: Option<&Event>,
    ) -> (Option<Event>, Option<String>) {
        let name = json["eventName"].as_str().filter(|name| !name.trim().is_empty());
        let mut event = Event {
            id: id.to_owned(),
            name: tidy(name.unwrap_or(id)),
            program: tidy(&text(&json["programID"]).unwrap_or_default()),
            priority: json["priority"].as_u64(),
            ..Event::default()
        };
        let problem = self.fill(&mut event, json, earlier).err();
        let problem =
            problem.map(|why| format!("event `{}` is not followed in full: {why}", event.name));
        if problem.is_some() && event.pieces.is_empty() {
            return (earlier.cloned(), problem);
        }
        // Without its anchor, an undated event that is over would start again.
        let is_undated = event.anchor.is_some() && written_s(json).is_none();
        (Some(event).filter(|event| !event.pieces.is_empty() || is_undated), problem)
    }

    fn fill(
        &mut self,
        event: &mut Event,
        json: &Value,
        earlier: Option<&Event>,
    ) -> Result<(), String> {
        let intervals = list(&json["intervals"]);
        if intervals.iter().all(|interval| list(&interval["payloads"]).is_empty()) {
            return Ok(());
        }
        let version = tidy(&text(&json["modificationDateTime"]).unwrap_or_default());
        let anchor = earlier.and_then(|it| it.anchor.as_ref()).filter(|(was, _)| *was == version);
        let anchor_s =
            anchor.map_or(written_s(json).unwrap_or(f64::MAX).min(self.now_s), |it| it.1);
        let timing = Timing::of(json, anchor_s, luck(self.seed, &event.id))?;
        (event.cycle_s, event.end_s) = (timing.cycle_s, timing.end_s);
        event.anchor = timing.starts_now.then_some((version, anchor_s));
        let mut outcome = Ok(());
        for (interval, time) in intervals.iter().zip(timing.intervals) {
            let last_s =
                if event.cycle_s.is_some() { event.end_s } else { time.end.min(event.end_s) };
            if time.is_empty() || time.start >= event.end_s || last_s < self.now_s - KEPT_PAST_S {
                continue;
            }
            for payload in list(&interval["payloads"]) {
                let signal = tidy(payload["type"].as_str().unwrap_or_default());
                // Several values share out the interval.
                let values = list(&payload["values"]);
                let edge_s = |n: usize| {
                    time.start + (time.end - time.start) * n as f64 / values.len() as f64
                };
                for (n, value) in values.iter().enumerate() {
                    match self.level(&signal, value, json) {
                        Ok(level) => {
                            let (start_s, end_s, signal) =
                                (edge_s(n), edge_s(n + 1), signal.clone());
                            event.pieces.push(Piece { start_s, end_s, signal, level });
                        }
                        Err(why) => outcome = outcome.and(Err(why)),
                    }
                }
            }
        }
        simplify(event, self.now_s);
        outcome
    }

    fn level(
        &mut self,
        signal: &str,
        value: &Value,
        json: &Value,
    ) -> Result<Option<Level>, String> {
        let (server, all_series) = (self.server, self.series);
        let series = |cause| all_series.iter().find(|series| series.cause == cause);
        let number = || value.as_f64().ok_or_else(|| format!("its {signal} is not a number"));
        match signal {
            "IMPORT_CAPACITY_LIMIT" | "DISPATCH_SETPOINT" => {
                let units = self.described(json, signal, "units")?.or(server.units.clone());
                let units =
                    units.ok_or_else(|| format!("its {signal} names no unit; set `units`"))?;
                let unit_w = watts_in(&units)
                    .ok_or_else(|| format!("its {signal} is in {units}, not in W, KW or MW"))?;
                let site_w = Some(number()? * unit_w).filter(|w| *w >= 0.0 && w.is_finite());
                let site_w =
                    site_w.ok_or_else(|| format!("its {signal} of {value} is no limit"))?;
                Ok(Some(Level::Watts((site_w - server.other_load_w).max(0.0) * server.share)))
            }
            "SIMPLE" => {
                let asked = number()?;
                match server.levels.iter().rfind(|(number, _)| f64::from(*number) <= asked) {
                    None if asked > 0.0 => {
                        Err(format!("give SIMPLE level {asked} a budget under `levels`"))
                    }
                    mapped => Ok(mapped.map(|(_, level)| *level)),
                }
            }
            "PRICE" => {
                let Some(series) = series(Cause::Price) else { return Ok(None) };
                series.check_currency(self.described(json, signal, "currency")?.as_deref())?;
                match self.described(json, signal, "units")?.map(|it| it.to_uppercase()).as_deref()
                {
                    None | Some("KWH") => Ok(series.level_for(number()?)),
                    Some("MWH") => Ok(series.level_for(number()? / 1e3)),
                    Some(units) => Err(format!("its PRICE is for {units}, not for KWH or MWH")),
                }
            }
            "GHG" => series(Cause::Carbon).map_or(Ok(None), |it| Ok(it.level_for(number()? / 1e3))),
            "DISPATCH_SETPOINT_RELATIVE"
            | "CONTROL_SETPOINT"
            | "CONTROL_LEVEL_OFFSET"
            | "CONTROL_LEVEL_OFFSET_PERCENT" => {
                Err(format!("what {signal} asks for depends on the program, so it is not acted on"))
            }
            _ => Ok(server.alerts.get(signal).copied()),
        }
    }

    /// A field of the payload's descriptor, in the event or else in its program.
    fn described(
        &mut self,
        json: &Value,
        signal: &str,
        field: &str,
    ) -> Result<Option<String>, String> {
        let find = |owner: &Value| {
            let own =
                list(&owner["payloadDescriptors"]).iter().filter(|it| it["payloadType"] == signal);
            own.into_iter().find_map(|descriptor| descriptor[field].as_str().map(tidy))
        };
        match (find(json), text(&json["programID"])) {
            (None, Some(program)) => Ok(find(&(self.program)(&program)?)),
            (found, _) => Ok(found),
        }
    }
}

fn written_s(json: &Value) -> Option<f64> {
    let time = |key: &str| json[key].as_str()?.parse::<Timestamp>().ok();
    time("modificationDateTime").or(time("createdDateTime")).map(seconds)
}

/// Joins pieces that go on at the same level, and drops those that can have no effect.
fn simplify(event: &mut Event, now_s: f64) {
    let Event { pieces, priority, cycle_s, end_s, .. } = event;
    pieces.sort_by(|a, b| a.signal.cmp(&b.signal).then(a.start_s.total_cmp(&b.start_s)));
    pieces.dedup_by(|next, last| {
        let goes_on = (&last.signal, last.level) == (&next.signal, next.level)
            && (last.end_s - next.start_s).abs() < SAME_TIME_S;
        last.end_s = if goes_on { next.end_s } else { last.end_s };
        goes_on
    });
    if let Some(round_s) = *cycle_s
        && pieces.iter().all(|piece| piece.end_s - piece.start_s > round_s - SAME_TIME_S)
    {
        pieces.iter_mut().for_each(|piece| piece.end_s = *end_s);
        *cycle_s = None;
    }
    pieces.retain(|piece| {
        (piece.level.is_some() || priority.is_some())
            && (cycle_s.is_some() || piece.end_s > now_s - KEPT_PAST_S)
    });
}
