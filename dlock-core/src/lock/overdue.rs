//! Ends a call for a lock that is past its deadline, be it the store or the caller's runtime that has stalled.

use std::{
    future::{poll_fn, ready},
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::{Locker, cleanup::Cleanup};
use crate::{
    LockError,
    backend::{Grant, Owner, Request},
    runtime::renewal::Renewable,
};

/// How long past its deadline a waiter is given to leave by itself.
const LATE: Duration = Duration::from_secs(1);

/// How long past its deadline a store is given to say why it did not grant.
pub(super) const GRACE: Duration = Duration::from_millis(100);

/// Asks the store for the lock, and gives up by the request's deadline, or by `answer_by` if that is sooner.
pub(super) async fn acquire_in_time(
    locker: &Locker,
    request: &Arc<Request>,
    answer_by: Option<Instant>,
) -> Result<Grant, LockError> {
    let mut acquire = locker.backend().acquire(request);
    let (mut cut_off, mut watch) = (None, None);
    let answer = poll_fn(|context| {
        if let Poll::Ready(answer) = acquire.as_mut().poll(context) {
            return Poll::Ready(answer);
        }
        // The `Locker`'s thread keeps a waiter's place in line alive, so it must also take that place
        // away. Else the key would be handed to a caller whose runtime has stopped.
        if watch.is_none() && request.marks.has_waited.load(Relaxed) {
            watch = request.last_moment().map(|at| Box::new(Watch::start(locker, request, at + LATE)));
        }
        if cut_off.is_none() && (answer_by.is_some() || !request.marks.is_timed.load(Relaxed)) {
            let last =
                request.last_moment().map(|at| at.max(request.first_answer_by(Instant::now())) + GRACE);
            cut_off = last.into_iter().chain(answer_by).min().map(|at| Box::pin(sleep_until(at)));
        }
        cut_off
            .as_mut()
            .map_or(Poll::Pending, |timer| timer.as_mut().poll(context).map(|()| Err(LockError::no_answer())))
    })
    .await;
    // No grant to a request that has been withdrawn can be trusted.
    if watch.is_none_or(|watch| watch.call_off()) { answer } else { Err(request.busy()) }
}

struct Withdrawal {
    at: Instant,
    /// Whoever takes this decides: the caller to dismiss it, or the `Locker` to run it.
    cleanup: Mutex<Option<Cleanup<'static>>>,
}

impl Renewable for Withdrawal {
    fn tend(self: Arc<Self>) -> BoxFuture<'static, Option<Instant>> {
        // Every visit is brought forward when the store is in doubt.
        if Instant::now() < self.at {
            return Box::pin(ready(Some(self.at)));
        }
        let cleanup = self.cleanup.lock().take();
        drop(cleanup);
        Box::pin(ready(None))
    }
}

struct Watch<'a> {
    locker: &'a Locker,
    /// Not the request's own, or a visit under way could put off the first renewal of its lock.
    id: Owner,
    withdrawal: Arc<Withdrawal>,
}

impl<'a> Watch<'a> {
    fn start(locker: &'a Locker, request: &Arc<Request>, at: Instant) -> Self {
        let cleanup = Mutex::new(Some(Cleanup::new(locker, request).into_owned()));
        let (id, withdrawal) = (Owner::random(), Arc::new(Withdrawal { at, cleanup }));
        locker.renewer().add(id, withdrawal.clone(), at);
        Self { locker, id, withdrawal }
    }

    /// False if it is too late.
    fn call_off(&self) -> bool {
        self.withdrawal.cleanup.lock().take().map(Cleanup::dismiss).is_some()
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.call_off();
        self.locker.renewer().remove(self.id);
    }
}
