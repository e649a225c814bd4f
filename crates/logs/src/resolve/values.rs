//! Settles a power series' unit and sign, and removes what is not a reading.

use super::Notes;
use crate::ReadOptions;
use crate::cell::unit::Unit;
use crate::collect::Channel;
use crate::error::{Result, quoted, refuse};
use crate::names::{Certainty, Covers};
use crate::series::{Point, Series};

/// No single GPU draws this much, and every GPU draws more than this many milliwatts.
const BEYOND_A_GPU_W: f64 = 4000.0;
/// From here up, a bare number is as likely a GPU's milliwatts as a rack's watts.
const AMBIGUOUS_W: f64 = 20_000.0;
/// Under this, a unit that was taken as milli may be mega.
const TOO_LITTLE_W: f64 = 0.2;
/// More than any grid carries; DCGM's "no value" is 1.4e14.
const IMPOSSIBLE_W: f64 = 1e12;
/// "No value" in 16 and 32 bits, the second also as milliwatts and microwatts.
const SENTINELS: [f64; 5] =
    [65_535.0, 4_294_967_295.0, 4_294_967.295, 4_294.967_295, 2_147_483_632.0];

/// What a first look at a series shows.
#[derive(Debug, Default)]
pub struct Survey {
    positive: usize,
    negative: usize,
    zeros: usize,
    missing: usize,
    sentinels: usize,
    /// The median size of the readings that are not zero.
    pub typical: f64,
}

impl Survey {
    /// `sources` are the channels that `series` was made from. Where they hold nothing to remove
    /// or to count, the start of the series shows all that is needed.
    pub fn of(series: &Series, sources: &[&Channel]) -> Self {
        let is_plain = |channel: &&Channel| {
            channel.missing == 0 && channel.min > 0.0 && channel.max < BEYOND_A_GPU_W
        };
        let len =
            if sources.iter().all(is_plain) { series.len().min(10_000) } else { series.len() };
        let mut survey = Self::default();
        let stride = len.div_ceil(999).max(1);
        let (mut sizes, mut until_next) = (Vec::new(), 0);
        for Point { value, .. } in series.points().take(len) {
            if value > 4000.0 && is_sentinel(value) {
                survey.sentinels += 1;
            } else if value.abs() > 0.0 {
                survey.positive += usize::from(value > 0.0);
                survey.negative += usize::from(value < 0.0);
                if until_next == 0 {
                    sizes.push(value.abs());
                    until_next = stride;
                }
                until_next -= 1;
            } else {
                survey.zeros += usize::from(value == 0.0);
                survey.missing += usize::from(value.is_nan());
            }
        }
        sizes.sort_by(f64::total_cmp);
        survey.typical = sizes.get(sizes.len() / 2).copied().unwrap_or(0.0);
        survey
    }
}

pub fn is_sentinel(value: f64) -> bool {
    value >= IMPOSSIBLE_W || SENTINELS.contains(&value)
}

/// The unit that one column's values are still in after extraction, the same for all its devices.
/// `typical` is the largest of their typical values.
pub fn remaining_unit(
    channel: &Channel,
    covers: Covers,
    typical: f64,
    is_milliwatt_tool: bool,
    options: &ReadOptions,
    notes: &mut Notes,
) -> Result<Option<Unit>> {
    let name = quoted(&channel.metric.name);
    if options.power_unit.is_some() || channel.states_unit {
        return Ok(None);
    }
    let is_one_gpu = covers == Covers::Gpu;
    let (unit, why) = match channel.metric.unit {
        Some(Unit::MEGAWATTS) if typical > 2e9 => {
            (Unit::MEGAWATT_AS_MILLIWATT, "says MW, but its values only make sense as mW")
        }
        Some(Unit::MILLIWATTS)
            if typical < TOO_LITTLE_W && !channel.metric.name.contains("mW") && !is_one_gpu =>
        {
            refuse!(
                "{name} could be in milliwatts or megawatts; say which with --power-unit mW or --power-unit MW"
            )
        }
        Some(Unit::WATTS)
            if is_one_gpu
                && typical > 5.0 * AMBIGUOUS_W
                && channel.metric.certainty == Certainty::Known =>
        {
            refuse!(
                "{name} should be in watts, but no GPU draws {typical:.0} W; give its unit with --power-unit"
            )
        }
        Some(_) => return Ok(None),
        None if is_milliwatt_tool => {
            (Unit::MILLIWATTS, "names no unit, but this tool writes milliwatts")
        }
        None if is_one_gpu && typical > 1e3 * BEYOND_A_GPU_W => {
            (Unit::MICROWATTS, "names no unit, and is far too large for a GPU's watts")
        }
        None if is_one_gpu && typical > AMBIGUOUS_W => {
            (Unit::MILLIWATTS, "names no unit, and is far too large for a GPU's watts")
        }
        None if typical > AMBIGUOUS_W => refuse!(
            "{name} names no unit, and values around {typical:.0} could be watts or milliwatts; say \
             which with --power-unit W or --power-unit mW"
        ),
        None => (Unit::WATTS, "names no unit"),
    };
    notes.unit_guesses.entry((why, unit.name)).or_default().push(channel.metric.name.clone());
    Ok(Some(unit))
}

