use std::{borrow::Borrow, sync::Arc};

use dlock_core::{
    LockError, Locker,
    records::sql::{Dialect, SqlRecords},
};
use sqlx::Pool;
use tower::Layer;

use super::{TransactionService, service::Settings};
use crate::options::option_setters;

/// Gives a handler a [`Tx`](crate::Tx) that its locks fence, for routes that have no idempotency key.
///
/// A reply below 400 commits before the client sees any of it, and any other rolls back. The locks last
/// until then. Nothing stops a retry from running again.
///
/// ```
/// # #[cfg(feature = "sqlite")]
/// # async fn example(locker: dlock_core::Locker, pool: sqlx::SqlitePool) -> Result<(), dlock_core::LockError> {
/// use axum::{Router, extract::Path, routing::delete};
/// use dlock_core::{LockError, distributed_lock};
/// use dlock_tower::{TransactionLayer, Tx};
///
/// #[distributed_lock(key = "stock:{sku}")]
/// async fn clear(Path(sku): Path<String>, mut tx: Tx<sqlx::Sqlite>) -> Result<(), LockError> {
///     sqlx::query("DELETE FROM stock WHERE sku = $1").bind(sku).execute(&mut tx).await?;
///     Ok(())
/// }
///
/// let fenced = TransactionLayer::new(&locker, pool).await?;
/// let app: Router = Router::new().route("/stock/{sku}", delete(clear).route_layer(fenced));
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use]
pub struct TransactionLayer<DB: Dialect> {
    settings: Settings<DB>,
}

impl<DB: Dialect> TransactionLayer<DB> {
    /// Makes dlock's tables in the database of `pool` if they are missing.
    pub async fn new(locker: impl Borrow<Locker>, pool: Pool<DB>) -> Result<Self, LockError> {
        let locker = locker.borrow().clone();
        SqlRecords::new(&locker, pool).await.map(Self::from_records)
    }

    /// Uses `records`, which other layers and code outside HTTP may share.
    pub fn from_records(records: SqlRecords<DB>) -> Self {
        Self { settings: Settings::new(records) }
    }

    option_setters!();

    fn change(mut self, change: impl FnOnce(&mut Settings<DB>)) -> Self {
        change(&mut self.settings);
        self
    }
}

impl<DB: Dialect> Clone for TransactionLayer<DB> {
    fn clone(&self) -> Self {
        Self { settings: self.settings.clone() }
    }
}

impl<S, DB: Dialect> Layer<S> for TransactionLayer<DB> {
    type Service = TransactionService<S, DB>;

    fn layer(&self, inner: S) -> Self::Service {
        TransactionService { inner, settings: Arc::new(self.settings.clone()) }
    }
}
