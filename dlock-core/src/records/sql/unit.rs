//! The transaction as its owner sees it: running its work, and ending it.

use std::{fmt, sync::Arc};

use tokio::time::timeout;

use super::{
    Tx,
    dialect::Dialect,
    session::{Session, after_loan},
    store::{Keyed, Store},
};
use crate::{Guard, LockError, backend::Record, runtime::LockObserver};

/// One transaction, its locks, and the key that it runs for if it has one. The layers are built on this.
///
/// Dropping it rolls back.
#[must_use = "dropping it rolls back"]
pub struct UnitOfWork<DB: Dialect> {
    session: Arc<Session<DB>>,
    key: Option<Keyed>,
    key_lock: Option<Guard>,
    /// `COMMIT` was sent, and may still take effect.
    is_in_doubt: bool,
}

impl<DB: Dialect> UnitOfWork<DB> {
    pub(super) fn new(store: &Arc<Store<DB>>, key: Option<(Keyed, Guard)>) -> Self {
        let (session, (key, key_lock)) = (Session::new(store), key.unzip());
        if let Some(lock) = &key_lock {
            session.locks.keep(lock);
        }
        Self { session, key, key_lock, is_in_doubt: false }
    }

    /// The transaction, for the work. The commit fails if this or a clone of it is still alive.
    pub fn tx(&self) -> Tx<DB> {
        Tx::counted(&self.session)
    }

    /// The transaction, for a request's extensions, where the commit does not mind it staying.
    pub fn extension(&self) -> Tx<DB> {
        Tx::uncounted(&self.session)
    }

    /// Whether there is nothing to commit, and nobody who might still add to it.
    pub fn is_unused(&self) -> bool {
        let is_unopened = self.session.state.try_lock().is_ok_and(|state| state.open.is_none());
        self.key.is_none() && is_unopened && !self.has_users()
    }

    /// The failure, if there has been one, after which the transaction can only roll back.
    pub fn check(&self) -> Result<(), LockError> {
        self.session.check()
    }

    fn has_users(&self) -> bool {
        Arc::strong_count(&self.session.users) > 1
    }

