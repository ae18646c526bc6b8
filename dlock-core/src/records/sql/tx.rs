//! The transaction as its work sees it.

use std::{
    fmt, io,
    ops::{Deref, DerefMut},
    sync::Arc,
};

use futures_util::{StreamExt, TryFutureExt, TryStreamExt, future::BoxFuture, stream, stream::BoxStream};
use sqlx::{Connection, Describe, Either, Execute, Executor, SqlStr};
use tokio::sync::MutexGuard;

use super::{
    dialect::Dialect,
    query::Query,
    session::{Session, State},
};
use crate::{Held, LockError};

/// The transaction of one request or job. `&mut tx` is an sqlx executor, and whoever gave it commits it.
///
/// It takes a connection when it is first used. Each lock that it is used under is fenced, and is then held
/// until the transaction ends. Clones are the same transaction, and their statements take turns.
///
/// Once a statement has failed, the transaction can only roll back. To go on after an error that you
/// expect, use [`recoverable`](Self::recoverable). `fetch` reads all its rows at once. A query that would
/// end the transaction, such as `COMMIT`, is not sent, and dooms it.
///
/// A failure of dlock's own, such as a stale token, comes as an [`sqlx::Error`] that `LockError::from`
/// turns back into its [`LockError`].
pub struct Tx<DB: Dialect> {
    session: Arc<Session<DB>>,
    /// Lets the commit see work that is still going on. A copy in a request's extensions is none.
    user: Option<Arc<()>>,
    is_recoverable: bool,
}

/// The connection of a [`Tx`], inside its transaction.
///
/// # Panics
///
/// If it is used after sqlx has rolled the transaction back, which it does when a `begin()` fails or is dropped.
pub struct TxConnection<'a, DB: Dialect> {
    session: &'a Session<DB>,
    state: MutexGuard<'a, State<DB>>,
}

impl<DB: Dialect> Tx<DB> {
    pub(super) fn uncounted(session: &Arc<Session<DB>>) -> Self {
        Self { session: session.clone(), user: None, is_recoverable: false }
    }

    pub(super) fn counted(session: &Arc<Session<DB>>) -> Self {
        Self { user: Some(session.users.clone()), ..Self::uncounted(session) }
    }

    /// The same transaction, where a statement that fails is undone alone and the rest goes on.
    ///
    /// Each statement has a savepoint, which costs two more round trips.
    #[must_use]
    pub fn recoverable(&self) -> Self {
        Self { is_recoverable: true, ..self.clone() }
    }

    /// Lends the connection, for streams, `COPY`, and functions that take a connection.
    ///
    /// Give it back soon. Meanwhile a new lock is refused, since it could not be fenced, and clones wait.
    /// Nothing tells PostgreSQL that this process is alive, so it ends a transaction that is idle for a lease.
    /// A `COMMIT` on it fails. For that, it gets a cursor named `dlock_ban` on PostgreSQL, and its commit hook
    /// is replaced on SQLite.
    pub async fn connection(&mut self) -> sqlx::Result<TxConnection<'_, DB>> {
        let mut state = self.session.enter(None).await.map_err(wrap)?;
        state.may_be_broken = true;
        if state.commit_ban.is_none() {
            let ban = Arc::default();
            DB::ban_commits(state.connection(), Arc::downgrade(&ban)).await?;
            state.commit_ban = Some(ban);
        }
        self.session.locks.set_lent(true);
        Ok(TxConnection { session: &self.session, state })
    }

    /// Fences a lock that was taken before the work began, or in another task, and keeps it until the
    /// transaction ends. Those that the transaction's own work takes need no such call.
    pub async fn fence(&mut self, lock: &Held) -> Result<(), LockError> {
        self.session.enter(Some(lock)).await.map(drop)
    }

    async fn before_statement(&self) -> sqlx::Result<MutexGuard<'_, State<DB>>> {
        let mut state = self.session.enter(None).await.map_err(wrap)?;
        state.may_be_broken = true;
        if self.is_recoverable {
            DB::run_raw(state.connection(), "SAVEPOINT dlock_statement").await?;
        }
        Ok(state)
    }

    async fn after_statement<T>(&self, state: &mut State<DB>, outcome: sqlx::Result<T>) -> sqlx::Result<T> {
        let is_intact = match (self.is_recoverable, &outcome) {
            (false, outcome) => outcome.is_ok(),
            (true, Ok(_)) => {
                DB::run_raw(state.connection(), "RELEASE dlock_statement").await.map(|()| true)?
            }
            (true, Err(_)) => {
                DB::run_raw(state.connection(), "ROLLBACK TO dlock_statement; RELEASE dlock_statement")
                    .await
                    .is_ok()
            }
        };
        state.may_be_broken = !is_intact;
        if let (Err(error), false) = (&outcome, is_intact) {
            self.session.fail(error.into());
        }
        outcome
    }
}

fn wrap(error: LockError) -> sqlx::Error {
    io::Error::other(error).into()
}

macro_rules! on_connection {
    ($tx:ident, $($query:ident,)? |$connection:ident| $call:expr) => {
        Box::pin(async move {
            $(let $query = Query::checked($query).map_err(|error| wrap($tx.session.fail(error)))?;)?
            let mut state = $tx.before_statement().await?;
            let $connection = state.connection();
            let outcome = $call.await;
            $tx.after_statement(&mut state, outcome).await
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
            on_connection!(self, query, |connection| connection.fetch_many(query).try_collect());
        all.map_ok(|all| stream::iter(all).map(Ok)).try_flatten_stream().boxed()
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<DB::Row>>>
    where
        'c: 'e,
        E: 'q + Execute<'q, DB>,
    {
        on_connection!(self, query, |connection| connection.fetch_optional(query))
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
        Self { session: self.session.clone(), user: self.user.clone(), ..*self }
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
        &self.state.open.as_ref().expect("only an open transaction is lent").transaction
    }
}

impl<DB: Dialect> DerefMut for TxConnection<'_, DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        let connection = self.state.connection();
        // The next statement would commit by itself, and there is no way to return an error from here.
        assert!(
            connection.is_in_transaction(),
            "a `begin()` that failed or was dropped ended the transaction"
        );
        connection
    }
}

impl<DB: Dialect> Drop for TxConnection<'_, DB> {
    fn drop(&mut self) {
        self.session.locks.set_lent(false);
    }
}

impl<DB: Dialect> fmt::Debug for TxConnection<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TxConnection").field(&DB::NAME).finish()
    }
}
