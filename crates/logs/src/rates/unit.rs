//! The units of prices and carbon intensities.

const CURRENCIES: &str = "usd eur gbp chf jpy cny inr cad aud nzd sek nok dkk pln czk krw brl sgd";
const SYMBOLS: [(char, &str); 4] = [('$', "$"), ('€', "EUR"), ('£', "GBP"), ('¥', "¥")];
const HUNDREDTHS: &str = "c ct cts cent cents p pence öre øre rp";
const KG_PER_POUND: f64 = 0.453_592_37;
const MASSES_KG: [(&str, f64); 4] =
    [("g gram grams", 1e-3), ("kg", 1.0), ("t tonne tonnes", 1e3), ("lb lbs", KG_PER_POUND)];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RateKind {
    Price,
    Carbon,
}

impl RateKind {
    pub(super) fn flag(self) -> &'static str {
        match self {
            Self::Price => "--price",
            Self::Carbon => "--carbon",
        }
    }

    pub(super) fn example_unit(self) -> &'static str {
        match self {
            Self::Price => "EUR/MWh",
            Self::Carbon => "g/kWh",
        }
    }

    /// Parts of the names of columns that hold this kind of rate.
    pub(super) fn stems(self) -> &'static [&'static str] {
        match self {
            Self::Price => &["price", "preis", "prix", "lmp", "tariff", "cost"],
            Self::Carbon => &["intensity", "co2", "moer", "emission"],
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct RateUnit {
    pub currency: Option<String>,
    /// Turns a value into money or kilograms for each kilowatt-hour.
    pub(super) to_per_kwh: f64,
}

impl RateUnit {
    /// Finds a unit anywhere in `text`, such as a column's name.
    pub(super) fn parse(text: &str, kind: RateKind) -> Option<Self> {
        let text = text.to_lowercase().replace('₂', "2").replace("co2", " ").replace('¢', " ct ");
        let text = text.replace("k wh", "kwh").replace("m wh", "mwh");
        let energies = [("kwh", 1.0), ("mwh", 1e3)];
        let (at, kwh) = energies.iter().find_map(|(name, kwh)| Some((text.rfind(name)?, *kwh)))?;
        let words: Vec<&str> = text[..at].split(|c: char| !c.is_alphabetic()).collect();
        let any_of = |list: &'static str| list.split(' ').find(|word| words.contains(word));
        let (scale, currency) = match kind {
            RateKind::Carbon => {
                (MASSES_KG.iter().find(|(names, _)| any_of(names).is_some())?.1, None)
            }
            RateKind::Price => {
                let symbol = SYMBOLS.iter().find(|(symbol, _)| text.contains(*symbol));
                let currency = (any_of(CURRENCIES).map(str::to_uppercase))
                    .or(symbol.map(|(_, name)| (*name).to_owned()));
                let is_rate = text[..at].trim_end().ends_with('/') || any_of("per").is_some();
                let scale = if any_of(HUNDREDTHS).is_some() { 0.01 } else { 1.0 };
                // Neither a volume in MWh nor a carbon intensity is a price.
                let is_price = currency.is_some()
                    || scale < 1.0
                    || is_rate && Self::parse(&text, RateKind::Carbon).is_none();
                is_price.then_some((scale, currency))?
            }
        };
        Some(Self { currency, to_per_kwh: scale / kwh })
    }
}

/// Reads a rate such as `95EUR/MWh` or `250g/kWh`, as money or kilograms for each kilowatt-hour.
pub fn parse_flat(text: &str, kind: RateKind) -> Option<(f64, RateUnit)> {
    let is_symbol = |c: char| SYMBOLS.iter().any(|(symbol, _)| *symbol == c);
    let after_symbol = text.trim_start_matches(is_symbol);
    let rest = after_symbol.trim_start_matches(|c: char| c.is_ascii_digit() || ".-".contains(c));
    let value: f64 = after_symbol[..after_symbol.len() - rest.len()].parse().ok()?;
    let unit = format!("{}{rest}", &text[..text.len() - after_symbol.len()]);
    // A digit or an extension in the unit shows more of a number, or the name of a file.
    let is_more_than_a_unit = rest.starts_with([',', '_'])
        || rest.to_lowercase().replace("co2", "").contains(|c: char| c.is_ascii_digit())
        || rest.split('.').skip(1).any(|after| after.starts_with(char::is_alphabetic));
    let unit = RateUnit::parse(&unit, kind).filter(|_| !is_more_than_a_unit)?;
    value.is_finite().then_some((value * unit.to_per_kwh, unit))
}
