use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Instrument;

use crate::{Locker, nesting::Scope};

/// Work that runs to its end even if this future is dropped. See [`Locker::detach`].
#[must_use = "the work starts when this is first polled or dropped"]
pub struct Detached<T: Send + 'static> {
    locker: Locker,
    /// Taken during a poll, so that work which has ended or panicked is not run again.
    work: Option<BoxFuture<'static, T>>,
    span: tracing::Span,
    scope: Option<Arc<Scope>>,
    _running: TaskTrackerToken,
}

impl<T: Send + 'static> Detached<T> {
    pub(crate) fn new(locker: &Locker, work: BoxFuture<'static, T>) -> Self {
        let span = tracing::Span::current();
        Self { locker: locker.clone(), work: Some(work), span, scope: None, _running: locker.tasks().token() }
    }

    /// Stops the work after all if a lock is lost whose [`protect`](crate::Held::protect) the caller is in.
    pub fn unless_lock_is_lost(mut self) -> Self {
        self.scope = Scope::current();
        self
    }
}

impl<T: Send + 'static> Future for Detached<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let mut work = self.work.take().expect("`Detached` polled after its end");
        let poll = work.as_mut().poll(context);
        if poll.is_pending() {
            self.work = Some(work);
        }
        poll
    }
}

impl<T: Send + 'static> Drop for Detached<T> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take()
            && let Ok(runtime) = Handle::try_current()
        {
            let (counted, scope) = (self.locker.count_detached(), self.scope.take());
            let work = async move {
                match scope {
                    Some(scope) => tokio::select! {
                        biased;
                        () = scope.uncovered() => {}
                        _ = scope.run(work) => {}
                    },
                    None => drop(work.await),
                }
                drop(counted);
            };
            self.locker.tasks().spawn_on(work.instrument(self.span.clone()), &runtime);
        }
    }
}

impl<T: Send + 'static> fmt::Debug for Detached<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Detached").finish_non_exhaustive()
    }
}
