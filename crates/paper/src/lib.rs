//! The experiments of Curcio's paper (arXiv 2608.11226), run again on the simulator.
//!
//! ```no_run
//! let reproduction = wattgate_paper::reproduce(|_| true, &[1, 2, 3], |_| {})?;
//! println!("{}", reproduction.report());
//! # Ok::<(), wattgate_paper::Error>(())
//! ```

mod authority;
mod fleet;
mod live_arms;
mod null;
mod present;
mod replay;
mod row;
mod windows;

use rayon::prelude::*;
pub use row::{Claim, Role, Row};
use serde::Serialize;
use wattgate_control::Provenance;
use wattgate_control::policy::PolicyFileError;
use wattgate_sim::{Scenario, SetupError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(transparent)]
    Policy(#[from] PolicyFileError),
    #[error("{0}")]
    Missing(String),
}

type Result<T> = std::result::Result<T, Error>;
type Figure<Run> = fn(&Run) -> f64;

#[derive(Debug, Clone, Serialize)]
pub struct Reproduction {
    pub provenance: Provenance,
    pub seeds: usize,
    pub rows: Vec<Row>,
}

struct Experiment {
    name: &'static str,
    title: &'static str,
    note: &'static str,
    rows: fn(&[u64]) -> Result<Vec<Row>>,
}

const EXPERIMENTS: &[Experiment] = &[
    replay::EXPERIMENT,
    null::EXPERIMENT,
    authority::EXPERIMENT,
    live_arms::EXPERIMENT,
    windows::EXPERIMENT,
    fleet::FLEET,
    fleet::CLAIM,
];

/// The names that [`reproduce`] asks `is_wanted` about.
pub fn experiments() -> impl Iterator<Item = &'static str> {
    EXPERIMENTS.iter().map(|experiment| experiment.name)
}

/// `starting` is told each experiment's name before it runs.
pub fn reproduce(
    is_wanted: impl Fn(&str) -> bool,
    seeds: &[u64],
    starting: impl Fn(&str),
) -> Result<Reproduction> {
    let mut rows = Vec::new();
    for experiment in EXPERIMENTS.iter().filter(|experiment| is_wanted(experiment.name)) {
        starting(experiment.name);
        let own = (experiment.rows)(seeds)?.into_iter();
        rows.extend(own.map(|row| Row { experiment: experiment.name, ..row }));
    }
    Ok(Reproduction { provenance: Provenance::Simulated, seeds: seeds.len(), rows })
}

fn scenario(name: &str) -> Result<Scenario> {
    Scenario::built_in(name).ok_or_else(|| Error::Missing(format!("there is no scenario {name}")))
}

fn for_each_seed<T: Send>(seeds: &[u64], run: impl Fn(u64) -> Result<T> + Sync) -> Result<Vec<T>> {
    seeds.par_iter().map(|seed| run(*seed)).collect()
}
