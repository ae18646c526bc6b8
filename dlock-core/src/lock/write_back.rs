//! What a lock needs in order to be written back, should its store forget it while it is kept.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

/// What remembering a lock takes beside its name: the lease, the request and the entries that find them.
const BYTES_PER_LOCK: usize = 1000;

pub(super) struct WriteBack {
    /// `None` for a store that never loses a lock but by its lease.
    data_losses: Option<watch::Receiver<()>>,
    is_due: bool,
    /// Its share of `kept_lock_bytes`.
    share: Option<OwnedSemaphorePermit>,
}

impl WriteBack {
    pub(super) fn new(data_losses: Option<watch::Receiver<()>>) -> Self {
        Self { data_losses, is_due: false, share: None }
    }

    pub(super) fn is_possible(&self) -> bool {
        self.data_losses.is_some()
    }

    /// Whether the store may have lost data since the lock was granted or last written back.
    pub(super) fn is_due(&mut self) -> bool {
        if let Some(losses) = self.data_losses.as_mut().filter(|losses| losses.has_changed().unwrap_or(false))
        {
            losses.mark_unchanged();
            self.is_due = true;
        }
        self.is_due
    }

    pub(super) fn done(&mut self) {
        self.is_due = false;
    }

    /// Whether the process has room to remember the lock.
    pub(super) fn fits(&mut self, budget: &Arc<Semaphore>, name: &str) -> bool {
        let bytes = (BYTES_PER_LOCK + name.len()) as u32;
        self.share = self.share.take().or_else(|| budget.clone().try_acquire_many_owned(bytes).ok());
        self.share.is_some()
    }
}
