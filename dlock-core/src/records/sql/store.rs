//! The two tables, and the pool that leads to them.

use std::{
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use bytes::Bytes;
use futures_util::TryFutureExt;
use sqlx::{Connection, Pool, SqlStr, Transaction};
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::timeout,
};

use super::dialect::{Dialect, Statements, Value};
use crate::{
    LockError, Locker,
    backend::{Digest, Identity, Origin, Progress, Record, RecordId, RecordInfo, RecordState},
};

pub(super) struct Store<DB: Dialect> {
    pub(super) locker: Locker,
    pub(super) pool: Pool<DB>,
    pub(super) statements: Statements,
    /// Writers wait here, in order and without a connection, where the database would make them poll.
    writer: Arc<Mutex<()>>,
}

/// A transaction that has begun.
pub(super) struct Open<DB: Dialect> {
    pub(super) transaction: Transaction<'static, DB>,
    pub(super) _turn: Option<OwnedMutexGuard<()>>,
}

/// A record, but for its reply.
pub(super) struct Keyed {
    pub(super) id: Digest,
    pub(super) fingerprint: Digest,
    pub(super) origin: Origin,
    pub(super) retention: Duration,
    /// An expired row may be in its way.
    pub(super) may_replace: bool,
}

impl<DB: Dialect> Store<DB> {
    pub(super) async fn open(locker: &Locker, pool: Pool<DB>, create: bool) -> Result<Self, LockError> {
        let prepare = async {
            let mut connection = pool.acquire().await.map_err(no_connection)?;
            DB::prepare_tables(&mut connection, create, locker.settings().lease).await
        };
        let statements = bounded(locker, &pool, prepare).await?;
        Ok(Self { locker: locker.clone(), pool, statements, writer: Arc::default() })
    }

    pub(super) fn bounded<T>(
        &self,
        step: impl Future<Output = Result<T, LockError>>,
    ) -> impl Future<Output = Result<T, LockError>> {
        bounded(&self.locker, &self.pool, step)
    }

    async fn turn_to_write(&self) -> Result<Option<OwnedMutexGuard<()>>, LockError> {
        if !DB::HAS_ONE_WRITER {
            return Ok(None);
        }
        let turn = timeout(self.pool.options().get_acquire_timeout(), self.writer.clone().lock_owned()).await;
        turn.map(Some)
            .map_err(|_| LockError::unavailable("the turn to write to the database did not come in time"))
    }

    pub(super) async fn begin(&self) -> Result<Open<DB>, LockError> {
        let turn = self.turn_to_write().await?;
        let transaction = self.pool.begin_with(self.statements.begin.clone()).await.map_err(no_connection)?;
        Ok(Open { transaction, _turn: turn })
    }

    /// Changes rows outside any caller's transaction, and says how many.
    pub(super) async fn execute(&self, statement: &SqlStr, values: &[Value<'_>]) -> Result<u64, LockError> {
        self.bounded(async {
            let mut open = self.begin().await?;
            let changed = DB::execute_bound(&mut open.transaction, statement, values).await?;
            open.transaction.commit().await?;
            Ok(changed)
        })
        .await
    }

    /// Reads outside any caller's transaction.
    pub(super) async fn query(
        &self,
        statement: &SqlStr,
        values: &[Value<'_>],
    ) -> Result<Vec<DB::Row>, LockError> {
        self.bounded(async {
            let mut connection = self.pool.acquire().await.map_err(no_connection)?;
            if DB::has_session(&connection) {
                return Ok(DB::fetch_bound(&mut connection, statement, values).await?);
            }
            let mut transaction = connection.begin_with(self.statements.begin.clone()).await?;
            let rows = DB::fetch_bound(&mut transaction, statement, values).await?;
            transaction.commit().await?;
            Ok(rows)
        })
        .await
    }

    pub(super) async fn look_up(&self, id: &Digest) -> Result<Option<Record>, LockError> {
        let rows = self.query(&self.statements.look_up, &[Value::Bytes(id)]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let reply = RecordState::Done(Bytes::copy_from_slice(DB::bytes_at(row, 5)?));
        Ok(Some(Record::new(digest::<DB>(row, 4)?, reply, origin::<DB>(row)?)))
    }

    pub(super) async fn list(&self, after: &[u8], limit: usize) -> Result<Vec<RecordInfo>, LockError> {
        let rows =
            self.query(&self.statements.list, &[Value::Bytes(after), Value::Integer(limit as i64)]).await?;
        let info =
            |row| Ok(RecordInfo::new(RecordId(digest::<DB>(row, 4)?), Progress::Done, origin::<DB>(row)?));
        rows.iter().map(info).collect()
    }

    /// False if another run of the key has committed. One that is about to is waited for.
    pub(super) async fn insert(
        &self,
        connection: &mut DB::Connection,
        Keyed { id, fingerprint, origin, retention, may_replace }: &Keyed,
        reply: &[u8],
    ) -> Result<bool, LockError> {
        let runner = origin.runner.to_string();
        let values = [
            Value::Bytes(id),
            Value::Bytes(fingerprint),
            Value::Bytes(reply),
            Value::Bytes(origin.key.as_bytes()),
            Value::Bytes(origin.route.as_bytes()),
            Value::Bytes(runner.as_bytes()),
            Value::milliseconds(origin.started.duration_since(UNIX_EPOCH).unwrap_or_default()),
            Value::milliseconds(*retention),
        ];
        if *may_replace {
            DB::execute_bound(connection, &self.statements.expire, &values[..1]).await?;
        }
        match DB::execute_bound(connection, &self.statements.insert, &values).await {
            Err(sqlx::Error::Database(error)) if error.is_unique_violation() => Ok(false),
            inserted => Ok(inserted? == 1),
        }
    }
}

/// A step of ours may wait for a connection, and then for a frozen process to lose its rows.
/// As an `async fn` this would have room for two copies of the step.
fn bounded<DB: Dialect, T>(
    locker: &Locker,
    pool: &Pool<DB>,
    step: impl Future<Output = Result<T, LockError>>,
) -> impl Future<Output = Result<T, LockError>> {
    let patience = pool.options().get_acquire_timeout().saturating_add(locker.settings().lease * 2);
    let late =
        move |_| Err(LockError::unavailable(format!("the database did not answer within {patience:?}")));
    timeout(patience, step).unwrap_or_else(late)
}

/// A pool keeps trying to connect until its time is up, and then drops the reason.
fn no_connection(error: sqlx::Error) -> LockError {
    match error {
        sqlx::Error::PoolTimedOut => LockError::unavailable(
            "no connection to the database within the pool's `acquire_timeout`: it is down, or it or the \
             pool is out of connections",
        ),
        error => error.into(),
    }
}

fn digest<DB: Dialect>(row: &DB::Row, column: usize) -> Result<Digest, LockError> {
    DB::bytes_at(row, column)?.try_into().map_err(|_| LockError::store("a row of dlock_records is corrupt"))
}

fn origin<DB: Dialect>(row: &DB::Row) -> sqlx::Result<Option<Origin>> {
    let text = |column| DB::bytes_at(row, column).map(String::from_utf8_lossy);
    let (key, route, runner) = (text(0)?, text(1)?, Identity::parse(&text(2)?));
    let started = UNIX_EPOCH + Duration::from_millis(DB::integer_at(row, 3)?.max(0).cast_unsigned());
    Ok(runner.map(|runner| Origin::new(key, route, started, Arc::new(runner))))
}
