use std::{sync::Weak, time::Duration};

use futures_util::future::BoxFuture;
use sqlx::{Executor, SqlStr, Sqlite, SqliteConnection};

use super::{
    dialect::{Dialect, Driver, SWEEP_BATCH, Statements, Value, plumbing, statement, tables},
    syntax::Syntax,
};
use crate::backend::Answer;

impl Dialect for Sqlite {
    const MIGRATION: &'static str = include_str!("sqlite.sql");
}

impl Driver for Sqlite {
    const HAS_ONE_WRITER: bool = true;

    const SYNTAXES: &'static [Syntax] = &[Syntax {
        quotes: &[('\'', '\''), ('"', '"'), ('`', '`'), ('[', ']')],
        line_ends: &['\n'],
        nests_comments: false,
        escaping_quotes: &[],
        has_dollar_quotes: false,
        body_openings: &[["CREATE", "TRIGGER"], ["TEMP", "TRIGGER"], ["TEMPORARY", "TRIGGER"]],
    }];

    const IS_IN_PROCESS: bool = true;

    // Some errors roll the whole transaction back, and its savepoint with it.
    const CHECK_INTACT: &'static str =
        "RELEASE dlock_transaction_is_intact; SAVEPOINT dlock_transaction_is_intact";

    const LIFT_BAN: Option<&'static str> = None;

    fn prepare_tables(
        connection: &mut SqliteConnection,
        create: bool,
        _: Duration,
    ) -> Answer<'_, Statements> {
        Box::pin(
            async move { tables::<Self>().prepare_sqlite(connection, create).await.map(|()| statements()) },
        )
    }

    fn has_session(_: &SqliteConnection) -> bool {
        true
    }

    /// This also stops the statements that follow a rollback, which SQLite can start by itself.
    fn ban_commits(connection: &mut SqliteConnection, ban: Weak<()>) -> BoxFuture<'_, sqlx::Result<()>> {
        Box::pin(async move {
            connection.lock_handle().await?.set_commit_hook(move || ban.strong_count() == 0);
            Ok(())
        })
    }

    plumbing!();
}

fn statements() -> Statements {
    let now = "unixepoch('subsec')";
    let sweep = |table: &str, key: &str| {
        statement(format!(
            "DELETE FROM {table} WHERE {key} IN \
             (SELECT {key} FROM {table} WHERE expires_at <= {now} LIMIT {SWEEP_BATCH})"
        ))
    };
    Statements {
        // A transaction that began by reading could not wait for its turn to write.
        begin: statement("BEGIN IMMEDIATE; SAVEPOINT dlock_transaction_is_intact".into()),
        sieve: statement(
            "WITH RECURSIVE ids (at) AS (SELECT 1 UNION ALL SELECT at + 32 FROM ids WHERE at + 32 < length($1)) \
             SELECT at FROM ids WHERE (SELECT 1 FROM dlock_records WHERE id = substr($1, at, 32))"
                .into(),
        ),
        expire: statement(format!("DELETE FROM dlock_records WHERE id = $1 AND expires_at <= {now}")),
        look_up: statement(format!(
            "SELECT key, route, runner, started_ms, fingerprint, reply FROM dlock_records \
             WHERE id = $1 AND expires_at > {now}"
        )),
        list: statement(format!(
            "SELECT key, route, runner, started_ms, id FROM dlock_records \
             WHERE id > $1 AND +expires_at > {now} ORDER BY id LIMIT $2"
        )),
        insert: statement(format!("INSERT INTO dlock_records VALUES ($1, $2, $3, $4, $5, $6, $7, {now} + $8 / 1000.0)")),
        raise_fence: statement(format!(
            "INSERT INTO dlock_fences VALUES ($1, $2, {now}, {now} + 7200) \
             ON CONFLICT (name) DO UPDATE SET token = $2, raised_at = {now}, expires_at = excluded.expires_at \
             WHERE token <= $2"
        )),
        // The clock has whole milliseconds, so the age could be one too many.
        read_fence: statement(format!(
            "SELECT token, CAST(({now} - raised_at) * 1000 AS integer) - 1 FROM dlock_fences WHERE name = $1"
        )),
        lower_fence: statement("UPDATE dlock_fences SET token = $2 WHERE name = $1".into()),
        sweeps: [sweep("dlock_records", "id"), sweep("dlock_fences", "name")],
    }
}
