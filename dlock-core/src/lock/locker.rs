use std::{
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use tokio_util::task::TaskTracker;

use super::{Acquire, Guard, acquire::MAX_KEYS, critical_section, turns::Lines, write_back::Losses};
use crate::{
    LockError,
    backend::{Backend, Identity, Settings, Shape, retry},
    runtime::{
        Detached, OwnRuntime, Workload, context::Carriers, journal::Journal, observer, renewal::Renewer,
        telemetry,
    },
};

/// A handle on a lock store. Clones share its connections.
///
/// It works from any tokio runtime, and renews its locks on a thread of its own.
/// With the default strategies, waiters are served in the order they came, across processes.
/// Locks are not reentrant: two futures in one task exclude each other.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), dlock_core::LockError> {
/// let locker = dlock_core::Locker::connect("memory://").await?;
/// let first = locker.lock("order:42").await?.token();
/// let second = locker.lock("order:42").await?.token();
/// assert!(second > first);
/// locker.shutdown().await;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Locker(Arc<Shared>, #[expect(dead_code, reason = "it is only counted")] Option<Arc<InUse>>);

/// Shared by the application's handles, and not by those that leases keep.
struct InUse(Arc<Renewer>);

impl Drop for InUse {
    fn drop(&mut self) {
        self.0.hasten_all();
    }
}

struct Shared {
    backend: Box<dyn Backend>,
    settings: Settings,
    identity: Arc<Identity>,
    renewer: Arc<Renewer>,
    workload: Arc<Workload>,
    journal: Option<Arc<Journal>>,
    losses: Option<Arc<Losses>>,
    lines: Lines,
    own_runtime: Arc<OwnRuntime>,
    in_use: Weak<InUse>,
}

impl Locker {
    /// Uses a strategy of your own, with the default settings.
    pub fn from_backend(backend: impl Backend) -> Self {
        Self::new(
            Box::new(backend),
            Settings::default(),
            Identity::of_this_process(),
            OwnRuntime::default(),
            Carriers::default(),
        )
    }

    pub(crate) fn new(
        backend: Box<dyn Backend>,
        settings: Settings,
        identity: Identity,
        own: OwnRuntime,
        carriers: Carriers,
    ) -> Self {
        let (journal, own_runtime) = (Journal::of(&*backend, &settings), Arc::new(own));
        if let Some(journal) = &journal {
            own_runtime.spawn(journal.write_back_after_each_loss());
        }
        let (losses, noting) = backend.data_losses().map(Losses::watch).unzip();
        noting.map(|noting| own_runtime.spawn(noting));
        let renewer = Renewer::new(&own_runtime, backend.doubts());
        let in_use = Arc::new(InUse(renewer.clone()));
        let shared = Shared {
            journal,
            losses,
            lines: Lines::default(),
            renewer,
            in_use: Arc::downgrade(&in_use),
            own_runtime,
            backend,
            settings,
            identity: Arc::new(identity),
            workload: Workload::new(settings, carriers),
        };
        Self(Arc::new(shared), Some(in_use))
    }

    /// A handle that does not count as the application's.
    pub(crate) fn for_a_lease(&self) -> Self {
        Self(self.0.clone(), None)
    }

    /// Whether the application has dropped every handle.
    pub(crate) fn is_abandoned(&self) -> bool {
        self.0.in_use.strong_count() == 0
    }

    /// Takes `key` for this caller alone, waiting up to 5 s by default.
    pub fn lock(&self, key: impl Into<String>) -> Acquire {
        Acquire::new(self, vec![key.into()], Shape::Exclusive)
    }

    /// Takes `key` if it is free now, and fails with [`LockError::Busy`] if not.
    pub fn try_lock(&self, key: impl Into<String>) -> Acquire {
        self.lock(key).wait(Duration::ZERO)
    }

    /// Takes all of `keys` (1,024 at most) or none, under one deadline, without deadlock in any order.
    ///
    /// A key named twice counts once. Losing any one key is losing the guard.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), dlock_core::LockError> {
    /// let guard = dlock_core::Locker::memory().lock_all(["account:2", "account:1"]).await?;
    /// assert!(guard.token_of("account:1").is_some());
    /// # Ok(())
    /// # }
    /// ```
    pub fn lock_all<K: Into<String>>(&self, keys: impl IntoIterator<Item = K>) -> Acquire {
        Acquire::new(self, keys.into_iter().take(MAX_KEYS + 1).map(Into::into).collect(), Shape::Exclusive)
    }

    /// Takes `key` beside other readers. [`lock`](Self::lock) is the writer, and keeps its place in line.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), dlock_core::LockError> {
    /// # let locker = dlock_core::Locker::memory();
    /// let _readers = (locker.lock_shared("catalog").await?, locker.lock_shared("catalog").await?);
    /// assert!(locker.try_lock("catalog").await.is_err());
    /// # Ok(())
    /// # }
    /// ```
    pub fn lock_shared(&self, key: impl Into<String>) -> Acquire {
        Acquire::new(self, vec![key.into()], Shape::Shared)
    }

    /// Takes one of `count` permits. Every caller must give the same count for a name.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), dlock_core::LockError> {
    /// # let locker = dlock_core::Locker::memory();
    /// let _both = (locker.permit("exports", 2).await?, locker.permit("exports", 2).await?);
    /// assert!(locker.permit("exports", 2).wait(std::time::Duration::ZERO).await.is_err());
    /// # Ok(())
    /// # }
    /// ```
    pub fn permit(&self, key: impl Into<String>, count: u32) -> Acquire {
        Acquire::new(self, vec![key.into()], Shape::Permits(count))
    }

    /// Runs `job` unless `key` is taken, and keeps the key for `hold_at_least` so that a neighbour
    /// whose schedule fires a little later skips it too. Gives `None` for a skipped job.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), dlock_core::LockError> {
    /// # let locker = dlock_core::Locker::memory();
    /// let minute = std::time::Duration::from_secs(60);
    /// assert_eq!(locker.run_once("digest", minute, async { "sent" }).await?, Some("sent"));
    /// assert_eq!(locker.run_once("digest", minute, async { "sent" }).await?, None);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping this drops `job`, which may have a write in flight, so the lock is left to run out.
    pub async fn run_once<T>(
        &self,
        key: impl Into<String>,
        hold_at_least: Duration,
        job: impl Future<Output = T>,
    ) -> Result<Option<T>, LockError> {
        let guard = match self.try_lock(key).hold_at_least(hold_at_least).await {
            Err(LockError::Busy { .. }) => return Ok(None),
            guard => guard?,
        };
        critical_section::run(guard, job, Guard::run_out).await.map(Some)
    }

    /// Wraps `work` so that it runs to its end even if its caller goes away.
    ///
    /// It runs in the caller's task, and moves to a task of its own only if it is dropped early.
    /// The caller's task-local values move with it only if the `Locker` [carries](crate::Builder::carry) them.
    /// While too much such work is left over, new locks are refused with [`LockError::Overloaded`].
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), dlock_core::LockError> {
    /// # let locker = dlock_core::Locker::memory();
    /// let (charged, receipt) = tokio::sync::oneshot::channel();
    /// drop(locker.detach(async { charged.send("paid") }));
    /// assert_eq!(receipt.await, Ok("paid"));
    /// # Ok(())
    /// # }
    /// ```
    pub fn detach<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Detached<T> {
        Detached::new(self.workload(), Box::pin(observer::follow(work)))
    }

    /// Waits for detached work to end and for pending releases to reach the store.
    ///
    /// Call it after the server has stopped taking requests. Guards that you still hold stay held.
    pub async fn shutdown(&self) {
        self.tasks().close();
        self.tasks().wait().await;
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.0.backend
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn identity(&self) -> &Arc<Identity> {
        &self.0.identity
    }

    pub(crate) fn renewer(&self) -> &Arc<Renewer> {
        &self.0.renewer
    }

    pub(crate) fn own_runtime(&self) -> &OwnRuntime {
        &self.0.own_runtime
    }

    pub(crate) fn tasks(&self) -> &TaskTracker {
        &self.0.workload.tasks
    }

    pub(crate) fn journal(&self) -> Option<&Arc<Journal>> {
        self.0.journal.as_ref()
    }

    /// `None` for a store that never loses a lock but by its lease.
    pub(super) fn losses(&self) -> Option<&Losses> {
        self.0.losses.as_deref()
    }

    pub(super) fn lines(&self) -> &Lines {
        &self.0.lines
    }

    pub(crate) fn workload(&self) -> &Arc<Workload> {
        &self.0.workload
    }

    /// One call on the store for a user, retried within the operation timeout.
    pub(crate) async fn ask<T, F>(
        &self,
        operation: &'static str,
        call: impl FnMut() -> F,
    ) -> Result<T, LockError>
    where
        F: Future<Output = Result<T, LockError>>,
    {
        let answer = retry(operation, self.settings().timeout, call).await;
        answer.inspect_err(|error| telemetry::refused(operation, error))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Locker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locker").field("settings", self.settings()).finish_non_exhaustive()
    }
}
