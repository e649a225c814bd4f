//! What a member asks of a pool, and the terms that follow from it.

use std::time::{Duration, Instant};

use wattgate_pool::Terms;

use super::remembered::Remembered;
use crate::store::Store;
use crate::{Access, Address, FleetError, Settings};

const ELECTION_PATIENCE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(250);
/// Of the pool's budget, for a member that draws nothing and has no limits.
const BLIND_FLOOR_SHARE: f64 = 0.02;
/// Of what its devices can draw. GPUs idle at a tenth to a fifth of their limit.
const USUAL_FLOOR_SHARE: f64 = 0.25;
const FLOOR_OVER_IDLE: f64 = 1.2;

#[derive(Debug, Clone)]
pub struct Application {
    pub address: Address,
    pub access: Access,
    /// Stands for one load, across restarts.
    pub name: String,
    pub unit: String,
    /// Estimated if `None`. Either way it is raised if the lowest setting proves to draw more.
    pub floor_w: Option<f64>,
    /// What it drew before any work, if that was read.
    pub idle_w: Option<f64>,
    /// What its devices can draw.
    pub most_w: Option<f64>,
    pub unmanaged_w: Option<f64>,
    /// Its load goes on when it stops, so it stays counted until it is removed.
    pub outlives: bool,
    pub priority: i32,
    /// Estimated from how long its work lasts, if `None`.
    pub drain_s: Option<f64>,
    /// The unit whose whole load its rack sensor reads.
    pub metered_unit: Option<String>,
}

impl Application {
    /// With the window to hold, and whether etcd is away and the pool counts this member already.
    pub(super) fn terms(
        &mut self,
        store: &mut Store,
        earlier: Option<&Remembered>,
    ) -> Result<(Terms, f64, bool), FleetError> {
        let spec = match settings_soon(store, earlier.is_some()) {
            Ok(settings) => settings.spec,
            Err(FleetError::Unreachable(why)) => {
                let Some(Remembered { terms, window_s, .. }) =
                    earlier.filter(|it| self.fits(&it.terms))
                else {
                    return Err(FleetError::Unreachable(format!(
                        "{why}. The pool has set nothing aside for `{}` on these terms, so it cannot start",
                        self.name
                    )));
                };
                return Ok((Terms { priority: self.priority, ..terms.clone() }, *window_s, true));
            }
            Err(error) => return Err(error),
        };
        self.metered_unit = self.metered_unit.as_deref().map(|path| spec.unit(path)).transpose()?;
        let usual_w =
            self.most_w.map_or(BLIND_FLOOR_SHARE * spec.budget_w(), |w| USUAL_FLOOR_SHARE * w);
        let over_idle_w = (FLOOR_OVER_IDLE * self.idle_w.unwrap_or(0.0)).ceil();
        let usual_w = usual_w.max(over_idle_w).min(self.most_w.unwrap_or(f64::INFINITY));
        let terms = Terms {
            unmanaged_w: self.unmanaged_w,
            priority: self.priority,
            ..Terms::new(&spec.place(&self.unit)?, self.floor_w.unwrap_or(usual_w), spec.lease_s)
        };
        if let Some(metered) = self.metered_unit.as_ref()
            && !format!("{}/", terms.unit).starts_with(&format!("{metered}/"))
        {
            return Err(FleetError::Setup(format!(
                "--fleet-meter must name `{}` or a unit above it",
                terms.unit
            )));
        }
        Ok((terms, spec.member_window_s(), false))
    }

    fn fits(&self, counted: &Terms) -> bool {
        counted.unit.ends_with(self.unit.trim_matches('/'))
            && self.floor_w.is_none_or(|floor_w| floor_w <= counted.floor_w)
            && self.unmanaged_w <= counted.unmanaged_w
    }
}

/// An election takes a moment, and is no reason not to start.
fn settings_soon(store: &mut Store, can_do_without: bool) -> Result<Settings, FleetError> {
    let began = Instant::now();
    loop {
        match store.settings() {
            Err(FleetError::Unreachable(_))
                if !can_do_without && began.elapsed() < ELECTION_PATIENCE =>
            {
                std::thread::sleep(RETRY);
            }
            settings => return settings,
        }
    }
}
