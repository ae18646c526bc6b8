use std::{
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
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
    /// `None` once it is known to be past.
    quiet_until: Mutex<Option<Instant>>,
    /// These two spare each grant a mutex that all threads would contend for.
    may_be_paused: AtomicBool,
    pub(super) has_session: AtomicBool,
    pub(super) replicas: Mutex<Replicas>,
    pub(super) last_met: Mutex<Option<Known>>,
    /// Whether the server has gone unchecked.
    pub(super) is_dozing: watch::Sender<bool>,
}

impl Trust {
    pub(super) fn new(config: &Config) -> Arc<Self> {
        let (quiet_until, may_be_paused, has_session, last_met, is_dozing) = Default::default();
        Arc::new(Self {
            quiet_until,
            may_be_paused,
            has_session,
            replicas: Replicas::new(config).into(),
            last_met,
            is_dozing,
        })
    }

    /// How long it is until grants may resume.
    pub(super) fn pause(&self) -> Duration {
        let until = self.may_be_paused.load(SeqCst).then(|| *self.quiet_until.lock()).flatten();
        until.map_or(Duration::ZERO, |until| until - Instant::now())
    }

    pub(super) fn is_granting(&self) -> bool {
        self.has_session.load(SeqCst) && !self.may_be_paused.load(SeqCst)
    }

    pub(super) fn pause_for_at_least(&self, pause: Duration) {
        let (now, mut quiet_until) = (Instant::now(), self.quiet_until.lock());
        *quiet_until = Some(now + pause).max(*quiet_until).filter(|until| *until > now);
        self.may_be_paused.store(quiet_until.is_some(), SeqCst);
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

    /// Whether a grant that this server has made needs no more confirming.
    pub(crate) fn counts(&self, is_acknowledged: bool) -> bool {
        // The link comes last, since the rest may be about the next server by now.
        (is_acknowledged || !self.has_replicas()) && self.trust.pause().is_zero() && !self.link.is_closed()
    }

    pub(crate) fn has_replicas(&self) -> bool {
        self.trust.replicas.lock().matter()
    }

    pub(crate) fn is_tallied(&self) -> bool {
        self.trust.replicas.lock().is_tallied
    }

    /// Resolves once the locks that this session has heard granted may be used.
    pub(crate) async fn confirm_grants(&self) -> Result<(), LockError> {
        self.may_grant()?;
        self.replicated().await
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
