//! The statistics that several commands share: means with their intervals, and quantiles.
//!
//! ```
//! use wattgate_stats::{Mean, median};
//!
//! let repeats = [9.0, 10.0, 11.0];
//! let upper = Mean::of(&repeats).and_then(|mean| mean.upper(0.025));
//! assert_eq!((median(repeats), upper.map(f64::round)), (Some(10.0), Some(12.0)));
//! ```

mod mean;
mod quantile;

pub use mean::{Mean, mean, student};
pub use quantile::{median, quantile};
