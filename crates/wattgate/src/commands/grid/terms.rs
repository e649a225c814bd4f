//! The flags that say what each remedy can do, and what it costs.

use wattgate_control::units::{parse_delay, parse_power, parse_share};
use wattgate_grid::{StoreTerms, Terms};
use wattgate_logs::rates::{RateKind, parse_flat};

use crate::quantities::parse_amount;

#[derive(Debug, clap::Args)]
#[command(
    next_help_heading = "Remedies (the defaults are assumptions; prices are in one currency)"
)]
pub struct TermsArgs {
    /// How long filler work takes to notice a fall in the job's power [default: 20ms]
    #[arg(long, value_name = "DURATION", value_parser = parse_delay)]
    filler_lag: Option<f64>,
    /// How much filler work slows the job [default: 2%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    filler_slowdown: Option<f64>,
    /// The highest floor that a GPU can hold, as a share of its nameplate [default: 90%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    floor_ceiling: Option<f64>,
    /// Rated power of each device, such as 700W [default: by its model or logged limit, else the peak]
    #[arg(long, value_name = "POWER", value_parser = parse_power)]
    pub nameplate: Option<f64>,
    /// How long a floor outlasts the job [default: searched, up to the job's longest pause]
    #[arg(long, value_name = "DURATION", value_parser = parse_delay)]
    stop_delay: Option<f64>,
    /// How many independent jobs share the site; without it staggering is shown but never chosen
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    jobs: Option<u32>,
    /// The most storage power that can be had, such as 30MW [default: what is needed]
    #[arg(long, value_name = "POWER", value_parser = parse_power)]
    storage_power: Option<f64>,
    /// The most storage capacity that can be had, such as 2MWh or 500MJ [default: what is needed]
    #[arg(long, value_name = "ENERGY", value_parser = parse_energy)]
    storage_capacity: Option<f64>,
    /// Round trip [default: 95% in racks, 88% for a site battery]
    #[arg(long, value_name = "SHARE", value_parser = parse_efficiency)]
    storage_efficiency: Option<f64>,
    /// How late a site battery answers a change of load [default: 10ms]
    #[arg(long, value_name = "DURATION", value_parser = parse_delay)]
    battery_response: Option<f64>,
    /// Price of rack storage, for each kW and each kWh [default: 150,5000]
    #[arg(long, value_name = "KW,KWH", value_parser = parse_prices)]
    rack_storage_price: Option<(f64, f64)>,
    /// Price of a site battery, for each kW and each kWh [default: 300,350]
    #[arg(long, value_name = "KW,KWH", value_parser = parse_prices)]
    battery_price: Option<(f64, f64)>,
    /// Years that storage lasts [default: 10]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=100))]
    storage_years: Option<u8>,
    /// Price of energy, such as 95EUR/MWh, or a plain number for a kWh [default: 0.08]
    #[arg(long, value_name = "PRICE", value_parser = parse_price)]
    price: Option<f64>,
    /// What an hour of the GPUs' time is worth, for each kW of their peak [default: 3]
    #[arg(long, value_name = "AMOUNT", value_parser = parse_amount)]
    compute_price: Option<f64>,
}

impl TermsArgs {
    /// `nameplate_w` is of the whole site.
    pub fn terms(&self, nameplate_w: Option<f64>) -> Terms {
        let usual = Terms::default();
        let store = |usual: StoreTerms, prices: Option<(f64, f64)>, response_s: Option<f64>| {
            let (price_per_kw, price_per_kwh) =
                prices.unwrap_or((usual.price_per_kw, usual.price_per_kwh));
            StoreTerms {
                efficiency: self.storage_efficiency.unwrap_or(usual.efficiency),
                response_s: response_s.unwrap_or(usual.response_s),
                price_per_kw,
                price_per_kwh,
                ..usual
            }
        };
        Terms {
            filler_lag_s: self.filler_lag.unwrap_or(usual.filler_lag_s),
            filler_slowdown: self.filler_slowdown.unwrap_or(usual.filler_slowdown),
            floor_ceiling: self.floor_ceiling.unwrap_or(usual.floor_ceiling),
            nameplate_w,
            stop_delay_s: self.stop_delay,
            jobs: self.jobs,
            rack_storage: store(usual.rack_storage, self.rack_storage_price, None),
            site_battery: store(usual.site_battery, self.battery_price, self.battery_response),
            most_storage_w: self.storage_power,
            most_storage_j: self.storage_capacity,
            storage_life_years: self.storage_years.map_or(usual.storage_life_years, f64::from),
            energy_price_per_kwh: self.price.unwrap_or(usual.energy_price_per_kwh),
            compute_price_per_kwh: self.compute_price.unwrap_or(usual.compute_price_per_kwh),
        }
    }
}

fn parse_energy(text: &str) -> Result<f64, String> {
    let watt_hours = text.strip_suffix('h').map(|power| (power.to_owned(), 3600.0));
    let joules = || text.strip_suffix('J').map(|number| (format!("{number}W"), 1.0));
    let energy_j =
        watt_hours.or_else(joules).and_then(|(power, s)| Some(parse_power(&power).ok()? * s));
    energy_j.ok_or_else(|| "expected an energy with its unit, such as 2MWh or 500MJ".into())
}

fn parse_efficiency(text: &str) -> Result<f64, String> {
    let share = parse_share(text).ok().filter(|share| *share >= 0.5);
    share.ok_or_else(|| "expected a share from 50% to 100%".into())
}

fn parse_price(text: &str) -> Result<f64, &'static str> {
    let rate = parse_flat(text, RateKind::Price).map(|(per_kwh, _)| per_kwh);
    let price = parse_amount(text).ok().or(rate.filter(|per_kwh| *per_kwh >= 0.0));
    price.ok_or("expected a price, zero or more, such as 95EUR/MWh, or 0.08 for a kWh")
}

fn parse_prices(text: &str) -> Result<(f64, f64), String> {
    let (per_kw, per_kwh) = text.split_once(',').ok_or("expected two numbers, such as 300,350")?;
    Ok((parse_amount(per_kw)?, parse_amount(per_kwh)?))
}
