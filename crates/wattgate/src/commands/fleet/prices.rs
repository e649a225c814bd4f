//! The flags for a plan's economics.

use std::path::{Path, PathBuf};

use anyhow::Context;
use wattgate_logs::rates::{self, RateKind, RateOptions};
use wattgate_plan::{PriceEntries, Prices};

use crate::quantities::parse_amount;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Cost and carbon")]
pub struct PriceArgs {
    /// Price of energy, such as 0.08USD/kWh, or a CSV of prices over time, whose mean is taken
    #[arg(long, value_name = "RATE|FILE", allow_hyphen_values = true)]
    price: Option<String>,
    /// Carbon intensity, such as 250g/kWh, or a CSV of it over time, whose mean is taken
    #[arg(long, value_name = "RATE|FILE")]
    carbon: Option<String>,
    /// Money a month for each kW of the highest 15-minute mean, such as 15
    #[arg(long, value_name = "AMOUNT", value_parser = parse_amount)]
    demand_charge: Option<f64>,
    /// Money to build each kW of new facility capacity, such as 10000
    #[arg(long, value_name = "AMOUNT", value_parser = parse_amount)]
    build_cost: Option<f64>,
}

/// A rate as it was written, and the file that it may name.
type Given<'a> = Option<(&'a str, PathBuf)>;

impl PriceArgs {
    fn rates<'a>(&'a self, file: &'a PriceEntries, folder: &Path) -> [Given<'a>; 2] {
        [(&self.price, &file.price), (&self.carbon, &file.carbon)].map(|(flag, key)| {
            let from_flag = flag.as_deref().map(|text| (text, text.into()));
            from_flag.or(key.as_deref().map(|text| (text, folder.join(text))))
        })
    }

    pub fn files(&self, file: &PriceEntries, folder: &Path) -> Vec<PathBuf> {
        self.rates(file, folder).into_iter().flatten().map(|(_, path)| path).collect()
    }

    /// The flags override the file in `folder`.
    pub fn over(
        &self,
        file: &PriceEntries,
        folder: &Path,
        warnings: &mut Vec<String>,
    ) -> anyhow::Result<Prices> {
        let [price, carbon] = self.rates(file, folder);
        let mut read = |given: Given<'_>, kind| {
            given.map(|(text, path)| mean_rate(text, &path, kind, warnings)).transpose()
        };
        let (price_per_kwh, currency) = read(price, RateKind::Price)?.unzip();
        Ok(Prices {
            currency: currency.flatten(),
            price_per_kwh,
            co2_kg_per_kwh: read(carbon, RateKind::Carbon)?.map(|(rate, _)| rate),
            demand_per_kw_month: self.demand_charge.or(file.demand_charge),
            build_per_kw: self.build_cost.or(file.build_cost),
        })
    }
}

/// For each kilowatt-hour, with its currency. A fleet that runs all year pays the mean over time.
fn mean_rate(
    text: &str,
    path: &Path,
    kind: RateKind,
    warnings: &mut Vec<String>,
) -> anyhow::Result<(f64, Option<String>)> {
    if !path.is_file() {
        let (rate, unit) = rates::parse_flat(text, kind).with_context(|| {
            format!("`{text}` is neither a file nor a rate with its unit, such as 0.08USD/kWh for a price or 250g/kWh for carbon")
        })?;
        return Ok((rate, unit.currency));
    }
    let options = RateOptions {
        kind,
        column: None,
        unit: None,
        timezone: Some(jiff::tz::TimeZone::UTC),
        date_order: None,
    };
    let mut series =
        rates::read(path, &options).context("give this file's mean as a flat rate instead")?;
    warnings.append(&mut series.warnings);
    let spans = || {
        series
            .periods
            .iter()
            .map(|(start, end, rate)| (end.duration_since(*start).as_secs_f64(), rate))
    };
    let all_s: f64 = spans().map(|(length_s, _)| length_s).sum();
    Ok((spans().map(|(length_s, rate)| length_s * rate).sum::<f64>() / all_s, series.unit.currency))
}
