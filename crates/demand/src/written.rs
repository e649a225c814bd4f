//! The values of a schedule file, with or without quotes.

use std::fmt::Display;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::Value;
use wattgate_control::units::{QuantityError, parse_delay};

/// A duration that may be zero.
pub(crate) struct Seconds(pub f64);

impl FromStr for Seconds {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        parse_delay(text).map(Self)
    }
}

/// A value in quotes, or a date, time or number without them.
pub(crate) struct Written<T>(pub T);

/// One [`Written`] value, or a list of them.
pub(crate) struct Several<T>(pub Vec<T>);

fn read<T: FromStr<Err: Display>, E: Error>(value: &Value) -> Result<T, E> {
    let text = match value {
        Value::String(text) => text.clone(),
        Value::Datetime(time) => time.to_string(),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        other => return Err(E::custom(format!("expected text, not this {}", other.type_str()))),
    };
    text.parse().map_err(E::custom)
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Written<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        read(&Value::deserialize(deserializer)?).map(Self)
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Several<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Array(list) if list.is_empty() => {
                Err(D::Error::custom("the list is empty; fill it or leave the key out"))
            }
            Value::Array(list) => list.iter().map(read).collect::<Result<_, _>>().map(Self),
            one => Ok(Self(vec![read(&one)?])),
        }
    }
}
