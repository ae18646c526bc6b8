//! A waiter whose runtime has stopped polling it. The `Locker`'s thread keeps its place in line alive, so
//! it must also take that place away, or the key would be handed to a caller that cannot use it.

use std::{
    future::{poll_fn, ready},
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Locker, cleanup::Cleanup};
use crate::{backend::Request, runtime::renewal::Renewable};

/// How long past its deadline a waiter is given to leave by itself.
const LATE: Duration = Duration::from_secs(1);

/// Awaits `acquire`. `None` if the request was withdrawn meanwhile, so that no grant to it can be trusted.
pub(super) async fn withdraw_if_overdue<F: Future>(
    locker: &Locker,
    request: &Arc<Request>,
    mut acquire: Pin<&mut F>,
) -> Option<F::Output> {
    let mut watch = None;
    let answer = poll_fn(|context| {
        let answer = acquire.as_mut().poll(context);
        if answer.is_pending() && watch.is_none() && request.has_waited.load(Relaxed) {
            watch = request.last_moment().map(|at| Watch::start(locker, request, at + LATE));
        }
        answer
    })
    .await;
    watch.is_none_or(|watch| watch.call_off()).then_some(answer)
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
