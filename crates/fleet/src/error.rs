//! What can go wrong with a pool or its etcd.

use thiserror::Error;
use wattgate_meters::http::HttpError;
use wattgate_pool::SpecError;

#[derive(Debug, Clone, PartialEq, Error)]
pub enum FleetError {
    /// No endpoint answered. One may next time.
    #[error("etcd cannot be reached: {0}")]
    Unreachable(String),
    /// etcd answered, and said no.
    #[error("{0}")]
    Etcd(String),
    #[error("{0}")]
    Setup(String),
    #[error("there is no pool `{0}`; make it with `wattgate fleet set URL/{0} --budget POWER`")]
    NoPool(String),
    #[error("etcd's key `{key}` cannot be read: {why}")]
    Damaged { key: String, why: String },
    /// The pool's own answer is no.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Spec(#[from] SpecError),
}

impl From<HttpError> for FleetError {
    fn from(error: HttpError) -> Self {
        match error {
            HttpError::Transport(why) => Self::Unreachable(why),
            HttpError::Untrusted(why) => Self::Setup(format!("{why}; name its CA with --etcd-ca")),
            other => Self::Setup(other.to_string()),
        }
    }
}
