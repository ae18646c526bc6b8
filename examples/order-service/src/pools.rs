//! From `--db` to a pool on a database that has the shop's tables.

use std::{error::Error, path::Path, time::Duration};

use dlock_core::{LockError, backend::sql::Tables};
use sqlx::{
    ConnectOptions, Connection, Executor, PgPool, SqliteConnection, SqlitePool,
    postgres::{PgConnectOptions, PgPoolOptions},
    sqlite::{SqliteConnectOptions, SqlitePoolOptions},
};

/// Anything with a scheme is a URL, so that a mistyped one is never taken for a file's name.
pub(crate) fn url(db: &Path) -> Option<&str> {
    db.to_str().map(|text| text.trim().trim_matches(['"', '\''])).filter(|text| text.contains("://"))
}

pub(crate) async fn postgres(url: &str) -> Result<PgPool, LockError> {
    if !["postgres://", "postgresql://"].iter().any(|scheme| url.to_ascii_lowercase().starts_with(scheme)) {
        return Err(LockError::config("a database is a SQLite file or a postgres:// URL"));
    }
    let options: PgConnectOptions = url.parse()?;
    // A pool would keep trying, and not say what is wrong.
    let connecting = tokio::time::timeout(Duration::from_secs(5), options.connect()).await;
    let mut connection = connecting.map_err(|_| LockError::unavailable("the database did not answer"))??;
    let tables = Tables { name: "order-service", version: 1, migration: include_str!("postgres.sql") };
    tables.prepare_postgres(&mut connection, None, true).await?;
    connection.close().await?;
    Ok(PgPoolOptions::new()
        .max_connections(20)
        .acquire_timeout(Duration::from_secs(5))
        .connect_lazy_with(options))
}

/// A database in memory lasts as long as the connection that comes with its pool.
pub(crate) async fn sqlite(file: Option<&Path>) -> Result<(SqlitePool, SqliteConnection), Box<dyn Error>> {
    let (options, connections) = match file {
        Some(file) => (SqliteConnectOptions::new().filename(file).create_if_missing(true), 10),
        None => ("sqlite::memory:".parse()?, 1),
    };
    let options = options.busy_timeout(Duration::from_secs(30));
    let mut connection = options.connect().await?;
    let mut setup = connection.begin_with("BEGIN IMMEDIATE").await?;
    match sqlx::query_scalar::<_, i32>("PRAGMA user_version").fetch_one(&mut *setup).await? {
        0 => _ = setup.execute(include_str!("sqlite.sql")).await?,
        1 => {}
        other => return Err(format!("its schema has version {other}, and this build reads version 1").into()),
    }
    setup.commit().await?;
    Ok((SqlitePoolOptions::new().max_connections(connections).connect_lazy_with(options), connection))
}
