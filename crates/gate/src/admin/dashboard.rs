//! Follows a live loop on behalf of the admin routes, and holds what lets them steer it.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::Serialize;
use wattgate_control::{Budget, Decision};
use wattgate_live::{Companion, Monitor, Spec, Status, Turn};

use super::access::Access;
use super::devices::{DeviceStatus, Devices};
use super::history::{History, Rates, Series};
use super::story::{self, Story};
use super::token::TokenFile;
use super::{AdminToken, Snapshot, TokenError};

/// The key in the status for the budgets as they were set, without what holds them lower.
pub(super) const OWN_BUDGETS: &str = "own_budgets";
/// A shorter token could be guessed over a network.
const SAFE_TOKEN_LENGTH: usize = 16;

/// What the admin routes know beyond the loop's status. Until it is attached they show no history
/// and take no changes. Clones share it.
#[derive(Clone, Default)]
pub struct Dashboard(Arc<Shared>);

#[derive(Default)]
struct Shared {
    access: OnceLock<Access>,
    monitor: OnceLock<Monitor>,
    refused_changes: AtomicU64,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    history: History,
    story: Story,
    devices: Devices,
    margin_w: Option<f64>,
    max_violations: Option<f64>,
    budget_names: Vec<String>,
}

/// All that `/status` and `/metrics` give.
#[derive(Serialize)]
pub(super) struct Shown {
    #[serde(flatten)]
    pub(super) snapshot: Snapshot,
    pub(super) version: &'static str,
    why: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    granted_place: Option<usize>,
    pub(super) margin_w: Option<f64>,
    pub(super) max_violations: Option<f64>,
    #[serde(flatten)]
    rates: Rates,
    pub(super) devices: Vec<DeviceStatus>,
    pub(super) fallback_count: u64,
    pub(super) change_count: u64,
    pub(super) refused_change_count: u64,
    /// Each budget as it began, so that its series lasts while it moves.
    #[serde(skip)]
    pub(super) budget_names: Vec<String>,
}

/// What `/history` gives.
#[derive(Serialize)]
pub(super) struct Past {
    #[serde(flatten)]
    series: Series,
    #[serde(flatten)]
    story: Story,
}

impl Dashboard {
    /// Refuses a listener beyond loopback that has no token.
    pub fn check(address: SocketAddr, token: Option<&AdminToken>) -> Result<(), TokenError> {
        if token.is_some() || is_local(address) { Ok(()) } else { Err(TokenError::Needed(address)) }
    }

    /// Joins the loop that `spec` will start, for a listener that passes [`check`](Self::check).
    ///
    /// Without a token it makes one, which [`AdminToken::left_for`] finds while the loop runs.
    pub fn attach(
        &self,
        spec: &mut Spec,
        address: SocketAddr,
        token: Option<AdminToken>,
    ) -> Result<(), TokenError> {
        Self::check(address, token.as_ref())?;
        let (access, token_file) = match token {
            Some(token) => {
                if !is_local(address) && token.reveal().len() < SAFE_TOKEN_LENGTH {
                    tracing::warn!(
                        "the admin token is short enough to guess; use {SAFE_TOKEN_LENGTH} random characters or more"
                    );
                }
                (Access::Given(token), None)
            }
            None => make_token(address),
        };
        let _ = self.0.access.set(access);
        let mut seen = self.0.seen.lock();
        seen.devices = Devices::new(&spec.manifest.devices, spec.manifest.interval_s);
        seen.history = History::new(spec.manifest.interval_s);
        spec.companions.push(Box::new(Follower {
            dashboard: self.clone(),
            own_budgets: Vec::new(),
            _token_file: token_file,
        }));
        Ok(())
    }

    /// Lets changes reach the loop, once it has started.
    pub fn steer_through(&self, monitor: Monitor) {
        let _ = self.0.monitor.set(monitor);
    }

    /// How many changes operators have made through the admin routes.
    pub fn change_count(&self) -> u64 {
        self.0.seen.lock().story.change_count
    }

