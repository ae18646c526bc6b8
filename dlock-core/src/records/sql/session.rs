//! What a transaction's owner and its users share: its connection, its locks and its first failure.

use std::{
    convert::Infallible,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use sqlx::Connection;
use tokio::{
    sync::{Mutex, MutexGuard},
    time::{sleep, timeout},
};

use super::{
    dialect::Dialect,
    running,
    store::{Open, Store},
};
use crate::{
    Held, LockError,
    backend::Shape,
    lock::{Lease, Retained},
};

tokio::task_local! {
    static ENCLOSING: Arc<Enclosing>;
}

/// What a transaction that begins inside another's work must know, so as not to wait for its own caller.
struct Enclosing {
    /// The address of its store.
    store: usize,
    locks: Arc<Retained>,
    is_open: AtomicBool,
}

pub(super) struct Session<DB: Dialect> {
    pub(super) store: Arc<Store<DB>>,
    pub(super) locks: Arc<Retained>,
    pub(super) state: Mutex<State<DB>>,
    /// Each `Tx` in the hands of the work has a clone.
    pub(super) users: Arc<()>,
    /// Why nothing more can be done. Its owner sets this too, when the transaction ends.
    failure: OnceLock<LockError>,
    as_enclosing: Arc<Enclosing>,
    outer: Option<Arc<Enclosing>>,
}

pub(super) struct State<DB: Dialect> {
    pub(super) open: Option<Open<DB>>,
    /// The last use was not seen to end well: it was dropped, or it was a loan of the connection.
    pub(super) may_be_broken: bool,
    /// Set by the first loan, and dropped before the transaction ends.
    pub(super) commit_ban: Option<Arc<()>>,
    /// Here rather than in a call, which may be dropped.
    unfenced: Vec<Arc<Lease>>,
}

impl<DB: Dialect> State<DB> {
    pub(super) fn connection(&mut self) -> &mut DB::Connection {
        &mut self.open.as_mut().expect("the session has been entered").transaction
    }

    pub(super) fn is_prepared(&self) -> bool {
        self.open.is_some() && !self.may_be_broken && self.unfenced.is_empty()
    }

    pub(super) fn close(&mut self) -> Option<Open<DB>> {
        self.commit_ban = None;
        self.open.take()
    }
}

impl<DB: Dialect> Session<DB> {
    pub(super) fn new(store: &Arc<Store<DB>>) -> Arc<Self> {
        let (locks, address) = (Arc::<Retained>::default(), Arc::as_ptr(store).addr());
        // At once, since work that is detached can outlive the code that took these locks.
        let unfenced = locks.keep_current();
        Arc::new(Self {
            store: store.clone(),
            state: Mutex::new(State { open: None, may_be_broken: false, commit_ban: None, unfenced }),
            users: Arc::default(),
            failure: OnceLock::new(),
            as_enclosing: Arc::new(Enclosing { store: address, locks: locks.clone(), is_open: false.into() }),
            outer: ENCLOSING.try_with(Arc::clone).ok().filter(|outer| outer.store == address),
            locks,
        })
    }

    /// Runs the transaction's work, and learns of the locks that it takes.
    pub(super) fn watch<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F, DB> {
        ENCLOSING.scope(self.as_enclosing.clone(), self.locks.watch(work))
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
        let mut state = self.take_turn().await?;
        self.check()?;
        state.unfenced.extend(self.locks.keep_current());
        state.unfenced.extend(also.into_iter().flat_map(|held| self.locks.keep(held)));
        if !state.is_prepared() {
            // Boxed, to keep the future of every other statement small.
            Box::pin(self.store.bounded(self.prepare(&mut state))).await.map_err(|error| {
                tracing::warn!(%error, "a transaction cannot go on");
                self.fail(error)
            })?;
        }
        Ok(state)
    }

    /// The borrower of the connection may be the one that is waiting here.
    async fn take_turn(&self) -> Result<MutexGuard<'_, State<DB>>, LockError> {
        let mut turn = std::pin::pin!(self.state.lock());
        loop {
            match timeout(self.store.locker.settings().lease, &mut turn).await {
                Ok(state) => return Ok(state),
                Err(_) if self.locks.is_lent() => {
                    let reason = "a `Tx` waited for a lease while a clone of it kept `connection()`";
                    return Err(self.fail(LockError::config(reason)));
                }
                Err(_) => {}
            }
        }
    }

    pub(super) async fn prepare(&self, state: &mut State<DB>) -> Result<(), LockError> {
        // The record's unique id is all the fence that a key's lock needs.
        state.unfenced.retain(|lease| !running::is_lock_name(&lease.request.key));
        self.refuse_to_wait_for_outer(&state.unfenced)?;
        let open = match &mut state.open {
            Some(open) => open,
            unopened => unopened.insert(self.store.begin().await?),
        };
        self.as_enclosing.is_open.store(true, Relaxed);
        if state.may_be_broken {
            // sqlx rolls the whole transaction back if the start of a savepoint is dropped.
            if !open.transaction.is_in_transaction() {
                return Err(LockError::store("the transaction ended while its connection was lent"));
            }
            let explain = if state.commit_ban.is_some() { after_loan } else { LockError::from };
            DB::run_raw(&mut open.transaction, DB::CHECK_INTACT).await.map_err(explain)?;
            state.may_be_broken = false;
        }
        // Every transaction takes rows in the same order, so none waits for another in a circle.
        state.unfenced.sort_unstable_by(|one, other| other.request.key.cmp(&one.request.key));
        while let Some(lease) = state.unfenced.last() {
            state.may_be_broken = true;
            self.store.fence(&mut open.transaction, lease).await?;
            state.may_be_broken = false;
            state.unfenced.pop();
        }
        Ok(())
    }

    fn refuse_to_wait_for_outer(&self, unfenced: &[Arc<Lease>]) -> Result<(), LockError> {
        let Some(outer) = self.outer.as_ref().filter(|outer| outer.is_open.load(Relaxed)) else {
            return Ok(());
        };
        let shares_a_fence = unfenced
            .iter()
            .any(|lease| lease.request.shape == Shape::Exclusive && outer.locks.has(&lease.request.key));
        if DB::HAS_ONE_WRITER || shares_a_fence {
            return Err(LockError::config(
                "this transaction is inside another, and would wait for it to end",
            ));
        }
        Ok(())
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

/// The database's own words are about a statement of ours, which the borrower has never seen.
pub(super) fn after_loan(error: sqlx::Error) -> LockError {
    let cause = LockError::from(error);
    let explained = match &cause {
        LockError::Unavailable { reason, .. } => LockError::unavailable(format!(
            "the lent connection broke, as it also does after a COMMIT on it ({reason})"
        )),
        LockError::Config(reason) | LockError::Store(reason) => {
            LockError::store(format!("the transaction failed or was ended on the lent connection ({reason})"))
        }
        _ => return cause,
    };
    explained.caused_by(cause)
}
