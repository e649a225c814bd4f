//! What a member's status and record say of its pool.

use jiff::Timestamp;
use serde_json::{Value, json};
use wattgate_demand::{Chronicle, EventReport};
use wattgate_live::Turn;
use wattgate_record::EventKind;

use super::{Application, Shared};
use crate::records::Digest;

pub(super) struct Bulletin {
    pool: String,
    member: String,
    joined_at: Timestamp,
    /// What the status last showed: the news, and the limit.
    shown: (u64, f64),
    /// The cause of the pool's budget, and the budget when it was set.
    recorded: Option<(Option<String>, Option<f64>)>,
    chronicle: Chronicle,
}

impl Bulletin {
    pub(super) fn new(application: &Application) -> Self {
        Self {
            pool: application.address.name.clone(),
            member: application.name.clone(),
            joined_at: Timestamp::now(),
            shown: (u64::MAX, 0.0),
            recorded: None,
            chronicle: Chronicle::default(),
        }
    }

    pub(super) fn show(&mut self, turn: &mut Turn, shared: &Shared, now_s: f64) {
        let (book, grant_w) = (&shared.book, shared.tenant.limit_w(now_s));
        if std::mem::replace(&mut self.shown, (shared.news, grant_w)) == (shared.news, grant_w) {
            return;
        }
        let mut fleet = json!({
            "pool": self.pool,
            "name": self.member,
            "state": if shared.tenant.has_lease(now_s) { "active" } else { "lost" },
            "grant_w": grant_w,
            "floor_w": shared.tenant.floor_w(),
            "budget_w": book.budget_w,
            "cause": book.cause,
            "draw_w": book.draw_w.filter(|_| shared.tenant.has_lease(now_s)),
            "every_s": book.report_every_s(),
            "steward": book.steward.as_ref().map(|steward| &steward.name),
        });
        if let (Some(fleet), Value::Object(tree)) = (fleet.as_object_mut(), json!(shared.digest)) {
            fleet.extend(tree);
        }
        turn.publish("fleet", fleet);
        // A ramp moves the budget on every round, so only its cause is recorded.
        let state = (book.cause.clone(), book.budget_w.filter(|_| book.cause.is_none()));
        if book.budget_w.is_some() && self.recorded.replace(state.clone()) != Some(state) {
            let value = json!({ "watts": book.budget_w, "cause": book.cause });
            turn.record(EventKind::Change { name: "pool_budget".into(), value });
        }
    }

    /// Their figures are the whole pool's, so their names say so.
    pub(super) fn record_events(&mut self, turn: &Turn, digest: &Digest, is_last: bool) {
        let joined_at = self.joined_at;
        let witnessed = digest.events.iter().filter(|it| it.end.is_none_or(|end| end > joined_at));
        for (report, _) in self.chronicle.due(turn.now_s, witnessed, is_last) {
            let value = json!(EventReport {
                id: format!("pool:{}", report.id),
                event: format!("{} (whole pool)", report.event),
                ..report.clone()
            });
            turn.record(EventKind::Change { name: "event".into(), value });
        }
    }
}
