//! Finds out that a replica is down before a request does, and when it is back.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Replicas;
use crate::pacing::EngineClient;
use crate::upstream::UpstreamError;

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// Also the pace while a replica is down.
const SOONEST_CHECK: Duration = Duration::from_millis(250);
const HEALTH: &str = "/health";
const MODELS: &str = "/v1/models";

impl Replicas {
    /// Any answer below 500 shows a living server, so the checks need no API key.
    pub(crate) async fn watch_health(self: Arc<Self>, place: usize) {
        let replica = &self.all[place];
        let Ok(client) = EngineClient::new(Arc::clone(&replica.upstream), None) else { return };
        let (mut routine, mut route) = (None, HEALTH);
        loop {
            match client.get(route).await {
                Ok(answer) if answer.status.is_server_error() && answer.status != 501 => {
                    let why = format!("it answers {route} with {}", answer.status);
                    self.board.lock().standings[place].fail(why, false);
                }
                Ok(_) if route == HEALTH => {
                    self.board.lock().standings[place].found_healthy(self.now_s());
                }
                Ok(_) => {}
                Err(error) => self.found_unreachable(place, &error),
            }
            replica.upstream.close_old_connections();
            sleep(SOONEST_CHECK).await;
            route = HEALTH;
            if self.board.lock().standings[place].down.is_some() {
                routine = None;
            } else if timeout(CHECK_EVERY - SOONEST_CHECK, replica.doubt.notified()).await.is_err()
            {
                if routine.is_none() {
                    routine = routine_check(&client).await;
                }
                route = routine.unwrap_or(HEALTH);
            }
        }
    }

    pub(super) fn found_unreachable(&self, place: usize, error: &UpstreamError) {
        self.board.lock().standings[place].fail(error.to_string(), error.is_refused());
    }
}

/// SGLang's `/health` generates a token, which would keep an idle GPU from resting.
async fn routine_check(client: &EngineClient) -> Option<&'static str> {
    let models = client.get(MODELS).await.ok()?;
    let may_be_sglang = models.json["data"][0]["owned_by"] == "sglang" || models.status == 401;
    Some(if may_be_sglang { MODELS } else { HEALTH })
}
