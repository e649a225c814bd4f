//! `POST /steer`: reads an operator's changes, hands them to the loop and waits for them to apply.

use std::net::IpAddr;
use std::time::Duration;

use http::StatusCode;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{sleep, timeout};
use wattgate_control::{Budget, ScopedBudget, Standing};
use wattgate_live::{Status, Steer, SteerError};

use super::dashboard::{OWN_BUDGETS, granted_place};
use super::routes::Refusal;
use super::{AdminToken, Dashboard};

const MOST_BODY_BYTES: usize = 4096;
const BODY_DEADLINE: Duration = Duration::from_secs(10);
const APPLY_DEADLINE: Duration = Duration::from_secs(5);
const GLANCE: Duration = Duration::from_millis(20);
/// A budget that rises this many times over may have the wrong prefix.
const SUSPECT_RAISE: f64 = 100.0;
const LONGEST_NAME: usize = 100;
const EXAMPLE: &str =
    r#"send JSON such as {"budget": "900W@30s", "shadow": false, "pinned": false, "by": "alice"}"#;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Wish {
    budget: Option<String>,
    place: Option<usize>,
    shadow: Option<bool>,
    pinned: Option<bool>,
    by: Option<String>,
}

/// Gives each change in words, and whether the loop has applied them all yet.
pub(super) async fn carry_out(
    body: Incoming,
    peer: IpAddr,
    dashboard: &Dashboard,
) -> Result<(Vec<String>, bool), Refusal> {
    let wish = read(body).await?;
    let monitor = dashboard.monitor().ok_or_else(|| conflict("the run is still starting"))?;
    let status = monitor.status();
    let steers = wish.steers(&status)?;
    let by = signature(wish.by.as_deref(), peer, dashboard.access().token());
    let mut changes: Vec<String> = Vec::new();
    for &steer in &steers {
        monitor.steer(steer, &by).map_err(|error| {
            let mut refusal = match error {
                SteerError::Budget(_) | SteerError::NoSuchBudget(_) => bad(error),
                _ => conflict(error),
            };
            if !changes.is_empty() {
                refusal.why += &format!(" (done before that: {})", changes.join(", "));
            }
            refusal
        })?;
        let what = describe(steer, &status);
        dashboard.note_change(status.uptime_s, &what, &by);
        let line = format!("{what} by {by}");
        // A stderr that nobody reads must not stall the listener.
        tokio::task::spawn_blocking(move || tracing::info!("{line}"));
        changes.push(what);
    }
    let applied = timeout(APPLY_DEADLINE, async {
        while !steers.iter().all(|steer| is_applied(*steer, &monitor.status())) {
            sleep(GLANCE).await;
        }
    });
    let applied = applied.await.is_ok();
    // A schedule sets its ceiling from the budget of the tick before.
    let Status { uptime_s, more, .. } = monitor.status();
    if applied && matches!(steers[..], [Steer::Budget { .. }, ..]) && more.contains_key("schedule")
    {
        let next_tick = async {
            while monitor.status().uptime_s <= uptime_s {
                sleep(GLANCE).await;
            }
        };
        let _ = timeout(APPLY_DEADLINE, next_tick).await;
    }
    Ok((changes, applied))
}

async fn read(body: Incoming) -> Result<Wish, Refusal> {
    let Ok(body) = timeout(BODY_DEADLINE, Limited::new(body, MOST_BODY_BYTES).collect()).await
    else {
        return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive"));
    };
    let Ok(body) = body else {
        return Err(Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "the body is over 4 KiB, or broke off",
        ));
    };
    let bytes = body.to_bytes();
    // Serde would also take a list, by position.
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Err(bad(EXAMPLE));
    }
    serde_json::from_slice(&bytes).map_err(|error| bad(format!("{error}; {EXAMPLE}")))
}

fn bad(why: impl ToString) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, why)
}

fn conflict(why: impl ToString) -> Refusal {
    Refusal::new(StatusCode::CONFLICT, why)
}

impl Wish {
    fn steers(&self, status: &Status) -> Result<Vec<Steer>, Refusal> {
        if status.has_alarm("controller_failed") {
            return Err(conflict("the controller has failed, so nothing can be steered; restart"));
        }
        let budget = match &self.budget {
            Some(_) if status.budgets.is_empty() => return Err(conflict(SteerError::NoControl)),
            Some(text) => {
                Some(pick(text, self.place, &candidates(status, self.place)).map_err(bad)?)
            }
            None if self.place.is_some() => return Err(bad("`place` goes with `budget`")),
            None => None,
        };
        let steers = [budget, self.shadow.map(Steer::Shadow), self.pinned.map(Steer::Pinned)];
        let steers: Vec<Steer> = steers.into_iter().flatten().collect();
        if steers.is_empty() {
            Err(bad(format!("nothing to change; {EXAMPLE}")))
        } else {
            Ok(steers)
        }
    }
}

