//! The threads that ask the server and watch the series' files.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::event::Event;
use crate::openadr::Poller;
use crate::schedule::{Schedule, ScheduleError};
use crate::series::{Series, Stamp, stamp_of};
use crate::span::seconds;

const LOOK_AT_FILES_EVERY: Duration = Duration::from_secs(1);
/// Only so much of a long series is kept, so it is read again though it has not changed.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(86_400);
const SOONEST_RETRY: Duration = Duration::from_secs(2);

/// With what is amiss there, if anything.
pub(crate) enum News {
    Events(Vec<Event>, Option<String>),
    /// The series at that place in the schedule.
    Series(usize, Box<Series>, Option<String>),
}

/// The threads end soon after this is dropped.
pub(crate) struct Feed {
    pub(crate) news: Receiver<News>,
    _alive: Vec<Sender<()>>,
}

impl Feed {
    pub(crate) fn start(
        schedule: &Schedule,
        seed: u64,
        known: &[Event],
    ) -> Result<Self, ScheduleError> {
        let (tell, news) = mpsc::channel();
        let mut alive = Vec::new();
        if let Some(server) = &schedule.server {
            let poller = Poller::new(server, &schedule.series, seed, known.to_vec());
            let (mut poller, tell) = (poller.map_err(ScheduleError)?, tell.clone());
            let usual = Duration::try_from_secs_f64(server.poll_s).unwrap_or(SOONEST_RETRY);
            let (mut retry, mut told) = (SOONEST_RETRY, None);
            alive.push(repeat("openadr", move || {
                let problem = poller.poll(seconds(Timestamp::now()));
                let wait = if problem.is_some() { retry.min(usual) } else { usual };
                retry = if problem.is_some() { 2 * wait } else { SOONEST_RETRY };
                let latest = (poller.events.clone(), problem);
                if told.replace(latest.clone()).as_ref() != Some(&latest) {
                    let _ = tell.send(News::Events(latest.0, latest.1));
                }
                wait
            })?);
        }
        for (place, series) in schedule.series.iter().enumerate() {
            let Some(mut watch) = Watch::of(series) else { continue };
            let tell = tell.clone();
            alive.push(repeat("series", move || {
                if let Some(outcome) = watch.look() {
                    let series = Box::new(watch.series.clone());
                    let _ = tell.send(News::Series(place, series, outcome.err()));
                }
                LOOK_AT_FILES_EVERY
            })?);
        }
        Ok(Self { news, _alive: alive })
    }
}

/// Runs `work`, and waits as long as it says, until the sender is dropped.
fn repeat(
    name: &str,
    mut work: impl FnMut() -> Duration + Send + 'static,
) -> Result<Sender<()>, ScheduleError> {
    let (alive, dropped) = mpsc::channel();
    let run = move || while dropped.recv_timeout(work()) == Err(RecvTimeoutError::Timeout) {};
    let spawned = thread::Builder::new().name(name.to_owned()).spawn(run);
    spawned.map(|_| alive).map_err(|error| ScheduleError(format!("cannot start a thread: {error}")))
}

struct Watch {
    series: Series,
    /// The file as it was at the last look, and at the last attempt to read it.
    seen: Option<Stamp>,
    tried: Option<Stamp>,
    tried_at: Instant,
}

impl Watch {
    fn of(series: &Series) -> Option<Self> {
        let source = series.source.as_ref()?;
        let seen = stamp_of(&source.path);
        // On another machine the file at that path may be older than the schedule's own copy.
        let tried = if seen < source.stamp { seen } else { source.stamp };
        Some(Self { series: series.clone(), seen, tried, tried_at: Instant::now() })
    }

    /// Reads the file once it has changed and then stayed the same, since it may be half written.
    fn look(&mut self) -> Option<Result<(), String>> {
        let source = self.series.source.as_ref()?;
        let stamp = stamp_of(&source.path);
        let is_settled = std::mem::replace(&mut self.seen, stamp) == stamp && stamp.is_some();
        let is_due = stamp == source.stamp && self.tried_at.elapsed() >= READ_AGAIN_AFTER;
        if !is_settled || (stamp == self.tried && !is_due) {
            return None;
        }
        (self.tried, self.tried_at) = (stamp, Instant::now());
        Some(match self.series.read(seconds(Timestamp::now())) {
            Ok(warnings) => {
                warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
                Ok(())
            }
            Err(error) => Err(format!("{error}; the values read before stay in force")),
        })
    }
}
