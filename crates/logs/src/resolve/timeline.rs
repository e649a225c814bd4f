//! Puts each series of one file on the same, orderly clock.

use super::steps::{self, Steps};
use super::{Notes, calendar};
use crate::cell::stamp::Epoch;
use crate::error::{Result, refuse};
use crate::series::{Point, Series};
use crate::{DateOrder, ReadOptions};

pub struct Timeline<'a> {
    options: &'a ReadOptions,
    written: Option<Epoch>,
    date_order: Option<DateOrder>,
    steps: Steps,
    /// Where the clock that `--interval` replaces began.
    start_us: Option<i64>,
    /// What the repaired times count from; `None` for a snapshot without a time.
    pub epoch: Option<Epoch>,
}

impl<'a> Timeline<'a> {
    /// `longest` is the file's longest series of power.
    pub fn new(
        written: Option<Epoch>,
        longest: &Series,
        options: &'a ReadOptions,
        notes: &mut Notes,
    ) -> Result<Self> {
        let mut date_order = None;
        if let Some(Epoch::UndecidedDate { short_year }) = written {
            let (order, is_a_guess) = calendar::date_order(longest, short_year)?;
            date_order = Some(order);
            if is_a_guess {
                let read =
                    if order == DateOrder::MonthDayYear { "month first" } else { "day first" };
                notes.warn(format!("The date was read {read}, though it could be read otherwise; durations are the same either way, and --date-order settles it."));
            }
        }
        let epoch = match written {
            Some(Epoch::Local | Epoch::UndecidedDate { .. }) => {
                Some(if options.timezone.is_some() { Epoch::Utc } else { Epoch::Local })
            }
            None => options.interval_s.map(|_| Epoch::Start),
            other => other,
        };
        if written.is_some() && options.interval_s.is_some() && longest.len() > 1 {
            notes.warn("--interval replaces the log's own times.".into());
        }
        Ok(Self {
            options,
            written,
            date_order,
            steps: Steps::new(epoch.unwrap_or(Epoch::Start)),
            start_us: None,
            epoch,
        })
    }

    pub fn place_power(&mut self, series: Series, notes: &mut Notes) -> Result<Series> {
        let series = self.on_one_line(series);
        if self.options.interval_s.is_some() {
            return Ok(series);
        }
        if self.written.is_none() && series.len() > 1 {
            refuse!(
                "has {} readings but no clock; give the time between them with --interval, such as \
                 --interval 1s",
                series.len()
            );
        }
        let series = self.steps.repair(series, notes)?;
        if series.len() > 2 && series.first_us() == series.last_us() {
            refuse!(
                "all {} readings have the same time; give the time between them with --interval, \
                 or, if they are of different devices, their number with --device-count",
                series.len()
            );
        }
        Ok(steps::spread(series, notes))
    }

    /// For anything but power, after the power has been placed.
    pub fn place_side(&mut self, series: Series) -> Series {
        let (mut series, mut unheard) = (self.on_one_line(series), Notes::default());
        if self.steps.found_any() || series.is_out_of_order() {
            let empty = series.with_points([]);
            series = self.steps.repair(series, &mut unheard).unwrap_or(empty);
        }
        if self.written.is_some() { steps::spread(series, &mut unheard) } else { series }
    }

    pub fn describe_steps(&self) -> Option<String> {
        self.steps.describe()
    }

    fn on_one_line(&mut self, mut series: Series) -> Series {
        if let Some(order) = self.date_order {
            series = calendar::decide_dates(&series, order);
        }
        match (self.written, &self.options.timezone) {
            (Some(epoch @ (Epoch::Midnight | Epoch::Hour)), _) => {
                series = calendar::unwrap(&series, epoch)
            }
            (Some(Epoch::Local | Epoch::UndecidedDate { .. }), Some(zone)) => {
                series = calendar::to_utc(&series, zone)
            }
            _ => {}
        }
        let Some(interval_s) = self.options.interval_s else { return series };
        let start_us = *self.start_us.get_or_insert(if self.written.is_some() {
            series.first_us()
        } else {
            0
        });
        let at = |position: usize| {
            start_us.saturating_add((position as f64 * interval_s * 1e6).round() as i64)
        };
        series.with_points(
            series
                .points()
                .enumerate()
                .map(|(position, point)| Point { us: at(position), ..point }),
        )
    }
}
