//! From a TOML value to the text that its flag takes.

use std::error::Error;
use std::ffi::OsString;

use clap::{Arg, ArgAction, Command};
use toml::de::DeValue;

/// One text for each use of the flag. A switch has one if it is on.
pub fn texts(arg: &Arg, value: &DeValue) -> Result<Vec<String>, String> {
    if !arg.get_action().takes_values() {
        let is_on = value.as_bool().ok_or("it is a switch: write true or false, unquoted")?;
        return Ok(Vec::from_iter(is_on.then(|| "true".to_owned())));
    }
    let texts = match value {
        DeValue::Array(items) if matches!(arg.get_action(), ArgAction::Append) => {
            items.iter().map(|item| text(item.get_ref())).collect::<Result<Vec<_>, _>>()?
        }
        DeValue::Array(_) => return Err("it takes one value, not a list".into()),
        _ if arg.is_last_set() => {
            return Err(r#"write a list of words, such as ["python", "job.py"]"#.into());
        }
        single => vec![text(single)?],
    };
    Ok(match arg.get_value_delimiter() {
        Some(mark) => texts.iter().flat_map(|text| text.split(mark)).map(Into::into).collect(),
        None => texts,
    })
}

fn text(value: &DeValue) -> Result<String, String> {
    match value {
        DeValue::String(text) if text.contains('\0') => Err("it holds a NUL character".into()),
        DeValue::String(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
            Err("it holds a letter in an older encoding; save the file as UTF-8".into())
        }
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(whole) => i128::from_str_radix(whole.as_str(), whole.radix())
            .map(|whole| whole.to_string())
            .map_err(|_| "the number is too large".into()),
        DeValue::Float(real) => Ok(real.as_str().to_owned()),
        DeValue::Datetime(time) => Ok(time.to_string()),
        DeValue::Boolean(_) => Err("it takes a value, not true or false".into()),
        DeValue::Array(_) | DeValue::Table(_) => {
            Err("write its value as for the flag, in quotes".into())
        }
    }
}

/// Runs the flag's own parser on one value.
pub fn check(arg: &Arg, value: &OsString) -> Result<(), String> {
    let alone = Arg::new("value")
        .value_parser(arg.get_value_parser().clone())
        .ignore_case(arg.is_ignore_case_set());
    let words = ["wattgate".into(), "--".into(), value.clone()];
    let Err(error) = Command::new("wattgate").arg(alone).try_get_matches_from(words) else {
        return Ok(());
    };
    let choices = arg.get_possible_values();
    let choices: Vec<&str> = choices.iter().map(|choice| choice.get_name()).collect();
    Err(match error.source() {
        Some(cause) => cause.to_string(),
        None if choices.is_empty() => "it needs a value".into(),
        None => format!("expected one of {}", choices.join(", ")),
    })
}
