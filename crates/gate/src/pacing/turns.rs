//! Whose turn it is at the engine's one pause flag.
//!
//! The flag has no owner, so our resume would end a trainer's pause too. One lock is held across
//! each of our calls. A trainer's call takes it, ends our pause, and marks the turn as the
//! trainer's before it is sent; from then on we neither pause nor resume.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use http::StatusCode;
use tokio::sync::{Mutex, MutexGuard};
use wattgate_host::{Holder, JournalEntry, JournalError};
use wattgate_live::PauseError;

use super::engine::{Engine, EngineClient};
use super::verdict;
use crate::route::{Effect, Hold};
use crate::upstream::{Upstream, UpstreamError};

/// Long, because a pause that was given up on could act after our resume.
pub(super) const PAUSE_DEADLINE: Duration = Duration::from_secs(30);
const RESUME_DEADLINE: Duration = Duration::from_secs(10);

/// The means to pause an engine over HTTP.
pub(super) struct Lever {
    pub(super) engine: Engine,
    pub(super) client: EngineClient,
    pub(super) journal: JournalEntry,
}

impl Lever {
    /// As [`JournalEntry::take_back`], without blocking a thread.
    pub(super) async fn take_back(&self) -> Result<u64, PauseError> {
        let handed_back = async {
            loop {
                match self.journal.try_take_back() {
                    Some(silences) => return silences,
                    None => tokio::time::sleep(Duration::from_millis(2)).await,
                }
            }
        };
        let silences = tokio::time::timeout(RESUME_DEADLINE, handed_back).await;
        silences.map_err(|_| PauseError::Unavailable(JournalError::NotHandedBack.to_string()))
    }
}

#[derive(Default)]
pub(super) struct Flag {
    /// Present while a pause of ours is, or may be, in force.
    ours: Option<Arc<Lever>>,
    calls_under_way: usize,
    calls_begun: u64,
    /// Each with the number of the call that began it.
    holds: BTreeMap<Hold, u64>,
}

impl Flag {
    fn is_trainers(&self) -> bool {
        self.calls_under_way > 0 || !self.holds.is_empty()
    }

    pub(super) fn is_ours(&self) -> bool {
        self.ours.is_some()
    }

    pub(super) async fn pause(&mut self, lever: &Arc<Lever>) -> Result<(), PauseError> {
        let unavailable = |error: &dyn ToString| PauseError::Unavailable(error.to_string());
        lever.journal.mark(Holder::Wattgate).map_err(|error| unavailable(&error))?;
        self.ours = Some(Arc::clone(lever));
        let answer = lever.client.post(lever.engine.pause(), PAUSE_DEADLINE).await;
        if !may_have_acted(answer.as_ref().map(|answer| answer.status)) {
            self.ours = None;
            lever.journal.mark(Holder::Nobody).map_err(|error| unavailable(&error))?;
        }
        verdict::on_pause(lever.engine, answer?.status)
    }

    pub(super) async fn resume(&mut self) -> Result<(), PauseError> {
        let Some(lever) = &self.ours else { return Ok(()) };
        match lever.client.post(lever.engine.resume(), RESUME_DEADLINE).await {
            Ok(answer) if answer.status.is_success() => {}
            Ok(answer) => return Err(verdict::not_ready("a resume", answer.status)),
            Err(error) if error.is_refused() => {}
            Err(error) => return Err(error.into()),
        }
        lever
            .journal
            .mark(Holder::Nobody)
            .map_err(|error| PauseError::Unavailable(error.to_string()))?;
        self.ours = None;
        Ok(())
    }
}

pub(super) fn may_have_acted(outcome: Result<StatusCode, &UpstreamError>) -> bool {
    outcome.map_or_else(UpstreamError::may_have_arrived, |status| {
        status.is_success() || status.is_server_error()
    })
}

/// One call of a trainer's, from before it is sent until it is answered.
pub(crate) struct TrainerCall {
    effect: Effect,
    number: u64,
    began_a_hold: bool,
}

#[derive(Default)]
pub(crate) struct Turns {
    flag: Mutex<Flag>,
    held_by_trainer: AtomicBool,
    /// Both are set when pacing is, the lever only for pacing over HTTP.
    pub(super) client: parking_lot::Mutex<Option<EngineClient>>,
    pub(super) lever: parking_lot::Mutex<Option<Arc<Lever>>>,
}

impl Turns {
    pub(crate) fn held_by_trainer(&self) -> bool {
        self.held_by_trainer.load(SeqCst)
    }

