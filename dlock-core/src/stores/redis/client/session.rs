use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{link::Link, long_lease::Announcement, replicas::Replicas, side_link::SideLinks};
use crate::{LockError, backend::Address};

pub(super) type Acknowledgement = oneshot::Sender<Result<(), LockError>>;

/// A connection to one server process that was found fit to keep locks.
pub(crate) struct Session {
    /// Tells this session from every other in the process.
    pub(crate) id: u64,
    /// The first connection, which belongs to the `Locker`'s own runtime. The session ends with it.
    pub(crate) link: Arc<Link>,
    pub(super) side_links: SideLinks,
    pub(crate) address: Option<Address>,
    pub(super) run_id: Option<String>,
    pub(super) trust: Arc<Trust>,
    acknowledgements: mpsc::UnboundedSender<Acknowledgement>,
}

/// What a node's sessions may count on. It outlives each of them.
pub(super) struct Trust {
    /// `None` once it is known to be past, which spares each grant a look at the clock.
    pub(super) quiet_until: Mutex<Option<Instant>>,
    pub(super) replicas: Mutex<Replicas>,
    pub(super) announcement: Announcement,
}

impl Session {
    pub(super) fn new(
        link: Link,
        address: Option<Address>,
        run_id: Option<String>,
        trust: Arc<Trust>,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<Acknowledgement>) {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (acknowledgements, requests) = mpsc::unbounded_channel();
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let (link, side_links) = (Arc::new(link), SideLinks::default());
        (Arc::new(Self { id, link, side_links, address, run_id, trust, acknowledgements }), requests)
    }

    pub(crate) fn may_grant(&self) -> Result<(), LockError> {
        let pause = self.trust.quiet_until.lock().map_or(Duration::ZERO, |until| until - Instant::now());
        if pause.is_zero() {
            return Ok(());
        }
        let reason =
            format!("{} restarted or took over, so grants wait for earlier leases to end", self.link.name);
        Err(LockError::paused(reason, pause))
    }

    /// Fails while no grant can count. A key is then held by callers that will never get it, which is not "busy".
    pub(crate) fn may_say_busy(&self) -> Result<(), LockError> {
        self.trust.replicas.lock().outage().map_or(Ok(()), Err)
    }

    /// Whether this server's word alone is enough for a grant.
    pub(crate) fn is_sole_authority(&self) -> bool {
        !self.link.is_closed() && !self.trust.replicas.lock().matter() && self.may_grant().is_ok()
    }

    /// Resolves once all that this session has heard answered would survive a failover.
    pub(crate) async fn replicated(&self) -> Result<(), LockError> {
        let closed = || LockError::unavailable(format!("{}: the connection was closed", self.link.name));
        // The counts may be those of the next server by now.
        let matter = self.trust.replicas.lock().matter();
        if !matter && !self.link.is_closed() {
            return Ok(());
        }
        self.request_acknowledgement().await.unwrap_or_else(|_| Err(closed()))
    }

    pub(super) fn request_acknowledgement(&self) -> oneshot::Receiver<Result<(), LockError>> {
        let (sender, receiver) = oneshot::channel();
        _ = self.acknowledgements.send(sender);
        receiver
    }
}
