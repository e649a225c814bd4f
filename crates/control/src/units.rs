//! Quantities as users write them: `560W`, `500ms`, `1%`, `10MW/min`.
//!
//! Inside the program a quantity is an `f64` in watts, seconds or joules, and its name ends in
//! `_w`, `_s` or `_j`.

use thiserror::Error;

pub const J_PER_KWH: f64 = 3.6e6;
/// More than this many median intervals without a reading is a gap.
pub const GAP_INTERVALS: f64 = 5.0;

#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error("`{text}` is not {expected}")]
pub struct QuantityError {
    text: String,
    expected: &'static str,
}

impl QuantityError {
    pub(crate) fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.to_owned(), expected }
    }
}

// `mW` is left out on purpose: a slip of the shift key would change a limit a billionfold.
const POWER_UNITS: &[(&str, f64)] =
    &[("W", 1.0), ("w", 1.0), ("kW", 1e3), ("kw", 1e3), ("KW", 1e3), ("MW", 1e6), ("GW", 1e9)];
const TIME_UNITS: &[(&str, f64)] =
    &[("ms", 1e-3), ("s", 1.0), ("min", 60.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0)];
const LONGEST_S: f64 = 10.0 * 365.0 * 86_400.0;

fn scaled(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let text = text.trim();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == '%');
    let (_, scale) = units.iter().find(|(unit, _)| *unit == &text[number.len()..])?;
    let value = number.trim().parse::<f64>().ok()? * scale;
    value.is_finite().then_some(value)
}

/// A power above zero, in watts.
pub fn parse_power(text: &str) -> Result<f64, QuantityError> {
    scaled(text, POWER_UNITS).filter(|watts| *watts > 0.0).ok_or_else(|| {
        QuantityError::new(text, "a power above zero with its unit, such as 560W, 1.2kW or 10MW")
    })
}

/// A duration above zero, in seconds. It always fits a `std::time::Duration`.
pub fn parse_duration(text: &str) -> Result<f64, QuantityError> {
    scaled(text, TIME_UNITS).filter(|seconds| *seconds > 0.0 && *seconds <= LONGEST_S).ok_or_else(|| {
        QuantityError::new(
            text,
            "a duration above zero and under ten years with its unit, such as 500ms, 30s or 5min",
        )
    })
}

/// A duration that may be zero, which needs no unit.
pub fn parse_delay(text: &str) -> Result<f64, QuantityError> {
    if text.trim() == "0" || scaled(text, TIME_UNITS) == Some(0.0) {
        return Ok(0.0);
    }
    parse_duration(text).map_err(|_| {
        QuantityError::new(
            text,
            "a duration under ten years with its unit, such as 0s, 30s or 5min",
        )
    })
}

/// A share from 0 to 1, written as `1%` or `0.01`.
pub fn parse_share(text: &str) -> Result<f64, QuantityError> {
    let bare = scaled(text, &[("", 1.0)]);
    let expected = match bare {
        Some(1.0) => "clear as a share, since it could mean 1% or 100%; write one of those",
        Some(1.0..=100.0) => "a share; a percentage needs its sign, as in 5%",
        _ => "a share from 0% to 100%, such as 1% or 0.01",
    };
    scaled(text, &[("%", 0.01)])
        .filter(|share| (0.0..=1.0).contains(share))
        .or(bare.filter(|share| (0.0..1.0).contains(share)))
        .ok_or_else(|| QuantityError::new(text, expected))
}

/// A temperature such as `80C`, in degrees Celsius.
pub fn parse_temperature(text: &str) -> Result<f64, QuantityError> {
    scaled(&text.replace('°', ""), &[("C", 1.0), ("c", 1.0)])
        .ok_or_else(|| QuantityError::new(text, "a temperature in Celsius, such as 80C"))
}

/// What follows the slash of a rate, such as `min` or `10s`, in seconds.
pub fn parse_per(text: &str) -> Option<f64> {
    parse_duration(text).or_else(|_| parse_duration(&format!("1{text}"))).ok()
}

/// A ramp rate such as `100W/s` or `10MW/min`, in watts per second.
pub fn parse_ramp(text: &str) -> Result<f64, QuantityError> {
    let rate = || {
        let (power, per) = text.split_once('/')?;
        Some(parse_power(power).ok()? / parse_per(per)?).filter(|rate| rate.is_finite())
    };
    rate().ok_or_else(|| QuantityError::new(text, "a power per time, such as 100W/s or 10MW/min"))
}

fn trimmed(value: f64) -> String {
    format!("{value:.3}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// Writes watts the way [`parse_power`] reads them, to three decimals.
pub fn format_power(watts: f64) -> String {
    match watts {
        w if w >= 1e6 => format!("{}MW", trimmed(w / 1e6)),
        w if w >= 1e4 => format!("{}kW", trimmed(w / 1e3)),
        w => format!("{}W", trimmed(w)),
    }
}

/// Writes seconds the way [`parse_duration`] reads them, to three decimals.
pub fn format_duration(seconds: f64) -> String {
    match seconds {
        s if s >= 3600.0 && s % 3600.0 == 0.0 => format!("{}h", trimmed(s / 3600.0)),
        s if s >= 60.0 && s % 60.0 == 0.0 => format!("{}min", trimmed(s / 60.0)),
        s if s < 1.0 => format!("{}ms", trimmed(s * 1e3)),
        s => format!("{}s", trimmed(s)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_kind_of_quantity() {
        assert_eq!(parse_power("1.2kW"), Ok(1200.0));
        assert_eq!(parse_power(" 560 W "), Ok(560.0));
        assert_eq!(parse_duration("500ms"), Ok(0.5));
        assert_eq!(parse_duration("5min"), Ok(300.0));
        assert_eq!(parse_share("1%"), Ok(0.01));
        assert_eq!(parse_share("0.05"), Ok(0.05));
        assert_eq!(parse_ramp("6MW/min"), Ok(1e5));
        assert_eq!(parse_ramp("25MW/5s"), Ok(5e6));
    }

    #[test]
    fn refuses_missing_units_and_impossible_values() {
        for text in ["560", "-5W", "0W", "NaNW", "infW", "1e999W", "5mW", "W", "", "5 é"] {
            assert!(parse_power(text).is_err(), "{text}");
        }
        for text in ["30", "0s", "1e30s"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        for text in ["1", "101%", "-1%"] {
            assert!(parse_share(text).is_err(), "{text}");
        }
    }

    #[test]
    fn writes_what_it_reads() {
        for text in ["560W", "1200W", "12.5kW", "10MW"] {
            assert_eq!(format_power(parse_power(text).unwrap()), text);
        }
        for text in ["500ms", "30s", "90s", "5min", "2h"] {
            assert_eq!(format_duration(parse_duration(text).unwrap()), text);
        }
    }
}
