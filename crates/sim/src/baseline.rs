//! What control is compared with.

use wattgate_control::Config;
use wattgate_control::policy::{fixed_limit, off};

use crate::{Outcome, Scenario, Setup, SetupError, simulate};

fn plain(setup: &Setup) -> Setup {
    let config = Config { guarded: false, shadow: false, ..setup.config.clone() };
    Setup { config, pace: false, ..setup.clone() }
}

pub fn uncontrolled(scenario: &Scenario, setup: &Setup) -> Result<Outcome, SetupError> {
    simulate(scenario, &plain(setup), off())
}

/// The fixed concurrency with the most tokens that stays within the allowed violation share,
/// chosen in hindsight for this very seed. Only the share is asked of it, not the limits on an
/// episode's length and height. `None` if not even one sequence at a time does.
pub fn best_fixed_limit(
    scenario: &Scenario,
    setup: &Setup,
) -> Result<Option<(u32, Outcome)>, SetupError> {
    let setup = plain(setup);
    let allowed = setup.config.max_violations;
    let (mut best, mut limit) = (None::<(u32, Outcome)>, 1);
    // The share is noisy in the limit, so the search goes on until it is far out of reach.
    loop {
        let outcome = simulate(scenario, &setup, fixed_limit(limit))?;
        let hopeless = outcome.violation_share > 4.0 * allowed + 0.02;
        if outcome.violation_share <= allowed
            && best.as_ref().is_none_or(|(_, best)| outcome.tokens > best.tokens)
        {
            best = Some((limit, outcome));
        }
        if hopeless || limit >= scenario.engine.slots {
            return Ok(best);
        }
        limit = (limit + 1 + limit / 30).min(scenario.engine.slots);
    }
}
