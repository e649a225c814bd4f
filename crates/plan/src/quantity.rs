//! Reads quantities with their units from TOML, so that a mistake is shown with its line.

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::Value;
use wattgate_control::Budget;
use wattgate_control::units::{parse_delay, parse_duration, parse_power, parse_share};

/// A bare number is passed on as text, for the parser to say which unit is missing.
fn text_of(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

macro_rules! reader {
    ($name:ident, $type:ty, $parse:expr) => {
        pub(crate) fn $name<'de, D: Deserializer<'de>>(from: D) -> Result<Option<$type>, D::Error> {
            $parse(&text_of(Value::deserialize(from)?)).map(Some).map_err(D::Error::custom)
        }
    };
}

reader!(power, f64, parse_power);
reader!(duration, f64, parse_duration);
reader!(delay, f64, parse_delay);
reader!(share, f64, parse_share);
reader!(budget, Budget, str::parse::<Budget>);

pub(crate) fn budgets<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Budget>, D::Error> {
    let values = match Value::deserialize(from)? {
        Value::Array(values) => values,
        one => vec![one],
    };
    values.into_iter().map(|value| text_of(value).parse().map_err(D::Error::custom)).collect()
}
