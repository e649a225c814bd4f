//! Shares one power budget among many members. It has no I/O, and time is an argument.
//!
//! Each member is a [`Tenant`]: it writes a [`Report`] and reads its [`Seat`] in one step. Whichever
//! member is [`Steward`] turns a [`View`] of all of them into changes of seats, which the store
//! takes only if no seat has changed since that view. So a second steward wastes effort, never watts.
//!
//! ```
//! use wattgate_pool::{Entry, Needs, Spec, Steward, Tenant, Terms, View};
//!
//! let mut tenant = Tenant::new(1, Terms::new("pool", 200.0, Spec::LEASE_S));
//! let report = tenant.report(Needs { want_w: 5000.0, ..Needs::default() });
//! let entry = Entry { name: "gate".into(), report: report.clone(), reported_at: 1, seat: None };
//! let view = View { revision: 1, spec: Spec::flat(1000.0, 1.0), members: vec![entry] };
//! let round = Steward::default().round(0.0, &view, None);
//! tenant.hear(0.0, &report.terms, Some(&round.changes[0].seat));
//! assert_eq!(tenant.limit_w(1.0), 1000.0);
//! assert_eq!(tenant.limit_w(60.0), 200.0);
//! ```

mod appetite;
mod layout;
mod messages;
mod overview;
mod share;
mod spec;
mod steward;
mod tenant;
mod unseen;
mod worth;

pub use appetite::{Appetite, Moment};
pub use messages::{Entry, Meter, Needs, Refusal, Report, Seat, Terms, View};
pub use overview::{MemberLine, MemberState, Overview, UnitLine};
pub use spec::{Level, Spec, SpecError};
pub use steward::{Change, Round, Steward};
pub use tenant::Tenant;
pub use unseen::Unseen;

/// Sums that differ by less are equal.
const HAIR_W: f64 = 1e-6;
