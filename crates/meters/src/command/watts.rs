//! Finds the watts in what a command has printed.

use wattgate_logs::ReadOptions;

use crate::ipmi;
use crate::request::unit_w;

/// A line with one of these in its label is no device's present power.
const NOT_A_READING: [&str; 11] =
    ["min", "max", "avg", "average", "limit", "cap", "temp", "volt", "current", "energy", "time"];

/// One device's line. Without a label, its place says which device it is.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Line {
    pub(super) label: Option<String>,
    /// `None` for a placeholder such as `[N/A]`.
    pub(super) watts: Option<f64>,
}

/// Plain lines, or else the output of a tool whose logs can be read.
pub(super) fn of_output(text: &str, bare_unit_w: f64) -> Option<Vec<Line>> {
    if let Some(watts) = ipmi::present_w(text) {
        return Some(vec![Line { label: None, watts: Some(watts).filter(|watts| *watts > 0.0) }]);
    }
    plain(text, bare_unit_w).or_else(|| of_a_known_tool(text))
}

fn plain(text: &str, bare_unit_w: f64) -> Option<Vec<Line>> {
    let texts = text.lines().map(str::trim).filter(|t| !t.is_empty() && !t.starts_with('#'));
    devices(texts.map(|text| line(text, bare_unit_w)).collect::<Option<_>>()?)
}

/// The lines to add up: a total alone, or else all. `None` if that might add what is not power.
pub(super) fn devices(lines: Vec<Line>) -> Option<Vec<Line>> {
    let labels: Vec<String> =
        lines.iter().map(|line| line.label.clone().unwrap_or_default().to_lowercase()).collect();
    let is_reading = |label: &str| !NOT_A_READING.iter().any(|word| label.contains(word));
    let total = labels.iter().position(|label| label.starts_with("total") && is_reading(label));
    if let Some(total) = total {
        return Some(vec![lines[total].clone()]);
    }
    let is_odd = |(place, label): (usize, &String)| {
        !is_reading(label) || (!label.is_empty() && labels[..place].contains(label))
    };
    (lines.len() == 1 || (lines.len() > 1 && !labels.iter().enumerate().any(is_odd)))
        .then_some(lines)
}

/// `312.5`, `1.2 kW`, `gpu0: 312 W` or `0, 312 W`.
pub(super) fn line(text: &str, bare_unit_w: f64) -> Option<Line> {
    let text = text.trim().trim_start_matches('\u{feff}');
    let (before, watts) = match before_placeholder(text) {
        Some(before) => (before, None),
        None => number_at_end(text, bare_unit_w).map(|(before, watts)| (before, Some(watts)))?,
    };
    let label = before.trim_end_matches(is_separator);
    let holds_number = label.split(' ').skip(1).any(|word| word.parse::<f64>().is_ok());
    let is_name = label.starts_with(char::is_alphabetic)
        && !label.contains([',', ';', ':', '='])
        && (!holds_number || before.trim_end().ends_with([':', '=']));
    // `312,5` and `1 200` are one number, and a time is no device.
    let is_index =
        label.parse::<u8>().is_ok() && (before.ends_with(", ") || before.ends_with(": "));
    (label.is_empty() || is_name || is_index)
        .then(|| Line { label: (!label.is_empty()).then(|| label.into()), watts })
}

fn is_separator(character: char) -> bool {
    character.is_whitespace() || ",:;=".contains(character)
}

fn before_placeholder(text: &str) -> Option<&str> {
    let is_words = |inner: &str| inner.chars().all(|c| c.is_alphabetic() || " /".contains(c));
    match text.strip_suffix(']').and_then(|open| open.rsplit_once('[')) {
        Some((before, inner)) => (is_words(inner) && unit_w(inner).is_none()).then_some(before),
        None => ["N/A", "NaN", "nan", "null"].iter().find_map(|word| text.strip_suffix(word)),
    }
}

fn number_at_end(text: &str, bare_unit_w: f64) -> Option<(&str, f64)> {
    let before_unit = text.trim_end_matches(char::is_alphabetic);
    let unit = Some(&text[before_unit.len()..]).filter(|unit| !unit.is_empty());
    let before_unit = before_unit.trim_end();
    let number = before_unit.rsplit(is_separator).next()?;
    let watts = number.parse::<f64>().ok()? * unit.map_or(Some(bare_unit_w), unit_w)?;
    Some((before_unit.strip_suffix(number)?, watts))
}

fn of_a_known_tool(text: &str) -> Option<Vec<Line>> {
    let trace =
        wattgate_logs::read_from(text.as_bytes(), "output", &ReadOptions::default()).ok()?;
    let lines = trace.counted().map(|device| {
        // Rows that name no device could be one over time, or several at once.
        let is_clear = device.power.len() == 1 || device.power.median_interval_s() > Some(0.05);
        let watts = device.power.last().map(|sample| sample.value);
        is_clear.then(|| Line { label: Some(device.info.id.clone()), watts })
    });
    lines.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn watts(text: &str) -> Option<Vec<Option<f64>>> {
        of_output(text, 1.0).map(|lines| lines.into_iter().map(|line| line.watts).collect())
    }

    #[test]
    fn reads_watts_as_scripts_print_them() {
        for text in ["312.5\n", "312.5W\r\n", " 0.3125 kW", "Power draw: 312.5 Watts", "p=3.125e2"]
        {
            assert_eq!(watts(text), Some(vec![Some(312.5)]), "{text}");
        }
        assert_eq!(watts("0, 71.2 W\n1, [N/A]\n"), Some(vec![Some(71.2), None]));
        assert_eq!(watts("gpu0 100\ngpu1 200\ntotal 300"), Some(vec![Some(300.0)]));
    }

    #[test]
    fn what_is_ambiguous_is_not_guessed() {
        for text in ["", "12,5", "1 200 W", "1700000000 312", "61 C", "now 100\nmax 700", "a 312,5"]
        {
            assert_eq!(plain(text, 1.0), None, "{text}");
        }
        assert_eq!(plain("power 300\ntotal_energy 91000", 1.0), None);
    }

    #[test]
    fn reads_the_output_of_known_tools() {
        let mi300x = r#"[{"gpu": 0, "power": {"average_socket_power": "N/A", "socket_power": {"value": 717, "unit": "W"}}}]"#;
        assert_eq!(watts(mi300x), Some(vec![Some(717.0)]));
        let smi = "index, power.draw [W]\n0, 71.2 W\n1, 80.0 W\n";
        assert_eq!(watts(smi), Some(vec![Some(71.2), Some(80.0)]));
    }
}
