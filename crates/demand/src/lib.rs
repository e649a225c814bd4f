//! Budgets that follow a schedule, a price or a demand-response event.
//!
//! A [`Schedule`] is what one file says. A [`Follower`] turns it into a ceiling on the budget, one
//! step at a time, and keeps a report on each event. Its decisions take the time as an argument;
//! servers and files are read on threads of their own.
//!
//! ```
//! use wattgate_demand::{Follower, Schedule};
//!
//! let text = "format = 1\ntimezone = 'UTC'\n[[period]]\nfrom = '17:00'\nto = '20:00'\nbudget = '75%'";
//! let noon = "2027-01-04T12:00Z".parse()?;
//! let mut follower = Follower::start(Schedule::parse(text, ".".as_ref(), noon)?, None)?;
//! assert_eq!(follower.step("2027-01-04T18:00Z".parse()?, 1200.0, None).ceiling_w, Some(900.0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod calendar;
mod chronicle;
mod event;
mod feed;
mod file;
mod follower;
mod level;
mod openadr;
mod preview;
mod ramp;
mod schedule;
mod series;
mod span;
mod tally;
mod written;

pub use chronicle::Chronicle;
pub use follower::{Follower, Progress, Step, Window};
pub use preview::{Preview, Stretch};
pub use schedule::{Schedule, ScheduleError};
pub use wattgate_analysis::{EventReport, EventState};
