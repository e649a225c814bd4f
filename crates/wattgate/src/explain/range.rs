//! `--from` and `--to`: a part of a log, or a stretch of a server's history.

use anyhow::{Context, bail, ensure};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, civil};
use wattgate_analysis::Options;
use wattgate_control::units::parse_delay;
use wattgate_logs::{Clock, Trace};
use wattgate_report::format::duration;

const DEFAULT_HISTORY_S: f64 = 3600.0;
const UNIX_TIMES_S: std::ops::Range<f64> = 9e8..5e9;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Moment {
    AfterStart(f64),
    BeforeEnd(f64),
    At(Timestamp),
    Local(civil::DateTime),
    OfDay(civil::Time),
}

#[derive(Debug, Clone, Default, clap::Args)]
pub(super) struct RangeArgs {
    /// Leave out what came before: 90s after the start, -10min from the end, 14:30 or 2025-06-01T14:30Z
    #[arg(long, value_name = "TIME", value_parser = parse_moment, allow_hyphen_values = true, help_heading = "The trace")]
    from: Option<Moment>,
    /// Leave out what came after, written as for --from
    #[arg(long, value_name = "TIME", value_parser = parse_moment, allow_hyphen_values = true, help_heading = "The trace")]
    to: Option<Moment>,
}

fn parse_moment(text: &str) -> Result<Moment, &'static str> {
    let length_s = |text: &str| parse_delay(text).ok();
    let text = text.trim().replace('/', "-");
    let back =
        if text == "now" { Some("0") } else { text.trim_start_matches("now").strip_prefix('-') };
    let unix_s = text.parse().ok().filter(|seconds| UNIX_TIMES_S.contains(seconds));
    let unix =
        unix_s.and_then(|seconds: f64| Timestamp::from_microsecond((seconds * 1e6) as i64).ok());
    (back.and_then(length_s).map(Moment::BeforeEnd))
        .or_else(|| length_s(&text).map(Moment::AfterStart))
        .or_else(|| unix.or(text.parse().ok()).map(Moment::At))
        .or_else(|| text.parse().ok().filter(|_| text.contains('-')).map(Moment::Local))
        .or_else(|| text.parse().ok().filter(|_| text.contains(':')).map(Moment::OfDay))
        .ok_or(
            "expected a time such as 90s, -10min, 14:30, '2025-06-01 14:30' or 2025-06-01T14:30Z",
        )
}

fn after(at: Timestamp, seconds: f64) -> anyhow::Result<Timestamp> {
    Ok(at.checked_add(SignedDuration::try_from_secs_f64(seconds)?)?)
}

/// The moment at which a zone's clock shows `time`, within the day that begins at `day_from`.
fn within_day(
    time: civil::Time,
    day_from: Timestamp,
    zone: &TimeZone,
) -> anyhow::Result<Timestamp> {
    let date = zone.to_datetime(day_from).date();
    let today = zone.to_timestamp(date.to_datetime(time))?;
    Ok(if today >= day_from {
        today
    } else {
        zone.to_timestamp(date.tomorrow()?.to_datetime(time))?
    })
}

impl RangeArgs {
    /// For a server, whose history ends at `now`. Without flags it is the last hour.
    pub fn of_history(
        &self,
        now: Timestamp,
        zone: &TimeZone,
    ) -> anyhow::Result<(Timestamp, Timestamp)> {
        let resolve = |moment, latest: Timestamp| match moment {
            Moment::AfterStart(seconds) => bail!(
                "a server's history has no start to count from; write -{} for that long ago, or give a date",
                wattgate_control::units::format_duration(seconds)
            ),
            Moment::BeforeEnd(seconds) => after(now, -seconds),
            Moment::At(at) => Ok(at),
            Moment::Local(local) => Ok(zone.to_timestamp(local)?),
            Moment::OfDay(time) => within_day(time, after(latest, -86_400.0)?, zone),
        };
        let to = self.to.map_or(Ok(now), |moment| resolve(moment, now))?;
        let from = self.from.map_or(after(to, -DEFAULT_HISTORY_S), |moment| resolve(moment, to))?;
        ensure!(from < to, "--from ({from:.0}) must come before --to ({to:.0})");
        Ok((from, to))
    }

    /// Keeps the part that was asked for, and makes its beginning time zero.
    pub fn crop(
        &self,
        trace: &mut Trace,
        options: &mut Options,
        zone: Option<&TimeZone>,
    ) -> anyhow::Result<()> {
        let Some((start_s, end_s)) = trace.extent_s().filter(|_| self.from.or(self.to).is_some())
        else {
            return Ok(());
        };
        ensure!(trace.clock != Clock::Snapshot, "a snapshot has no time for --from or --to to cut");
        let resolve = |moment, earliest_s: f64| {
            let at = match (moment, &trace.clock) {
                (Moment::AfterStart(seconds), _) => return Ok(start_s + seconds),
                (Moment::BeforeEnd(seconds), _) => return Ok(end_s - seconds),
                (_, Clock::Relative | Clock::Snapshot) => bail!(
                    "the log has no dates, so give --from and --to as times after its start, such as 90s"
                ),
                (Moment::At(_), Clock::Wall { zone_assumed: true, .. }) => bail!(
                    "the log's times name no zone; write --from and --to as the log does, or add --timezone"
                ),
                (Moment::At(at), _) => at,
                (Moment::Local(local), Clock::Wall { zone: own, .. }) => {
                    zone.unwrap_or(own).to_timestamp(local)?
                }
                (Moment::OfDay(time), Clock::Wall { origin, zone: own, .. }) => {
                    // A time shortly before the log begins is not that of the next day.
                    let spare_s = (0.5 * (86_400.0 - (end_s - earliest_s))).max(0.0);
                    within_day(time, after(*origin, earliest_s - spare_s)?, zone.unwrap_or(own))?
                }
            };
            Ok(at.duration_since(origin_of(&trace.clock).unwrap_or(at)).as_secs_f64())
        };
        let from_s = self.from.map_or(Ok(start_s), |moment| resolve(moment, start_s))?.max(start_s);
        let to_s = self.to.map_or(Ok(end_s), |moment| resolve(moment, from_s))?.min(end_s);
        let whole = duration(end_s - start_s);
        let began = origin_of(&trace.clock).map(|at| {
            let zone = zone.cloned().unwrap_or(TimeZone::UTC);
            format!(" and begins at {:.0}", zone.to_datetime(at))
        });
        trace.crop(from_s, to_s.max(from_s));
        trace.extent_s().filter(|_| from_s < to_s).with_context(|| {
            let began = began.unwrap_or_default();
            format!("no reading lies between --from and --to; the log lasts {whole}{began}")
        })?;
        options.crop(from_s, to_s);
        if let Some(from) = origin_of(&trace.clock) {
            let on_trace = |at: Timestamp| at.duration_since(from).as_secs_f64();
            options.events.retain(|event| {
                on_trace(event.start) < to_s - from_s
                    && event.end.is_none_or(|end| on_trace(end) > 0.0)
            });
        }
        // A sum over several whole runs cannot be shared out.
        options.tokens = None;
        trace.warnings.push(format!(
            "Only the part from {} to {} of the {whole} is analysed. Counts of rows, pauses and alarms, and reports on events, are of the whole.",
            duration(from_s - start_s),
            duration(to_s - start_s)
        ));
        Ok(())
    }
}

fn origin_of(clock: &Clock) -> Option<Timestamp> {
    if let Clock::Wall { origin, .. } = clock { Some(*origin) } else { None }
}