/// Unless a place is named, a pool's grant is meant only where there is no other budget.
fn candidates(status: &Status, place: Option<usize>) -> Vec<ScopedBudget> {
    let own = granted_place(status).filter(|granted| *granted > 0 && place.is_none());
    let budgets = status.budgets.iter().take(own.unwrap_or(usize::MAX));
    budgets.map(Standing::scoped_budget).collect()
}

/// The budget that `text` replaces is the one at `place`, or else the only one of its scope, or
/// else the one with its window. Without a window, it keeps the one that it had.
fn pick(text: &str, place: Option<usize>, budgets: &[ScopedBudget]) -> Result<Steer, String> {
    let ScopedBudget { scope, budget } = text.trim().parse().map_err(|error| format!("{error}"))?;
    let names_window = text.contains('@');
    let mut fitting: Vec<(usize, &ScopedBudget)> = budgets.iter().enumerate().collect();
    fitting.retain(|(at, old)| match place {
        Some(place) => *at == place && (scope.is_none() || scope == old.scope),
        None => scope == old.scope,
    });
    if fitting.len() > 1 && names_window {
        fitting.retain(|(_, old)| old.budget.window_s == budget.window_s);
    }
    if let [(place, old)] = fitting[..] {
        let window_s = if names_window { budget.window_s } else { old.budget.window_s };
        return Ok(Steer::Budget { place, budget: Budget { window_s, ..budget } });
    }
    let all: Vec<_> =
        budgets.iter().enumerate().map(|(at, it)| format!("{it} at place {at}")).collect();
    Err(format!(
        "that does not pick one budget: this run has {}; write the scope and window of the one to change, or give its place",
        all.join(", ")
    ))
}

/// The name is the caller's own word; the address is what the listener saw.
fn signature(name: Option<&str>, peer: IpAddr, token: Option<&AdminToken>) -> String {
    let name = name.unwrap_or_default();
    // It may have been pasted into the wrong field.
    let name = token.map_or_else(|| name.to_owned(), |token| name.replace(token.reveal(), "***"));
    let name: String = name.replace(char::is_control, " ").chars().take(LONGEST_NAME).collect();
    match name.trim() {
        "" => format!("someone at {peer}"),
        name => format!("{name} at {peer}"),
    }
}

fn describe(steer: Steer, status: &Status) -> String {
    match steer {
        Steer::Budget { place, budget } => {
            let before = status.budgets.get(place);
            let scope = before.and_then(|it| it.scope);
            let is_huge = before.is_some_and(|it| budget.watts > SUSPECT_RAISE * it.watts);
            let doubt = if is_huge { " (far more than before; check its unit)" } else { "" };
            format!("budget set to {}{doubt}", ScopedBudget { scope, budget })
        }
        Steer::Shadow(true) => "switched to shadow".into(),
        Steer::Shadow(false) => "switched to enforcing".into(),
        Steer::Pinned(true) => "safe limit pinned".into(),
        Steer::Pinned(false) => "safe limit unpinned".into(),
    }
}

fn is_applied(steer: Steer, status: &Status) -> bool {
    match steer {
        Steer::Budget { place, budget } => {
            status.more.get(OWN_BUDGETS).is_some_and(|own| own[place] == json!(budget))
        }
        Steer::Shadow(shadow) => status.shadow == shadow,
        Steer::Pinned(pinned) => status.pinned == pinned,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picked(
        text: &str,
        place: Option<usize>,
        budgets: &[&str],
    ) -> Result<(usize, String), String> {
        let budgets: Vec<ScopedBudget> = budgets.iter().map(|it| it.parse().unwrap()).collect();
        pick(text, place, &budgets).map(|steer| match steer {
            Steer::Budget { place, budget } => (place, budget.to_string()),
            other => unreachable!("{other:?}"),
        })
    }

    #[test]
    fn a_budget_is_found_by_scope_window_or_place_and_keeps_a_window_that_is_not_named() {
        let three = ["1kW@30s", "1200W@1s", "node:6kW@30s"];
        for (text, place, budgets, expected) in [
            ("900W", None, &three[..1], (0, "900W@30s")),
            ("900W@5s", None, &three[..1], (0, "900W@5s")),
            ("900W@1s", None, &three[..], (1, "900W@1s")),
            ("node:900W", None, &three[..], (2, "900W@30s")),
            ("900W@5s", Some(1), &three[..], (1, "900W@5s")),
        ] {
            assert_eq!(picked(text, place, budgets), Ok((expected.0, expected.1.into())), "{text}");
        }
        for (text, place) in [("9W", None), ("9W@5s", None), ("rack:9W", None), ("9W", Some(3))] {
            assert!(picked(text, place, &three).unwrap_err().contains("at place 2"), "{text}");
        }
    }

    #[test]
    fn a_name_cannot_forge_a_log_line_or_leak_the_token() {
        let (peer, token) = ([127, 0, 0, 1].into(), "hush".parse().ok());
        assert_eq!(signature(Some("a\nb hush"), peer, token.as_ref()), "a b *** at 127.0.0.1");
        assert_eq!(signature(Some(" "), peer, None), "someone at 127.0.0.1");
    }
}
