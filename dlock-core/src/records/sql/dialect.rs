//! What differs between the databases.
#![allow(unreachable_pub, missing_debug_implementations, reason = "a sealed trait names these")]

use std::{sync::Weak, time::Duration};

use futures_util::future::BoxFuture;
use sqlx::{AssertSqlSafe, Database, SqlSafeStr, SqlStr};

use super::syntax::Syntax;
use crate::backend::{Answer, sql::Tables};

/// A database that can keep the records: `sqlx::Postgres` or `sqlx::Sqlite`, each with its feature.
pub trait Dialect: Driver {
    /// The SQL that makes dlock's tables, for a migration of your own.
    const MIGRATION: &'static str;
}

pub trait Driver: Database {
    /// One transaction writes at a time, and nothing ends one that is left idle.
    const HAS_ONE_WRITER: bool;

    /// Each way in which the database may read a text.
    const SYNTAXES: &'static [Syntax];

    /// Whether a statement costs no round trip.
    const IS_IN_PROCESS: bool;

    /// Fails unless the transaction is open and can commit all that was done in it.
    const CHECK_INTACT: &'static str;

    /// What undoes `ban_commits`, if that takes a statement.
    const LIFT_BAN: Option<&'static str>;

    /// Checks or makes the tables.
    fn prepare_tables(
        connection: &mut Self::Connection,
        create: bool,
        lease: Duration,
    ) -> Answer<'_, Statements>;

    /// Whether a statement outside a transaction is sure to be parsed and run on the same server.
    fn has_session(connection: &Self::Connection) -> bool;

    fn fetch_bound<'a>(
        connection: &'a mut Self::Connection,
        statement: &SqlStr,
        values: &[Value<'_>],
    ) -> BoxFuture<'a, sqlx::Result<Vec<Self::Row>>>;

    /// Says how many rows it changed.
    fn execute_bound<'a>(
        connection: &'a mut Self::Connection,
        statement: &SqlStr,
        values: &[Value<'_>],
    ) -> BoxFuture<'a, sqlx::Result<u64>>;

    /// Runs statements that take no values.
    fn run_raw<'a>(
        connection: &'a mut Self::Connection,
        statements: &'static str,
    ) -> BoxFuture<'a, sqlx::Result<()>>;

    /// Makes a commit of the open transaction fail, until `LIFT_BAN` has run and `ban` has been dropped.
    fn ban_commits(connection: &mut Self::Connection, ban: Weak<()>) -> BoxFuture<'_, sqlx::Result<()>>;

    fn bytes_at(row: &Self::Row, column: usize) -> sqlx::Result<&[u8]>;

    fn integer_at(row: &Self::Row, column: usize) -> sqlx::Result<i64>;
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
pub(super) const SWEEP_BATCH: u64 = 500;

pub struct Statements {
    pub(super) begin: SqlStr,
    /// Takes ids end to end, and gives the offset of each that has a row, counted from 1.
    pub(super) sieve: SqlStr,
    /// Takes an id.
    pub(super) look_up: SqlStr,
    /// Takes an id, and deletes its row if that has expired.
    pub(super) expire: SqlStr,
    /// Takes the id to go on from, and a limit.
    pub(super) list: SqlStr,
    /// Takes the columns, with the retention in milliseconds last.
    pub(super) insert: SqlStr,
    /// Takes a name and a token, and locks the row. Changes none if it has a higher token.
    pub(super) raise_fence: SqlStr,
    /// Takes a name, and gives the token and its age in milliseconds.
    pub(super) read_fence: SqlStr,
    /// Takes a name and a token.
    pub(super) lower_fence: SqlStr,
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
    (@bind $connection:ident, $statement:ident, $values:ident) => {{
        let query = sqlx::query($statement.clone()).persistent(Self::has_session($connection));
        $values.iter().fold(query, |query, value| match value {
            Value::Bytes(bytes) => query.bind(*bytes),
            Value::Integer(integer) => query.bind(*integer),
        })
    }};
    () => {
        fn fetch_bound<'a>(
            connection: &'a mut Self::Connection,
            statement: &SqlStr,
            values: &[Value<'_>],
        ) -> BoxFuture<'a, sqlx::Result<Vec<Self::Row>>> {
            let query = plumbing!(@bind connection, statement, values);
            connection.fetch_all(query)
        }

        fn execute_bound<'a>(
            connection: &'a mut Self::Connection,
            statement: &SqlStr,
            values: &[Value<'_>],
        ) -> BoxFuture<'a, sqlx::Result<u64>> {
            let query = plumbing!(@bind connection, statement, values);
            Box::pin(async { Ok(connection.execute(query).await?.rows_affected()) })
        }

        fn run_raw<'a>(connection: &'a mut Self::Connection, statements: &'static str) -> BoxFuture<'a, sqlx::Result<()>> {
            Box::pin(async move { connection.execute(statements).await.map(|_| ()) })
        }

        fn bytes_at(row: &Self::Row, column: usize) -> sqlx::Result<&[u8]> {
            sqlx::Row::try_get(row, column)
        }

        fn integer_at(row: &Self::Row, column: usize) -> sqlx::Result<i64> {
            sqlx::Row::try_get(row, column)
        }
    };
}

pub(super) use plumbing;
