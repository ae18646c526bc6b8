use std::sync::{Arc, atomic::Ordering::Relaxed};

use tokio::runtime::Handle;

use super::Locker;
use crate::{
    LockError,
    backend::{Request, retry},
    runtime::see_through,
};

/// The duty to remove a request from the store. Dropping it does so in the background.
pub(crate) struct Cleanup {
    locker: Locker,
    runtime: Handle,
    request: Option<Arc<Request>>,
}

impl Cleanup {
    pub(crate) fn new(locker: &Locker, request: &Arc<Request>) -> Self {
        Self { locker: locker.for_a_lease(), runtime: Handle::current(), request: Some(request.clone()) }
    }

    pub(crate) fn dismiss(&mut self) {
        self.request = None;
    }

    /// On failure, or when this future is dropped, the release goes on in the background.
    pub(crate) async fn run(mut self) -> Result<(), LockError> {
        if let Some(request) = &self.request {
            retry("release", request.timeout, || self.locker.backend().release(request)).await?;
        }
        self.dismiss();
        Ok(())
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        let Some(request) = self.request.take().filter(|request| !request.is_held_back.load(Relaxed)) else {
            return;
        };
        let locker = self.locker.clone();
        let runtime = Handle::try_current().unwrap_or_else(|_| self.runtime.clone());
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
