//! What differs between the databases.
#![allow(unreachable_pub, missing_debug_implementations, reason = "a sealed trait names these")]

use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::{AssertSqlSafe, Database, SqlSafeStr, SqlStr};

use crate::backend::{Answer, sql::Tables};

/// A database that can keep the records: `sqlx::Postgres` or `sqlx::Sqlite`, each with its feature.
pub trait Dialect: Driver {
    /// The SQL that makes dlock's tables, for a migration of your own.
    const MIGRATION: &'static str;
}

pub trait Driver: Database {
    /// One transaction writes at a time, and nothing ends one that is left idle.
    const HAS_ONE_WRITER: bool;

    /// Checks or makes the tables.
    fn prepare(connection: &mut Self::Connection, create: bool, lease: Duration) -> Answer<'_, Statements>;

    /// Whether a statement outside a transaction is sure to be parsed and run on the same server.
    fn has_session(connection: &Self::Connection) -> bool;

    fn query<'a>(
        connection: &'a mut Self::Connection,
        statement: &SqlStr,
        values: &[Value<'_>],
    ) -> BoxFuture<'a, sqlx::Result<Vec<Self::Row>>>;

    /// Fails if the transaction can no longer commit what was done in it. If the statement that
    /// `follows` would fail then too, this may do nothing.
    fn check_intact(connection: &mut Self::Connection, follows: bool) -> BoxFuture<'_, sqlx::Result<()>>;

    fn bytes(row: &Self::Row, column: usize) -> sqlx::Result<&[u8]>;

    fn integer(row: &Self::Row, column: usize) -> sqlx::Result<i64>;
}

pub enum Value<'a> {
    Bytes(&'a [u8]),
    Integer(i64),
}

impl Value<'_> {
    pub(super) fn milliseconds(time: Duration) -> Self {
        Self::Integer(time.as_millis() as i64)
    }
}

/// How many rows one statement of a sweep deletes.
pub(super) const SWEEP_BATCH: usize = 500;

pub struct Statements {
    pub(super) begin: SqlStr,
    /// Takes an id.
    pub(super) look_up: SqlStr,
    /// Takes the id to go on from, and a limit.
    pub(super) list: SqlStr,
    /// Takes the columns, with the retention in milliseconds last. Gives no row if the key is done.
    pub(super) insert: SqlStr,
    /// Takes a name, a token, and how many milliseconds ago a higher token counts as a later holder's.
    /// Gives no row if there was such a holder.
    pub(super) raise_fence: SqlStr,
    /// Takes the same, and gives a 1 if there was such a holder.
    pub(super) read_fence: SqlStr,
    /// Each gives a row for each one that it deleted.
    pub(super) sweeps: [SqlStr; 2],
}

/// The text has only constants, numbers and a quoted schema. Clones of it are cheap.
pub(super) fn statement(text: String) -> SqlStr {
    AssertSqlSafe(std::sync::Arc::<str>::from(text)).into_sql_str()
}

pub(super) const fn tables<DB: Dialect>() -> Tables {
    Tables { name: "transactions", version: 1, migration: DB::MIGRATION }
}

/// The methods of [`Driver`] that read the same for each, but need its own types.
macro_rules! plumbing {
    () => {
        fn query<'a>(
            connection: &'a mut Self::Connection,
            statement: &sqlx::SqlStr,
            values: &[super::dialect::Value<'_>],
        ) -> futures_util::future::BoxFuture<'a, sqlx::Result<Vec<Self::Row>>> {
            let query = sqlx::query(statement.clone()).persistent(Self::has_session(connection));
            let query = values.iter().fold(query, |query, value| match value {
                super::dialect::Value::Bytes(bytes) => query.bind(*bytes),
                super::dialect::Value::Integer(integer) => query.bind(*integer),
            });
            Box::pin(query.fetch_all(connection))
        }

        fn bytes(row: &Self::Row, column: usize) -> sqlx::Result<&[u8]> {
            sqlx::Row::try_get(row, column)
        }

        fn integer(row: &Self::Row, column: usize) -> sqlx::Result<i64> {
            sqlx::Row::try_get(row, column)
        }
    };
}

pub(super) use plumbing;
