//! The flags for cost and carbon.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use wattgate_analysis::{Rate, RatePeriod, Tariff};
use wattgate_logs::DateOrder;
use wattgate_logs::rates::{self, RateKind, RateOptions, RateUnit};

use crate::quantities::{parse_amount, parse_instant, parse_pue};
use crate::read_args::parse_timezone;

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Cost and carbon")]
pub struct TariffArgs {
    /// Price of energy, such as 0.08USD/kWh or 95EUR/MWh, or a CSV of prices over time
    #[arg(long, value_name = "RATE|FILE", allow_hyphen_values = true)]
    price: Option<PathBuf>,
    /// Carbon intensity, such as 250g/kWh, or a CSV of it over time
    #[arg(long, value_name = "RATE|FILE")]
    carbon: Option<PathBuf>,
    /// Facility power over the logged power, such as 1.3
    #[arg(long, value_name = "RATIO", value_parser = parse_pue)]
    pue: Option<f64>,
    /// Money a month for each kW of the highest 15-minute mean, such as 15
    #[arg(long, value_name = "AMOUNT", value_parser = parse_amount)]
    demand_charge: Option<f64>,
    /// When the log began, such as 2023-06-01T14:00Z, in place of its own date
    #[arg(long, value_name = "TIME", value_parser = parse_instant)]
    pub start: Option<Timestamp>,
    /// The column of the price file to use, by name or by position from 1
    #[arg(long, value_name = "COLUMN", requires = "price")]
    price_column: Option<String>,
    /// Unit of the price file's values, such as EUR/MWh
    #[arg(long, value_name = "UNIT", requires = "price")]
    price_unit: Option<String>,
    /// The column of the carbon file to use [default: life-cycle, where there is a choice]
    #[arg(long, value_name = "COLUMN", requires = "carbon")]
    carbon_column: Option<String>,
    /// Unit of the carbon file's values, such as g/kWh or lb/MWh
    #[arg(long, value_name = "UNIT", requires = "carbon")]
    carbon_unit: Option<String>,
    /// Zone of the times in those files that name none [default: UTC, with a warning]
    #[arg(long, value_name = "TZ", value_parser = parse_timezone, allow_hyphen_values = true)]
    rates_timezone: Option<TimeZone>,
    /// How to read a date such as 01/02/2023 in those files: dmy or mdy
    #[arg(long, value_name = "ORDER")]
    rates_date_order: Option<DateOrder>,
}

impl TariffArgs {
    /// The tariff, and any warnings from reading its files.
    pub fn tariff(&self) -> anyhow::Result<(Tariff, Vec<String>)> {
        let (mut warnings, mut currency) = (Vec::new(), None);
        let mut rate = |given: &Option<PathBuf>, kind, column: &Option<_>, unit: &Option<_>| {
            let options = RateOptions {
                kind,
                column: column.clone(),
                unit: unit.clone(),
                timezone: self.rates_timezone.clone(),
                date_order: self.rates_date_order,
            };
            let read = given.as_deref().map(|given| read_rate(given, &options, &mut warnings));
            let (rate, unit) = read.transpose()?.unzip();
            currency = currency.take().or(unit.and_then(|unit| unit.currency));
            anyhow::Ok(rate)
        };
        let price = rate(&self.price, RateKind::Price, &self.price_column, &self.price_unit)?;
        let carbon = rate(&self.carbon, RateKind::Carbon, &self.carbon_column, &self.carbon_unit)?;
        let (pue, demand_per_kw_month) = (self.pue, self.demand_charge);
        Ok((Tariff { price, carbon, demand_per_kw_month, pue, currency }, warnings))
    }

    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.price.iter().chain(&self.carbon).cloned()
    }
}

fn read_rate(
    given: &Path,
    options: &RateOptions,
    warnings: &mut Vec<String>,
) -> anyhow::Result<(Rate, RateUnit)> {
    if given.exists() {
        let mut series = rates::read(given, options)?;
        warnings.append(&mut series.warnings);
        let periods =
            series.periods.iter().map(|&(start, end, per_kwh)| RatePeriod { start, end, per_kwh });
        return Ok((
            Rate::Series { source: series.description, periods: periods.collect() },
            series.unit,
        ));
    }
    let text = given.to_string_lossy();
    let Some((per_kwh, unit)) = rates::parse_flat(&text, options.kind) else {
        let (flag, example) = match options.kind {
            RateKind::Price => ("price", "0.08USD/kWh or 95EUR/MWh"),
            RateKind::Carbon => ("carbon", "250g/kWh or 0.25kg/kWh"),
        };
        bail!("--{flag} {text} is neither a file nor a rate with its unit, such as {example}");
    };
    ensure!(options.kind == RateKind::Price || per_kwh >= 0.0, "--carbon cannot be negative");
    Ok((Rate::Flat(per_kwh), unit))
}
