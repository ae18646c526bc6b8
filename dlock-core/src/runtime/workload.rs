//! The work that a `Locker` has under way, and its limits.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use super::context::Carriers;
use crate::{
    LockError,
    backend::{Settings, Window},
};

/// What a reply that waits for the store takes beside its bytes: a task, and a claim that is still renewed.
const BYTES_PER_PENDING_REPLY: usize = 4096;

pub(crate) struct Workload {
    /// What `shutdown` waits for.
    pub(crate) tasks: TaskTracker,
    /// What is left for remembering locks that are kept past their guards.
    pub(crate) kept_lock_bytes: Arc<Semaphore>,
    pub(super) carriers: Carriers,
    /// For the small replies that their callers send.
    pub(crate) inline_replies: Window,
    /// For all other replies, which the `Locker`'s own runtime sends.
    pub(crate) queued_replies: Window,
    settings: Settings,
    waiters: AtomicUsize,
    detached: AtomicUsize,
    pending_bytes: AtomicUsize,
}

impl Workload {
    pub(crate) fn new(settings: Settings, carriers: Carriers) -> Arc<Self> {
        let kept_lock_bytes = Arc::new(Semaphore::new(settings.kept_lock_bytes.min(Semaphore::MAX_PERMITS)));
        Arc::new(Self {
            kept_lock_bytes,
            tasks: TaskTracker::new(),
            carriers,
            settings,
            waiters: 0.into(),
            detached: 0.into(),
            pending_bytes: 0.into(),
            inline_replies: Window::default(),
            queued_replies: Window::default(),
        })
    }

    pub(crate) fn admit_waiter(&self) -> Result<Counted<&Self>, LockError> {
        let (counted, before) = Counted::new(self, |workload| &workload.waiters, 1);
        self.has_room_beside(before).map(|()| counted)
    }

    pub(crate) fn admit_claim(&self) -> Result<Counted<&Self>, LockError> {
        self.has_room_for_replies().and_then(|()| self.admit_waiter())
    }

    /// Fails while a limit refuses new work of any kind.
    pub(crate) fn health(&self) -> Result<(), LockError> {
        self.has_room_beside(self.waiters.load(Relaxed)).and_then(|()| self.has_room_for_replies())
    }

    fn has_room_beside(&self, waiters: usize) -> Result<(), LockError> {
        let Settings { max_waiters, max_detached, .. } = self.settings;
        if self.detached.load(Relaxed) >= max_detached {
            let reason = format!(
                "{max_detached} or more handlers are still running for callers that left (`max_detached`)"
            );
            return Err(LockError::Overloaded(reason));
        }
        if waiters >= max_waiters {
            return Err(LockError::Overloaded(format!("{max_waiters} callers are waiting (`max_waiters`)")));
        }
        Ok(())
    }

    fn has_room_for_replies(&self) -> Result<(), LockError> {
        let pending = self.pending_bytes.load(Relaxed);
        if pending < self.settings.max_pending_bytes {
            return Ok(());
        }
        Err(LockError::Overloaded(format!(
            "{pending} bytes of replies wait for the store (`max_pending_bytes`)"
        )))
    }

    pub(crate) fn count_detached(self: &Arc<Self>) -> Counted<Arc<Self>> {
        Counted::new(self.clone(), |workload| &workload.detached, 1).0
    }

    pub(crate) fn count_pending_reply(self: &Arc<Self>, bytes: usize) -> Counted<Arc<Self>> {
        Counted::new(self.clone(), |workload| &workload.pending_bytes, bytes + BYTES_PER_PENDING_REPLY).0
    }
}

/// A part of a bounded count, given back on drop.
pub(crate) struct Counted<W: Deref<Target = Workload>> {
    workload: W,
    count: fn(&Workload) -> &AtomicUsize,
    amount: usize,
}

impl<W: Deref<Target = Workload>> Counted<W> {
    /// With the count as it was before.
    fn new(workload: W, count: fn(&Workload) -> &AtomicUsize, amount: usize) -> (Self, usize) {
        let before = count(&workload).fetch_add(amount, Relaxed);
        (Self { workload, count, amount }, before)
    }
}

impl<W: Deref<Target = Workload>> Drop for Counted<W> {
    fn drop(&mut self) {
        (self.count)(&self.workload).fetch_sub(self.amount, Relaxed);
    }
}
