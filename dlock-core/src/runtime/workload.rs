//! The work that a `Locker` has under way, and its limits.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use super::context::Carriers;
use crate::{LockError, backend::Settings};

pub(crate) struct Workload {
    /// What `shutdown` waits for.
    pub(crate) tasks: TaskTracker,
    /// What is left for remembering locks that are kept past their guards.
    pub(crate) kept_lock_bytes: Arc<Semaphore>,
    pub(super) carriers: Carriers,
    settings: Settings,
    waiters: AtomicUsize,
    detached: AtomicUsize,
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
        })
    }

    pub(crate) fn admit_waiter(self: &Arc<Self>) -> Result<Counted, LockError> {
        let Settings { max_waiters, max_detached, .. } = self.settings;
        if self.detached.load(Relaxed) >= max_detached {
            let reason =
                format!("{max_detached} handlers are still running for callers that left (`max_detached`)");
            return Err(LockError::Overloaded(reason));
        }
        let (counted, before) = Counted::new(self, |workload| &workload.waiters);
        if before >= max_waiters {
            return Err(LockError::Overloaded(format!("{max_waiters} callers are waiting (`max_waiters`)")));
        }
        Ok(counted)
    }

    pub(crate) fn count_detached(self: &Arc<Self>) -> Counted {
        Counted::new(self, |workload| &workload.detached).0
    }
}

/// One unit of a bounded count, given back on drop.
pub(crate) struct Counted {
    workload: Arc<Workload>,
    count: fn(&Workload) -> &AtomicUsize,
}

impl Counted {
    fn new(workload: &Arc<Workload>, count: fn(&Workload) -> &AtomicUsize) -> (Self, usize) {
        (Self { workload: workload.clone(), count }, count(workload).fetch_add(1, Relaxed))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        (self.count)(&self.workload).fetch_sub(1, Relaxed);
    }
}