/// Valid readings in watts.
pub fn clean(series: Series, survey: &Survey, unit: Option<Unit>, notes: &mut Notes) -> Series {
    let unit = unit.unwrap_or(Unit::WATTS);
    let is_reversed = survey.negative > 9 * survey.positive;
    // Where readings are of that size anyway, such a number is just a reading.
    let sentinels_are_real = |value: f64| value < IMPOSSIBLE_W && value < 3.0 * survey.typical;
    notes.missing += survey.missing;
    notes.is_reversed |= is_reversed;
    notes.wrong_sign += if is_reversed { survey.positive } else { survey.negative };
    notes.zeros += survey.zeros;
    if survey.missing + survey.negative + survey.sentinels == 0 && unit == Unit::WATTS {
        return series;
    }
    series.with_points(series.points().filter_map(|point| {
        if point.value > 4000.0 && is_sentinel(point.value) && !sentinels_are_real(point.value) {
            notes.missing += 1;
            return None;
        }
        let value = unit.convert(if is_reversed { 0.0 - point.value } else { point.value });
        (0.0..IMPOSSIBLE_W).contains(&value).then_some(Point { value, ..point })
    }))
}

/// Tools that give power in watts may give the limit in milliwatts or microwatts.
pub fn limit_in_watts(logged: f64, typical_w: f64) -> Option<f64> {
    let plausible = |limit_w: &f64| *limit_w > 0.0 && *limit_w < 5000.0_f64.max(20.0 * typical_w);
    [1.0, 1e3, 1e6]
        .into_iter()
        .map(|over| logged / over)
        .find(plausible)
        .filter(|_| !is_sentinel(logged))
}

/// Mean power between the readings of an energy counter. A fall is a wrap or a reset, and leaves
/// a hole.
pub fn power_from_counter(counter: &Series) -> Series {
    let mut before: Option<Point> = None;
    counter.with_points(counter.points().filter_map(|point| {
        let before = before.replace(point)?;
        let (span_us, energy_j) = (point.us - before.us, point.value - before.value);
        let value = energy_j / (span_us as f64 / 1e6);
        (span_us > 0 && (0.0..IMPOSSIBLE_W).contains(&value)).then_some(Point {
            us: point.us,
            value,
            span_us: span_us as u64,
        })
    }))
}

/// A header in capitals writes millijoules as `MJ` too, so only the size can tell.
pub fn check_counter_unit(channel: &Channel, powers: &[Series]) -> Result<()> {
    let is_tiny = |power: &Series| Survey::of(power, &[]).typical < TOO_LITTLE_W;
    if channel.metric.unit == Some(Unit::MILLIJOULES)
        && channel.metric.name.contains("MJ")
        && powers.iter().all(is_tiny)
    {
        refuse!(
            "{} could be in millijoules or megajoules; write mJ in its name, or convert it to kWh",
            quoted(&channel.metric.name)
        )
    }
    Ok(())
}

/// Whether a counter moves in steps so large, such as whole watt-hours over a few minutes, that
/// the integral of power is the better figure.
pub fn is_too_coarse(counter: &Series) -> bool {
    const STEPS_NEEDED: usize = 1000;
    let values = || counter.points().map(|point| point.value).filter(|value| !value.is_nan());
    let rises =
        values().zip(values().skip(1)).map(|(early, late)| late - early).filter(|&rise| rise > 0.0);
    let rises: Vec<_> = rises.take(STEPS_NEEDED).collect();
    let is_whole_watt_hours =
        |rise_j: &f64| (rise_j / 3600.0 - (rise_j / 3600.0).round()).abs() < 1e-6;
    !rises.is_empty()
        && rises.iter().all(is_whole_watt_hours)
        && rises.iter().sum::<f64>() < 3600.0 * STEPS_NEEDED as f64
}

/// False for a column of energy per interval, which falls about as often as it rises.
pub fn is_counter(series: &Series) -> bool {
    let values: Vec<_> = series
        .points()
        .take(2000)
        .map(|point| point.value)
        .filter(|value| !value.is_nan())
        .collect();
    let rises = values.windows(2).filter(|pair| pair[1] > pair[0]).count();
    let falls = values.windows(2).filter(|pair| pair[1] < pair[0]).count();
    falls <= 1 || rises > 5 * falls
}
