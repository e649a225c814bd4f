//! Separates devices that take turns in a log that does not name them, as nvidia-smi's rows do
//! when `index` was not asked for.

use std::collections::VecDeque;

use crate::cell::stamp::SECOND_US;
use crate::error::{Result, refuse};
use crate::series::{Point, Series};

const POINTS_STUDIED: usize = 20_000;
const MOST_DEVICES: usize = 72;
/// How long a tool takes to go from one device to the next: usually, and at worst.
const QUICK_TURN_US: i64 = 25_000;
const SLOWEST_TURN_US: i64 = 250_000;
/// Rounds that must agree before the turns are counted from a new place.
const ROUNDS_TO_REALIGN: usize = 4;

#[derive(Debug, Clone, Default)]
pub struct Turns {
    pub devices: usize,
    /// Positions at which a round begins early, because rows were lost.
    restarts: Vec<usize>,
}

pub enum Finding {
    One,
    Several(usize),
    /// The values repeat with this period, but the times do not confirm it.
    Suspected(usize),
}

pub fn find(series: &Series, has_clock: bool) -> Result<Finding> {
    let points: Vec<_> = series.points().take(POINTS_STUDIED).collect();
    let steps: Vec<_> = points.windows(2).map(|pair| (pair[1].us - pair[0].us).abs()).collect();
    let roughness = |lag: usize| {
        let changes = points
            .iter()
            .zip(points.iter().skip(lag))
            .map(|(early, late)| (late.value - early.value).abs());
        let (count, sum) = changes
            .filter(|change| !change.is_nan())
            .fold((0.0, 0.0), |(count, sum), change| (count + 1.0, sum + change));
        sum / f64::max(count, 1.0)
    };
    let is_coarse = points.iter().all(|point| point.us % SECOND_US == 0);
    // One device read in bursts has pauses too, but its readings change less within a burst.
    let is_round = |&(devices, within_us): &(usize, i64)| {
        let repeats = points.windows(2).filter(|pair| pair[0].value == pair[1].value).count();
        let is_quick = within_us == 0 || within_us <= QUICK_TURN_US && repeats * 2 < points.len();
        has_clock
            && within_us <= SLOWEST_TURN_US
            && (is_quick || roughness(devices) <= roughness(1))
    };
    match round_length(&steps).filter(is_round).map(|(devices, _)| devices) {
        // Whole seconds make one device's fast readings look like a round.
        Some(devices) if is_coarse && roughness(devices) >= 0.8 * roughness(1) => refuse!(
            "every {devices} rows share a time and no column names a device; pass --device-count \
             {devices} if they are that many devices, or --device-count 1 if one was read faster \
             than the clock ticks"
        ),
        Some(devices) => Ok(Finding::Several(devices)),
        None => {
            let next = roughness(1);
            let period =
                (2..=16).find(|&lag| points.len() >= 4 * lag && roughness(lag) < 0.3 * next);
            Ok(period.map_or(Finding::One, Finding::Suspected))
        }
    }
}

/// The number of rows between pauses, when it is nearly always the same, and the usual step
/// between those rows.
fn round_length(steps: &[i64]) -> Option<(usize, i64)> {
    let mut sorted = steps.to_vec();
    sorted.sort_unstable();
    (2..=MOST_DEVICES).filter(|&devices| steps.len() >= 2 * devices - 1).find_map(|devices| {
        // In a round, one step is the pause and takes much of the round's time.
        let total =
            |round: &[i64]| round.iter().fold(0, |sum: i64, &step| sum.saturating_add(step));
        let mut rounds_us: Vec<_> = steps.chunks_exact(devices).map(total).collect();
        rounds_us.sort_unstable();
        let within_us = sorted[(steps.len() - steps.len().div_ceil(devices)) * 3 / 4];
        let pause_us = (rounds_us[rounds_us.len() / 2] / 3).max(within_us.saturating_mul(3)).max(1);
        let pauses: Vec<_> = (0..steps.len()).filter(|&at| steps[at] >= pause_us).collect();
        let regular = pauses.windows(2).filter(|pair| pair[1] - pair[0] == devices).count();
        let is_regular = match pauses[..] {
            [only] => only + 1 == devices && steps.len() == 2 * devices - 1,
            _ => {
                regular > 0
                    && regular * 10 >= (rounds_us.len() - 1) * 8
                    && regular * 10 >= (pauses.len() - 1) * 7
            }
        };
        is_regular.then_some((devices, within_us))
    })
}

impl Turns {
    pub fn of(series: &Series, devices: usize, has_clock: bool) -> Self {
        let mut turns = Self { devices, restarts: Vec::new() };
        if !has_clock || devices < 2 {
            return turns;
        }
        // A round begins at a row that follows the longest step of its round, several times over.
        let mut steps = VecDeque::new();
        let (mut before, mut round_start) = (None, 0);
        for (position, point) in series.points().enumerate() {
            steps.push_back(
                before.replace(point.us).map_or(i64::MAX, |before| (point.us - before).abs()),
            );
            if steps.len() < ROUNDS_TO_REALIGN * devices {
                continue;
            }
            let candidate = position + 1 - steps.len();
            let begins_round = |round: usize| {
                (1..devices).all(|turn| steps[round * devices] / 2 > steps[round * devices + turn])
            };
            if (candidate - round_start) % devices != 0 && (0..ROUNDS_TO_REALIGN).all(begins_round)
            {
                turns.restarts.push(candidate);
                round_start = candidate;
            }
            steps.pop_front();
        }
        turns
    }

    pub fn was_realigned(&self) -> bool {
        !self.restarts.is_empty()
    }

    pub fn split(&self, series: &Series) -> Vec<Series> {
        if self.devices < 2 {
            return vec![series.clone()];
        }
        let mut parts = vec![series.with_points([]); self.devices];
        let (mut restarts, mut turn) = (self.restarts.iter().peekable(), 0);
        series.points().enumerate().for_each(|(position, point): (usize, Point)| {
            if turn == self.devices || restarts.peek() == Some(&&position) {
                restarts.next_if_eq(&&position);
                turn = 0;
            }
            parts[turn].push(point);
            turn += 1;
        });
        parts
    }
}
