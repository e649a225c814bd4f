//! What a site asks of a job beside its budget, the same for a gate and for a trainer.

use wattgate_firmware::Steering;
use wattgate_fleet::Membership;
use wattgate_live::Spec;

use super::backstop::BackstopArgs;
use super::caps::{Caps, CapsArgs};
use super::demand::ScheduleArgs;
use super::fleet::{FleetArgs, Mark};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct SiteArgs {
    #[command(flatten)]
    pub caps: CapsArgs,
    #[command(flatten)]
    pub schedule: ScheduleArgs,
    #[command(flatten)]
    pub backstop: BackstopArgs,
    #[command(flatten)]
    pub fleet: FleetArgs,
}

/// Keep it until the session has stopped. Dropping it leaves the pool, and then restores the devices.
pub struct Site {
    _membership: Option<Membership>,
    _caps: Caps,
    _backstop: Option<Steering>,
}

impl SiteArgs {
    /// Call it once the spec has its control. The other arguments are for [`FleetArgs::attach`].
    pub fn attach(
        &self,
        spec: &mut Spec,
        mark: Mark,
        may_shadow: bool,
        is_cancelled: &mut dyn FnMut() -> bool,
    ) -> anyhow::Result<Site> {
        let membership = self.fleet.attach(spec, mark, may_shadow, is_cancelled)?;
        self.schedule.attach(spec)?;
        let caps = self.caps.attach(spec)?;
        let backstop = self.backstop.attach(spec, caps.steering())?;
        Ok(Site { _membership: membership, _caps: caps, _backstop: backstop })
    }
}
