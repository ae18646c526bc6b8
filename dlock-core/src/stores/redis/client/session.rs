use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::Instant,
};

use super::{Config, link::Link, replicas::Replicas, restart::Known, side_link::SideLinks};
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
    pub(super) last_met: Mutex<Option<Known>>,
    /// Whether the server has gone unchecked.
    pub(super) is_dozing: watch::Sender<bool>,
}

impl Trust {
    pub(super) fn new(config: &Config) -> Arc<Self> {
        let (quiet_until, last_met, is_dozing) = Default::default();
        Arc::new(Self { quiet_until, replicas: Replicas::new(config).into(), last_met, is_dozing })
    }

    /// How long it is until grants may resume.
    pub(super) fn pause(&self) -> Duration {
        self.quiet_until.lock().map_or(Duration::ZERO, |until| until - Instant::now())
    }

    pub(super) fn pause_for_at_least(&self, pause: Duration) {
        let (now, mut quiet_until) = (Instant::now(), self.quiet_until.lock());
        *quiet_until = Some(now + pause).max(*quiet_until).filter(|until| *until > now);
    }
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
        let pause = self.trust.pause();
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

    /// Resolves once the server has been checked after a doze, or the session has ended.
    pub(super) async fn awake(&self) {
        let mut is_dozing = self.trust.is_dozing.subscribe();
        tokio::select! {
            _ = is_dozing.wait_for(|is_dozing| !is_dozing) => {}
            () = self.link.closed() => {}
        }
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
