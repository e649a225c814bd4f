//! The fleet file: a power tree, and optionally the jobs on it and how to plan them.

use serde::Deserialize;
use thiserror::Error;
use wattgate_control::Budget;

use crate::{Settings, Tree, quantity};

const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Error)]
pub enum FileError {
    #[error("{0}")]
    Unreadable(String),
    #[error("it must begin with `format = {FORMAT}`")]
    NoFormat,
    #[error("it has fleet format {0}, and this wattgate reads format {FORMAT}; upgrade wattgate")]
    Newer(u32),
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct PlanFile {
    format: u32,
    /// Of each GPU, for jobs that give none.
    #[serde(rename = "nameplate", deserialize_with = "quantity::power")]
    pub nameplate_w: Option<f64>,
    pub tree: Tree,
    #[serde(rename = "job")]
    pub jobs: Vec<JobEntry>,
    #[serde(rename = "plan")]
    pub settings: Settings,
    pub economics: PriceEntries,
}

/// A job as it is written: its path is still to be read.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobEntry {
    pub path: String,
    pub name: Option<String>,
    pub copies: Option<u32>,
    /// GPUs that the log covers, where that is not the number of its devices.
    pub gpus: Option<u32>,
    pub scale: Option<u32>,
    #[serde(default, rename = "nameplate", deserialize_with = "quantity::power")]
    pub nameplate_w: Option<f64>,
    #[serde(rename = "in")]
    pub level: Option<String>,
    #[serde(default, deserialize_with = "quantity::budget")]
    pub budget: Option<Budget>,
    #[serde(default, rename = "from", deserialize_with = "quantity::delay")]
    pub from_s: Option<f64>,
    #[serde(default, rename = "to", deserialize_with = "quantity::duration")]
    pub until_s: Option<f64>,
    /// Flags for the log's reader.
    #[serde(default)]
    pub read: Vec<String>,
}

/// Prices as they are written: a rate with its unit, or a file of rates.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PriceEntries {
    pub price: Option<String>,
    pub carbon: Option<String>,
    pub demand_charge: Option<f64>,
    pub build_cost: Option<f64>,
}

impl PlanFile {
    pub fn parse(text: &str) -> Result<Self, FileError> {
        #[derive(Deserialize)]
        struct Version {
            format: Option<u32>,
        }
        let unreadable =
            |error: toml::de::Error| FileError::Unreadable(error.to_string().trim_end().to_owned());
        match toml::from_str::<Version>(text).map_err(unreadable)?.format {
            None | Some(0) => Err(FileError::NoFormat),
            Some(FORMAT) => toml::from_str(text).map_err(unreadable),
            Some(newer) => Err(FileError::Newer(newer)),
        }
    }
}
