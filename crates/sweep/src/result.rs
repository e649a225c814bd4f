//! A sweep's result, which is also what its folder stores.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use thiserror::Error;

use crate::client::ClientError;
use crate::trace::Trace;
use crate::{Finding, Knob, Subject, Trial};

pub(crate) const FORMAT: u32 = 1;
const LARGEST_FILE_BYTES: u64 = 64 << 20;

#[derive(Debug, Error)]
pub enum SweepError {
    #[error("{0}")]
    Options(String),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Session(#[from] wattgate_live::StartError),
    #[error("nothing was measured: {0}")]
    NothingMeasured(String),
    #[error("cannot read {}: {why}", path.display())]
    Unreadable { path: PathBuf, why: String },
}

/// A knob that has no figures.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    pub name: Knob,
    pub reason: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sweep {
    pub format: u32,
    #[serde(flatten)]
    pub subject: Subject,
    pub seed: u64,
    pub threshold: f64,
    pub confidence: f64,
    pub duration_s: f64,
    /// False if it was interrupted, or the server stopped answering.
    pub complete: bool,
    /// Total power before the load began.
    pub idle_w: Option<f64>,
    pub knobs: Vec<Finding>,
    pub skipped: Vec<Skipped>,
    pub warnings: Vec<String>,
    /// In the order in which they ran.
    pub trials: Vec<Trial>,
    #[serde(skip)]
    pub(crate) trace: Trace,
}

impl Sweep {
    /// The name under which a sweep's folder holds it, as JSON.
    pub const FILE: &str = "sweep.json";

    pub fn knob(&self, knob: Knob) -> Option<&Finding> {
        self.knobs.iter().find(|finding| finding.name == knob)
    }

    /// Reads a sweep's folder, or the file in it.
    pub fn read(path: &Path) -> Result<Self, SweepError> {
        let path = if path.is_dir() { path.join(Self::FILE) } else { path.to_owned() };
        Self::parse(&path).map_err(|why| SweepError::Unreadable { path, why: why.to_string() })
    }

    fn parse(file: &Path) -> Result<Self, Box<dyn std::error::Error>> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let text = wattgate_text::read(file, LARGEST_FILE_BYTES)?;
        let not_a_sweep = |error| format!("it is not what `wattgate sweep` writes ({error})");
        let Version { format } = serde_json::from_str(&text).map_err(not_a_sweep)?;
        if format > FORMAT {
            let why = format!(
                "it has sweep format {format}, and this wattgate reads format {FORMAT}; upgrade wattgate"
            );
            return Err(why.into());
        }
        Ok(serde_json::from_str(&text).map_err(not_a_sweep)?)
    }
}
