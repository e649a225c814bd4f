//! Finds the scenario that a name on the command line means.

use std::path::Path;

use anyhow::{Context, bail};
use rayon::prelude::*;
use wattgate_sim::scenario::BUILT_IN;
use wattgate_sim::{Scenario, SetupError, random_scenario, random_training};

use crate::replay;

const MOST_RANDOM: u64 = 10_000;

pub fn help() -> String {
    format!("A {}", forms())
}

/// The ways to name a scenario, to follow "a".
pub fn forms() -> String {
    let names: Vec<&str> = BUILT_IN.iter().map(|(name, _)| *name).collect();
    format!("TOML file, random:N, training:N, or one that is built in: {}", names.join(", "))
}

type Draw = fn(u64) -> Result<Scenario, SetupError>;

fn family(name: &str) -> Option<(Draw, &str)> {
    match name.split_once(':')? {
        ("random", rest) => Some((random_scenario, rest)),
        ("training", rest) => Some((random_training, rest)),
        _ => None,
    }
}

/// Whether it is built in or drawn, and so needs no file.
pub fn is_named(name: &str) -> bool {
    let is_drawn = family(name).is_some_and(|(_, number)| number.parse::<u64>().is_ok());
    is_drawn || BUILT_IN.iter().any(|(known, _)| *known == name)
}

pub fn load(name: &str) -> anyhow::Result<Scenario> {
    if let Some(scenario) = Scenario::built_in(name) {
        return Ok(scenario);
    }
    if let Some((draw, number)) = family(name) {
        let number = number
            .parse()
            .ok()
            .with_context(|| format!("`{name}` needs a whole number, as in random:7"))?;
        return Ok(draw(number)?);
    }
    if !Path::new(name).exists() {
        bail!("there is no scenario `{name}`; give a {}", forms());
    }
    read_text(Path::new(name))
        .and_then(|text| Ok(Scenario::parse(&text)?))
        .and_then(|scenario| replay::load_files(scenario, Path::new(name)))
        .with_context(|| format!("cannot use the scenario {name}"))
}

/// Like [`load`], and `random:A..B` gives those from A up to but not including B.
pub fn load_many(name: &str) -> anyhow::Result<Vec<Scenario>> {
    let Some((draw, (from, to))) =
        family(name).and_then(|(draw, range)| Some((draw, range.split_once("..")?)))
    else {
        return Ok(vec![load(name)?]);
    };
    match (from.parse::<u64>(), to.parse::<u64>()) {
        (Ok(from), Ok(to)) if from < to && to - from <= MOST_RANDOM => {
            Ok((from..to).into_par_iter().map(draw).collect::<Result<_, _>>()?)
        }
        _ => bail!(
            "`{name}` needs a rising range of at most {MOST_RANDOM} numbers, as in random:0..100"
        ),
    }
}

pub fn read_text(file: &Path) -> anyhow::Result<String> {
    Ok(wattgate_text::read(file, wattgate_text::SETTINGS_BYTES)?)
}
