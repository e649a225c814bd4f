//! The pool's rules in simulation: in calm, under faults, and at the size of a site.
#![allow(clippy::unwrap_used, clippy::panic)]

mod allocation;
mod calm;
mod histories;
mod site;
mod storm;

use wattgate_pool::{Level, Spec};

/// A root with `racks` like racks in it.
fn racks(root_w: f64, racks: u32, rack_w: f64) -> Spec {
    let mut spec = Spec::flat(root_w, 1.0);
    let (name, limit_w) = ("rack".into(), Some(rack_w));
    spec.levels.push(Level { name, parent: Some(0), count: racks, limit_w, other_w: 0.0 });
    spec
}
