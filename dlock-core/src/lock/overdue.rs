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
    backend::{Grant, Request},
    runtime::renewal::Renewable,
};

/// How long past its deadline a waiter is given to leave by itself.
const LATE: Duration = Duration::from_secs(1);

/// How long past its deadline a store is given to say why it did not grant.
const GRACE: Duration = Duration::from_millis(100);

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
        if watch.is_none() && request.has_waited.load(Relaxed) {
            watch = request.last_moment().map(|at| Watch::start(locker, request, at + LATE));
        }
        if cut_off.is_none() && (answer_by.is_some() || !request.is_timed.load(Relaxed)) {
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

/// Whoever takes the clean-up out of it decides: the caller to dismiss it, or the `Locker` to run it.
struct Withdrawal(Mutex<Option<Cleanup>>);

impl Renewable for Withdrawal {
    fn tend(self: Arc<Self>) -> BoxFuture<'static, Option<Instant>> {
        let cleanup = self.0.lock().take();
        drop(cleanup);
        Box::pin(ready(None))
    }
}

struct Watch<'a> {
    locker: &'a Locker,
    request: &'a Request,
    withdrawal: Arc<Withdrawal>,
}

impl<'a> Watch<'a> {
    fn start(locker: &'a Locker, request: &'a Arc<Request>, at: Instant) -> Self {
        let withdrawal = Arc::new(Withdrawal(Mutex::new(Some(Cleanup::new(locker, request)))));
        locker.renewer().add(request.owner, withdrawal.clone(), at);
        Self { locker, request, withdrawal }
    }

    /// False if it is too late.
    fn call_off(&self) -> bool {
        self.withdrawal.0.lock().take().map(|mut cleanup| cleanup.dismiss()).is_some()
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.call_off();
        self.locker.renewer().remove(self.request.owner);
    }
}
