//! Tells a layer what became of the locks inside a request, whatever error type the request ends with.

use std::sync::Arc;

use parking_lot::Mutex;

tokio::task_local! {
    static CURRENT: Option<LockObserver>;
}

/// Learns which locks a piece of work was granted, refused or lost. The layers of dlock-tower use one.
///
/// It follows the work through [`Locker::detach`](crate::Locker::detach), but not into a task that the
/// work spawns.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), dlock_core::LockError> {
/// use dlock_core::{LockObserver, Locker, Observed};
///
/// let (locker, observer) = (Locker::memory(), LockObserver::new());
/// let _holder = locker.lock("report").await?;
/// observer.observe(async { drop(locker.try_lock("report").await) }).await;
/// assert_eq!(observer.observed(), Observed::Refused);
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct LockObserver(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    observed: Mutex<Observed>,
    outer: Option<LockObserver>,
}

/// The worst that a [`LockObserver`] has seen.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Observed {
    /// No lock was asked for.
    Nothing,
    /// Every lock was granted.
    Granted,
    /// A lock was not granted. What came before the attempt may have had an effect.
    Refused,
    /// The only lock asked for was that of a `#[distributed_lock(handler)]`, and it was not granted.
    HandlerRefused,
    /// The work was told that a lock is lost.
    Lost,
}

impl LockObserver {
    /// An observer that has seen nothing. One that is observing the caller will see all that it sees.
    #[expect(clippy::new_without_default, reason = "it depends on where it is called")]
    pub fn new() -> Self {
        Self(Arc::new(Shared { observed: Mutex::new(Observed::Nothing), outer: current() }))
    }

    /// Runs `work`, and observes its locks.
    pub fn observe<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(Some(self.clone()), work)
    }

    /// Runs `work` unseen by any observer.
    pub fn ignore<F: IntoFuture>(work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(None, work.into_future())
    }

    /// What has been seen so far.
    pub fn observed(&self) -> Observed {
        *self.0.observed.lock()
    }
}

fn current() -> Option<LockObserver> {
    CURRENT.try_with(Clone::clone).ok().flatten()
}

/// Keeps `work` in sight of the caller's observers, in whichever task it is polled.
pub(crate) fn follow<F: Future>(work: F) -> impl Future<Output = F::Output> {
    CURRENT.scope(current(), work)
}

pub(crate) fn report(event: Observed) {
    _ = CURRENT.try_with(|nearest| {
        for observer in std::iter::successors(nearest.as_ref(), |observer| observer.0.outer.as_ref()) {
            let mut observed = observer.0.observed.lock();
            *observed = match (*observed, event) {
                (Observed::Lost, _) | (_, Observed::Lost) => Observed::Lost,
                (Observed::Nothing, _) | (Observed::Granted, Observed::Granted) => event,
                // With a second lock in the request, a refused function was not its handler after all.
                _ => Observed::Refused,
            };
        }
    });
}
