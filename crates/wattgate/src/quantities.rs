//! Parsers for values that several commands take, beyond those of `wattgate_control::units`.

use jiff::Timestamp;

/// Money, or hours of work.
pub fn parse_amount(text: &str) -> Result<f64, &'static str> {
    let amount = text.trim().parse().ok().filter(|amount| (0.0..1e12).contains(amount));
    amount.ok_or("expected a plain number, zero or more, such as 15 or 0.08")
}

pub fn parse_pue(text: &str) -> Result<f64, &'static str> {
    let pue = text.trim().parse().ok().filter(|pue| (1.0..=10.0).contains(pue));
    pue.ok_or("expected a ratio from 1 to 10, such as 1.3")
}

pub fn parse_instant(text: &str) -> Result<Timestamp, &'static str> {
    text.trim().parse().map_err(|_| {
        "expected a date and a time with its offset, such as 2025-06-01T14:30Z or 2025-06-01T16:30+02:00"
    })
}
