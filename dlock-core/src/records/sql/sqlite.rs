use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::{Executor, Sqlite, SqliteConnection};

use super::dialect::{Dialect, Driver, SWEEP_BATCH, Statements, plumbing, statement, tables};
use crate::backend::Answer;

impl Dialect for Sqlite {
    const MIGRATION: &'static str = include_str!("sqlite.sql");
}

impl Driver for Sqlite {
    const HAS_ONE_WRITER: bool = true;

    fn prepare(connection: &mut SqliteConnection, create: bool, _: Duration) -> Answer<'_, Statements> {
        Box::pin(
            async move { tables::<Self>().prepare_sqlite(connection, create).await.map(|()| statements()) },
        )
    }

    fn has_session(_: &SqliteConnection) -> bool {
        true
    }

    /// Some errors roll the whole transaction back, and its savepoint with it. Later statements would succeed.
    fn check_intact(connection: &mut SqliteConnection, _: bool) -> BoxFuture<'_, sqlx::Result<()>> {
        Box::pin(async { connection.execute("RELEASE dlock_transaction_is_intact").await.map(drop) })
    }

    plumbing!();
}

fn statements() -> Statements {
    let now = "unixepoch('subsec')";
    let is_later = format!("token > $2 AND raised_at > {now} - $3 / 1000.0");
    let sweep = |table: &str, key: &str| {
        statement(format!(
            "DELETE FROM {table} WHERE {key} IN \
             (SELECT {key} FROM {table} WHERE expires_at <= {now} LIMIT {SWEEP_BATCH}) RETURNING 1"
        ))
    };
    Statements {
        // A transaction that began by reading could not wait for its turn to write.
        begin: statement("BEGIN IMMEDIATE; SAVEPOINT dlock_transaction_is_intact".into()),
        look_up: statement(format!(
            "SELECT key, route, runner, started_ms, fingerprint, reply FROM dlock_records \
             WHERE id = $1 AND expires_at > {now}"
        )),
        list: statement(format!(
            "SELECT key, route, runner, started_ms, id FROM dlock_records \
             WHERE id > $1 AND +expires_at > {now} ORDER BY id LIMIT $2"
        )),
        insert: statement(format!(
            "INSERT INTO dlock_records VALUES ($1, $2, $3, $4, $5, $6, $7, {now} + $8 / 1000.0) \
             ON CONFLICT (id) DO UPDATE SET fingerprint = $2, reply = $3, key = $4, route = $5, \
             runner = $6, started_ms = $7, expires_at = excluded.expires_at \
             WHERE expires_at <= {now} RETURNING 1"
        )),
        raise_fence: statement(format!(
            "INSERT INTO dlock_fences VALUES ($1, $2, {now}, {now} + 7200) \
             ON CONFLICT (name) DO UPDATE SET token = $2, raised_at = {now}, expires_at = excluded.expires_at \
             WHERE NOT ({is_later}) RETURNING 1"
        )),
        read_fence: statement(format!("SELECT {is_later} FROM dlock_fences WHERE name = $1")),
        sweeps: [sweep("dlock_records", "id"), sweep("dlock_fences", "name")],
    }
}