    pub(super) fn access(&self) -> &Access {
        self.0.access.get().unwrap_or(&Access::ReadOnly)
    }

    pub(super) fn monitor(&self) -> Option<&Monitor> {
        self.0.monitor.get()
    }

    pub(super) fn note_change(&self, at_s: f64, what: &str, by: &str) {
        self.0.seen.lock().story.note_change(at_s, what, by);
    }

    pub(super) fn count_refusal(&self) {
        self.0.refused_changes.fetch_add(1, Relaxed);
    }

    pub(super) fn add_to(&self, snapshot: Snapshot) -> Shown {
        let (seen, status) = (self.0.seen.lock(), &snapshot.status);
        let is_stalled = status.has_alarm("loop_stalled");
        Shown {
            version: env!("CARGO_PKG_VERSION"),
            why: if status.budgets.is_empty() {
                story::ONLY_MEASURES
            } else {
                story::why(status.reason)
            },
            granted_place: granted_place(status),
            margin_w: seen.margin_w,
            max_violations: seen.max_violations,
            rates: if is_stalled { Rates::default() } else { seen.history.rates() },
            devices: seen.devices.statuses(is_stalled),
            fallback_count: seen.story.fallback_count,
            change_count: seen.story.change_count,
            refused_change_count: self.0.refused_changes.load(Relaxed),
            budget_names: seen.budget_names.clone(),
            snapshot,
        }
    }

    pub(super) fn past(&self, span_s: f64, from_s: f64) -> Past {
        let seen = self.0.seen.lock();
        Past { series: seen.history.series(span_s, from_s), story: seen.story.clone() }
    }
}

fn is_local(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// A run that has nowhere to keep a token goes on, and cannot be steered.
fn make_token(address: SocketAddr) -> (Access, Option<TokenFile>) {
    match AdminToken::make(address) {
        Ok((token, file)) => {
            tracing::info!("changes need the token in {}", file.path.display());
            (Access::Made(token), Some(file))
        }
        Err(error) => {
            tracing::warn!(
                "this run cannot be steered, since it cannot keep an admin token ({error}); set WATTGATE_STATE_DIR to a writable folder, or give --admin-token-file"
            );
            (Access::ReadOnly, None)
        }
    }
}

struct Follower {
    dashboard: Dashboard,
    own_budgets: Vec<Budget>,
    _token_file: Option<TokenFile>,
}

impl Companion for Follower {
    fn after(&mut self, turn: &mut Turn, decision: Option<&Decision>) {
        let own_budgets = || (0..).map_while(|place| turn.own_budget(place));
        if !own_budgets().eq(self.own_budgets.iter().copied()) {
            self.own_budgets = own_budgets().collect();
            turn.publish(OWN_BUDGETS, &self.own_budgets);
        }
        let (now_s, status) = (turn.now_s, turn.status());
        let mut seen = self.dashboard.0.seen.lock();
        if seen.budget_names.is_empty() {
            seen.budget_names = name_budgets(status, &self.own_budgets);
        }
        seen.margin_w = decision.map(|decision| decision.margin_w);
        seen.max_violations = turn.controller.as_ref().map(|it| it.config().max_violations);
        seen.devices.take(now_s, turn.samples, status.power_w.is_some());
        seen.history.take(now_s, status);
        seen.story.take(now_s, status, decision);
    }
}

/// A pool's grant is its member's last budget.
pub(super) fn granted_place(status: &Status) -> Option<usize> {
    status.budgets.len().checked_sub(1).filter(|_| status.more.contains_key("fleet"))
}

fn name_budgets(status: &Status, own_budgets: &[Budget]) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for (place, (standing, own)) in status.budgets.iter().zip(own_budgets).enumerate() {
        let scope = standing.scope.map(|scope| format!("{scope}:")).unwrap_or_default();
        let name = match granted_place(status) == Some(place) {
            true => "pool".to_owned(),
            false => format!("{scope}{}W@{}s", own.watts, own.window_s),
        };
        names.push(if names.contains(&name) { format!("{name}#{place}") } else { name });
    }
    names
}
