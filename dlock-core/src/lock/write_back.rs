//! What a lock needs in order to be written back, should its store forget it while it is kept.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::Instant,
};

/// After this, a lock that is in the way is taken for a real holder's.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// What remembering a lock takes beside its name: the lease, the request and the entries that find them.
const BYTES_PER_LOCK: usize = 1000;

/// When the store last may have lost data.
pub(super) struct Losses(Mutex<(watch::Receiver<()>, Option<Instant>)>);

impl Losses {
    /// With the task that notes each loss as it comes, and ends with the store.
    pub(super) fn watch(mut changes: watch::Receiver<()>) -> (Arc<Self>, impl Future<Output = ()>) {
        let losses = Arc::new(Self(Mutex::new((changes.clone(), None))));
        (losses.clone(), async move {
            while changes.changed().await.is_ok() {
                losses.latest();
            }
        })
    }

    /// No earlier than the true time.
    fn latest(&self) -> Option<Instant> {
        let (changes, latest) = &mut *self.0.lock();
        if changes.has_changed().unwrap_or(false) {
            changes.mark_unchanged();
            *latest = Some(Instant::now());
        }
        *latest
    }
}

pub(super) struct WriteBack {
    /// A loss up to this moment came before the grant, or has been seen.
    seen_until: Instant,
    due_since: Option<Instant>,
    /// Its share of `kept_lock_bytes`.
    share: Option<OwnedSemaphorePermit>,
}

impl WriteBack {
    pub(super) fn new(granted: Instant) -> Self {
        Self { seen_until: granted, due_since: None, share: None }
    }

    /// Whether the store may have lost data since the lock was granted or last written back.
    pub(super) fn is_due(&mut self, losses: Option<&Losses>) -> bool {
        if let Some(loss) = losses.and_then(Losses::latest).filter(|loss| *loss > self.seen_until) {
            (self.seen_until, self.due_since) = (loss, Some(Instant::now()));
        }
        self.due_since.is_some()
    }

    pub(super) fn has_been_due_for_less_than(&self, time: Duration) -> bool {
        self.due_since.is_some_and(|since| since.elapsed() < time.min(LONGEST_PAUSE))
    }

    pub(super) fn done(&mut self) {
        self.due_since = None;
    }

    /// Whether the process has room to remember the lock.
    pub(super) fn fits(&mut self, budget: &Arc<Semaphore>, name: &str) -> bool {
        let bytes = (BYTES_PER_LOCK + name.len()) as u32;
        self.share = self.share.take().or_else(|| budget.clone().try_acquire_many_owned(bytes).ok());
        self.share.is_some()
    }
}
