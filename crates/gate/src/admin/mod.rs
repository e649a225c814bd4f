//! The admin listener: the dashboard, the status, the metrics and an operator's changes.

mod access;
mod alone;
mod dashboard;
mod devices;
mod history;
mod listener;
mod metrics;
mod routes;
mod steer;
mod story;
mod token;

use std::sync::Arc;

use serde::Serialize;
use tokio::net::TcpListener;
use tokio::sync::watch;
use wattgate_live::{Status, Workload};

pub use self::alone::AdminListener;
pub use self::dashboard::Dashboard;
pub use self::token::{AdminToken, TokenError};
use crate::Traffic;
use crate::proxy::Proxy;

pub(crate) struct Admin {
    pub(crate) proxy: Arc<Proxy>,
    pub(crate) draining: watch::Receiver<bool>,
    pub(crate) status: Box<dyn Fn() -> Status + Send + Sync>,
}

#[derive(Serialize)]
struct Snapshot {
    #[serde(flatten)]
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    upstream: Option<String>,
    #[serde(flatten)]
    traffic: Traffic,
}

impl Admin {
    pub(crate) async fn serve(self, listener: TcpListener, dashboard: Dashboard) {
        listener::serve(listener, dashboard, move || self.snapshot()).await;
    }

    /// The loop's status is up to a tick old, so the queue is asked directly.
    fn snapshot(&self) -> Snapshot {
        let mut status = (self.status)();
        let load = self.proxy.admission.load();
        (status.in_flight, status.queued, status.tokens) =
            (load.in_flight, load.queued, load.tokens);
        let traffic = Traffic::of(&self.proxy, *self.draining.borrow());
        Snapshot { status, upstream: Some(self.proxy.config.upstream.to_string()), traffic }
    }
}
