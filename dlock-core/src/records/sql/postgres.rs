use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::{Connection, Executor, PgConnection, Postgres};

use super::dialect::{Dialect, Driver, SWEEP_BATCH, Statements, plumbing, statement, tables};
use crate::backend::{Answer, sql::Schema};

impl Dialect for Postgres {
    const MIGRATION: &'static str = include_str!("postgres.sql");
}

impl Driver for Postgres {
    const HAS_ONE_WRITER: bool = false;

    fn prepare(connection: &mut PgConnection, create: bool, lease: Duration) -> Answer<'_, Statements> {
        Box::pin(async move {
            Ok(statements(&tables::<Self>().prepare_postgres(connection, None, create).await?, lease))
        })
    }

    /// An application behind a pooler that has no prepared statements keeps none itself.
    fn has_session(connection: &PgConnection) -> bool {
        connection.cached_statements_size() > 0
    }

    /// After a failed statement `COMMIT` rolls back without an error, but any other statement fails.
    fn check_intact(connection: &mut PgConnection, follows: bool) -> BoxFuture<'_, sqlx::Result<()>> {
        Box::pin(async move { if follows { Ok(()) } else { connection.execute("SELECT").await.map(drop) } })
    }

    plumbing!();
}

// `now()` would be the start of the transaction.
fn statements(schema: &Schema, lease: Duration) -> Statements {
    let (records, fences) = (format!("{schema}.dlock_records"), format!("{schema}.dlock_fences"));
    let is_later = "fence.token > $2 AND fence.raised_at > clock_timestamp() - $3 * interval '1 ms'";
    let sweep = |table: &str, key: &str| {
        statement(format!(
            "DELETE FROM {table} WHERE {key} = ANY (ARRAY (SELECT {key} FROM {table} \
             WHERE expires_at <= statement_timestamp() ORDER BY expires_at LIMIT {SWEEP_BATCH} \
             FOR UPDATE SKIP LOCKED)) RETURNING 1"
        ))
    };
    Statements {
        // The server then ends the transaction of a frozen process, and frees its rows.
        begin: statement(format!(
            "BEGIN; SET LOCAL idle_in_transaction_session_timeout = {}",
            lease.as_millis()
        )),
        look_up: statement(format!(
            "SELECT key, route, runner, started_ms, fingerprint, reply FROM {records} \
             WHERE id = $1 AND expires_at > clock_timestamp()"
        )),
        list: statement(format!(
            "SELECT key, route, runner, started_ms, id FROM {records} \
             WHERE id > $1 AND expires_at > clock_timestamp() ORDER BY id LIMIT $2"
        )),
        insert: statement(format!(
            "INSERT INTO {records} AS record \
             VALUES ($1, $2, $3, $4, $5, $6, $7, clock_timestamp() + $8 * interval '1 ms') \
             ON CONFLICT (id) DO UPDATE SET fingerprint = $2, reply = $3, key = $4, route = $5, \
             runner = $6, started_ms = $7, expires_at = excluded.expires_at \
             WHERE record.expires_at <= clock_timestamp() RETURNING 1"
        )),
        raise_fence: statement(format!(
            "INSERT INTO {fences} AS fence \
             VALUES ($1, $2, clock_timestamp(), date_trunc('hour', clock_timestamp()) + interval '3 h') \
             ON CONFLICT (name) DO UPDATE \
             SET token = $2, raised_at = clock_timestamp(), expires_at = excluded.expires_at \
             WHERE NOT ({is_later}) RETURNING 1"
        )),
        read_fence: statement(format!(
            "SELECT ({is_later})::int::bigint FROM {fences} AS fence WHERE name = $1 FOR SHARE"
        )),
        sweeps: [sweep(&records, "id"), sweep(&fences, "name")],
    }
}
