//! The run record on disk: a manifest, and flat JSON Lines of samples, decisions and events.
//!
//! Writing never blocks the caller. A crash loses at most the last fifth of a second and may tear
//! the last line, which readers skip. A full disk drops rows, counts them and resumes by itself.
//!
//! ```
//! use wattgate_record::{EventKind, Manifest, Record, Recorder, Sample};
//!
//! let out = tempfile::tempdir()?;
//! let recorder = Recorder::create(out.path(), &Manifest::new("record", "nvml", 0.1, vec![]))?;
//! recorder.sample(Sample { t_s: 0.1, reading_w: Some(250.0), ..Sample::default() });
//! recorder.event(0.1, EventKind::Phase { name: "rollout".into() });
//! assert_eq!(recorder.finish().dropped_rows, 0);
//!
//! assert_eq!(Record::open(out.path())?.samples().count(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod folder;
mod manifest;
mod reader;
mod recorder;
mod rows;
mod stream;

pub use error::RecordError;
pub use manifest::{FORMAT_VERSION, Manifest};
pub use reader::{Record, Rows};
pub use recorder::{Health, Recorder};
pub use rows::{DecisionRow, Event, EventKind, Sample, Totals};
