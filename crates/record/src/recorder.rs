//! Takes rows without blocking, and writes them from a thread of its own.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::stream::Stream;
use crate::{DecisionRow, Event, EventKind, Manifest, RecordError, Sample, folder};

const WRITE_EVERY: Duration = Duration::from_millis(200);
const SYNC_EVERY: Duration = Duration::from_secs(1);
/// A hung disk must not hold up an exit.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// For each stream: over ten minutes of eight devices at the usual interval.
const MOST_QUEUED_ROWS: usize = 65_536;
const MOST_WAITING_EVENTS: usize = 1024;

/// How writing has gone.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Health {
    /// Rows lost since the start.
    pub dropped_rows: u64,
    /// Why rows are being lost now, as a sentence for the operator.
    pub problem: Option<String>,
}

/// Writes one run's record. Clones share it; dropping the last one finishes it.
#[derive(Debug, Clone)]
pub struct Recorder(Arc<Handle>);

#[derive(Debug)]
struct Handle {
    dir: PathBuf,
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct Queue {
    batch: Batch,
    health: Health,
    latest_s: f64,
    flushes_asked: u64,
    flushes_done: u64,
    finished: bool,
}

#[derive(Debug, Default)]
struct Batch {
    samples: Vec<Sample>,
    decisions: Vec<DecisionRow>,
    events: Vec<Event>,
}

impl Recorder {
    /// Starts a record in `out` if that is new or empty, and else in the next `run-NNNN` inside
    /// it. [`dir`](Self::dir) says which.
    pub fn create(out: &Path, manifest: &Manifest) -> Result<Self, RecordError> {
        Self::start(out, manifest)
            .map_err(|cause| RecordError::Create { path: out.to_owned(), cause })
    }

    fn start(out: &Path, manifest: &Manifest) -> io::Result<Self> {
        survive_file_size_limits();
        let text = serde_json::to_string_pretty(manifest)? + "\n";
        let (dir, file) = folder::claim(out)?;
        let mut writer = Writer {
            manifest: Some((file, text)),
            samples: Stream::new(&dir, folder::SAMPLES),
            decisions: Stream::new(&dir, folder::DECISIONS),
            events: Stream::new(&dir, folder::EVENTS),
            dir: dir.clone(),
            waiting_events: Vec::new(),
            reported_drops: 0,
        };
        // A full disk must not keep a service from starting; the writer tries again.
        if let Err(error) = writer.write_manifest()
            && !matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
        {
            return Err(error);
        }
        let shared = Arc::new(Shared::default());
        let for_writer = Arc::clone(&shared);
        std::thread::Builder::new().name("record".into()).spawn(move || writer.run(&for_writer))?;
        Ok(Self(Arc::new(Handle { dir, shared })))
    }

    /// The folder that holds this run.
    pub fn dir(&self) -> &Path {
        &self.0.dir
    }

    pub fn sample(&self, sample: Sample) {
        self.push(sample.t_s, sample, |batch| &mut batch.samples);
    }

    pub fn decision(&self, decision: DecisionRow) {
        self.push(decision.t_s, decision, |batch| &mut batch.decisions);
    }

    pub fn event(&self, t_s: f64, kind: EventKind) {
        self.push(t_s, Event { t_s, kind }, |batch| &mut batch.events);
    }

    pub fn health(&self) -> Health {
        self.0.shared.queue.lock().health.clone()
    }

    /// Waits, for five seconds at most, until every row so far is written or dropped. A caller
    /// that makes rows faster than real time does this every few thousand rows.
    pub fn flush(&self) -> Health {
        self.0.shared.flush(false)
    }

    /// Flushes, syncs and stops. Later rows are ignored.
    pub fn finish(&self) -> Health {
        self.0.shared.flush(true)
    }

