//! Joining a pool, and leaving it.

mod application;
mod bulletin;
mod companion;
mod link;
mod remembered;
mod starts;

use std::sync::Arc;
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use wattgate_control::Budget;
use wattgate_host::Claim;
use wattgate_live::Companion;
use wattgate_pool::{Appetite, Needs, Seat, Tenant, Terms};

pub use self::application::Application;
use self::companion::Member;
use self::link::Link;
use self::remembered::SeatFile;
use crate::FleetError;
use crate::address::check_name;
use crate::clock::monotonic_s;
use crate::etcd::Etcd;
use crate::records::{Book, Digest, Holder};
use crate::store::Store;

/// Three endpoints can be tried within one lease.
const TIMEOUT: Duration = Duration::from_millis(1500);
/// For other members to drain, and free this one's floor.
const JOIN_PATIENCE: Duration = Duration::from_secs(300);
const UNREACHABLE_PATIENCE: Duration = Duration::from_secs(10);
const SAY_WAITING_AFTER: Duration = Duration::from_secs(3);
const GLANCE: Duration = Duration::from_millis(50);

/// What the tick and the link's thread share. Neither holds it during any I/O.
struct Shared {
    tenant: Tenant,
    needs: Needs,
    /// When the tick last wrote `needs`.
    ticked_s: f64,
    seat: Option<Seat>,
    book: Book,
    digest: Digest,
    /// Rises whenever any of the three above is read again.
    news: u64,
    /// Why the last exchange failed.
    failure: Option<FleetError>,
    wants_start: bool,
    may_start_s: f64,
    is_stopping: bool,
}

struct Post {
    shared: Mutex<Shared>,
    wake: Condvar,
}

/// A place in a pool. Drop it once the work has stopped, and the member leaves.
pub struct Membership {
    application: Application,
    post: Arc<Post>,
    window_s: f64,
    thread: Option<JoinHandle<()>>,
    _claim: Claim,
}

impl Membership {
    /// Returns once the pool has set this member's floor aside. If etcd cannot be reached, only a
    /// member that is still counted from an earlier run may start.
    pub fn join(
        mut application: Application,
        is_cancelled: &mut dyn FnMut() -> bool,
    ) -> Result<Self, FleetError> {
        let Application { address, access, name, .. } = &application;
        check_name("a member's", name)?;
        let claim = Claim::take(&format!("{address} {name}")).ok_or_else(|| {
            FleetError::Refused(format!(
                "`{name}` already runs on this machine; give this one another --member name"
            ))
        })?;
        let instance = getrandom::u64().map_err(|error| FleetError::Setup(error.to_string()))?;
        let mut store = Store::new(address, Etcd::new(address, access, TIMEOUT, instance)?);
        let (file, holder) = (SeatFile::of(address, name), Holder { name: name.clone(), instance });
        let earlier = file.read();
        let (terms, window_s, is_counted) = application.terms(&mut store, earlier.as_ref())?;
        let mut tenant = Tenant::new(instance, terms);
        if is_counted {
            tenant.assume_floor();
        }
        let post = Arc::new(Post::new(tenant, application.most_w));
        let link = Link::new(
            store,
            holder,
            Arc::clone(&post),
            file,
            earlier,
            application.outlives,
            window_s,
        );
        let thread = Builder::new().name("pool".into()).spawn(move || link.run());
        let thread =
            thread.map_err(|error| FleetError::Setup(format!("cannot start a thread: {error}")))?;
        let membership = Self { application, post, window_s, thread: Some(thread), _claim: claim };
        membership.wait_for_floor(is_cancelled)?;
        Ok(membership)
    }

    fn wait_for_floor(&self, is_cancelled: &mut dyn FnMut() -> bool) -> Result<(), FleetError> {
        let (began, Application { address, name, .. }) = (Instant::now(), &self.application);
        let refused = |why: &str| {
            FleetError::Refused(format!("the pool `{}` refuses `{name}`: {why}", address.name))
        };
        let (mut has_said, mut reached) = (false, began);
        while !is_cancelled() {
            let shared = self.post.shared.lock();
            let reserve_w = shared.tenant.terms().reserve_w();
            match (&shared.failure, shared.refusal()) {
                _ if shared.tenant.floor_w().is_some() => return Ok(()),
                (Some(FleetError::Unreachable(_)), _)
                    if reached.elapsed() < UNREACHABLE_PATIENCE => {}
                (Some(error), _) => return Err(error.clone()),
                (None, Some(why)) => return Err(refused(why)),
                _ if began.elapsed() > JOIN_PATIENCE => {
                    return Err(refused(
                        "the others have not freed its floor in 5 minutes; see `wattgate fleet status`",
                    ));
                }
                _ => reached = Instant::now(),
            }
            drop(shared);
            if began.elapsed() > SAY_WAITING_AFTER && !std::mem::replace(&mut has_said, true) {
                tracing::info!("waiting for the pool to set {reserve_w:.0} W aside for {name}");
            }
            std::thread::sleep(GLANCE);
        }
        Err(FleetError::Refused("stopped before it had joined the pool".into()))
    }

    /// The grant as it stands.
    pub fn budget(&self) -> Budget {
        let watts = self.post.shared.lock().tenant.limit_w(monotonic_s());
        Budget { watts, window_s: self.window_s }
    }

    pub fn terms(&self) -> Terms {
        self.post.shared.lock().tenant.terms().clone()
    }

    /// Holds the controller's budget at `place` to the grant, and tells the pool what it needs.
    pub fn companion(&self, place: usize) -> Box<dyn Companion> {
        Box::new(Member::new(
            self.application.clone(),
            Arc::clone(&self.post),
            place,
            self.window_s,
        ))
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.post.shared.lock().is_stopping = true;
        self.post.wake.notify_one();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Post {
    fn new(tenant: Tenant, most_w: Option<f64>) -> Self {
        let shared = Shared {
            tenant,
            needs: Needs { most_w, ..Appetite::default().needs() },
            ticked_s: f64::NEG_INFINITY,
            seat: None,
            book: Book::default(),
            digest: Digest::default(),
            news: 0,
            failure: None,
            wants_start: false,
            may_start_s: f64::NEG_INFINITY,
            is_stopping: false,
        };
        Self { shared: Mutex::new(shared), wake: Condvar::new() }
    }
}

impl Shared {
    fn refusal(&self) -> Option<&str> {
        self.tenant.refusal(self.seat.as_ref()?)
    }
}
