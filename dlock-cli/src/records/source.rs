//! Where the records are: in the lock store, or in the application's own database.

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use dlock_core::{
    LockError, Locker,
    backend::{Options, StoreUrl},
    records::{ListRecords, Record, RecordId, Records, sql::SqlRecords},
};
use sqlx::{
    ConnectOptions, Connection, Postgres, Sqlite, pool::PoolOptions, postgres::PgConnectOptions,
    sqlite::SqliteConnectOptions,
};
use tokio::time::timeout;

use crate::{
    output::note,
    store::{Store, doubt_the_database},
};

#[derive(Args)]
#[command(about = None, long_about = None)]
pub(crate) struct Database {
    /// The database of an application whose records commit with its work: a `postgres://` URL or a SQLite file
    #[arg(long, env = "DLOCK_DB", hide_env_values = true, value_name = "URL|FILE", global = true)]
    db: Option<String>,
}

pub(crate) enum Source {
    Store(Records),
    Postgres(SqlRecords<Postgres>),
    Sqlite(SqlRecords<Sqlite>),
}

impl Source {
    pub(super) async fn open(store: &Store, database: &Database) -> Result<Self> {
        if !database.is_named() {
            return in_store(&store.visit().await?).map(Self::Store);
        }
        if store.is_named() {
            return database.open(&store.visit().await?, store).await;
        }
        note("keys that are still running are in the lock store, and are left out without --url");
        database.open(&Locker::memory(), store).await
    }

    pub(super) fn list(&self) -> ListRecords {
        match self {
            Self::Store(records) => records.list(),
            Self::Postgres(records) => records.list(),
            Self::Sqlite(records) => records.list(),
        }
    }

    pub(super) async fn get(&self, id: RecordId) -> Result<Option<Record>, LockError> {
        match self {
            Self::Store(records) => records.get(&id.0).await,
            Self::Postgres(records) => records.get(&id.0).await,
            Self::Sqlite(records) => records.get(&id.0).await,
        }
    }
}

pub(super) fn in_store(locker: &Locker) -> Result<Records> {
    Records::new(locker).map_err(|_| {
        anyhow!("this store keeps no idempotency records; name the one that does with --url, or use --db")
    })
}

impl Database {
    pub(crate) fn is_named(&self) -> bool {
        !self.location().is_empty()
    }

    /// Makes no file and no table. An error does not repeat the location, which may hold a password.
    pub(crate) async fn open(&self, locker: &Locker, store: &Store) -> Result<Source> {
        let opened = timeout(store.timeout(), self.connect(locker)).await;
        let opened = opened.unwrap_or_else(|_| Err(anyhow!("the database did not answer in time")));
        opened.map_err(|error| match error.downcast_ref() {
            Some(
                LockError::Config(reason) | LockError::Store(reason) | LockError::Unavailable { reason, .. },
            ) => doubt_the_database(&format!("--db: {reason}")),
            _ => anyhow!("--db: {error}"),
        })
    }

    async fn connect(&self, locker: &Locker) -> Result<Source> {
        let location = self.location();
        let in_url = ["sqlite://", "sqlite:"].iter().find_map(|scheme| location.strip_prefix(scheme));
        if in_url.is_some() || !location.contains("://") {
            let file = in_url.map_or(location, |rest| rest.split_once('?').map_or(rest, |(file, _)| file));
            let pool = PoolOptions::new().connect_with(SqliteConnectOptions::new().filename(file)).await;
            return Ok(Source::Sqlite(SqlRecords::migrated(locker, pool.map_err(LockError::from)?).await?));
        }
        // The driver's parser would take a part of a badly escaped password for a host or a database.
        let scheme = StoreUrl::parse(location, Options::default())?.scheme;
        ensure!(matches!(&*scheme, "postgres" | "postgresql"), "it is a postgres:// URL or a SQLite file");
        let options: PgConnectOptions = location.parse().map_err(LockError::from)?;
        // A pool would keep trying, and not say what is wrong.
        _ = options.connect().await.map_err(LockError::from)?.close().await;
        Ok(Source::Postgres(
            SqlRecords::migrated(locker, PoolOptions::new().connect_lazy_with(options)).await?,
        ))
    }

    /// Environment files often leave spaces and quotes around a value.
    fn location(&self) -> &str {
        self.db.as_deref().unwrap_or_default().trim().trim_matches(['"', '\''])
    }
}
