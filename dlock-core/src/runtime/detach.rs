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

use super::{Workload, context::Captured};

/// What work is put inside once its caller has left.
type Supervisor<T> = Box<dyn FnOnce(BoxFuture<'static, T>) -> BoxFuture<'static, ()> + Send>;

/// Work that runs to its end even if this future is dropped. See [`Locker::detach`](crate::Locker::detach).
#[must_use = "the work starts when this is first polled or dropped"]
pub struct Detached<T: Send + 'static> {
    workload: Arc<Workload>,
    /// Taken during a poll, so that work which has ended or panicked is not run again.
    work: Option<BoxFuture<'static, T>>,
    span: tracing::Span,
    context: Captured,
    pub(crate) supervisor: Option<Supervisor<T>>,
    _running: TaskTrackerToken,
}

impl<T: Send + 'static> Detached<T> {
    pub(crate) fn new(workload: &Arc<Workload>, work: BoxFuture<'static, T>) -> Self {
        let (span, _running) = (tracing::Span::current(), workload.tasks.token());
        Self {
            workload: workload.clone(),
            work: Some(work),
            span,
            context: workload.carriers.capture(),
            supervisor: None,
            _running,
        }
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
            let (counted, supervisor) = (self.workload.count_detached(), self.supervisor.take());
            let work = async move {
                match supervisor {
                    Some(supervise) => supervise(work).await,
                    None => drop(work.await),
                }
                drop(counted);
            };
            let work = self.context.restore_around(Box::pin(work));
            self.workload.tasks.spawn_on(work.instrument(self.span.clone()), &runtime);
        }
    }
}

impl<T: Send + 'static> fmt::Debug for Detached<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Detached").finish_non_exhaustive()
    }
}
