use std::{
    borrow::Cow,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use tokio::runtime::Handle;

use super::Locker;
use crate::{
    LockError,
    backend::{Request, retry},
    runtime::see_through,
};

/// The duty to remove a request from the store. Dropping it does so in the background.
pub(crate) struct Cleanup<'a> {
    /// Borrowed where it can be, since all threads contend for the count of its clones.
    locker: Cow<'a, Locker>,
    request: Option<Arc<Request>>,
}

impl<'a> Cleanup<'a> {
    pub(crate) fn new(locker: &'a Locker, request: &Arc<Request>) -> Self {
        Self { locker: Cow::Borrowed(locker), request: Some(request.clone()) }
    }

    pub(crate) fn into_owned(mut self) -> Cleanup<'static> {
        Cleanup { locker: Cow::Owned(self.locker.for_a_lease()), request: self.request.take() }
    }

    pub(crate) fn dismiss(mut self) {
        self.request = None;
    }

    /// On failure, or when this future is dropped, the release goes on in the background.
    ///
    /// It is queued before this returns, so several that are made together share a batch.
    pub(crate) fn run(self) -> impl Future<Output = Result<(), LockError>> {
        let mut first = self.request.as_ref().map(|request| self.locker.backend().release(request));
        async move {
            if let Some(request) = &self.request {
                let attempt = || first.take().unwrap_or_else(|| self.locker.backend().release(request));
                retry("release", request.timeout, attempt).await?;
            }
            self.dismiss();
            Ok(())
        }
    }
}

impl Drop for Cleanup<'_> {
    fn drop(&mut self) {
        let Some(request) = self.request.take().filter(|it| !it.marks.is_held_back.load(Relaxed)) else {
            return;
        };
        let locker = self.locker.for_a_lease();
        let Some(runtime) = Handle::try_current().ok().or_else(|| locker.own_runtime().thread().cloned())
        else {
            return;
        };
        let first = {
            let _context = runtime.enter();
            locker.backend().release(&request)
        };
        let timeout = request.timeout;
        let first_try = async move { matches!(tokio::time::timeout(timeout, first).await, Ok(Ok(()))) };
        let rest = async move {
            // After a lease the store has dropped the lock by itself.
            let patience = request.lease.max(request.timeout);
            if let Err(error) = retry("release", patience, || locker.backend().release(&request)).await {
                tracing::warn!(key = request.key, %error, "release failed, so the lock is left to run out");
            }
        };
        see_through(self.locker.renewer(), &runtime, first_try, self.locker.tasks().track_future(rest));
    }
}
