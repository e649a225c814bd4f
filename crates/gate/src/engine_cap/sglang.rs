//! SGLang's live cap on running requests: read, set and put back, under the journal.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use wattgate_host::{Holder, Journal, JournalEntry, ResumeCall};

use crate::API_KEY_VARIABLE;
use crate::pacing::{self, EngineClient};
use crate::proxy::Proxy;

const KEY: &str = "max_running_requests_cap";
const SET_ROUTE: &str = "/set_internal_state";
const SET_DEADLINE: Duration = Duration::from_secs(5);

/// The journal's entry, for as long as a cap of ours is or may be in force.
#[derive(Clone, Default)]
pub(super) struct Pledge(Arc<Mutex<Option<Arc<JournalEntry>>>>);

impl Pledge {
    /// The watchdog undoes an entry that has not been marked anew for three seconds.
    pub(super) fn renew(&self) {
        // If the watchdog is down, the next change of the cap is refused, and says so.
        let _ = self.0.lock().as_ref().map(|entry| entry.mark(Holder::Wattgate));
    }

    fn give(&self, entry: &Arc<JournalEntry>) -> Result<(), String> {
        let mut pledged = self.0.lock();
        entry.mark(Holder::Wattgate).map_err(|error| error.to_string())?;
        *pledged = Some(Arc::clone(entry));
        Ok(())
    }

    fn redeem(&self) {
        // At worst the watchdog puts back a cap that is back already.
        let _ = self.0.lock().take().map(|entry| entry.mark(Holder::Nobody));
    }
}

/// The engine as it was without us.
struct Found {
    cap: Option<u64>,
    /// Each replica applies the cap to itself.
    replicas: u64,
    /// What one replica runs at most, under its own cap.
    most: u64,
    entry: Arc<JournalEntry>,
}

pub(super) struct Sglang {
    proxy: Arc<Proxy>,
    client: EngineClient,
    journal: Journal,
    pub(super) pledge: Pledge,
    found: Option<Found>,
    /// The caps of ours that may be in force: none, one, or more after calls with no answer.
    ours: Vec<u64>,
    is_sure: bool,
}

impl Sglang {
    pub(super) fn new(proxy: Arc<Proxy>, client: EngineClient, journal: Journal) -> Self {
        let (pledge, ours) = Default::default();
        Self { proxy, client, journal, pledge, found: None, ours, is_sure: true }
    }

    /// A cap that is not ours becomes the one to stay under, and to put back.
    pub(super) async fn survey(&mut self) -> Result<(), String> {
        let info = self.get("/server_info").await?;
        let state = &info["internal_states"][0];
        let cap = state.get(KEY).ok_or("the upstream has no live cap, which needs SGLang 1.0")?;
        let (cap, number) = (cap.as_u64(), |key: &str| state[key].as_u64().filter(|it| *it > 0));
        if number("pp_size") > Some(1) {
            return Err("SGLang refuses a live cap under pipeline parallelism".into());
        }
        if let Some(cap) = cap.filter(|cap| self.ours.contains(cap)) {
            (self.ours, self.is_sure) = (vec![cap], true);
            return Ok(());
        }
        self.let_go();
        let data_parallel = number("dp_size").unwrap_or(1);
        let (replicas, ranks) = match state["enable_dp_attention"] == true {
            true => (1, data_parallel),
            false => (data_parallel, number("attn_dp_size").unwrap_or(1)),
        };
        let slots = number("effective_max_running_requests_per_dp").unwrap_or(u64::MAX);
        let most = slots.saturating_mul(ranks).min(cap.unwrap_or(u64::MAX));
        let entry = match self.found.take().filter(|found| found.cap == cap) {
            Some(found) => found.entry,
            None => {
                let call = pacing::journal_call(&self.proxy.config, (SET_ROUTE, &body(cap)));
                let call = ResumeCall { restores: Some("SGLang's cap".into()), ..call };
                Arc::new(self.journal.add_engine(call).map_err(|error| error.to_string())?)
            }
        };
        self.found = Some(Found { cap, replicas, most, entry });
        Ok(())
    }

    /// Holds the whole engine to `sequences`. `None` puts back what was there.
    pub(super) async fn hold_to(&mut self, sequences: Option<u32>) -> Result<(), String> {
        let Some(found) = &self.found else { return Ok(()) };
        let each = sequences.map(|sequences| (u64::from(sequences) / found.replicas).max(1));
        let wanted = each.filter(|each| *each < found.most);
        if self.is_sure && self.ours.first().copied() == wanted {
            return Ok(());
        }
        if let Some(cap) = wanted {
            self.pledge.give(&found.entry)?;
            self.ours.extend((!self.ours.contains(&cap)).then_some(cap));
        }
        self.is_sure = false;
        match self.client.post((SET_ROUTE, &body(wanted.or(found.cap))), SET_DEADLINE).await {
            Ok(answer) if answer.status.is_success() && is_done(&answer.json) => {}
            Ok(answer) => {
                return Err(format!("SGLang refused it ({}); its log says why", answer.status));
            }
            // An engine that is gone has taken the cap with it.
            Err(error) if error.is_refused() && wanted.is_none() => {}
            Err(error) => return Err(error.to_string()),
        }
        match wanted {
            Some(cap) => (self.ours, self.is_sure) = (vec![cap], true),
            None => self.let_go(),
        }
        Ok(())
    }

    pub(super) fn is_capped(&self) -> bool {
        !self.ours.is_empty()
    }

    /// The sequences that are running, and those that wait.
    pub(super) async fn counts(&self) -> Result<(u32, u64), String> {
        let loads = self.get("/v1/loads?include=core").await?;
        let ranks = loads["loads"].as_array().filter(|ranks| !ranks.is_empty());
        let ranks = ranks.ok_or("SGLang does not report its load")?;
        let total = |key| {
            let counts = ranks.iter().filter_map(|rank| u32::try_from(rank[key].as_u64()?).ok());
            counts.fold(0, u32::saturating_add)
        };
        let waiting = total("num_waiting_reqs").saturating_add(total("num_unreceived_reqs"));
        Ok((total("num_running_reqs"), waiting.into()))
    }

    fn let_go(&mut self) {
        (self.ours, self.is_sure) = (Vec::new(), true);
        self.pledge.redeem();
    }

    async fn get(&self, route: &str) -> Result<Value, String> {
        let answer = self.client.get(route).await.map_err(|error| error.to_string())?;
        match answer.status.as_u16() {
            200..300 => Ok(answer.json),
            401 | 403 => Err(format!("the engine wants its API key; put it in {API_KEY_VARIABLE}")),
            404 => Err(format!("the upstream has no {route}, so it is not SGLang 1.0")),
            _ => Err(format!("the engine answered {route} with {}", answer.status)),
        }
    }
}

fn body(cap: Option<u64>) -> String {
    json!({"server_args": {KEY: cap}}).to_string()
}

/// Each replica answers with whether it took the change.
fn is_done(answer: &Value) -> bool {
    answer.as_array().is_some_and(|replicas| replicas.iter().all(|took| *took == true))
}
