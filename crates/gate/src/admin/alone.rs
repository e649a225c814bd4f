//! The admin routes for a loop that has no proxy, such as a trainer's or a wrapped command's.

use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

use socket2::{SockRef, Socket};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use wattgate_live::{Monitor, Spec, Status};

use super::{AdminToken, Dashboard, Snapshot, TokenError, listener};
use crate::{GateError, Traffic, socket};

const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(1);

/// Serves on a thread of its own until dropped.
pub struct AdminListener {
    runtime: Option<Runtime>,
    listener: Option<TcpListener>,
    socket: Socket,
    address: SocketAddr,
    dashboard: Dashboard,
}

impl AdminListener {
    /// Clients that connect wait until [`serve`](Self::serve).
    pub fn bind(address: SocketAddr) -> Result<Self, GateError> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("admin")
            .enable_all()
            .build()
            .map_err(GateError::Threads)?;
        let failed = |cause| GateError::Listen { flag: "--admin", address, cause };
        let listener = runtime.block_on(async { socket::listen(address) }).map_err(failed)?;
        Ok(Self {
            address: listener.local_addr().map_err(failed)?,
            socket: SockRef::from(&listener).try_clone().map_err(failed)?,
            listener: Some(listener),
            runtime: Some(runtime),
            dashboard: Dashboard::default(),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// As [`Dashboard::attach`].
    pub fn attach(&self, spec: &mut Spec, token: Option<AdminToken>) -> Result<(), TokenError> {
        self.dashboard.attach(spec, self.address, token)
    }

    /// Steers the loop behind `monitor`, and shows what `status` makes of it.
    pub fn serve(
        &mut self,
        monitor: Monitor,
        status: impl Fn(&Monitor) -> Status + Send + Sync + 'static,
    ) {
        self.dashboard.steer_through(monitor.clone());
        let snapshot = move || Snapshot {
            status: status(&monitor),
            upstream: None,
            traffic: Traffic::default(),
        };
        if let Some((runtime, listener)) = self.runtime.as_ref().zip(self.listener.take()) {
            runtime.spawn(listener::serve(listener, self.dashboard.clone(), snapshot));
            tracing::info!("admin on http://{}", self.address);
        }
    }
}

impl Drop for AdminListener {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_timeout(SHUTDOWN_DEADLINE);
        }
        // Forked workers hold copies of the socket, and would keep the port.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
