//! What an operator may change while the loop runs.

use std::fmt;
use std::sync::Arc;

use serde_json::json;
use thiserror::Error;
use wattgate_control::{Budget, Config, ConfigError, Controller};
use wattgate_record::EventKind;

use crate::budgets::{Budgets, Granted};

/// More changes than this in one tick are refused.
const MOST_WAITING: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Steer {
    /// `place` counts from zero, in the order in which the budgets were given.
    Budget {
        place: usize,
        budget: Budget,
    },
    Shadow(bool),
    /// Holds the last setting that was proven safe, in place of the policy's.
    Pinned(bool),
}

#[derive(Debug, Clone, PartialEq, Error)]
pub enum SteerError {
    #[error("this run only measures, so there is nothing to steer; start it with a budget")]
    NoControl,
    #[error("this run's policy is `off`, which never holds work back; restart it with another")]
    PolicyOff,
    #[error("there is no such budget: this run has {0}, and adding one needs a restart")]
    NoSuchBudget(usize),
    #[error(transparent)]
    Budget(#[from] ConfigError),
    #[error("the window of a budget on another meter changes only with a restart")]
    ScopedWindow,
    #[error("that budget is the pool's grant; change the pool with `wattgate fleet set`")]
    Granted,
    #[error(
        "the pool relies on this member to hold its grant; restart it with --shadow, and the pool reserves its unmanaged maximum"
    )]
    MustEnforce,
    #[error("too many changes are waiting; try again in a moment")]
    Busy,
    #[error("this run stays in shadow: {0}")]
    CannotEnforce(String),
}

/// Takes what enforcing needs and shadow does without, such as the claim on an engine. It is
/// called whenever shadow is to end, and its error refuses that.
#[derive(Clone)]
pub struct BeforeEnforcing(pub Arc<dyn Fn() -> Result<(), String> + Send + Sync>);

impl fmt::Debug for BeforeEnforcing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BeforeEnforcing")
    }
}

/// Checks changes as they come, and keeps them for the next tick.
#[derive(Debug, Default)]
pub(crate) struct Remote {
    rules: Option<Rules>,
    waiting: Vec<(Steer, String)>,
    pub(crate) before_enforcing: Option<BeforeEnforcing>,
}

#[derive(Debug)]
struct Rules {
    config: Config,
    is_off: bool,
    granted: Option<Granted>,
}

impl Remote {
    pub(crate) fn new(config: Config, is_off: bool, granted: Option<Granted>) -> Self {
        Self { rules: Some(Rules { config, is_off, granted }), ..Self::default() }
    }

    pub(crate) fn ask(&mut self, steer: Steer, by: &str) -> Result<(), SteerError> {
        self.rules.as_ref().ok_or(SteerError::NoControl)?.check(steer)?;
        if self.waiting.len() >= MOST_WAITING {
            return Err(SteerError::Busy);
        }
        if let (Steer::Shadow(false), Some(BeforeEnforcing(take))) = (steer, &self.before_enforcing)
        {
            take().map_err(SteerError::CannotEnforce)?;
        }
        self.waiting.push((steer, by.to_owned()));
        Ok(())
    }

    pub(crate) fn take(&mut self) -> Vec<(Steer, String)> {
        std::mem::take(&mut self.waiting)
    }
}

impl Rules {
    fn check(&self, steer: Steer) -> Result<(), SteerError> {
        let Self { config, is_off, granted } = self;
        match steer {
            Steer::Budget { place, budget } => {
                let count = config.budgets.len();
                let first = config.budgets.get(place).ok_or(SteerError::NoSuchBudget(count))?;
                let is_scoped = config.budget_scopes.get(place).is_some_and(Option::is_some);
                if granted.is_some_and(|granted| granted.place == place) {
                    Err(SteerError::Granted)
                } else if is_scoped && budget.window_s != first.window_s {
                    Err(SteerError::ScopedWindow)
                } else {
                    Ok(config.check_budget(budget)?)
                }
            }
            Steer::Shadow(false) | Steer::Pinned(true) if *is_off => Err(SteerError::PolicyOff),
            Steer::Shadow(true) if granted.is_some_and(|granted| !granted.may_shadow) => {
                Err(SteerError::MustEnforce)
            }
            Steer::Shadow(_) | Steer::Pinned(_) => Ok(()),
        }
    }
}

impl Steer {
    /// Gives the event that records it.
    pub(crate) fn apply(
        self,
        by: &str,
        controller: &mut Controller,
        budgets: &mut Budgets,
    ) -> EventKind {
        let (name, value) = match self {
            Self::Budget { place, budget } => {
                budgets.set_own(place, budget);
                let Budget { watts, window_s } = budget;
                let value =
                    json!({ "place": place, "watts": watts, "window_s": window_s, "by": by });
                ("budget_set", value)
            }
            Self::Shadow(shadow) => {
                controller.set_shadow(shadow);
                ("shadow", json!({ "shadow": shadow, "by": by }))
            }
            Self::Pinned(pinned) => {
                controller.set_pinned(pinned);
                ("pinned", json!({ "pinned": pinned, "by": by }))
            }
        };
        EventKind::Change { name: name.into(), value }
    }
}
