use std::{sync::Weak, time::Duration};

use futures_util::future::BoxFuture;
use sqlx::{Connection, Executor, PgConnection, Postgres, Row, SqlStr};

use super::{
    dialect::{Dialect, Driver, SWEEP_BATCH, Statements, Value, plumbing, statement, tables},
    syntax::Syntax,
};
use crate::backend::{Answer, sql::Schema};

const SYNTAX: Syntax = Syntax {
    quotes: &[('\'', '\''), ('"', '"')],
    line_ends: &['\n', '\r'],
    nests_comments: true,
    escaping_quotes: &["E'", "e'"],
    has_dollar_quotes: true,
    body_openings: &[["BEGIN", "ATOMIC"]],
};

impl Dialect for Postgres {
    const MIGRATION: &'static str = include_str!("postgres.sql");
}

impl Driver for Postgres {
    const HAS_ONE_WRITER: bool = false;

    // With `standard_conforming_strings` off, or after an `E'…'` on the line before, any text has escapes.
    const SYNTAXES: &'static [Syntax] = &[SYNTAX, Syntax { escaping_quotes: &["E'", "e'", "'"], ..SYNTAX }];

    const IS_IN_PROCESS: bool = false;

    // After a failed statement, `COMMIT` itself would roll back without an error.
    const CHECK_INTACT: &'static str = "SAVEPOINT dlock_check; RELEASE dlock_check";

    const LIFT_BAN: Option<&'static str> = Some("CLOSE dlock_ban");

    fn prepare_tables(
        connection: &mut PgConnection,
        create: bool,
        lease: Duration,
    ) -> Answer<'_, Statements> {
        Box::pin(async move {
            // Tables further along the path may be another service's.
            let first: Option<String> =
                connection.fetch_one("SELECT current_schema()::text").await?.try_get(0)?;
            let schema = first.as_deref().filter(|_| create);
            Ok(statements(&tables::<Self>().prepare_postgres(connection, schema, create).await?, lease))
        })
    }

    /// An application behind a pooler that has no prepared statements keeps none itself.
    fn has_session(connection: &PgConnection) -> bool {
        connection.cached_statements_size() > 0
    }

    /// `COMMIT` runs the query of a held cursor, and this one fails. The failure ends the session, or
    /// the statements of a caller that ignores it would commit by themselves.
    fn ban_commits(connection: &mut PgConnection, _: Weak<()>) -> BoxFuture<'_, sqlx::Result<()>> {
        let ban = "DECLARE dlock_ban CURSOR WITH HOLD FOR \
                   SELECT set_config('exit_on_error', 'on', true), \
                   current_setting('only dlock may COMMIT this transaction')";
        Self::run_raw(connection, ban)
    }

    plumbing!();
}

// `now()` would be the start of the transaction.
fn statements(schema: &Schema, lease: Duration) -> Statements {
    let (records, fences) = (format!("{schema}.dlock_records"), format!("{schema}.dlock_fences"));
    let sweep = |table: &str, key: &str| {
        statement(format!(
            "DELETE FROM {table} WHERE {key} = ANY (ARRAY (SELECT {key} FROM {table} \
             WHERE expires_at <= statement_timestamp() ORDER BY expires_at LIMIT {SWEEP_BATCH} \
             FOR UPDATE SKIP LOCKED))"
        ))
    };
    Statements {
        // The server then ends the transaction of a frozen process, and frees its rows.
        begin: statement(format!(
            "BEGIN; SET LOCAL idle_in_transaction_session_timeout = {}",
            lease.as_millis()
        )),
        // A subquery for each id, since a plan for `= ANY` that was made on a small table would scan a large one.
        sieve: statement(format!(
            "SELECT at::bigint FROM generate_series(1, length($1), 32) AS at \
             WHERE (SELECT true FROM {records} WHERE id = substr($1, at, 32))"
        )),
        expire: statement(format!("DELETE FROM {records} WHERE id = $1 AND expires_at <= clock_timestamp()")),
        look_up: statement(format!(
            "SELECT key, route, runner, started_ms, fingerprint, reply FROM {records} \
             WHERE id = $1 AND expires_at > clock_timestamp()"
        )),
        list: statement(format!(
            "SELECT key, route, runner, started_ms, id FROM {records} \
             WHERE id > $1 AND expires_at > clock_timestamp() ORDER BY id LIMIT $2"
        )),
        insert: statement(format!(
            "INSERT INTO {records} VALUES ($1, $2, $3, $4, $5, $6, $7, clock_timestamp() + $8 * interval '1 ms')"
        )),
        raise_fence: statement(format!(
            "INSERT INTO {fences} AS fence \
             VALUES ($1, $2, clock_timestamp(), date_trunc('hour', clock_timestamp()) + interval '3 h') \
             ON CONFLICT (name) DO UPDATE \
             SET token = $2, raised_at = clock_timestamp(), expires_at = excluded.expires_at \
             WHERE fence.token <= $2"
        )),
        read_fence: statement(format!(
            "SELECT token, floor(extract(epoch FROM clock_timestamp() - raised_at) * 1000)::bigint \
             FROM {fences} WHERE name = $1 FOR SHARE"
        )),
        lower_fence: statement(format!("UPDATE {fences} SET token = $2 WHERE name = $1")),
        sweeps: [sweep(&records, "id"), sweep(&fences, "name")],
    }
}