    /// Runs `work`, and keeps the transaction alive meanwhile. The work is stopped if the key's lock is lost.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Result<T, LockError> {
        let work = std::pin::pin!(self.session.watch(work));
        let work = async {
            tokio::select! {
                biased;
                output = work => output,
                never = self.session.keep_alive() => match never {},
            }
        };
        match &self.key_lock {
            Some(lock) => lock.protect(work).await,
            None => Ok(work.await),
        }
    }

    /// Commits, with `reply` in the key's record, and then releases the locks.
    ///
    /// Gives a record if the key is done though this commit was not seen to succeed: another run came
    /// first, or the database's answer was lost. After [`LockError::Unavailable`] it is safe to try again.
    /// Without a key, a commit whose answer was lost is [`LockError::Store`].
    pub async fn commit(mut self, reply: &[u8]) -> Result<Option<Record>, LockError> {
        let store = self.session.store.clone();
        let error = match store.bounded(self.try_commit(reply)).await {
            Ok(true) => {
                count("committed");
                self.release(false).await;
                return Ok(None);
            }
            Ok(false) => None,
            Err(error) if self.is_in_doubt && self.key.is_none() => Some(LockError::store(format!(
                "the answer to COMMIT was lost, so the transaction may have committed ({error})"
            ))),
            Err(error) => Some(error),
        };
        if let Some(error) = &error {
            // The error's own words are about the lock store, which has no part in most of these.
            let cause = match error {
                LockError::Config(cause)
                | LockError::Store(cause)
                | LockError::Unavailable { reason: cause, .. } => cause.to_string(),
                other => other.to_string(),
            };
            tracing::warn!(cause, in_doubt = self.is_in_doubt, "a transaction's commit failed");
        }
        let unread =
            || LockError::unavailable("another run of the key committed, but its record was not read");
        self.roll_back().await.map(Some).ok_or_else(|| error.unwrap_or_else(unread))
    }

    /// False if another run of the key has committed.
    async fn try_commit(&mut self, reply: &[u8]) -> Result<bool, LockError> {
        let session = &*self.session;
        if self.has_users() {
            return Err(LockError::config(
                "the work has ended, but a task or a reply's body still has its `Tx`, so nothing is committed",
            ));
        }
        let mut state = session.state.lock().await;
        session.check().map_err(|failure| match failure {
            LockError::Config(cause) | LockError::Store(cause) => {
                LockError::store(format!("the work succeeded after a failure in its transaction ({cause})"))
            }
            passing => passing,
        })?;
        if state.open.is_none() && self.key.is_none() {
            return Ok(true);
        }
        let lift_ban = DB::LIFT_BAN.filter(|_| state.commit_ban.is_some());
        // Where it is cheap, the database itself is asked whether the transaction is still open.
        state.may_be_broken |= DB::IS_IN_PROCESS;
        if !state.is_prepared() {
            Box::pin(session.prepare(&mut state)).await?;
        }
        let connection = state.connection();
        if let Some(lift_ban) = lift_ban {
            DB::run_raw(connection, lift_ban).await.map_err(after_loan)?;
        }
        if let Some(key) = &self.key
            && !session.store.insert(connection, key, reply).await?
        {
            return Ok(false);
        }
        session.locks.check()?;
        session.fail(ended());
        let open = state.close().expect("it has been prepared");
        self.is_in_doubt = true;
        let committed = open.transaction.commit().await;
        self.is_in_doubt = committed.as_ref().is_err_and(leaves_doubt);
        Ok(committed.map(|()| true)?)
    }

    /// Rolls back, and releases the locks.
    ///
    /// Gives the key's record if another run has committed meanwhile, which may be why this one failed.
    pub async fn roll_back(mut self) -> Option<Record> {
        let store = &self.session.store;
        self.session.fail(ended());
        // A rollback that takes longer goes on without a caller.
        _ = timeout(store.locker.settings().timeout, async {
            let open = self.session.state.lock().await.close()?;
            open.transaction.rollback().await.ok()
        })
        .await;
        let record = match &self.key {
            Some(key) => Box::pin(store.look_up(&key.id)).await.ok().flatten(),
            None => None,
        };
        count(match (self.is_in_doubt, &record) {
            (true, _) => "answer-lost",
            (false, Some(_)) => "superseded",
            (false, None) => "rolled-back",
        });
        if !self.is_in_doubt && record.is_none() {
            self.session.locks.forget_holds();
        }
        // No other commit of the key can follow that one.
        self.is_in_doubt &= record.is_none();
        if !self.is_in_doubt {
            // The key's lock is waited for too, or a retry could find the key running.
            self.release(true).await;
        }
        record
    }

    /// Where other locks are waited for, the key's goes with them at no cost.
    async fn release(&mut self, must_wait_for_key: bool) {
        let mut guards = Vec::from_iter(self.session.locks.end());
        // One of them is the transaction's own guard on the key's lock.
        let has_others = guards.len() > 1;
        guards.extend(self.key_lock.take_if(|_| must_wait_for_key || has_others));
        if let Err(error) = LockObserver::ignore(Guard::release_all(guards)).await {
            tracing::debug!(%error, "the transaction has ended, but a lock of it did not end cleanly");
        }
    }
}

fn ended() -> LockError {
    LockError::config("a `Tx` was used after its transaction had ended")
}

fn count(outcome: &'static str) {
    metrics::counter!("dlock_transactions_total", "outcome" => outcome).increment(1);
}

/// A database that answers `COMMIT` with an error has not committed, unless it is closing the connection.
fn leaves_doubt(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    code.is_none_or(|code| code.len() == 5 && ["08", "57", "58"].iter().any(|class| code.starts_with(class)))
}

impl<DB: Dialect> Drop for UnitOfWork<DB> {
    fn drop(&mut self) {
        self.session.fail(ended());
        // A `Tx` that lives on must not keep the transaction open.
        if let Ok(mut state) = self.session.state.try_lock() {
            state.close();
        }
        if self.is_in_doubt {
            // The next holder must not read before a commit that is still on its way.
            self.session.locks.end().for_each(Guard::run_out);
        } else {
            self.session.locks.forget_holds();
            self.session.locks.end().for_each(drop);
        }
    }
}

impl<DB: Dialect> fmt::Debug for UnitOfWork<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnitOfWork").field("key_lock", &self.key_lock).finish_non_exhaustive()
    }
}
