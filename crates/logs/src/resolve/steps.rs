//! Tells a clock that was set from rows that are merely out of order, and repairs both.

use std::collections::HashMap;

use jiff::civil::Weekday;

use super::Notes;
use crate::cell::stamp::{DAY_US, Epoch, HOUR_US, MINUTE_US, SECOND_US};
use crate::error::{Result, refuse};
use crate::series::{Point, Series};

const MOST_STRETCHES: usize = 50_000;
const HEAD_POINTS: usize = 8;
const YEAR_US: i64 = 365 * DAY_US;
/// A clock that goes back further than this was not corrected: the rows are of another run.
const LONGEST_STEP_BACK_US: i64 = 2 * HOUR_US + MINUTE_US;

/// Rows whose times rise without a gap.
struct Stretch {
    position: usize,
    len: usize,
    head: Vec<Point>,
    before_last_us: Option<i64>,
    last_us: i64,
}

impl Stretch {
    fn first_us(&self) -> i64 {
        self.head[0].us
    }
}

/// The steps of one file's clock, so that all its series are moved by the same amounts.
#[derive(Debug)]
pub struct Steps {
    epoch: Epoch,
    /// When each happened, by the clock before it, and what undoes it.
    known: Vec<(i64, i64)>,
}

impl Steps {
    pub fn new(epoch: Epoch) -> Self {
        Self { epoch, known: Vec::new() }
    }

    pub fn found_any(&self) -> bool {
        !self.known.is_empty()
    }

    /// Returns the series in time order, with the clock's steps taken out.
    pub fn repair(&mut self, mut series: Series, notes: &mut Notes) -> Result<Series> {
        if !series.is_out_of_order() && series.longest_step_us() < HOUR_US {
            return Ok(series);
        }
        let Some(interval_us) = series.median_interval_us() else {
            series.sort();
            return Ok(series);
        };
        let Some(stretches) = stretches(&series, interval_us) else {
            notes.was_sorted |= series.is_out_of_order();
            series.sort();
            return Ok(series);
        };
        if let Some(kept) = without_strays(&series, &stretches) {
            notes.stray_times += series.len() - kept.len();
            return self.repair(kept, notes);
        }
        let copies = copies(&series, &stretches);
        let mut corrections = Vec::new();
        let mut has_copies = false;
        for (pair, is_copy) in stretches.windows(2).zip(copies.into_iter().skip(1)) {
            has_copies |= is_copy;
            if !is_copy && self.stepped_back(&pair[0], &pair[1], interval_us, notes)? {
                corrections.push(self.correction(&pair[0], &pair[1], interval_us));
            }
        }
        let is_unsteady = !corrections.is_empty() && self.epoch != Epoch::Start;
        for pair in stretches.windows(2) {
            if self.stepped_forward(&pair[0], &pair[1], interval_us, is_unsteady) {
                corrections.push(self.correction(&pair[0], &pair[1], interval_us));
            }
        }
        if !corrections.is_empty() {
            corrections.sort_unstable();
            let (mut corrections, mut shift_us) = (corrections.into_iter().peekable(), 0_i64);
            series = series.with_points(series.points().enumerate().map(|(position, point)| {
                shift_us = shift_us.saturating_add(
                    corrections.next_if(|(at, _)| *at == position).map_or(0, |(_, by_us)| by_us),
                );
                Point { us: point.us.saturating_add(shift_us), ..point }
            }));
        }
        notes.was_sorted |= series.is_out_of_order() && !has_copies;
        series.sort();
        if has_copies {
            let mut before = None;
            let kept = series.with_points(
                series.points().filter(|point| before.replace(*point) != Some(*point)),
            );
            notes.copies += series.len() - kept.len();
            series = kept;
        }
        Ok(series)
    }

    pub fn describe(&self) -> Option<String> {
        let &(_, first_us) = self.known.first()?;
        let steps = self.known.iter().take(4).map(|&(_, by_us)| {
            format!(
                "{} {:.1} s",
                if by_us > 0 { "back" } else { "forward" },
                by_us.abs() as f64 / 1e6
            )
        });
        let steps = steps.collect::<Vec<_>>().join(", ")
            + if self.known.len() > 4 { " and more" } else { "" };
        Some(match self.epoch {
            Epoch::Start => format!(
                "The time starts over ({steps}); the parts were laid end to end. If they are different devices, name them with --device-column."
            ),
            Epoch::Local if (first_us.abs() - HOUR_US).abs() < MINUTE_US => {
                format!(
                    "The clock steps ({steps}), as for daylight saving; the step was taken out. With --timezone, the zone's own rules decide."
                )
            }
            _ => format!(
                "The clock steps ({steps}); each step was taken out, and the readings after it follow on at the usual interval."
            ),
        })
    }

