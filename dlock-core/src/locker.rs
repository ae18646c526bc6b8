use std::{
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio_util::task::TaskTracker;

use crate::{
    Acquire, Builder, Detached, Guard, LockError,
    acquire::MAX_KEYS,
    backend::{Backend, Identity, MemoryBackend, Shape},
    builder::Settings,
    locked,
    renewal::Renewer,
};

static DEFAULT: OnceLock<Locker> = OnceLock::new();

/// A handle on a lock store. Clones share its connections.
///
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
pub struct Locker(Arc<Shared>);

struct Shared {
    backend: Box<dyn Backend>,
    settings: Settings,
    identity: Arc<Identity>,
    renewer: Arc<Renewer>,
    tasks: TaskTracker,
    waiters: AtomicUsize,
    detached: AtomicUsize,
}

impl Locker {
    /// Connects to the store at `url` with the default settings. [`Builder`] lists the URL forms.
    pub async fn connect(url: impl Into<String>) -> Result<Self, LockError> {
        Self::builder(url).connect().await
    }

    /// Starts on a `Locker` with other settings.
    pub fn builder(url: impl Into<String>) -> Builder {
        Builder::from_url(url.into())
    }

    /// A store inside this process, for tests and single instances.
    pub fn memory() -> Self {
        Self::from_backend(MemoryBackend::default())
    }

    /// Uses the Redis behind an application's own pool, with the default settings.
    ///
    /// The `Locker` takes up to three connections out of the pool for good, and the pool replaces them.
    #[cfg(feature = "redis")]
    pub async fn from_pool(pool: deadpool_redis::Pool) -> Result<Self, LockError> {
        Builder::from_pool(pool).connect().await
    }

    /// Uses a strategy of your own, with the default settings.
    pub fn from_backend(backend: impl Backend) -> Self {
        Self::new(Box::new(backend), Settings::default(), Identity::of_this_process())
    }

    pub(crate) fn new(backend: Box<dyn Backend>, settings: Settings, identity: Identity) -> Self {
        Self(Arc::new(Shared {
            renewer: Renewer::new(backend.doubts()),
            backend,
            settings,
            identity: Arc::new(identity),
            tasks: TaskTracker::new(),
            waiters: AtomicUsize::new(0),
            detached: AtomicUsize::new(0),
        }))
    }

    /// Makes this the `Locker` of every `#[distributed_lock]` that names none. It can be set once.
    pub fn set_default(locker: Locker) -> Result<(), LockError> {
        DEFAULT.set(locker).map_err(|_| LockError::Config("the default Locker is already set".into()))
    }

    /// The `Locker` given to [`set_default`](Self::set_default).
    pub fn get_default() -> Result<Self, LockError> {
        DEFAULT.get().cloned().ok_or_else(|| {
            LockError::Config(
                "no default Locker: call `Locker::set_default` at start-up, or pass `locker = ...`".into(),
            )
        })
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
        locked::run(guard, job, Guard::run_out).await.map(Some)
    }

    /// Wraps `work` so that it runs to its end even if its caller goes away.
    ///
    /// It runs in the caller's task, and moves to a task of its own only if it is dropped early.
    /// The caller's task-local values do not move with it.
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
        Detached::new(self, Box::pin(work))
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

    pub(crate) fn tasks(&self) -> &TaskTracker {
        &self.0.tasks
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn admit_waiter(&self) -> Result<Counted, LockError> {
        let Settings { max_waiters, max_detached, .. } = *self.settings();
        if self.0.detached.load(Relaxed) >= max_detached {
            let reason =
                format!("{max_detached} handlers are still running for callers that left (`max_detached`)");
            return Err(LockError::Overloaded(reason));
        }
        let (counted, before) = Counted::new(self, |shared| &shared.waiters);
        if before >= max_waiters {
            return Err(LockError::Overloaded(format!("{max_waiters} callers are waiting (`max_waiters`)")));
        }
        Ok(counted)
    }

    pub(crate) fn count_detached(&self) -> Counted {
        Counted::new(self, |shared| &shared.detached).0
    }
}

impl fmt::Debug for Locker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locker").field("settings", self.settings()).finish_non_exhaustive()
    }
}

/// One unit of a bounded count, given back on drop.
pub(crate) struct Counted {
    locker: Locker,
    count: fn(&Shared) -> &AtomicUsize,
}

impl Counted {
    fn new(locker: &Locker, count: fn(&Shared) -> &AtomicUsize) -> (Self, usize) {
        (Self { locker: locker.clone(), count }, count(&locker.0).fetch_add(1, Relaxed))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        (self.count)(&self.locker.0).fetch_sub(1, Relaxed);
    }
}
