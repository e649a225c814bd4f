//! A utility's rules, by name or from a file, for `grid` and the backstop.

use std::path::Path;

use anyhow::{Context, ensure};
use wattgate_grid::RuleSet;

/// A built-in name wins over a file of that name, which `./` reaches.
pub fn load(names: &[String]) -> anyhow::Result<RuleSet> {
    let mut rules = RuleSet::default();
    for name in names {
        rules.merge(&RuleSet::example(name).map_or_else(|| read(name), Ok)?)?;
    }
    Ok(rules)
}

fn read(name: &str) -> anyhow::Result<RuleSet> {
    let examples = RuleSet::example_names().join(", ");
    ensure!(Path::new(name).exists(), "`{name}` is neither a file nor one of {examples}");
    let text = crate::scenario_arg::read_text(Path::new(name));
    (text.and_then(|text| Ok(RuleSet::from_toml(&text)?)))
        .with_context(|| format!("cannot read the rules in {name}"))
}

pub fn parse_scale(text: &str) -> Result<f64, String> {
    let scale = text.trim().parse().ok().filter(|scale: &f64| scale.is_finite() && *scale > 0.0);
    scale.ok_or_else(|| "expected a number above zero, such as 12500".into())
}
