//! Accepts the admin listener's connections, and keeps their number small.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::routes::Routes;
use super::{Dashboard, Snapshot};

/// They share the process's descriptors with the job's requests. Past this many the oldest is
/// closed, so that idle ones cannot lock a health probe out.
const MOST_CONNECTIONS: usize = 48;
const MOST_HEADER_BYTES: usize = 32 << 10;
/// Longer than Prometheus's usual time between scrapes, since it also ends idle connections.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

pub(super) async fn serve(
    listener: TcpListener,
    dashboard: Dashboard,
    snapshot: impl Fn() -> Snapshot + Send + Sync + 'static,
) {
    let routes = Arc::new(Routes { dashboard, snapshot: Box::new(snapshot) });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    http.max_header_size(MOST_HEADER_BYTES);
    let mut open: VecDeque<JoinHandle<_>> = VecDeque::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        open.retain(|connection| !connection.is_finished());
        if open.len() >= MOST_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
            // Its descriptor is free only once the task has ended.
            let _ = oldest.await;
        }
        let (routes, peer) = (Arc::clone(&routes), peer.ip().to_canonical());
        let service = service_fn(move |request| {
            let routes = Arc::clone(&routes);
            async move { Ok::<_, Infallible>(routes.answer(request, peer).await) }
        });
        open.push_back(tokio::spawn(http.serve_connection(TokioIo::new(stream), service)));
    }
}