    fn stepped_back(
        &self,
        early: &Stretch,
        late: &Stretch,
        interval_us: i64,
        notes: &mut Notes,
    ) -> Result<bool> {
        let back_us = early.last_us - late.first_us();
        if back_us <= 0 {
            return Ok(false);
        }
        let is_near = |a: i64, b: i64| (a - b).abs() <= 2 * interval_us;
        if self.epoch != Epoch::Utc
            && self.epoch != Epoch::Start
            && is_whole_hour(back_us + interval_us, interval_us)
            && !is_near(late.last_us, early.first_us())
        {
            let on_the_hour =
                (early.last_us + 2 * interval_us).rem_euclid(HOUR_US) <= 2 * interval_us;
            if on_the_hour {
                return Ok(true);
            }
        }
        let is_hole = |from_us: i64, to_us: i64| 2 * (to_us - from_us) >= 3 * interval_us;
        let came_early = early.before_last_us.is_none_or(|before_us| {
            before_us <= late.first_us() && is_hole(before_us, early.last_us)
        });
        let came_late = late
            .head
            .get(1)
            .is_none_or(|second| second.us > early.last_us && is_hole(late.first_us(), second.us));
        if came_early || came_late || late.last_us < early.first_us() {
            return Ok(false);
        }
        let span_us = early.last_us - early.first_us();
        let is_alike = |a: i64, b: i64| (a - b).abs() <= span_us / 10;
        if self.epoch != Epoch::Start
            && is_alike(early.first_us(), late.first_us())
            && is_alike(early.last_us, late.last_us)
        {
            refuse!(
                "the same stretch of time comes twice with different readings, so the rows hold \
                 several devices; name the column that tells them apart with --device-column, or \
                 split the file"
            );
        }
        let is_step = back_us <= LONGEST_STEP_BACK_US || self.epoch == Epoch::Start;
        notes.runs_overlap |= !is_step;
        Ok(is_step)
    }

    /// Most jumps forward are gaps. These are not.
    fn stepped_forward(
        &self,
        early: &Stretch,
        late: &Stretch,
        interval_us: i64,
        is_unsteady: bool,
    ) -> bool {
        let ahead_us = late.first_us() - early.last_us - interval_us;
        let was_unset = matches!(self.epoch, Epoch::Utc | Epoch::Local)
            && early.last_us < 31 * YEAR_US
            && ahead_us > 10 * YEAR_US;
        let is_spring = self.epoch == Epoch::Local && clocks_go_forward(early.last_us, interval_us);
        was_unset || is_whole_hour(ahead_us, interval_us) && (is_unsteady || is_spring)
    }

    fn correction(&mut self, early: &Stretch, late: &Stretch, interval_us: i64) -> (usize, i64) {
        let mut by_us = early.last_us + interval_us - late.first_us();
        if is_whole_hour(by_us.abs(), interval_us) {
            by_us = HOUR_US * by_us.signum();
        }
        let is_same = |&&(at_us, known_us): &&(i64, i64)| {
            (at_us - early.last_us).abs() <= 2 * interval_us
                && (known_us - by_us).abs() <= interval_us
        };
        match self.known.iter().take(1000).find(is_same) {
            Some(&(_, known_us)) => by_us = known_us,
            None => self.known.push((early.last_us, by_us)),
        }
        (late.position, by_us)
    }
}

fn is_whole_hour(us: i64, interval_us: i64) -> bool {
    interval_us <= 15 * MINUTE_US && (us - HOUR_US).abs() <= interval_us / 2 + 1
}

/// Whether an hour at which some country starts daylight saving begins just after this local time.
fn clocks_go_forward(local_us: i64, interval_us: i64) -> bool {
    let Ok(time) = jiff::Timestamp::from_microsecond(local_us + 2 * interval_us) else {
        return false;
    };
    let time = jiff::tz::Offset::UTC.to_datetime(time);
    (local_us + 2 * interval_us).rem_euclid(HOUR_US) <= 2 * interval_us
        && time.hour() <= 3
        && matches!(time.month(), 3 | 4 | 9 | 10)
        && matches!(time.weekday(), Weekday::Sunday | Weekday::Friday)
}

