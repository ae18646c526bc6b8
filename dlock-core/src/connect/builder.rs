use std::{fmt, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::{
    task::LocalKey,
    time::{Instant, timeout_at},
};

use super::schemes;
use crate::{
    LockError, Locker,
    backend::{Backend, Identity, Options, PasswordSource, Settings, StoreUrl},
    runtime::{OwnRuntime, context::Carriers},
};

type Connecting = BoxFuture<'static, Result<Box<dyn Backend>, LockError>>;

enum Source {
    Connector(Box<dyn FnOnce(Options, Settings) -> Connecting + Send + Sync>),
    Backend(Box<dyn Backend>),
}

/// The settings of a [`Locker`], checked at [`connect`](Self::connect).
///
/// | URL | Strategies (`?strategy=`, the first is the default) |
/// |---|---|
/// | `memory://` | |
/// | `redis://user:password@host:6379/0`, `rediss://` | `queue`, `poll`, `timestamp` |
/// | `redis+unix:///run/redis.sock?db=0` | the same |
/// | `redis+cluster://a,b,c` | the same |
/// | `redis+sentinel://a,b,c/service/0` | the same |
/// | `redlock://a,b,c` | |
/// | `postgres://user:password@a,b/database`, `postgresql://` | |
/// | `zookeeper://a,b,c/chroot` | `sequential`, `watch`, `poll` |
/// | `tair://host` | `version` |
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), dlock_core::LockError> {
/// use std::time::Duration;
///
/// let locker = dlock_core::Locker::builder("memory://").lease(Duration::from_secs(2)).connect().await?;
/// # Ok(())
/// # }
/// ```
#[must_use]
pub struct Builder {
    source: Source,
    settings: Settings,
    label: String,
    options: Vec<(String, String)>,
    password_source: Option<PasswordSource>,
    carriers: Carriers,
}

impl Builder {
    fn new(source: Source) -> Self {
        Self {
            source,
            settings: Settings::default(),
            label: String::new(),
            options: Vec::new(),
            password_source: None,
            carriers: Carriers::default(),
        }
    }

    pub(super) fn from_url(url: String) -> Self {
        Self::from_connector(async move |options, settings| {
            schemes::connect(StoreUrl::parse(&url, options)?, &settings).await
        })
    }

    /// Connects a store of your own as the built-in ones are: `connect` runs on the `Locker`'s own runtime,
    /// so the tasks and connections that it makes outlive any caller's. It gets the builder's
    /// [options](Self::option), and should [`finish`](Options::finish) them.
    pub fn from_connector<F>(connect: impl FnOnce(Options, Settings) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Box<dyn Backend>, LockError>> + Send + 'static,
    {
        Self::new(Source::Connector(Box::new(|options, settings| Box::pin(connect(options, settings)))))
    }

    /// Like [`Locker::from_backend`], with other settings.
    pub fn from_backend(backend: impl Backend) -> Self {
        Self::new(Source::Backend(Box::new(backend)))
    }

    /// How long a lock outlives a crashed holder: 100 ms to 1 h, and 10 s by default.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// How long a call waits for a holder unless it says otherwise. 5 s by default.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.settings.wait = wait;
        self
    }

    /// How long one store operation may take, retries included. 2 s by default.
    pub fn operation_timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// Ends renewal, and signals loss, this long after a grant. No limit by default.
    pub fn max_hold(mut self, longest: Duration) -> Self {
        self.settings.max_hold = Some(longest);
        self
    }

    /// How many calls may wait at once before more are refused. 100,000 by default.
    pub fn max_waiters(mut self, most: usize) -> Self {
        self.settings.max_waiters = most;
        self
    }

    /// How many handlers may run for callers that left before new ones are refused. 10,000 by default.
    pub fn max_detached(mut self, most: usize) -> Self {
        self.settings.max_detached = most;
        self
    }

    /// How many bytes of replies may wait for the store before new idempotency keys are refused. 64 MiB by
    /// default.
    pub fn max_pending_bytes(mut self, most: usize) -> Self {
        self.settings.max_pending_bytes = most;
        self
    }

    /// The memory in which recent idempotency records are kept, to be written back if the store loses
    /// them. 64 MiB by default.
    pub fn write_back_bytes(mut self, bytes: usize) -> Self {
        self.settings.write_back_bytes = bytes;
        self
    }

    /// The memory for remembering locks that are kept for more than a lease past their guards, to write them
    /// back if Redis loses them. Those that do not fit are left to Redis alone. 32 MiB by default, at about
    /// 1 KB a lock.
    pub fn kept_lock_bytes(mut self, bytes: usize) -> Self {
        self.settings.kept_lock_bytes = bytes;
        self
    }

    /// What [`Locker::inspect`] shows for this process's locks: 256 bytes at most.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = label.into();
        self
    }

    /// Keeps a task-local value, such as a request id, for work that runs on after its client has hung up.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), dlock_core::LockError> {
    /// tokio::task_local!(static REQUEST_ID: String);
    ///
    /// let locker = dlock_core::Locker::builder("memory://").carry(&REQUEST_ID).connect().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn carry<T: Clone + Send + 'static>(self, local: &'static LocalKey<T>) -> Self {
        self.carry_with(move || {
            let value = local.try_get();
            move |work| match value {
                Ok(value) => Box::pin(local.scope(value, work)),
                Err(_) => work,
            }
        })
    }

    /// [`carry`](Self::carry), for context of any other kind. `capture` runs in the caller's task before the
    /// work starts. What it returns wraps the work if that moves to a task of its own.
    pub fn carry_with<R>(mut self, capture: impl Fn() -> R + Send + Sync + 'static) -> Self
    where
        R: FnOnce(BoxFuture<'static, ()>) -> BoxFuture<'static, ()> + Send + 'static,
    {
        self.carriers.add(capture);
        self
    }

    /// What goes before each name in the store. `lock:` by default, and it may be empty.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        self.option("prefix", prefix)
    }

    /// Sets an option of the store, as `?name=value` in the URL does.
    pub fn option(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.push((name.into(), value.into()));
        self
    }

    /// Asks `source` for the password of each new connection to Redis, in place of the URL's. This is for
    /// a token that expires. It has half the operation timeout to answer, so it should keep a token ready.
    ///
    /// Its error is reported as an outage, with its text.
    pub fn password_from<F, E>(mut self, source: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: fmt::Display,
    {
        self.password_source = Some(Arc::new(move || {
            let password = source();
            Box::pin(async {
                password
                    .await
                    .map_err(|error| LockError::unavailable(format!("no password is to be had: {error}")))
            })
        }));
        self
    }

    /// Checks the settings and the server, within the operation timeout.
    pub async fn connect(self) -> Result<Locker, LockError> {
        self.settings.validate()?;
        let identity = Identity::of_this_process().labelled(self.label)?;
        let mut options = Options::default();
        options.extend(self.options)?;
        options.password_source = self.password_source;
        let (settings, own, started) = (self.settings, OwnRuntime::default(), Instant::now());
        let backend = match self.source {
            Source::Connector(connect) => own.run(async move { connect(options, settings).await }).await?,
            Source::Backend(backend) => {
                return options
                    .finish()
                    .map(|()| Locker::new(backend, settings, identity, own, self.carriers));
            }
        };
        // Opens the connections of this runtime, so that its first call does not have to.
        _ = timeout_at(started + settings.timeout, backend.health()).await;
        Ok(Locker::new(backend, settings, identity, own, self.carriers))
    }
}

/// The URL and the options may hold passwords.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
