use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{runtime::Handle, sync::watch};

use super::{super::keys::Keys, Dialer, Epoch, activity::Activity};
use crate::{
    LockError,
    backend::{Options, Settings},
};

const LONGEST_TRUSTED_LEASE: Duration = Duration::from_secs(30);

/// What all connections of one `Locker` share.
pub(crate) struct Config {
    pub(crate) dialer: Dialer,
    /// The `Locker`'s own, for tasks that serve more than one caller.
    pub(crate) runtime: Handle,
    pub(crate) keys: Keys,
    pub(crate) lease: Duration,
    pub(crate) timeout: Duration,
    pub(crate) send_script_source: bool,
    /// `eviction=accept`
    pub(super) accepts_eviction: bool,
    /// Once set, it stays.
    pub(super) spares_keys: AtomicBool,
    /// `info=off` turns off all that rests on `INFO`: the checks for eviction, replicas and restarts.
    pub(super) reads_info: bool,
    /// `replicas=n`
    pub(super) replicas: Option<usize>,
    pub(crate) doubts: watch::Sender<()>,
    pub(super) data_losses: watch::Sender<()>,
    /// Tells this `Locker` from the others in the store.
    pub(super) id: String,
    pub(super) activity: Activity,
    pub(super) epoch: Arc<Epoch>,
    pub(crate) last_token: AtomicU64,
}

impl Config {
    pub(crate) fn new(
        dialer: Dialer,
        options: &mut Options,
        settings: &Settings,
        clustered: bool,
    ) -> Result<Self, LockError> {
        let id = format!("{:016x}", rand::random::<u64>());
        Ok(Self {
            dialer,
            runtime: Handle::current(),
            keys: Keys::new(options.prefix(), clustered)?,
            lease: settings.lease,
            timeout: settings.timeout,
            send_script_source: false,
            accepts_eviction: options.choice("eviction", &["refuse", "accept"])? == "accept",
            spares_keys: false.into(),
            reads_info: options.choice("info", &["on", "off"])? == "on",
            replicas: options.parsed::<u8>("replicas", "a count from 0 to 255")?.map(Into::into),
            doubts: watch::Sender::new(()),
            data_losses: watch::Sender::new(()),
            epoch: Arc::new(Epoch::new(id.clone())),
            id,
            activity: Activity::default(),
            last_token: AtomicU64::new(0),
        })
    }

    /// As much of the lease as a holder counts on from each renewal. After a restart everyone waits for the
    /// longest such time, and one who was cut off cannot know whether a lock with a long lease is held.
    pub(super) fn trusted_lease(&self) -> Duration {
        if self.reads_info { self.lease.min(LONGEST_TRUSTED_LEASE) } else { self.lease }
    }

    /// Whether keys go without a time to live, because a server would evict them for it.
    pub(crate) fn spares_keys(&self) -> bool {
        self.spares_keys.load(Relaxed)
    }

    /// How long a connection may be silent before it is replaced: soon enough for a second try
    /// within one operation, and for a renewal within the lease.
    pub(crate) fn patience(&self) -> Duration {
        (self.lease / 4).max(Duration::from_millis(250)).min(self.timeout / 2)
    }

    /// How often each server is checked: often enough that a reply which its caller is slow to take
    /// does not look like silence.
    pub(crate) fn heartbeat(&self) -> Duration {
        (self.patience() / 2).clamp(Duration::from_millis(125), Duration::from_secs(1)).min(self.lease / 3)
    }
}