/// `None` when the rows are in so little order that only sorting makes sense.
fn stretches(series: &Series, interval_us: i64) -> Option<Vec<Stretch>> {
    let mut stretches: Vec<Stretch> = Vec::new();
    let (gap_us, mut falls) = (interval_us.saturating_mul(4), 0);
    for (position, point) in series.points().enumerate() {
        match stretches.last_mut() {
            Some(open) if (0..=gap_us).contains(&(point.us - open.last_us)) => {
                open.before_last_us = Some(std::mem::replace(&mut open.last_us, point.us));
                open.len += 1;
                if open.len <= HEAD_POINTS {
                    open.head.push(point);
                }
            }
            before => {
                falls += usize::from(before.is_some_and(|before| point.us < before.last_us));
                stretches.push(Stretch {
                    position,
                    len: 1,
                    head: vec![point],
                    before_last_us: None,
                    last_us: point.us,
                });
                if stretches.len() > MOST_STRETCHES {
                    return None;
                }
            }
        }
    }
    (falls <= 2 + series.len() / 20).then_some(stretches)
}

/// Drops lone rows dated years from all the rest, such as a torn time or a clock not yet set.
fn without_strays(series: &Series, stretches: &[Stretch]) -> Option<Series> {
    let main = stretches.iter().max_by_key(|stretch| stretch.len).filter(|main| main.len > 4)?;
    let reach_us = YEAR_US.max((main.last_us - main.first_us()).saturating_mul(4));
    let is_stray =
        |stretch: &&Stretch| stretch.len == 1 && (stretch.last_us - main.last_us).abs() > reach_us;
    let strays: Vec<_> =
        stretches.iter().filter(is_stray).map(|stretch| stretch.position).collect();
    let kept =
        series.points().enumerate().filter(|(position, _)| strays.binary_search(position).is_err());
    (!strays.is_empty() && strays.len() <= 1 + series.len() / 100)
        .then(|| series.with_points(kept.map(|(_, point)| point)))
}

/// For each stretch, whether it begins by repeating earlier rows, as overlapping exports do.
fn copies(series: &Series, stretches: &[Stretch]) -> Vec<bool> {
    let key = |point: &Point| (point.us, point.value.to_bits());
    let overlaps = |index: usize| {
        let until_us = index.checked_sub(1).map_or(i64::MIN, |before| stretches[before].last_us);
        stretches[index].head.iter().filter(move |point| point.us <= until_us)
    };
    let mut times_seen: HashMap<_, usize> =
        (0..stretches.len()).flat_map(overlaps).map(|point| (key(point), 0)).collect();
    if !times_seen.is_empty() {
        series.points().for_each(|point| {
            times_seen.get_mut(&key(&point)).into_iter().for_each(|count| *count += 1)
        });
    }
    (0..stretches.len())
        .map(|index| {
            let Stretch { head, last_us, .. } = &stretches[index];
            // A steady load repeats itself after a clock step too, so sameness alone proves nothing.
            let is_telling = overlaps(index).any(|point| point.value != head[0].value)
                || index > 0
                    && (stretches[index - 1].first_us(), stretches[index - 1].last_us)
                        == (head[0].us, *last_us);
            is_telling && overlaps(index).all(|point| times_seen[&key(point)] > 1)
        })
        .collect()
}

/// Spreads readings that share a whole second, or a whole minute, evenly across it.
pub fn spread(series: Series, notes: &mut Notes) -> Series {
    let head: Vec<_> = series.points().take(5000).map(|point| point.us).collect();
    let shared = head.windows(2).filter(|pair| pair[0] == pair[1]).count();
    let tick_us =
        [MINUTE_US, SECOND_US].into_iter().find(|tick_us| head.iter().all(|us| us % tick_us == 0));
    let Some(tick_us) = tick_us.filter(|_| shared * 5 > head.len()) else { return series };
    notes.was_spread = true;
    let (mut ahead, mut spread) = (series.points().peekable(), series.with_points([]));
    let (mut points, mut usual_len) = (series.points(), 0);
    while let Some(first) = ahead.next() {
        let len =
            1 + std::iter::from_fn(|| ahead.next_if(|point| point.us == first.us)).count() as i64;
        // The log begins and ends in the middle of a tick.
        if spread.is_empty() {
            let mut next = ahead.clone();
            let next_us = next.peek().map(|point| point.us);
            usual_len = next.take_while(|point| Some(point.us) == next_us).count() as i64;
        }
        let slots =
            if spread.is_empty() || ahead.peek().is_none() { len.max(usual_len) } else { len };
        let from = if spread.is_empty() { slots - len } else { 0 };
        for (slot, point) in (from..from + len).zip(&mut points) {
            spread.push(Point { us: point.us + tick_us * slot / slots, ..point });
        }
        usual_len = len;
    }
    spread.sort();
    spread
}
