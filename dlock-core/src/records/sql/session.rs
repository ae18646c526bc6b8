//! What a transaction's owner and its users share: its connection, its locks and its first failure.

use std::{convert::Infallible, sync::Arc, sync::OnceLock};

use sqlx::Connection;
use tokio::{
    sync::{Mutex, MutexGuard},
    time::sleep,
};

use super::{
    dialect::Dialect,
    store::{Open, Store},
};
use crate::{
    Held, LockError,
    lock::{Lease, Retained},
};

pub(super) struct Session<DB: Dialect> {
    pub(super) store: Arc<Store<DB>>,
    pub(super) locks: Arc<Retained>,
    pub(super) state: Mutex<State<DB>>,
    /// Each `Tx` in the hands of the work has a clone.
    pub(super) users: Arc<()>,
    /// Why nothing more can be done. Its owner sets this too, when the transaction ends.
    failure: OnceLock<LockError>,
}

pub(super) struct State<DB: Dialect> {
    pub(super) open: Option<Open<DB>>,
    /// Here rather than in a call, which may be dropped.
    unfenced: Vec<Arc<Lease>>,
}

impl<DB: Dialect> Session<DB> {
    pub(super) fn new(store: &Arc<Store<DB>>) -> Arc<Self> {
        Arc::new(Self {
            store: store.clone(),
            locks: Arc::default(),
            state: Mutex::new(State { open: None, unfenced: Vec::new() }),
            users: Arc::default(),
            failure: OnceLock::new(),
        })
    }

    /// Gives the first failure, which is the cause of any other.
    pub(super) fn fail(&self, error: LockError) -> LockError {
        self.failure.get_or_init(|| error).clone()
    }

    pub(super) fn check(&self) -> Result<(), LockError> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// The open transaction, fenced by every lock that the caller is under.
    pub(super) async fn enter(&self, also: Option<&Held>) -> Result<MutexGuard<'_, State<DB>>, LockError> {
        let mut state = self.state.lock().await;
        self.check()?;
        state.unfenced.extend(self.locks.keep_current());
        if let Some(held) = also {
            state.unfenced.extend(self.locks.keep(held));
            held.check().map_err(|error| self.fail(error))?;
        }
        if state.open.is_none() || !state.unfenced.is_empty() {
            // Boxed, to keep the future of every other statement small.
            Box::pin(self.store.bounded(self.prepare(&mut state))).await.map_err(|error| {
                tracing::warn!(%error, "a transaction could not begin, or be fenced");
                self.fail(error)
            })?;
        }
        Ok(state)
    }

    pub(super) async fn prepare<'a>(
        &self,
        state: &'a mut State<DB>,
    ) -> Result<&'a mut DB::Connection, LockError> {
        let open = match &mut state.open {
            Some(open) => open,
            unopened => unopened.insert(self.store.begin().await?),
        };
        // Every transaction takes rows in the same order, so none waits for another in a circle.
        state.unfenced.sort_unstable_by(|one, other| other.request.key.cmp(&one.request.key));
        while let Some(lease) = state.unfenced.last() {
            self.store.fence(&mut open.transaction, lease).await?;
            state.unfenced.pop();
        }
        Ok(&mut open.transaction)
    }

    /// Keeps the server from taking the transaction of a slow handler for that of a frozen process.
    pub(super) async fn keep_alive(&self) -> Infallible {
        while !DB::HAS_ONE_WRITER && self.check().is_ok() {
            sleep(self.store.locker.settings().lease / 3).await;
            // A connection that is in use is not idle.
            if let Ok(mut state) = self.state.try_lock()
                && let Some(open) = &mut state.open
                && let Err(error) = open.transaction.ping().await
            {
                self.fail(error.into());
            }
        }
        std::future::pending().await
    }
}
