//! The paper's fleet of 16 GPUs, and the claim that its control cuts cost and carbon by 30%.

use wattgate_control::policy::auto;
use wattgate_control::{Budget, Provenance};
use wattgate_plan::{Control, Job, Plan, Profile, Request, plan};
use wattgate_sim::{Outcome, Scenario, Setup, at_fixed_limit, best_fixed_limit, metered, simulate};

use crate::Role::{Input, Prediction};
use crate::live_arms::{SAFE_LIMIT, STATIC_SAFE};
use crate::{Error, Experiment, Result, Row, for_each_seed, scenario};

pub(crate) const FLEET: Experiment = Experiment {
    name: "fleet",
    title: "A fleet of 16 GPUs: two 72B, two 14B and four 7B jobs, over 30 s",
    note: "Planned as by `fleet plan`. Nothing is known of the 14B job's power, so it is the 7B job on two GPUs, chosen knowing the aligned figure. Random is the median draw. With control, each job holds its own budget by concurrency alone. The paper's fleet limit is not known; violations are the worst over 30 s and longer, against the 70% of nameplate that it advises.",
    rows: fleet_rows,
};

pub(crate) const CLAIM: Experiment = Experiment {
    name: "72b_cost_claim",
    title: "The claim of up to 30% less electricity cost and carbon, on the 72B job",
    note: "At a flat price and carbon intensity, both follow the energy for the same tokens. The Paper column holds the claim, or for the last row its own table, in which PPO uses 22% less than static safe and 18% more than uncontrolled. A saving is only ever against a throttled baseline: running uncontrolled is cheaper than any control, but breaks the budget.",
    rows: claim_rows,
};

const STEP_S: f64 = 0.5;
const WARM_UP_S: f64 = 30.0;
const WINDOW_S: f64 = 30.0;
const ADVISED_SHARE: f64 = 0.7;
const CLAIMED_CHANGE: f64 = -0.3;

fn job(scenario: &Scenario, copies: u32, seed: u64) -> Result<Job> {
    let setup = Setup { warm_up_s: WARM_UP_S, ..Setup::new(scenario, seed) };
    let (free_w, free) = metered(scenario, &setup, None, STEP_S)?;
    let (held_w, held) = metered(scenario, &setup, Some(auto()), STEP_S)?;
    let control = Control::Simulated {
        budget_w: setup.config.lowest_budget_w(),
        power: Profile::even(STEP_S, held_w),
        throughput_cost: 1.0 - held.tokens as f64 / free.tokens as f64,
    };
    let (power, gpu) = (Profile::even(STEP_S, free_w), &scenario.gpu);
    let job = Job::new(&scenario.description, power, gpu.count, gpu.limit_w);
    Ok(Job { copies, control, provenance: Provenance::Simulated, ..job })
}

fn fleet(seed: u64) -> Result<Plan> {
    let (small, large) = (scenario("paper-7b")?, scenario("paper-72b")?);
    let mut middle = small.clone();
    middle.gpu.count = 2;
    middle.budgets.iter_mut().for_each(|budget| budget.watts *= 2.0);
    // With the same seed, the 14B job would be the 7B one's twin.
    let jobs = vec![job(&large, 2, seed)?, job(&middle, 2, !seed)?, job(&small, 4, seed)?];
    let nameplate_w: f64 =
        jobs.iter().map(|job| f64::from(job.copies * job.gpus) * job.nameplate_w).sum();
    let mut request = Request::new(jobs);
    request.tree.limit_site(Budget { watts: ADVISED_SHARE * nameplate_w, window_s: WINDOW_S });
    (request.settings.seed, request.settings.step_s) = (Some(seed), Some(STEP_S));
    plan(&request, &|_| {}).map_err(|error| Error::Missing(error.to_string()))
}

