//! Exactly once: a key's record and a lock's fence commit in the same transaction as the work.
//!
//! The work may start more than once, and its writes land once. The guarantee is the unique id of the
//! record. The `Locker` only spares a second run while the first is going on.
//!
//! `IdempotencyLayer::transactional` and `TransactionLayer` in dlock-tower are built on this.
//!
//! ```
//! # #[cfg(feature = "sqlite")]
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), dlock_core::LockError> {
//! use dlock_core::{LockError, Locker, records::sql::{SqlRecords, Tx}};
//! use sqlx::{Sqlite, SqlitePool};
//!
//! async fn credit(mut tx: Tx<Sqlite>) -> Result<(), LockError> {
//!     sqlx::query("INSERT INTO credits VALUES (10)").execute(&mut tx).await?;
//!     Ok(())
//! }
//!
//! let pool = SqlitePool::connect("sqlite::memory:").await?;
//! # sqlx::query("CREATE TABLE credits (amount)").execute(&pool).await?;
//! let records = SqlRecords::new(&Locker::memory(), pool).await?;
//! assert_eq!(records.once("credits", "message-1", credit).await?, Some(()));
//! assert_eq!(records.once("credits", "message-1", credit).await?, None);
//! # Ok(())
//! # }
//! # #[cfg(not(feature = "sqlite"))]
//! # fn main() {}
//! ```

mod dialect;
mod fence;
mod operate;
#[cfg(feature = "postgres")]
mod postgres;
mod query;
mod running;
mod session;
mod sieve;
#[cfg(feature = "sqlite")]
mod sqlite;
mod store;
mod sweep;
mod syntax;
mod tx;
mod unit;

use std::{
    fmt,
    future::pending,
    sync::Arc,
    time::{Duration, SystemTime},
};

pub use dialect::Dialect;
use sqlx::{Pool, Transaction};
use tokio::time::sleep;
pub use tx::{Tx, TxConnection};
pub use unit::UnitOfWork;

use self::{
    sieve::Sieve,
    store::{Keyed, Store},
};
use super::{Digest, KeyKind, Origin, Record, RecordState, record_id, scope_digest};
use crate::{
    Held, LockError, Locker,
    backend::{DEFAULT_RETENTION, LONGEST_KEEP, within},
    key,
    runtime::{LockObserver, telemetry},
};

/// How long a replay waits for a lock store that is in trouble, before it does without.
const LOCK_IS_LATE: Duration = Duration::from_millis(100);

/// Records and fences in the application's own database. Clones share all but their retention.
pub struct SqlRecords<DB: Dialect> {
    store: Arc<Store<DB>>,
    sieve: Arc<Sieve<DB>>,
    retention: Duration,
    retention_is_chosen: bool,
}

/// The outcome of [`SqlRecords::claim`].
#[derive(Debug)]
#[must_use]
#[non_exhaustive]
pub enum SqlClaimed<DB: Dialect> {
    /// The key is not done, and as far as the `Locker` knows nobody else runs it.
    New(UnitOfWork<DB>),
    /// The key is running or done.
    Existing(Record),
}

impl<DB: Dialect> SqlRecords<DB> {
    /// Makes dlock's tables if they are missing, checks their version, and starts sweeping them.
    /// Instances may do this at the same time.
    pub async fn new(locker: &Locker, pool: Pool<DB>) -> Result<Self, LockError> {
        Store::open(locker, pool, true).await.map(Self::sweeping)
    }

    /// Like [`new`](Self::new), but fails unless your own [migration](Dialect::MIGRATION) has made the tables.
    pub async fn migrated(locker: &Locker, pool: Pool<DB>) -> Result<Self, LockError> {
        Store::open(locker, pool, false).await.map(Self::sweeping)
    }

    fn sweeping(store: Store<DB>) -> Self {
        let store = Arc::new(store);
        tokio::spawn(sweep::keep_sweeping(Arc::downgrade(&store), store.locker.settings().lease));
        Self {
            sieve: Arc::new(Sieve::new(&store)),
            store,
            retention: DEFAULT_RETENTION,
            retention_is_chosen: false,
        }
    }

    /// How long a record is kept: 1 ms to a year, and 24 h by default.
    pub fn retention(self, retention: Duration) -> Result<Self, LockError> {
        within("the retention", retention, Duration::from_millis(1)..=LONGEST_KEEP)?;
        Ok(Self { retention, retention_is_chosen: true, ..self })
    }

    /// Keeps records for a week, unless a retention is set before or after.
    #[must_use]
    pub fn a_week_by_default(self) -> Self {
        let retention = if self.retention_is_chosen { self.retention } else { DEFAULT_RETENTION * 7 };
        Self { retention, ..self }
    }

    /// The `Locker` that keeps a second run of a key from starting beside the first.
    pub fn locker(&self) -> &Locker {
        &self.store.locker
    }

    /// Runs `work` in a transaction, and commits it with a record of `key`, unless `queue` has one already.
    ///
    /// Gives `None` for a key that is done, and [`LockError::Busy`] for one that is running. An error of
    /// `work` rolls back. After any error it is safe to call again. Both names are 1 to 1,024 bytes.
    ///
    /// # Cancel safety
    ///
    /// Dropping this leaves the work and its record either both committed or both rolled back.
    pub async fn once<T, E, F>(
        &self,
        queue: &str,
        key: &str,
        work: impl FnOnce(Tx<DB>) -> F,
    ) -> Result<Option<T>, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<LockError>,
    {
        key::validate(queue).and(key::validate(key))?;
        let id = record_id(KeyKind::Job, scope_digest([queue]), key);
        let unit = match self.claim(id, Digest::default(), key, queue).await? {
            SqlClaimed::New(unit) => unit,
            SqlClaimed::Existing(Record { state: RecordState::Done(_), .. }) => return Ok(None),
            SqlClaimed::Existing(_) => return Err(LockError::Busy { key: key.into() }.into()),
        };
        complete(unit, work).await
    }

    /// Runs `work` in a transaction that its locks fence, and commits unless it gives an error.
    ///
    /// # Cancel safety
    ///
    /// Dropping this rolls back, unless the commit has been sent.
    pub async fn transaction<T, E, F>(&self, work: impl FnOnce(Tx<DB>) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<LockError>,
    {
        Ok(complete(self.begin(), work).await?.expect("only a key can be done by another"))
    }

    /// Fences a plain sqlx transaction: fails with [`LockError::Lost`] if a later holder of `lock` has been
    /// there, and keeps later ones out until it ends. Call it first, and keep the guard until the commit.
    ///
    /// Nothing here ends the transaction of a frozen process, as it does for [`transaction`](Self::transaction).
    pub async fn fence(&self, transaction: &mut Transaction<'_, DB>, lock: &Held) -> Result<(), LockError> {
        let mut leases = Vec::from_iter(lock.leases.iter());
        leases.sort_unstable_by_key(|lease| &lease.request.key);
        for lease in leases {
            self.store.bounded(self.store.fence(transaction, lease)).await?;
        }
        lock.check()
    }

    /// A transaction without a key. It takes no connection yet.
    pub fn begin(&self) -> UnitOfWork<DB> {
        UnitOfWork::new(&self.store, None)
    }

    /// A transaction for the record `id`, or that record. Listings show `key` and `route`.
    ///
    /// # Cancel safety
    ///
    /// Dropping this leaves nothing.
    pub async fn claim(
        &self,
        id: Digest,
        fingerprint: Digest,
        key: impl Into<String>,
        route: impl Into<String>,
    ) -> Result<SqlClaimed<DB>, LockError> {
        let origin = Origin::new(key, route, SystemTime::now(), self.locker().identity().clone());
        let mut keyed = Keyed { id, fingerprint, origin, retention: self.retention, may_replace: false };
        let lock = self.locker().try_lock(running::lock_name(&id)).label(running::label(&keyed));
        let done_long_ago = async {
            sleep(LOCK_IS_LATE).await;
            match Box::pin(self.store.look_up(&id)).await {
                Ok(Some(record)) => record,
                _ => pending().await,
            }
        };
        let lock = tokio::select! {
            biased;
            lock = LockObserver::ignore(lock) => lock,
            record = done_long_ago => return Ok(SqlClaimed::Existing(record)),
        };
        // After the lock, so that a run which has just let go of it is seen.
        keyed.may_replace = self.sieve.may_have_row(id).await;
        let done = if keyed.may_replace { Box::pin(self.store.look_up(&id)).await } else { Ok(None) };
        let done = done.inspect_err(|error| telemetry::refused("claim", error))?;
        match (done, lock) {
            (Some(record), _) => Ok(SqlClaimed::Existing(record)),
            (None, Ok(lock)) => Ok(SqlClaimed::New(UnitOfWork::new(&self.store, Some((keyed, lock))))),
            (None, Err(LockError::Busy { .. })) => {
                let just_ended = || Record::new(fingerprint, RecordState::Running, None);
                Ok(SqlClaimed::Existing(self.running(&id).await?.unwrap_or_else(just_ended)))
            }
            (None, Err(error)) => Err(error),
        }
    }
}

/// `None` if the key is done, but not by a commit that was seen to succeed here.
async fn complete<DB: Dialect, T, E, F>(
    unit: UnitOfWork<DB>,
    work: impl FnOnce(Tx<DB>) -> F,
) -> Result<Option<T>, E>
where
    F: Future<Output = Result<T, E>>,
    E: From<LockError>,
{
    // Boxed, or a transaction inside another overflows a debug build's stack.
    match Box::pin(unit.run(work(unit.tx()))).await.unwrap_or_else(|lost| Err(lost.into())) {
        Ok(output) => Ok(Box::pin(unit.commit(&[])).await?.is_none().then_some(output)),
        Err(error) => Box::pin(unit.roll_back()).await.map(|_| None).ok_or(error),
    }
}

impl<DB: Dialect> Clone for SqlRecords<DB> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), sieve: self.sieve.clone(), ..*self }
    }
}

impl<DB: Dialect> fmt::Debug for SqlRecords<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlRecords").field("retention", &self.retention).finish_non_exhaustive()
    }
}
