use std::{borrow::Borrow, marker::PhantomData, sync::Arc, time::Duration};

use dlock_core::{Locker, backend::Shape};
use tower::Layer;

use super::LockService;
use crate::{
    Key, Scope,
    options::{Options, option_setters},
};

/// Runs each request under a lock: one of [your choosing](Self::new), or one that
/// [refuses duplicates](Self::duplicates).
///
/// The body is read before the lock is taken. From then on the inner service runs to its end even
/// if the client hangs up, and the lock lasts until the reply's body has ended. A busy lock is 409
/// and an outage 503. If the lock is lost, the work stops at its next await, with 500 or a broken stream.
///
/// ```
/// use axum::{Router, routing::post};
/// use dlock_tower::{HeldLock, Key, LockLayer};
///
/// async fn reserve(lock: HeldLock) -> String {
///     format!("token {}", lock.token())
/// }
///
/// let locker = dlock_core::Locker::memory();
/// let app: Router = Router::new()
///     .route("/stock/{sku}", post(reserve))
///     .route_layer(LockLayer::new(&locker, Key::fixed("stock").and(Key::path("sku"))));
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct LockLayer<Kind = Keyed> {
    settings: Arc<Settings>,
    kind: PhantomData<Kind>,
}

/// Marks a layer made by [`LockLayer::new`].
#[derive(Debug, Clone)]
pub enum Keyed {}

/// Marks a layer made by [`LockLayer::duplicates`].
#[derive(Debug, Clone)]
pub enum Duplicates {}

#[derive(Debug, Clone)]
pub(super) struct Settings {
    pub(super) locker: Locker,
    pub(super) subject: Subject,
    pub(super) shape: Shape,
    pub(super) wait: Option<Duration>,
    pub(super) by_turns: bool,
    pub(super) window: Duration,
    pub(super) stream_requests: bool,
    pub(super) options: Options,
}

/// What the lock is named after.
#[derive(Debug, Clone)]
pub(super) enum Subject {
    /// Never empty.
    Keys(Vec<Key>),
    Request(Scope),
}

impl LockLayer<Keyed> {
    /// One request at a time for each key, whatever its method. Others wait their turn, for 5 s by default.
    pub fn new(locker: impl Borrow<Locker>, key: Key) -> Self {
        Self::of(locker.borrow(), Subject::Keys(vec![key]))
    }

    /// Takes another lock too. A request gets all of its locks or none, and cannot deadlock with another.
    ///
    /// ```
    /// # use dlock_tower::{Key, LockLayer};
    /// # let locker = dlock_core::Locker::memory();
    /// let account = |field| Key::fixed("account").and(Key::json(field));
    /// let transfer = LockLayer::new(&locker, account("from")).also(account("to"));
    /// ```
    pub fn also(self, key: Key) -> Self {
        self.change(|settings| {
            if let Subject::Keys(keys) = &mut settings.subject {
                keys.push(key);
            }
        })
    }

    /// How long a request waits for the lock, in place of the `Locker`'s wait. Zero makes one attempt.
    pub fn wait(self, wait: Duration) -> Self {
        self.change(|settings| settings.wait = Some(wait))
    }

    /// Serves a very busy key [by turns](dlock_core::Acquire::by_turns), in place of arrival order.
    pub fn by_turns(self) -> Self {
        self.change(|settings| settings.by_turns = true)
    }

    /// Lets these requests run beside each other, but not beside one that takes the key alone.
    pub fn shared(self) -> Self {
        self.change(|settings| settings.shape = Shape::Shared)
    }

    /// Lets `count` requests run at once for each key.
    ///
    /// ```
    /// # use dlock_tower::{Key, LockLayer};
    /// # let locker = dlock_core::Locker::memory();
    /// let three_exports_each = LockLayer::new(&locker, Key::header("x-tenant")).permits(3);
    /// ```
    pub fn permits(self, count: u32) -> Self {
        self.change(|settings| settings.shape = Shape::Permits(count))
    }

    /// Hands the body on unread, for large uploads, unless the key is made from it.
    ///
    /// The body's limits then do not apply, and a slow client holds the lock while it sends.
    pub fn stream_requests(self) -> Self {
        self.change(|settings| settings.stream_requests = true)
    }
}

impl LockLayer<Duplicates> {
    /// Refuses, with 409, a request that the same caller has just made.
    ///
    /// Requests are the same if their method, path, query and body are. JSON, forms and queries are
    /// compared by meaning. A duplicate is refused while the first runs and for 5 s after, unless the
    /// first ended in 4xx. Safe methods pass.
    ///
    /// ```
    /// use axum::{Router, routing::post};
    /// use dlock_tower::{LockLayer, Scope};
    ///
    /// let locker = dlock_core::Locker::memory();
    /// // A trusted gateway must set this header, or a client could pose as another.
    /// let app: Router = Router::new()
    ///     .route("/checkout", post(async || "ordered"))
    ///     .route_layer(LockLayer::duplicates(&locker, Scope::header("x-user-id")));
    /// ```
    pub fn duplicates(locker: impl Borrow<Locker>, scope: impl Into<Scope>) -> Self {
        Self::of(locker.borrow(), Subject::Request(scope.into())).window(Duration::from_secs(5))
    }

    /// How long duplicates are refused after the first reply has ended. 5 s by default.
    pub fn window(self, window: Duration) -> Self {
        self.change(|settings| settings.window = window)
    }
}

impl<Kind> LockLayer<Kind> {
    fn of(locker: &Locker, subject: Subject) -> Self {
        let settings = Settings {
            locker: locker.clone(),
            subject,
            shape: Shape::Exclusive,
            wait: None,
            by_turns: false,
            window: Duration::ZERO,
            stream_requests: false,
            options: Options::default(),
        };
        Self { settings: Arc::new(settings), kind: PhantomData }
    }

    fn change(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }

    option_setters!();
}

impl<S, Kind> Layer<S> for LockLayer<Kind> {
    type Service = LockService<S>;

    fn layer(&self, inner: S) -> LockService<S> {
        LockService { inner, settings: self.settings.clone() }
    }
}
