//! The schedule file, as people write it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;
use toml::Value;
use wattgate_control::units::parse_power;
use wattgate_logs::rates::parse_flat;
use wattgate_meters::http::Url;

use crate::calendar::{Dates, Days, Period, TimeOfDay, moments};
use crate::event::{Event, Piece};
use crate::level::{Level, Slope};
use crate::openadr::{Server, watts_in};
use crate::ramp::Ramps;
use crate::schedule::{Schedule, zone_named};
use crate::series::{RateStep, Series, Source};
use crate::span::{Cause, seconds};
use crate::written::{Seconds, Several, Written};

const FORMAT: i64 = 1;
const RAMP_IN: Slope = Slope(Level::Share(0.05));
const RAMP_OUT: Slope = Slope(Level::Share(0.01));
const LEAD_S: f64 = 10.0;
const LONGEST_LEAD_S: f64 = 3600.0;
const POLL_S: f64 = 30.0;
const SHORTEST_POLL_S: f64 = 0.1;
const LONGEST_NAME: usize = 128;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "format")]
    _format: i64,
    timezone: Option<String>,
    ramp_in: Option<Written<Slope>>,
    ramp_out: Option<Written<Slope>>,
    lead: Option<Written<Seconds>>,
    floor: Option<Written<Level>>,
    #[serde(default)]
    period: Vec<PeriodEntry>,
    #[serde(default)]
    event: Vec<EventEntry>,
    price: Option<SeriesEntry>,
    carbon: Option<SeriesEntry>,
    openadr: Option<ServerEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PeriodEntry {
    name: Option<String>,
    days: Option<Several<Days>>,
    dates: Option<Several<Dates>>,
    except: Option<Several<Dates>>,
    from: Option<Written<TimeOfDay>>,
    to: Option<Written<TimeOfDay>>,
    budget: Written<Level>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EventEntry {
    name: Option<String>,
    start: Written<String>,
    end: Option<Written<String>>,
    duration: Option<Written<Seconds>>,
    budget: Written<Level>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SeriesEntry {
    file: Option<PathBuf>,
    column: Option<Written<String>>,
    unit: Option<String>,
    timezone: Option<String>,
    date_order: Option<String>,
    steps: Vec<StepEntry>,
    missing: Option<Written<Level>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StepEntry {
    above: Written<String>,
    budget: Written<Level>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ServerEntry {
    url: String,
    token_url: Option<String>,
    scope: Option<String>,
    credentials: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    program: Option<Written<String>>,
    targets: Option<Several<String>>,
    poll: Option<Written<Seconds>>,
    units: Option<String>,
    other_load: Option<Written<String>>,
    share: Option<Written<Level>>,
    #[serde(default)]
    levels: BTreeMap<String, Written<Level>>,
    #[serde(default)]
    alerts: BTreeMap<String, Written<Level>>,
}

/// Leaves the series unread.
pub(crate) fn parse(text: &str, folder: &Path) -> Result<Schedule, String> {
    // The parser's own message quotes the line, which may be a secret that does not belong here.
    let unreadable = |error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        format!("line {}: {}", before.matches('\n').count() + 1, error.message().trim_end())
    };
    match text.parse::<toml::Table>().map_err(unreadable)?.get("format") {
        Some(Value::Integer(FORMAT)) => {}
        Some(Value::Integer(newer)) if *newer > FORMAT => {
            return Err(format!(
                "it has schedule format {newer}, and this wattgate reads format {FORMAT}; upgrade wattgate"
            ));
        }
        _ => {
            return Err(format!("it must begin with the line `format = {FORMAT}`, without quotes"));
        }
    }
    let file: File = toml::from_str(text).map_err(unreadable)?;
    let zone = file.timezone.as_deref().map(zone_named).transpose()?;
    if zone.is_none() && !file.period.is_empty() {
        return Err(
            "periods need a zone; add a line such as timezone = \"Europe/Berlin\" below `format`"
                .into(),
        );
    }
    let ramps = Ramps {
        down: file.ramp_in.map_or(RAMP_IN, |it| it.0),
        up: file.ramp_out.map_or(RAMP_OUT, |it| it.0),
        lead_s: file.lead.map_or(LEAD_S, |it| it.0.0),
        floor: file.floor.map(|it| it.0),
    };
    if ramps.lead_s > LONGEST_LEAD_S {
        return Err("`lead` can be 1h at most".into());
    }
    let periods = file.period.into_iter().zip(1..).map(|(entry, n)| entry.period(n));
    let events =
        file.event.into_iter().zip(1..).map(|(entry, n)| {
            entry.event(n, zone.as_ref()).map_err(|why| format!("event {n}: {why}"))
        });
    let series = [(Cause::Price, file.price), (Cause::Carbon, file.carbon)];
    let series = series.into_iter().filter_map(|(cause, entry)| {
        let series = entry?.series(cause, folder, file.openadr.is_some());
        Some(series.map_err(|why| format!("[{}]: {why}", cause.name())))
    });
    let series = series.collect::<Result<_, _>>()?;
    let server = file.openadr.map(|entry| entry.server(folder)).transpose();
    Ok(Schedule {
        periods: periods.collect::<Result<_, _>>()?,
        events: events.collect::<Result<_, _>>()?,
        series,
        server: server.map_err(|why| format!("[openadr]: {why}"))?,
        timezone: file.timezone.unwrap_or_else(|| "UTC".to_owned()),
        ramps,
        warnings: Vec::new(),
    })
}

/// Someone else's text, made fit for a line of a log or a table.
pub(crate) fn tidy(name: &str) -> String {
    name.chars().map(|c| if c.is_control() { ' ' } else { c }).take(LONGEST_NAME).collect()
}

impl PeriodEntry {
    fn period(self, number: u32) -> Result<Period, String> {
        let (from, to) = match (self.from, self.to) {
            (None, None) => Some((TimeOfDay::START, TimeOfDay::END)),
            (Some(from), Some(to)) if from.0 != to.0 && from.0 != TimeOfDay::END => {
                Some((from.0, to.0))
            }
            _ => None,
        }
        .ok_or_else(|| {
            format!("period {number}: give `from` (before 24:00) and a different `to`, or neither for whole days")
        })?;
        let days = self.days.map(|list| Days(list.0.iter().fold(0, |bits, days| bits | days.0)));
        Ok(Period {
            name: self.name.map_or_else(|| format!("period {number}"), |name| tidy(&name)),
            days: days.unwrap_or(Days::ALL),
            dates: self.dates.map(|list| list.0).unwrap_or_default(),
            except: self.except.map(|list| list.0).unwrap_or_default(),
            from,
            to,
            level: self.budget.0,
        })
    }
}

impl EventEntry {
    fn event(self, number: u32, zone: Option<&TimeZone>) -> Result<Event, String> {
        let read = |text: &str| {
            let exact = text.parse::<Timestamp>().ok().map(|at| (at, at));
            exact.or_else(|| moments(text.parse().ok()?, zone?)).ok_or_else(|| {
                format!("`{text}` is not a time such as 2027-01-04T17:00:00Z; without an offset it needs `timezone`")
            })
        };
        let start = read(&self.start.0)?.0;
        let start_s = seconds(start);
        let end_s = match (self.end, self.duration) {
            (Some(end), None) => seconds(read(&end.0)?.1),
            (None, Some(duration)) => start_s + duration.0.0,
            _ => return Err("give either `end` or `duration`".into()),
        };
        if end_s <= start_s {
            return Err("it must end after it starts".into());
        }
        let piece = Piece { start_s, end_s, signal: String::new(), level: Some(self.budget.0) };
        let name = self.name.map(|name| tidy(&name));
        Ok(Event {
            // Not its place in the file, which an edit may change while it runs.
            id: format!("{}@{start}", name.as_deref().unwrap_or("event")),
            name: name.unwrap_or_else(|| format!("event {number}")),
            pieces: vec![piece],
            end_s,
            ..Event::default()
        })
    }
}

impl SeriesEntry {
    fn series(self, cause: Cause, folder: &Path, has_server: bool) -> Result<Series, String> {
        if self.file.is_none() && (!has_server || self.missing.is_some()) {
            return Err("name the series' `file`".into());
        }
        let example = if cause == Cause::Price { "150EUR/MWh" } else { "400g/kWh" };
        let source = self.file.map(|file| Source {
            path: folder.join(file),
            column: self.column.map(|it| it.0),
            unit: self.unit,
            timezone: self.timezone,
            date_order: self.date_order,
            stamp: None,
        });
        let missing = self.missing.map(|it| it.0);
        let (steps, runs) = (Vec::new(), Vec::new());
        let mut series = Series { cause, steps, currency: None, missing, source, runs };
        for StepEntry { above: Written(above), budget } in self.steps {
            let (above_per_kwh, unit) =
                parse_flat(&above, Series::kind(cause)).ok_or_else(|| {
                    format!("`{above}` is not a rate with its unit, such as {example}")
                })?;
            if series.check_currency(unit.currency.as_deref()).is_err() {
                return Err("the steps must share one currency".into());
            }
            series.currency = series.currency.or(unit.currency);
            series.steps.push(RateStep { above_per_kwh, above: tidy(&above), level: budget.0 });
        }
        series.steps.sort_by(|a, b| a.above_per_kwh.total_cmp(&b.above_per_kwh));
        if series.steps.is_empty() {
            return Err(format!(
                "add a step, such as {{ above = \"{example}\", budget = \"75%\" }}"
            ));
        }
        match series.steps.windows(2).find(|two| two[0].above_per_kwh == two[1].above_per_kwh) {
            Some(two) => Err(format!("two steps are above {}; keep one", two[0].above)),
            None => Ok(series),
        }
    }
}

impl ServerEntry {
    fn server(self, folder: &Path) -> Result<Server, String> {
        for url in self.token_url.iter().chain([&self.url]) {
            Url::parse(url).map_err(|error| error.to_string())?;
            if url.contains('?') {
                return Err(
                    "a URL here takes no query, since a schedule must hold no secret".into()
                );
            }
        }
        let poll_s = self.poll.map_or(POLL_S, |it| it.0.0);
        if poll_s < SHORTEST_POLL_S {
            return Err("`poll` must be 100ms or more".into());
        }
        if self.units.as_deref().is_some_and(|units| watts_in(units).is_none()) {
            return Err("`units` must be W, KW or MW".into());
        }
        let share = match self.share {
            None => 1.0,
            Some(Written(Level::Share(share))) => share,
            Some(_) => {
                return Err("`share` must be a share of the site's limit, such as 25%".into());
            }
        };
        let level = |(key, level): (String, Written<Level>)| match key.parse() {
            Ok(number @ 1..) => Ok((number, level.0)),
            _ => Err(format!("`{key}` under `levels` is not a SIMPLE level such as 1, 2 or 3")),
        };
        let mut levels: Vec<_> = self.levels.into_iter().map(level).collect::<Result<_, _>>()?;
        levels.sort_by_key(|(number, _)| *number);
        let alert = |(key, level): (String, Written<Level>)| {
            (format!("ALERT_{}", key.to_uppercase().trim_start_matches("ALERT_")), level.0)
        };
        let other_load_w = self.other_load.map(|it| parse_power(&it.0)).transpose();
        Ok(Server {
            url: self.url,
            token_url: self.token_url,
            scope: self.scope,
            credentials: self.credentials.map(|file| folder.join(file)),
            ca_file: self.ca_file.map(|file| folder.join(file)),
            program: self.program.map(|it| it.0),
            targets: self.targets.map(|list| list.0).unwrap_or_default(),
            poll_s,
            units: self.units,
            other_load_w: other_load_w.map_err(|error| error.to_string())?.unwrap_or(0.0),
            share,
            levels,
            alerts: self.alerts.into_iter().map(alert).collect(),
        })
    }
}
