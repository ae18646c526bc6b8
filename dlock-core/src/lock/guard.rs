use std::{fmt, ops::Deref, pin::pin, sync::Arc, task::Poll, time::Duration};

use futures_util::future::{OptionFuture, join_all, poll_fn, select_all};
use tokio::time::Instant;

use super::{lease::Lease, nesting::Scope};
use crate::{
    LockError,
    backend::LONGEST_KEEP,
    runtime::{Observed, observer},
};

/// A view of a held lock: its token and its loss signal. It does not keep the lock.
///
/// A [`Guard`] dereferences to it. The macro's `guard = name` and the layers give one to a handler.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), dlock_core::LockError> {
/// let guard = dlock_core::Locker::memory().lock("report").await?;
/// let held = guard.held();
/// assert!(!held.is_lost());
/// drop(guard);
/// held.lost().await;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Held {
    /// Never empty, and in the order that the caller named the keys.
    pub(crate) leases: Arc<[Arc<Lease>]>,
}

impl Held {
    /// The lock's name. With several keys, the first that was named.
    pub fn key(&self) -> &str {
        &self.leases[0].request.key
    }

    /// The fencing token of [`key`](Self::key): higher than that of every earlier grant of it.
    pub fn token(&self) -> u64 {
        self.leases[0].token
    }

    /// [`token`](Self::token) as SQL's `BIGINT` takes it.
    ///
    /// # Panics
    ///
    /// If a store of your own gave a token past `i64::MAX`. No built-in store does.
    pub fn sql_token(&self) -> i64 {
        self.token().try_into().expect("a fencing token fits in 63 bits")
    }

    /// The fencing token of one of the keys.
    pub fn token_of(&self, key: &str) -> Option<u64> {
        self.leases.iter().find(|lease| lease.request.key == key).map(|lease| lease.token)
    }

    /// Whether any of the keys can no longer be trusted. Once true, it stays true.
    pub fn is_lost(&self) -> bool {
        self.check().is_err()
    }

    /// How much longer all of the keys can be trusted if no renewal succeeds. Zero once the lock is lost.
    pub fn trusted_for(&self) -> Duration {
        self.leases.iter().map(|lease| lease.trusted_for()).min().unwrap_or_default()
    }

    /// [`LockError::Lost`] if any of the keys can no longer be trusted.
    pub fn check(&self) -> Result<(), LockError> {
        match self.leases.iter().find(|lease| lease.is_lost()) {
            Some(lease) => {
                observer::report(Observed::Lost);
                Err(LockError::Lost { key: lease.request.key.clone() })
            }
            None => Ok(()),
        }
    }

    /// Resolves once any of the keys can no longer be trusted, which is before a successor can enter.
    ///
    /// # Cancel safety
    ///
    /// Safe to drop and to call again.
    pub async fn lost(&self) {
        match &*self.leases {
            [lease] => lease.lost().await,
            leases => drop(select_all(leases.iter().map(|lease| Box::pin(lease.lost()))).await),
        }
        observer::report(Observed::Lost);
    }

    /// Runs `work`, and stops it at its next await with [`LockError::Lost`] if the lock is lost.
    ///
    /// Inside another `protect`, the loss of that outer lock stops it too, even once it is detached.
    /// Asking for one of the same keys inside `work` fails at once with [`LockError::Reentrant`].
    ///
    /// # Cancel safety
    ///
    /// Dropping this drops `work`. [`Locker::detach`](crate::Locker::detach) prevents that.
    pub async fn protect<T>(&self, work: impl Future<Output = T>) -> Result<T, LockError> {
        let scope = Scope::enter(self);
        let mut work = pin!(scope.run(work));
        let mut lost = pin!(scope.lost());
        poll_fn(|context| {
            // Ask the clock first: after a freeze, the work's timers are as overdue as the lock's.
            scope.check()?;
            if let Poll::Ready(output) = work.as_mut().poll(context) {
                return Poll::Ready(Ok(output));
            }
            if lost.as_mut().poll(context).is_ready() {
                scope.check()?;
            }
            Poll::Pending
        })
        .await
        .inspect_err(|_| observer::report(Observed::Lost))
    }
}

impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.leases.iter().map(|lease| (&lease.request.key, lease.token))).finish()
    }
}

/// A held lock. It is renewed while this lives, and released in the background when this is dropped.
///
/// A guard is `Send + 'static` and outlives the [`Locker`](crate::Locker) that it came from.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), dlock_core::LockError> {
/// # async fn write_stock(_: u64) {}
/// let guard = dlock_core::Locker::memory().lock("stock:apple").await?;
/// guard.protect(write_stock(guard.token())).await?;
/// guard.release().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct Guard {
    held: Held,
    keep_until: Option<Instant>,
    ended: bool,
}

impl Guard {
    pub(crate) fn new(leases: Arc<[Arc<Lease>]>) -> Self {
        Self { held: Held { leases }, keep_until: None, ended: false }
    }

    /// A view that can be cloned and passed on.
    pub fn held(&self) -> Held {
        self.held.clone()
    }

    /// Keeps the lock taken for at least `duration` from now (a year at most), even once released.
    pub fn keep_for(&mut self, duration: Duration) {
        self.keep_until = self.keep_until.max(Some(Instant::now() + duration.min(LONGEST_KEEP)));
    }

    /// After a forced release, keeps the next holder out until this guard or its lease ends.
    ///
    /// Otherwise the lock is let go as soon as the loss is signalled. This is for work that takes time to
    /// stop, such as another process.
    pub fn keep_after_loss(&mut self) {
        self.held.leases.iter().for_each(|lease| lease.keep_after_loss());
    }

    /// Releases the lock and waits for the store to confirm.
    ///
    /// Fails with [`LockError::Lost`] if the lock had been lost. After [`LockError::Unavailable`]
    /// the release is retried in the background.
    ///
    /// # Cancel safety
    ///
    /// Dropping this future still releases.
    pub async fn release(mut self) -> Result<(), LockError> {
        let trusted = self.check();
        self.ended = true;
        let released = match self.held.leases.len() {
            1 => OptionFuture::from(self.releases().next()).await.unwrap_or(Ok(())),
            _ => join_all(self.releases()).await.into_iter().collect(),
        };
        trusted.and(released)
    }

    /// Releases them in one batch.
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub(crate) async fn release_all(mut guards: Vec<Self>) -> Result<(), LockError> {
        guards.iter_mut().for_each(|guard| guard.ended = true);
        let releases = Vec::from_iter(guards.iter().flat_map(Self::releases));
        join_all(releases).await.into_iter().collect()
    }

    fn releases(&self) -> impl Iterator<Item = impl Future<Output = Result<(), LockError>>> {
        let leases = self.held.leases.iter();
        leases.filter_map(|lease| lease.lose_guard(self.keep_until).map(|until| lease.release(until)))
    }

    /// Stops renewing and leaves the lock taken until its lease ends.
    ///
    /// For work that was cut short, and may still have a write in flight.
    pub fn run_out(mut self) {
        self.ended = true;
        for lease in self.held.leases.iter() {
            lease.run_out(lease.lose_all_guards(self.keep_until));
        }
    }
}

impl Deref for Guard {
    type Target = Held;

    fn deref(&self) -> &Held {
        &self.held
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if !self.ended {
            for lease in self.held.leases.iter() {
                lease.drop_guard(self.keep_until);
            }
        }
    }
}