    /// Lets [`follow_engine`](Self::follow_engine) ask an engine that is not paced over HTTP.
    pub(crate) fn ask_through(&self, upstream: &Arc<Upstream>) {
        *self.client.lock() = EngineClient::new(Arc::clone(upstream), None).ok();
    }

    pub(crate) fn paces(&self, engine: Engine) -> bool {
        self.lever.lock().as_ref().is_some_and(|lever| lever.engine == engine)
    }

    /// Grows whenever a trainer's call begins or ends.
    pub(crate) async fn trainer_calls(&self) -> u64 {
        let flag = self.flag.lock().await;
        2 * flag.calls_begun - flag.calls_under_way as u64
    }

    /// The flag, unless it is the trainer's turn. Trainers' calls wait while it is held.
    pub(super) async fn take(&self) -> Result<MutexGuard<'_, Flag>, PauseError> {
        let flag = self.flag.lock().await;
        if flag.is_trainers() { Err(PauseError::HeldByTrainer) } else { Ok(flag) }
    }

    /// Ends our pause first. SGLang, for one, updates weights without waiting for running requests
    /// if it finds itself paused.
    pub(crate) async fn begin_trainer_call(
        &self,
        effect: Effect,
    ) -> Result<TrainerCall, PauseError> {
        let mut flag = self.flag.lock().await;
        flag.resume().await?;
        let lever = self.lever.lock().clone();
        if let Some(lever) = lever {
            // A watchdog that paces in our place could undo the trainer's pause too.
            let _ = lever.journal.mark(Holder::Trainer);
            lever.take_back().await.inspect_err(|_| self.publish(&flag))?;
        }
        flag.calls_under_way += 1;
        flag.calls_begun += 1;
        let number = flag.calls_begun;
        let began_a_hold =
            matches!(effect, Effect::Begins(hold) if flag.holds.insert(hold, number).is_none());
        self.publish(&flag);
        Ok(TrainerCall { effect, number, began_a_hold })
    }

    pub(crate) async fn end_trainer_call(
        &self,
        call: TrainerCall,
        outcome: Result<StatusCode, &UpstreamError>,
    ) {
        let mut flag = self.flag.lock().await;
        flag.calls_under_way -= 1;
        flag.holds.retain(|hold, begun_by| match call.effect {
            Effect::Begins(_) => {
                !(call.began_a_hold && *begun_by == call.number) || may_have_acted(outcome)
            }
            Effect::Ends(ended) if outcome.is_ok_and(|status| status.is_success()) => {
                // A trainer that resumes is done with its update, even one that failed midway.
                let ends = *hold == ended || (ended, *hold) == (Hold::Pause, Hold::WeightUpdate);
                !ends || *begun_by > call.number
            }
            Effect::Ends(_) | Effect::None => true,
        });
        self.publish(&flag);
    }

    /// Ends the holds that vLLM says are over, as after a wake in stages or its own restart.
    pub(crate) async fn follow_engine(self: Arc<Self>, every: Duration) {
        loop {
            tokio::time::sleep(every).await;
            for (hold, question) in [(Hold::Pause, "is_paused"), (Hold::Sleep, "is_sleeping")] {
                self.ask_whether_over(hold, question).await;
            }
        }
    }

    async fn ask_whether_over(&self, hold: Hold, question: &str) {
        let is_sglang = self.paces(Engine::Sglang);
        let client = self.client.lock().clone().filter(|_| self.held_by_trainer() && !is_sglang);
        let Some(client) = client else { return };
        let calls_begun = {
            let flag = self.flag.lock().await;
            if flag.calls_under_way > 0 || !flag.holds.contains_key(&hold) {
                return;
            }
            flag.calls_begun
        };
        let answer = client.get(&format!("/{question}")).await;
        let mut flag = self.flag.lock().await;
        if flag.calls_begun == calls_begun
            && answer.is_ok_and(|answer| answer.json[question] == false)
        {
            flag.holds.remove(&hold);
            self.publish(&flag);
        }
    }

    fn publish(&self, flag: &Flag) {
        self.held_by_trainer.store(flag.is_trainers(), SeqCst);
        if let Some(lever) = &*self.lever.lock() {
            // The watchdog leaves the engine alone under either mark, so a failed write is harmless.
            let _ = lever.journal.mark(if flag.is_trainers() {
                Holder::Trainer
            } else {
                Holder::Nobody
            });
        }
    }
}
