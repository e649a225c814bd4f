//! Finds what a file says about a device beside its power.

use std::collections::HashMap;

use super::timeline::Timeline;
use super::turns::Turns;
use super::values;
use crate::collect::{Channel, Collector};
use crate::names::{Covers, Quantity};
use crate::series::{self, Point, Series};
use crate::{Side, limits};

/// The channels that are not power, by node, device and the numbers in their names.
pub struct Sides<'a>(HashMap<(&'a str, &'a str, &'a str), Vec<&'a Channel>>);

impl<'a> Sides<'a> {
    pub fn of(channels: &'a [Channel]) -> Self {
        let mut sides: HashMap<_, Vec<_>> = HashMap::new();
        for channel in channels
            .iter()
            .filter(|channel| channel.metric.quantity != Quantity::Power && channel.valid() > 0)
        {
            sides.entry(Self::key(channel)).or_default().push(channel);
        }
        Self(sides)
    }

    fn key(channel: &'a Channel) -> (&'a str, &'a str, &'a str) {
        (&channel.identity.node, &channel.identity.device, &channel.metric.numbers)
    }

    /// A name that says what it covers must cover what the power does.
    pub fn beside(
        &self,
        power: &'a Channel,
        covers: Covers,
        wanted: impl Fn(Quantity) -> bool,
    ) -> Vec<&'a Channel> {
        let fits = |side: &Channel| match side.metric.covers {
            Covers::Unsaid | Covers::Total => true,
            Covers::Gpu => matches!(covers, Covers::Gpu | Covers::Unsaid),
            Covers::Part if side.metric.quantity == Quantity::Temperature => true,
            other => other == covers,
        };
        let all = self.0.get(&Self::key(power)).map_or(&[][..], Vec::as_slice);
        all.iter().copied().filter(|side| wanted(side.metric.quantity) && fits(side)).collect()
    }

    /// The channels that make up one kind of side data.
    pub fn channels(&self, power: &'a Channel, covers: Covers, side: Side) -> Vec<&'a Channel> {
        let mut found = self.beside(power, covers, |quantity| match side {
            Side::Energy => quantity == Quantity::Energy,
            Side::Utilization => quantity == Quantity::Utilization,
            Side::Temperature => quantity == Quantity::Temperature,
            Side::Throttle => matches!(quantity, Quantity::ThrottleMask | Quantity::ThrottleBit(_)),
        });
        found.retain(|channel| {
            side != Side::Energy
                || channel.has_unit()
                    && values::is_counter(&channel.series)
                    && !values::is_too_coarse(&channel.series)
        });
        match found
            .iter()
            .find(|channel| !matches!(channel.metric.quantity, Quantity::ThrottleBit(_)))
        {
            Some(&whole) => vec![whole],
            None => found,
        }
    }
}

/// One series for each device that takes turns in these channels. Several channels are the bits of
/// one mask.
pub fn place(channels: &[&Channel], turns: &Turns, timeline: &mut Timeline) -> Vec<Series> {
    let mut devices = vec![Vec::new(); turns.devices.max(1)];
    for channel in channels {
        for (parts, part) in devices.iter_mut().zip(turns.split(&channel.series)) {
            let part = timeline.place_side(part);
            let is_clean = channel.missing == 0 && channel.max < 1e18;
            parts.push(if is_clean {
                part
            } else {
                part.with_points(part.points().filter(|point| point.value < 1e18))
            });
        }
    }
    devices.into_iter().map(|parts| as_one_mask(&parts)).collect()
}

fn as_one_mask(bits: &[Series]) -> Series {
    let [first, _, ..] = bits else { return bits.first().cloned().unwrap_or_default() };
    let mut points = series::merge(bits).peekable();
    first.with_points(std::iter::from_fn(|| {
        let point = points.next()?;
        let same_time = std::iter::from_fn(|| points.next_if(|next| next.us == point.us));
        Some(Point::at(
            point.us,
            f64::from(same_time.fold(point.value as u32, |mask, bit| mask | bit.value as u32)),
        ))
    }))
}

fn first_of(collector: &Collector, quantity: Quantity) -> Option<&Channel> {
    collector
        .channels
        .iter()
        .find(|channel| channel.metric.quantity == quantity && channel.valid() > 0)
}

/// When the first device's phase changes, and to what.
pub fn phases<'a>(
    collector: &'a Collector,
    timeline: &mut Timeline,
) -> Option<(&'a Channel, Vec<(i64, String)>)> {
    let channel = first_of(collector, Quantity::Phase)?;
    let mut before = None;
    let series = timeline.place_side(channel.series.clone());
    let changes = series
        .points()
        .filter(|point| !point.value.is_nan() && before.replace(point.value) != Some(point.value));
    let marks = changes.filter_map(|point| {
        Some((point.us, collector.phase_names.get(&(point.value as u32))?.clone()))
    });
    let marks: Vec<_> = marks.take(limits::PHASE_MARKS + 1).collect();
    (marks.len() <= limits::PHASE_MARKS).then_some((channel, marks))
}

/// Tokens so far, from a running count or a rate. A count for each row could be either the row's
/// own or a batch's size, and a count for each device either a share or a copy: neither is used.
pub fn tokens<'a>(
    collector: &'a Collector,
    timeline: &mut Timeline,
) -> Option<(&'a Channel, Series)> {
    [Quantity::Tokens, Quantity::TokenRate].into_iter().find_map(|quantity| {
        let channel = first_of(collector, quantity)?;
        let mut siblings =
            collector.channels.iter().filter(|other| other.metric.name == channel.metric.name);
        if siblings.any(|other| other.max != channel.max) {
            return None;
        }
        let series = timeline.place_side(channel.series.clone());
        let valid = || series.points().filter(|point| (0.0..1e18).contains(&point.value));
        if quantity == Quantity::Tokens {
            let only_rises =
                valid().zip(valid().skip(1)).all(|(early, late)| late.value >= early.value);
            return (only_rises && valid().next()?.value < channel.max)
                .then(|| (channel, series.with_points(valid())));
        }
        let longest_us = series.median_interval_us()?.saturating_mul(5);
        let (mut before_us, mut so_far) = (series.first_us(), 0.0);
        let counts = valid().map(|point| {
            let span_us = point.us - std::mem::replace(&mut before_us, point.us);
            so_far += if span_us <= longest_us { point.value * span_us as f64 / 1e6 } else { 0.0 };
            Point::at(point.us, so_far)
        });
        Some((channel, series.with_points(counts)))
    })
}
