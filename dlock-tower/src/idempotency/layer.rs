use std::{borrow::Borrow, sync::Arc, time::Duration};

use dlock_core::{
    LockError, Locker,
    records::{Records, ReplyEncoder},
};
use http::request::Parts;
use tower::Layer;

use super::{IdempotencyService, admission::Admission};
use crate::{
    Key, Scope,
    options::{Options, option_setters},
};

/// Runs each `Idempotency-Key` once, and gives its retries the first reply. Safe methods pass.
///
/// | The key is | The answer |
/// |---|---|
/// | new | the handler's, kept for 24 h |
/// | running | 409, or with [`wait`](Self::wait) the reply once there is one |
/// | done | the same status, headers, bytes and trailers, with `Idempotent-Replayed: true` |
/// | done, with a reply past 1 MiB or without end | 410 |
/// | used with another method, URI or body | 422 |
/// | started by a runner that crashed, panicked, lost a lock or passed `max_hold` | 500, until you [settle](Self::outcome) it |
///
/// JSON, forms and queries are compared by meaning, so member order and spacing do not count.
///
/// A request that never ran leaves its key free: one that is turned away with a status such as 401, 415 or
/// 429, one whose `#[distributed_lock(handler)]` is refused, and one whose reply is marked
/// [`NothingHappened`](crate::NothingHappened).
///
/// ```
/// # fn main() -> Result<(), dlock_core::LockError> {
/// use axum::{Router, routing::post};
/// use dlock_tower::{IdempotencyLayer, Scope};
///
/// let locker = dlock_core::Locker::memory();
/// // A trusted gateway must set this header, or a client could pose as another.
/// let app: Router = Router::new()
///     .route("/orders", post(async || "ordered"))
///     .route_layer(IdempotencyLayer::new(&locker, Scope::header("x-user-id"))?);
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct IdempotencyLayer {
    pub(super) settings: Arc<Settings>,
}

#[derive(Debug, Clone)]
pub(super) struct Settings {
    pub(super) records: Records,
    pub(super) admission: Admission,
    pub(super) wait: Duration,
    pub(super) reply_limit: usize,
    pub(super) options: Options,
}

impl IdempotencyLayer {
    /// Keeps records in the `Locker`'s store. ZooKeeper and Redlock cannot: give a separate `Locker`.
    pub fn new(locker: impl Borrow<Locker>, scope: impl Into<Scope>) -> Result<Self, LockError> {
        Ok(Self::from_records(Records::new(locker.borrow())?, scope))
    }

    /// Keeps records in `records`, which may be on a store of your own.
    pub fn from_records(records: Records, scope: impl Into<Scope>) -> Self {
        let settings = Settings {
            records,
            admission: Admission::new(scope.into()),
            wait: Duration::ZERO,
            reply_limit: 1 << 20,
            options: Options::default(),
        };
        Self { settings: Arc::new(settings) }
    }

    /// Suits the layer to a sender that delivers each `event` until it succeeds.
    ///
    /// Any reply but a 2xx, and a crash, frees the key, so the handler may run again after a failure.
    /// An event is remembered for a week, unless you set a retention. The query and the body are not
    /// compared, since senders change them between deliveries. Events are kept apart from ordinary keys,
    /// so settle one through this layer.
    ///
    /// ```
    /// # fn main() -> Result<(), dlock_core::LockError> {
    /// # use dlock_tower::{IdempotencyLayer, Key};
    /// # let locker = dlock_core::Locker::memory();
    /// let layer = IdempotencyLayer::new(&locker, Key::fixed("payments"))?.webhook(Key::json("id"));
    /// # Ok(())
    /// # }
    /// ```
    pub fn webhook(self, event: Key) -> Self {
        self.key(event).fingerprint(|_, _| "").change(|settings| {
            settings.records = settings.records.clone().take_over_unknown().a_week_by_default();
            settings.admission.webhook = true;
        })
    }

    /// Takes the key from somewhere other than the `Idempotency-Key` header.
    pub fn key(self, key: Key) -> Self {
        self.change(|settings| settings.admission.key = Some(key))
    }

    /// Lets a request without a key run unguarded, where it would get 400.
    pub fn optional(self) -> Self {
        self.change(|settings| settings.admission.optional = true)
    }

    /// Compares requests by what `essence` gives, in place of their query and body.
    /// The method and the path always count.
    pub fn fingerprint<T: AsRef<[u8]>>(
        self,
        essence: impl Fn(&Parts, &[u8]) -> T + Send + Sync + 'static,
    ) -> Self {
        self.change(|settings| settings.admission.compare_by(essence))
    }

    /// How long a retry waits for the first request's reply before it gets 409. Zero by default.
    pub fn wait(self, wait: Duration) -> Self {
        self.change(|settings| settings.wait = wait)
    }

    /// How long a key is remembered: 1 ms to a year, and by default 24 h, or a week for a webhook.
    pub fn retention(self, retention: Duration) -> Result<Self, LockError> {
        let records = self.settings.records.clone().retention(retention)?;
        Ok(self.change(|settings| settings.records = records))
    }

    /// The longest reply body that is kept, in bytes: 1 MiB by default, and never above 256 MiB.
    pub fn reply_limit(self, bytes: usize) -> Self {
        self.change(|settings| settings.reply_limit = bytes.min(ReplyEncoder::LONGEST_BODY))
    }

    option_setters!();

    fn change(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = IdempotencyService<S>;

    fn layer(&self, inner: S) -> IdempotencyService<S> {
        IdempotencyService { inner, settings: self.settings.clone() }
    }
}
