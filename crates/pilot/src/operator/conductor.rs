//! Runs a plan's blocks, and obeys its stop rules.

use serde::{Deserialize, Serialize};
use wattgate_control::Provenance;
use wattgate_record::EventKind;
use wattgate_report::format::{duration, percent};

use super::block::Pair;
use super::{Block, Counters, Mode, Plan, Stage, Tick};

const EVENT: &str = "pilot";
/// The loss is looked at after every pair, so each look must be very sure.
const STOPPING_TAIL: f64 = 0.001;
/// Fewer failures than this say nothing of a share.
const FEWEST_FAILURES: u64 = 10;

/// What the record is told.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "what", rename_all = "snake_case")]
pub enum News {
    BlockBegan {
        stage: Stage,
        index: u32,
        mode: Mode,
    },
    BlockEnded(Block),
    Stopped {
        stage: Stage,
        why: String,
    },
    /// The control stage has all its pairs.
    Finished,
}

impl News {
    pub fn event(&self) -> EventKind {
        let value = serde_json::to_value(self).unwrap_or_default();
        EventKind::Change { name: EVENT.to_owned(), value }
    }
}

/// What the records of one plan say.
#[derive(Debug, Clone, Default)]
pub struct History {
    pub blocks: Vec<Block>,
    pub stops: Vec<(Stage, String)>,
    /// How long each record of each stage ran.
    pub runs_s: Vec<(Stage, f64)>,
    pub provenance: Option<Provenance>,
    pub warnings: Vec<String>,
    last_begun: Option<u32>,
}

impl History {
    /// Takes any event of a record, and keeps what a conductor wrote.
    pub fn take(&mut self, event: EventKind) {
        let EventKind::Change { name, value } = event else { return };
        match serde_json::from_value(value).ok().filter(|_| name == EVENT) {
            Some(News::BlockBegan { stage: Stage::Control, index, .. }) => {
                self.last_begun = self.last_begun.max(Some(index));
            }
            Some(News::BlockEnded(block)) => self.blocks.push(block),
            Some(News::Stopped { stage, why }) => self.stops.push((stage, why)),
            _ => {}
        }
    }
}

pub struct Conductor {
    plan: Plan,
    stage: Stage,
    /// Those of the control stage.
    blocks: Vec<Block>,
    pairs_done: usize,
    stopped: Option<String>,
    next_index: u32,
    /// The block under way, and when it began.
    current: Option<(Block, f64)>,
    last: Option<(f64, Counters)>,
}

impl Conductor {
    /// Goes on from `history`, with a fresh pair: a pair must not straddle a restart.
    pub fn new(plan: Plan, stage: Stage, history: History) -> Self {
        let stopped = history.stops.into_iter().find(|(at, _)| *at == stage);
        let resumed = history.last_begun.filter(|_| stage == Stage::Control);
        Self {
            plan,
            stage,
            pairs_done: Pair::all_in(&history.blocks).len(),
            blocks: history.blocks,
            stopped: stopped.map(|(_, why)| why),
            next_index: resumed.map_or(0, |index| (index / 2 + 1).saturating_mul(2)),
            current: None,
            last: None,
        }
    }

    /// Once the control stage is over, for whatever reason, nothing is held back. At raised
    /// density control is what holds the budget, so there it stays on even after a stop.
    pub fn mode(&self) -> Mode {
        match self.stage {
            Stage::Density => Mode::Control,
            Stage::Control if !self.is_over() => match &self.current {
                Some((block, _)) => block.mode,
                None => self.plan.mode_of(self.next_index),
            },
            _ => Mode::Shadow,
        }
    }

    /// The stop rule that fired, in words.
    pub fn stopped(&self) -> Option<&str> {
        self.stopped.as_deref()
    }

    pub fn is_over(&self) -> bool {
        self.stopped.is_some()
            || self.stage == Stage::Control && self.pairs_done >= self.plan.blocks.pairs as usize
    }