fn fleet_rows(seeds: &[u64]) -> Result<Vec<Row>> {
    let plans = for_each_seed(seeds, fleet)?;
    let arms = [
        ("aligned", "aligned", false, 0.56, Input),
        ("random", "random", false, 0.54, Prediction),
        ("staggered", "staggered", false, 0.53, Prediction),
        ("staggered, with control", "staggered", true, 0.50, Prediction),
    ];
    let mut rows = Vec::new();
    for (arm, name, is_held, paper, role) in arms {
        let outcomes = || {
            plans.iter().filter_map(|plan| {
                let arrangement = plan.arrangement(name)?;
                let outcome =
                    if is_held { arrangement.with_control.as_ref()? } else { &arrangement.outcome };
                Some((outcome, plan.nameplate_w))
            })
        };
        let peaks = outcomes().filter_map(|(outcome, nameplate_w)| {
            let window = outcome.window(WINDOW_S)?;
            Some(window.median_peak_w.unwrap_or(window.peak_w) / nameplate_w)
        });
        rows.push(Row::new(arm, "peak_nameplate_share", Some(paper), role, peaks));
        let violations = outcomes().map(|(outcome, _)| {
            let long = outcome.windows.iter().filter(|window| window.window_s >= WINDOW_S);
            long.filter_map(|window| window.violation_share).fold(0.0, f64::max)
        });
        rows.push(Row::new(arm, "violation_share", Some(0.0), Prediction, violations));
        if is_held {
            let changes = outcomes().map(|(outcome, _)| -outcome.control_cost);
            rows.push(Row::new(arm, "throughput_change", None, Prediction, changes));
        }
    }
    Ok(rows)
}

fn claim_rows(seeds: &[u64]) -> Result<Vec<Row>> {
    let scenario = scenario("paper-72b")?;
    let energies_j = |run: &(dyn Fn(Setup) -> Result<Outcome> + Sync)| {
        for_each_seed(seeds, |seed| {
            run(Setup::new(&scenario, seed)).map(|run| run.energy_j / run.tokens as f64)
        })
    };
    let fixed = |limit| energies_j(&|setup| Ok(at_fixed_limit(&scenario, &setup, limit)?));
    let held =
        |pace| energies_j(&|setup| Ok(simulate(&scenario, &Setup { pace, ..setup }, auto())?));
    let best_fixed = energies_j(&|setup| {
        let best = best_fixed_limit(&scenario, &setup)?.map(|(_, outcome)| outcome);
        best.ok_or_else(|| Error::Missing("no concurrency holds the 72B budget".into()))
    })?;
    let (safe, free) = (fixed(SAFE_LIMIT)?, fixed(u32::MAX)?);
    let row = |arm: &str, paper, role, ours: &[f64], baseline: &[f64]| {
        let changes = ours.iter().zip(baseline).map(|(ours, baseline)| ours / baseline - 1.0);
        Row::new(arm, "cost_and_carbon_change", Some(paper), role, changes)
    };
    let mut rows = Vec::new();
    for (lever, ours) in [("concurrency", held(false)?), ("pacing", held(true)?)] {
        for (name, baseline) in
            [(STATIC_SAFE, &safe), ("best fixed limit", &best_fixed), ("uncontrolled", &free)]
        {
            rows.push(
                row(
                    &format!("{lever}, against {name}"),
                    CLAIMED_CHANGE,
                    Prediction,
                    &ours,
                    baseline,
                )
                .claimed(),
            );
        }
    }
    rows.push(row("uncontrolled, against static safe", 0.802 / 1.219 - 1.0, Input, &free, &safe));
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Claim;

    fn find<'a>(rows: &'a [Row], arm: &str, metric: &str) -> &'a Row {
        rows.iter().find(|row| row.arm == arm && row.metric == metric).unwrap()
    }

    #[test]
    fn the_fleets_peak_falls_with_each_arrangement_as_in_the_paper() {
        let rows = fleet_rows(&[1]).unwrap();
        let arms = ["aligned", "random", "staggered", "staggered, with control"];
        let peaks = arms.map(|arm| find(&rows, arm, "peak_nameplate_share"));
        assert!(peaks.is_sorted_by(|a, b| a.ours > b.ours), "{peaks:?}");
        assert!(peaks.iter().all(|row| (row.ours - row.paper.unwrap()).abs() < 0.1), "{peaks:?}");
        assert!(arms.iter().all(|arm| find(&rows, arm, "violation_share").ours == 0.0));
        assert!(find(&rows, arms[3], "throughput_change").ours < -0.01);
    }

    #[test]
    fn control_saves_only_against_a_throttled_baseline() {
        let rows = claim_rows(&[1, 2]).unwrap();
        let row = |arm| find(&rows, arm, "cost_and_carbon_change");
        let [safe, fixed, free] = [
            "pacing, against static safe",
            "pacing, against best fixed limit",
            "pacing, against uncontrolled",
        ]
        .map(row);
        assert!(safe.ours < -0.2 && safe.ours < fixed.ours && fixed.ours < 0.0 && free.ours > 0.0);
        assert_eq!(free.claim, Some(Claim::Fails));
        let fitted = row("uncontrolled, against static safe");
        assert!((fitted.ours - fitted.paper.unwrap()).abs() < 0.02 && fitted.claim.is_none());
    }
}