    fn push<T>(&self, t_s: f64, row: T, rows_of: fn(&mut Batch) -> &mut Vec<T>) {
        let mut queue = self.0.shared.queue.lock();
        if queue.finished {
            return;
        }
        queue.latest_s = queue.latest_s.max(t_s);
        let rows = rows_of(&mut queue.batch);
        if rows.len() < MOST_QUEUED_ROWS {
            rows.push(row);
        } else {
            queue.health.dropped_rows += 1;
            queue.health.problem.get_or_insert_with(|| too_slow(&self.0.dir));
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.shared.flush(true);
    }
}

impl Shared {
    fn flush(&self, finish: bool) -> Health {
        let mut queue = self.queue.lock();
        if !queue.finished {
            queue.finished = finish;
            queue.flushes_asked += 1;
            let asked = queue.flushes_asked;
            self.changed.notify_all();
            self.changed.wait_while_for(
                &mut queue,
                |queue| queue.flushes_done < asked,
                LONGEST_WAIT,
            );
            if queue.flushes_done < asked {
                queue.health.problem = Some("the disk with the run record does not answer".into());
            }
        }
        queue.health.clone()
    }
}

fn too_slow(dir: &Path) -> String {
    format!("the disk under {} is too slow, so rows of the record are dropped", dir.display())
}

/// Passing `ulimit -f` kills a process that has no handler. Unlike ignoring the signal, a handler
/// is not passed on to a wrapped command.
fn survive_file_size_limits() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default());
    });
}

struct Writer {
    dir: PathBuf,
    /// The manifest, until it is on disk.
    manifest: Option<(File, String)>,
    samples: Stream,
    decisions: Stream,
    events: Stream,
    waiting_events: Vec<Event>,
    reported_drops: u64,
}

impl Writer {
    fn run(mut self, shared: &Shared) {
        let mut synced_at = Instant::now();
        loop {
            let mut queue = shared.queue.lock();
            let idle = |queue: &mut Queue| queue.flushes_done == queue.flushes_asked;
            shared.changed.wait_while_for(&mut queue, idle, WRITE_EVERY);
            let batch = std::mem::take(&mut queue.batch);
            let (asked, finished) = (queue.flushes_asked, queue.finished);
            let (latest_s, dropped) = (queue.latest_s, queue.health.dropped_rows);
            drop(queue);

            let tried = !(batch.samples.is_empty() && batch.decisions.is_empty());
            let (lost, mut outcome) = self.write(batch, finished);
            if outcome.is_ok() && (tried || finished) {
                outcome = self.report_drops(latest_s, dropped);
            }
            if finished || synced_at.elapsed() >= SYNC_EVERY {
                synced_at = Instant::now();
                outcome = outcome.and(self.sync());
            }

            let mut queue = shared.queue.lock();
            queue.health.dropped_rows += lost;
            if tried || outcome.is_err() {
                queue.health.problem = outcome.err().map(|error| {
                    let dir = self.dir.display();
                    format!("cannot write the record in {dir}: {error}; rows are dropped until that is put right")
                });
            }
            queue.flushes_done = asked;
            shared.changed.notify_all();
            if finished {
                return;
            }
        }
    }

    /// Returns the number of rows lost, and the first error.
    fn write(&mut self, mut batch: Batch, is_last: bool) -> (u64, io::Result<()>) {
        batch.samples.iter_mut().for_each(Sample::round);
        let manifest = self.write_manifest();
        // Events are few and tell what went wrong, so they wait for the disk to recover.
        self.waiting_events.append(&mut batch.events);
        let events = self.events.append(&self.waiting_events);
        let kept = if events.is_ok() || is_last { 0 } else { MOST_WAITING_EVENTS };
        let events_gone = self.waiting_events.len().saturating_sub(kept);
        self.waiting_events.truncate(kept);
        let outcomes = [
            (0, manifest),
            (events_gone, events),
            (batch.samples.len(), self.samples.append(&batch.samples)),
            (batch.decisions.len(), self.decisions.append(&batch.decisions)),
        ];
        let failed = outcomes.iter().filter(|(_, outcome)| outcome.is_err());
        let lost = failed.map(|(rows, _)| *rows as u64).sum();
        (lost, outcomes.into_iter().try_for_each(|(_, outcome)| outcome))
    }

    fn write_manifest(&mut self) -> io::Result<()> {
        if let Some((file, text)) = &self.manifest {
            file.write_all_at(text.as_bytes(), 0)?;
            file.sync_data()?;
        }
        self.manifest = None;
        Ok(())
    }

    fn report_drops(&mut self, t_s: f64, dropped: u64) -> io::Result<()> {
        let count = dropped - self.reported_drops;
        if count > 0 {
            self.events.append(&[Event { t_s, kind: EventKind::DroppedRows { count } }])?;
            self.reported_drops = dropped;
        }
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.samples.sync().and(self.decisions.sync()).and(self.events.sync())
    }
}
