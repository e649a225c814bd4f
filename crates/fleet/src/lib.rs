//! A pool on etcd: what the operator does to it, and a member's part in it.
//!
//! The rules are in `wattgate_pool`. This crate stores their messages, through etcd's JSON gateway.
//!
//! ```no_run
//! use wattgate_fleet::{Access, Pool, Settings};
//! use wattgate_pool::Spec;
//!
//! let mut pool = Pool::open(&"http://127.0.0.1:2379/rack-7".parse()?, &Access::default())?;
//! pool.set(|_| Ok(Settings::new(Spec::flat(40_000.0, 10.0))), None)?;
//! println!("{} members", pool.status()?.overview.members.len());
//! # Ok::<(), wattgate_fleet::FleetError>(())
//! ```

mod address;
mod clock;
mod error;
mod etcd;
mod member;
mod operator;
mod records;
mod stewardship;
mod store;

pub use address::{Access, Address};
pub use error::FleetError;
pub use member::{Application, Membership};
pub use operator::{Pool, PoolStatus};
pub use records::Settings;
