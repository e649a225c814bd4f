//! Which of a file's changes can be made while the loop runs.

use wattgate_control::{Budget, ScopedBudget};

use crate::config::Settings;

/// What [`Controller::set_bounds`](wattgate_control::Controller::set_bounds) takes up.
pub const CONTROL_KEYS: [&str; 6] =
    ["min-concurrency", "max-concurrency", "min-duty", "ramp", "first-token", "per-token"];
/// A budget means something else once one of these has changed.
const METER_KEYS: [&str; 4] = ["sensor", "devices", "watts-per-core", "upstream"];

pub fn differing(old: &Settings, new: &Settings) -> Vec<String> {
    let gone = old.keys().filter(|key| !new.contains_key(*key));
    new.keys().filter(|key| old.get(*key) != new.get(*key)).chain(gone).cloned().collect()
}

/// Why a key that can usually change cannot in a run that began with `first`.
pub fn hindrance(key: &str, first: &Settings, changed: &[String]) -> Option<&'static str> {
    let is_set = |key: &str| first.get(key).is_some_and(|all| all.iter().any(|it| it != "false"));
    match key {
        "budget" | "shadow" if is_set("pilot") => Some("the pilot's plan fixes it"),
        "budget" if changed.iter().any(|key| METER_KEYS.contains(&key.as_str())) => {
            Some("what it covers has changed too")
        }
        _ => None,
    }
}

/// The places in `running` that change, and whether that makes it all that is `wanted`.
pub fn budget_moves(
    running: &[ScopedBudget],
    wanted: &[ScopedBudget],
) -> (Vec<(usize, Budget)>, bool) {
    type Likeness<'a> = &'a dyn Fn(&ScopedBudget, &ScopedBudget) -> bool;
    let likenesses: [Likeness; 3] = [
        &|old, new| old == new,
        &|old, new| old.scope == new.scope && old.budget.window_s == new.budget.window_s,
        &|old, new| old.scope == new.scope && running.len() == wanted.len(),
    ];
    let (mut free, mut left) = (Vec::from_iter(0..running.len()), wanted.to_vec());
    let mut moves = Vec::new();
    for is_like in likenesses {
        left.retain(|new| {
            let found = free.iter().position(|place| is_like(&running[*place], new));
            moves.extend(found.map(|found| (free.remove(found), new.budget)));
            found.is_none()
        });
    }
    moves.retain(|(place, budget)| running[*place].budget != *budget);
    (moves, free.is_empty() && left.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moves(running: &str, wanted: &str) -> (Vec<String>, bool) {
        let parse = |all: &str| Vec::from_iter(all.split(' ').map(|text| text.parse().unwrap()));
        let (moves, is_whole) = budget_moves(&parse(running), &parse(wanted));
        (moves.iter().map(|(place, budget)| format!("{place} {budget}")).collect(), is_whole)
    }

    #[test]
    fn budgets_are_matched_by_scope_and_window_and_not_by_order() {
        assert_eq!(moves("900W@30s 1kW", "1kW 800W@30s"), (vec!["0 800W@30s".into()], true));
        assert_eq!(moves("900W@30s 1kW", "900W@10s 1kW"), (vec!["0 900W@10s".into()], true));
        assert_eq!(moves("900W@30s", "1kW 800W@30s"), (vec!["0 800W@30s".into()], false));
        assert_eq!(moves("900W", "node:2kW"), (vec![], false));
    }
}
