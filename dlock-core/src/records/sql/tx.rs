//! The transaction as its work sees it.

use std::{
    fmt, io,
    ops::{Deref, DerefMut},
    sync::Arc,
};

use futures_util::{StreamExt, TryFutureExt, TryStreamExt, future::BoxFuture, stream, stream::BoxStream};
use sqlx::{Describe, Either, Execute, Executor, SqlStr};
use tokio::sync::MutexGuard;

use super::{
    dialect::Dialect,
    session::{Session, State},
};
use crate::{Held, LockError};

/// The transaction of one request or job. `&mut tx` is an sqlx executor, and whoever gave it commits it.
///
/// It takes a connection when it is first used. Each lock that it is used under is fenced, and is then held
/// until the transaction ends. Clones are the same transaction, and their statements take turns.
///
/// Once a statement has failed, the transaction can only roll back. To go on after an error that you
/// expect, use a savepoint on [`connection`](Self::connection). `fetch` reads all its rows at once.
///
/// A failure of dlock's own, such as a stale token, comes as an [`sqlx::Error`] that `LockError::from`
/// turns back into its [`LockError`].
pub struct Tx<DB: Dialect> {
    session: Arc<Session<DB>>,
    /// Lets the commit see work that is still going on. A copy in a request's extensions is none.
    user: Option<Arc<()>>,
}

/// The connection of a [`Tx`], inside its transaction.
pub struct TxConnection<'a, DB: Dialect>(MutexGuard<'a, State<DB>>);

impl<DB: Dialect> Tx<DB> {
    pub(super) fn uncounted(session: &Arc<Session<DB>>) -> Self {
        Self { session: session.clone(), user: None }
    }

    pub(super) fn counted(session: &Arc<Session<DB>>) -> Self {
        Self { session: session.clone(), user: Some(session.users.clone()) }
    }

    /// Lends the connection, for savepoints, streams, `COPY`, and functions that take a connection.
    ///
    /// Give it back soon. Meanwhile clones wait, new locks are not fenced, and nothing tells PostgreSQL that
    /// this process is alive, so it ends the transaction if it is idle for a lease.
    pub async fn connection(&mut self) -> sqlx::Result<TxConnection<'_, DB>> {
        self.session.enter(None).await.map(TxConnection).map_err(wrap)
    }

    /// Fences a lock that was taken elsewhere, such as in another task, and keeps it until the transaction
    /// ends. Those that the transaction's own work takes need no such call.
    pub async fn fence(&mut self, lock: &Held) -> Result<(), LockError> {
        self.session.enter(Some(lock)).await.map(drop)
    }
}

fn wrap(error: LockError) -> sqlx::Error {
    io::Error::other(error).into()
}

/// Runs one call on the connection, and remembers if it fails.
macro_rules! on_connection {
    ($tx:ident, |$connection:ident| $call:expr) => {
        Box::pin(async move {
            let mut lent = TxConnection($tx.session.enter(None).await.map_err(wrap)?);
            let $connection = &mut *lent;
            $call.await.inspect_err(|error| drop($tx.session.fail(error.into())))
        })
    };
}

impl<'c, DB: Dialect> Executor<'c> for &'c mut Tx<DB>
where
    for<'a> &'a mut DB::Connection: Executor<'a, Database = DB>,
{
    type Database = DB;

    // A stream that is read slowly would keep the connection from showing that this process is alive.
    fn fetch_many<'e, 'q: 'e, E>(
        self,
        query: E,
    ) -> BoxStream<'e, sqlx::Result<Either<DB::QueryResult, DB::Row>>>
    where
        'c: 'e,
        E: 'q + Execute<'q, DB>,
    {
        let all: BoxFuture<'e, sqlx::Result<Vec<_>>> =
            on_connection!(self, |connection| connection.fetch_many(query).try_collect());
        all.map_ok(|all| stream::iter(all).map(Ok)).try_flatten_stream().boxed()
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<DB::Row>>>
    where
        'c: 'e,
        E: 'q + Execute<'q, DB>,
    {
        on_connection!(self, |connection| connection.fetch_optional(query))
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        types: &'e [DB::TypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<DB::Statement>>
    where
        'c: 'e,
    {
        on_connection!(self, |connection| connection.prepare_with(sql, types))
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<Describe<DB>>>
    where
        'c: 'e,
    {
        on_connection!(self, |connection| connection.describe(sql))
    }
}

#[cfg(feature = "axum")]
impl<DB: Dialect, S: Sync> axum_core::extract::FromRequestParts<S> for Tx<DB> {
    type Rejection = LockError;

    async fn from_request_parts(head: &mut http::request::Parts, _: &S) -> Result<Self, LockError> {
        head.extensions.get::<Self>().map(|tx| Self::counted(&tx.session)).ok_or_else(|| {
            let error = LockError::config(format!(
                "the handler extracts a `Tx` on {}, but its route has neither `IdempotencyLayer::transactional` \
                 nor a `TransactionLayer` on such a pool",
                DB::NAME
            ));
            crate::runtime::telemetry::refused("transaction", &error);
            error
        })
    }
}

impl<DB: Dialect> Clone for Tx<DB> {
    fn clone(&self) -> Self {
        Self { session: self.session.clone(), user: self.user.clone() }
    }
}

impl<DB: Dialect> fmt::Debug for Tx<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tx").field(&DB::NAME).finish()
    }
}

impl<DB: Dialect> Deref for TxConnection<'_, DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        &self.0.open.as_ref().expect("only an open transaction is lent").transaction
    }
}

impl<DB: Dialect> DerefMut for TxConnection<'_, DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        &mut self.0.open.as_mut().expect("only an open transaction is lent").transaction
    }
}

impl<DB: Dialect> fmt::Debug for TxConnection<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TxConnection").field(&DB::NAME).finish()
    }
}
