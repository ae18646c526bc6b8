use std::{borrow::Borrow, sync::Arc, time::Duration};

use dlock_core::{
    LockError, Locker,
    records::{
        ListRecords, ReplyEncoder, scope_digest,
        sql::{Dialect, SqlRecords},
    },
};
use http::request::Parts;
use sqlx::Pool;
use tower::Layer;

use super::{TransactionService, service::Settings};
use crate::{
    IdempotencyLayer, Key, Outcome, Scope, idempotency::admission::Admission, options::option_setters,
};

impl IdempotencyLayer {
    /// Keeps each key's record in the handler's own transaction, so that its writes land exactly once.
    ///
    /// It makes dlock's tables in the database of `pool` if they are missing. `locker` may be on any store.
    pub async fn transactional<DB: Dialect>(
        locker: impl Borrow<Locker>,
        pool: Pool<DB>,
        scope: impl Into<Scope>,
    ) -> Result<ExactlyOnceLayer<DB>, LockError> {
        let locker = locker.borrow().clone();
        Ok(ExactlyOnceLayer::from_records(SqlRecords::new(&locker, pool).await?, scope))
    }
}

/// Commits a handler's [`Tx`](crate::Tx) together with the record of its `Idempotency-Key`.
/// [`IdempotencyLayer::transactional`] makes one.
///
/// The handler may start more than once for a key, and its writes land once. Give any call to the outside
/// [`IdempotencyKey::scoped`](crate::IdempotencyKey::scoped) as its own idempotency key.
///
/// | The request ends with | Its transaction | A retry |
/// |---|---|---|
/// | a reply below 400, or one marked [`KeepReply`](crate::KeepReply) | commits before the client sees any of the reply | is replayed |
/// | any other reply, a panic, a lost lock or a crash | rolls back | runs |
///
/// Keys, scopes, fingerprints, limits and rejections are those of [`IdempotencyLayer`]. A request with a safe
/// method gets a transaction without a key, as from a [`TransactionLayer`](crate::TransactionLayer).
///
/// ```
/// # #[cfg(feature = "sqlite")]
/// # async fn example(locker: dlock_core::Locker, pool: sqlx::SqlitePool) -> Result<(), dlock_core::LockError> {
/// use axum::{Router, routing::post};
/// use dlock_tower::{IdempotencyLayer, Scope, Tx};
///
/// async fn order(mut tx: Tx<sqlx::Sqlite>) -> Result<&'static str, dlock_core::LockError> {
///     sqlx::query("INSERT INTO orders DEFAULT VALUES").execute(&mut tx).await?;
///     Ok("ordered")
/// }
///
/// // A trusted gateway must set this header, or a client could pose as another.
/// let once = IdempotencyLayer::transactional(&locker, pool, Scope::header("x-user-id")).await?;
/// let app: Router = Router::new().route("/orders", post(order).route_layer(once));
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use]
pub struct ExactlyOnceLayer<DB: Dialect> {
    settings: Settings<DB>,
    admission: Admission,
}

impl<DB: Dialect> ExactlyOnceLayer<DB> {
    /// Uses `records`, which other layers and code outside HTTP may share.
    pub fn from_records(records: SqlRecords<DB>, scope: impl Into<Scope>) -> Self {
        Self { settings: Settings::new(records), admission: Admission::new(scope.into()) }
    }

    /// Suits the layer to a sender that delivers each `event` until it gets a 2xx, which alone commits.
    ///
    /// An event is remembered for a week, unless you set a retention. The query and the body are not compared.
    pub fn webhook(mut self, event: Key) -> Self {
        self.settings.records = self.settings.records.a_week_by_default();
        self.admission.webhook = true;
        self.key(event).fingerprint(|_, _| "")
    }

    /// As [`IdempotencyLayer::key`].
    pub fn key(mut self, key: Key) -> Self {
        self.admission.key = Some(key);
        self
    }

    /// Gives a request without a key a transaction without a record, where it would get 400.
    pub fn optional(mut self) -> Self {
        self.admission.optional = true;
        self
    }

    /// As [`IdempotencyLayer::fingerprint`].
    pub fn fingerprint<T: AsRef<[u8]>>(
        mut self,
        essence: impl Fn(&Parts, &[u8]) -> T + Send + Sync + 'static,
    ) -> Self {
        self.admission.compare_by(essence);
        self
    }

    /// As [`IdempotencyLayer::wait`].
    pub fn wait(self, wait: Duration) -> Self {
        self.change(|settings| settings.wait = wait)
    }

    /// As [`IdempotencyLayer::retention`].
    pub fn retention(mut self, retention: Duration) -> Result<Self, LockError> {
        self.settings.records = self.settings.records.retention(retention)?;
        Ok(self)
    }

    /// As [`IdempotencyLayer::reply_limit`]. A longer reply commits, and its retries get 410.
    pub fn reply_limit(self, bytes: usize) -> Self {
        self.change(|settings| settings.reply_limit = bytes.min(ReplyEncoder::LONGEST_BODY))
    }

    option_setters!();

    /// As [`IdempotencyLayer::outcome`], but never [`Outcome::Unknown`], so there is nothing to settle.
    pub async fn outcome(&self, scope: &[&str], key: &str) -> Result<Option<Outcome>, LockError> {
        let id = self.admission.record_key(scope_digest(scope), key);
        self.settings.records.get(&id).await?.map(Outcome::of).transpose()
    }

    /// As [`IdempotencyLayer::list`].
    pub fn list(&self) -> ListRecords {
        self.settings.records.list()
    }

    /// The records, to share with a [`TransactionLayer`](crate::TransactionLayer) or a queue consumer.
    pub fn records(&self) -> &SqlRecords<DB> {
        &self.settings.records
    }

    fn change(mut self, change: impl FnOnce(&mut Settings<DB>)) -> Self {
        change(&mut self.settings);
        self
    }
}

impl<DB: Dialect> Clone for ExactlyOnceLayer<DB> {
    fn clone(&self) -> Self {
        Self { settings: self.settings.clone(), admission: self.admission.clone() }
    }
}

impl<S, DB: Dialect> Layer<S> for ExactlyOnceLayer<DB> {
    type Service = TransactionService<S, DB>;

    fn layer(&self, inner: S) -> Self::Service {
        let settings = Settings { admission: Some(self.admission.clone()), ..self.settings.clone() };
        TransactionService { inner, settings: Arc::new(settings) }
    }
}