    pub fn pairs_done(&self) -> usize {
        self.pairs_done
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Call in place of [`step`](Self::step) while the mode is someone else's. As after a restart,
    /// the pair under way is given up.
    pub fn suspend(&mut self) {
        (self.current, self.last) = (None, None);
        if self.stage == Stage::Control {
            self.next_index = self.next_index.saturating_add(self.next_index % 2);
        }
    }

    /// Call once a tick, and then apply [`mode`](Self::mode).
    pub fn step(&mut self, tick: &Tick<'_>) -> Vec<News> {
        let mut news = Vec::new();
        if self.is_over() {
            return news;
        }
        let last = self.last.replace((tick.now_s, tick.counters));
        if let Some((mut block, began_s)) = self.current.take() {
            // Where the mode never changes, only the gate's own start needs washing out.
            let is_switch = self.stage == Stage::Control || block.index == 0;
            let washed_s = began_s + if is_switch { self.plan.blocks.washout_s } else { 0.0 };
            if let Some((last_s, before)) = last.filter(|(last_s, _)| *last_s >= washed_s) {
                block.add(tick, before, tick.now_s - last_s);
            }
            block.whole = tick.now_s >= began_s + self.plan.blocks.length_s;
            self.stopped = self.broken_by(&block);
            if !block.whole && self.stopped.is_none() {
                self.current = Some((block, began_s));
                return news;
            }
            news.push(News::BlockEnded(block.clone()));
            self.end(block);
        }
        news.push(match &self.stopped {
            Some(why) => News::Stopped { stage: self.stage, why: why.clone() },
            None if self.is_over() => News::Finished,
            None => self.begin(tick.now_s),
        });
        news
    }

    fn begin(&mut self, now_s: f64) -> News {
        let (stage, index, mode) = (self.stage, self.next_index, self.mode());
        self.current = Some((Block::new(stage, index, mode), now_s));
        self.next_index = index.saturating_add(1);
        News::BlockBegan { stage, index, mode }
    }

    fn end(&mut self, block: Block) {
        if self.stage != Stage::Control {
            return;
        }
        self.blocks.push(block);
        let pairs = Pair::all_in(&self.blocks);
        self.pairs_done = pairs.len();
        let most = self.plan.stop.throughput_loss;
        if let Some(loss) = Pair::throughput_loss(&pairs).filter(|_| pairs.len() > 2)
            && loss.lower(STOPPING_TAIL).is_some_and(|least| least > most)
        {
            let (lost, most) = (percent(loss.value), percent(most));
            self.stopped
                .get_or_insert(format!("control cost {lost} of the throughput, past {most}"));
        }
    }

    fn broken_by(&self, block: &Block) -> Option<String> {
        let (stop, done) = (&self.plan.stop, block.done);
        let planned_s = self.plan.blocks.length_s - self.plan.blocks.washout_s;
        // Early in a block, a standing queue over few admissions would pass for a long wait.
        let knows_wait = block.whole || block.measured_s >= stop.mean_wait_s;
        if block.mode == Mode::Shadow {
            None
        } else if block.over_s > stop.violation_share * planned_s {
            let most = percent(stop.violation_share);
            Some(format!("the budget was passed for more than {most} of a block of control"))
        } else if block.no_readings_s > stop.no_readings_s {
            Some(format!("control was without readings for over {}", duration(stop.no_readings_s)))
        } else if knows_wait && block.mean_wait_s() > stop.mean_wait_s {
            let (waited, most) = (duration(block.mean_wait_s()), duration(stop.mean_wait_s));
            Some(format!("requests waited {waited} on average, past {most}"))
        } else if done.failed_requests >= FEWEST_FAILURES
            && done.failed_requests as f64 > stop.error_share * done.requests as f64
        {
            Some(format!("{} of {} requests failed", done.failed_requests, done.requests))
        } else {
            None
        }
    }
}
