//! What a lock needs in order to be written back, should its store forget it while it is kept.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::Instant,
};

/// After this, a lock that is in the way is taken for a real holder's.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// What remembering a lock takes beside its name: the lease, the request and the entries that find them.
const BYTES_PER_LOCK: usize = 1000;

pub(super) struct WriteBack {
    /// `None` for a store that never loses a lock but by its lease.
    data_losses: Option<watch::Receiver<()>>,
    due_since: Option<Instant>,
    /// Its share of `kept_lock_bytes`.
    share: Option<OwnedSemaphorePermit>,
}

impl WriteBack {
    pub(super) fn new(data_losses: Option<watch::Receiver<()>>) -> Self {
        Self { data_losses, due_since: None, share: None }
    }

    pub(super) fn is_possible(&self) -> bool {
        self.data_losses.is_some()
    }

    /// Whether the store may have lost data since the lock was granted or last written back.
    pub(super) fn is_due(&mut self) -> bool {
        if let Some(losses) = self.data_losses.as_mut().filter(|losses| losses.has_changed().unwrap_or(false))
        {
            losses.mark_unchanged();
            self.due_since = Some(Instant::now());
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
