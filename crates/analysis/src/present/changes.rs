//! The settings and budgets that changed during a run, in words.

use serde_json::Value;
use wattgate_control::Budget;
use wattgate_report::format::{cell, duration, number};
use wattgate_report::{Section, Table};

use crate::{Analysis, Change};

pub(super) const MOST_CHANGES: usize = 30;
const LONGEST_VALUE: usize = 80;

/// Such as `caps_w 460, 439; total_w 899`. Fields that hold nothing are left out.
fn in_words(value: &Value) -> String {
    match value {
        Value::Null => "none".to_owned(),
        Value::String(text) => text.clone(),
        Value::Number(exact) if exact.is_f64() => cell(exact.as_f64(), number).replace(',', ""),
        Value::Array(items) => items.iter().map(in_words).collect::<Vec<_>>().join(", "),
        Value::Object(fields) => {
            let is_empty = |value: &Value| {
                value.as_array().map_or(value.is_null(), |items| items.iter().all(Value::is_null))
            };
            let told = fields.iter().filter(|(_, value)| !is_empty(value));
            let told = told.map(|(name, value)| format!("{name} {}", in_words(value)));
            told.collect::<Vec<_>>().join("; ")
        }
        other => other.to_string(),
    }
}

/// Cuts between words where it can, and shows that it did.
fn shortened(text: String) -> String {
    let Some((end, _)) = text.char_indices().nth(LONGEST_VALUE) else { return text };
    format!("{} …", &text[..text[..end].rfind(' ').unwrap_or(end)])
}

/// Such as `900W@1s (event), in 50 moves over 5 s`.
fn budget_move(change: &Change) -> Option<String> {
    let value = Some(&change.value).filter(|_| change.name.starts_with("budget"))?;
    let watts = number(value["watts"].as_f64()?).replace(',', "").parse().ok()?;
    let budget = Budget { watts, window_s: value["window_s"].as_f64()? };
    let why = value["cause"].as_str().or(value["by"].as_str())?;
    let steps = value["moves"].as_f64().zip(value["over_s"].as_f64());
    let steps =
        cell(steps, |(moves, s)| format!(", in {} moves over {}", number(moves), duration(s)));
    Some(format!("{budget} ({why}){steps}"))
}

/// A steered budget is recorded as it is asked for, and on the same tick as it comes into force.
fn is_echo(change: &Change, earlier: &[Change]) -> bool {
    let mut same_tick = earlier.iter().rev().take_while(|it| it.t_s == change.t_s);
    change.name == "budget"
        && change.value["cause"] == "set"
        && same_tick.any(|it| it.name == "budget_set" && it.value["place"] == change.value["place"])
}

/// What was changed, and to what.
fn setting_and_value(change: &Change) -> (&str, String) {
    let (name, value) = (change.name.as_str(), &change.value);
    match (name, value["by"].as_str(), value[name].as_bool()) {
        ("setting", Some(by), _) => {
            (value["key"].as_str().unwrap_or(name), format!("{} ({by})", in_words(&value["value"])))
        }
        (_, Some(by), Some(is_on)) => {
            (name, format!("{} ({by})", if is_on { "on" } else { "off" }))
        }
        _ => (
            if name == "budget_set" { "budget" } else { name },
            budget_move(change).unwrap_or_else(|| in_words(value)),
        ),
    }
}

pub(super) fn section(analysis: &Analysis) -> Section {
    let all = analysis.run.as_ref().map_or(&[][..], |run| &run.changes);
    let told = all.iter().enumerate().filter(|(at, change)| !is_echo(change, &all[..*at]));
    let changes: Vec<&Change> = told.map(|(_, change)| change).collect();
    let mut table = Table::new(["At", "Setting", "New value"]);
    for change in changes.iter().take(MOST_CHANGES) {
        let (setting, value) = setting_and_value(change);
        table.row([duration(change.t_s), setting.to_owned(), shortened(value)]);
    }
    let section = Section::new("Changes during the run").table(table);
    let left_out = analysis.run.as_ref().map_or(0, |run| run.changes_left_out);
    match (changes.len().saturating_sub(MOST_CHANGES), left_out) {
        (0, _) => section,
        (more, 0) => section.note(format!("{more} more followed; --json lists them.")),
        (more, left_out) => section.note(format!(
            "--json lists the next {more}, and the record holds another {left_out}."
        )),
    }
}
