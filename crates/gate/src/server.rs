//! Accepting connections, and letting them finish.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::proxy::{Arrival, Proxy};
use crate::socket;
use crate::traffic::Warning;

/// A connection made just before a drain has this long to begin its request.
const FIRST_REQUEST_GRACE: Duration = Duration::from_millis(500);
const ACCEPT_RETRY: Duration = Duration::from_millis(10);

/// Counts one open thing for as long as it lives.
pub(crate) struct Open(Arc<AtomicU64>);

impl Open {
    pub(crate) fn count(counter: &Arc<AtomicU64>) -> Self {
        counter.fetch_add(1, SeqCst);
        Self(Arc::clone(counter))
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

async fn accept(listener: &TcpListener, warning: &Warning) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) => {
                warning.give(format_args!(
                    "cannot accept a connection: {error}; if files ran out, raise `ulimit -Hn`"
                ));
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

/// Clients that there is no room for wait in the kernel's backlog.
async fn accept_when_room(listener: &TcpListener, proxy: &Proxy, warning: &Warning) -> TcpStream {
    while proxy.is_crowded() {
        warning.give(
            "the limit on connections is reached, so new ones wait; raise `ulimit -Hn` or --max-connections",
        );
        sleep(ACCEPT_RETRY).await;
    }
    accept(listener, warning).await
}

/// Serves the proxy listener until a drain begins. `accepting` is given up once every connection
/// from before the drain has been counted.
pub(crate) async fn serve(
    listener: TcpListener,
    proxy: Arc<Proxy>,
    mut draining: watch::Receiver<bool>,
    accepting: Open,
) {
    let (warning, for_connections) = (Warning::default(), draining.clone());
    let start = |stream, came_late| {
        socket::tune_accepted(&stream);
        let (open, grace_ends) =
            (Open::count(&proxy.connections), Instant::now() + FIRST_REQUEST_GRACE);
        let arrival = Arrival { stream, grace_ends, came_late, open };
        tokio::spawn(Arc::clone(&proxy).converse(arrival, for_connections.clone()));
    };
    loop {
        tokio::select! {
            stream = accept_when_room(&listener, &proxy, &warning) => start(stream, false),
            _ = draining.changed() => break,
        }
    }
    // Closing the listener would reset the connections that the kernel has already accepted.
    let until = Instant::now() + FIRST_REQUEST_GRACE;
    while Instant::now() < until
        && !proxy.is_crowded()
        && let Ok(Ok((stream, _))) = timeout(Duration::ZERO, listener.accept()).await
    {
        start(stream, false);
    }
    drop(accepting);
    // A trainer that has paused the engine must be able to resume it, or the drain would never end.
    if proxy.config.trainer_routes {
        loop {
            start(accept_when_room(&listener, &proxy, &warning).await, true);
        }
    }
}
