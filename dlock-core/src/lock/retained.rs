//! Locks that outlast their guards, because a transaction that was used under them is still open.
//!
//! The transaction takes a guard of its own on such a lease, and a lease ends with its last guard.
#![cfg_attr(not(any(feature = "postgres", feature = "sqlite")), allow(dead_code))]

use std::{
    collections::HashMap,
    mem,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{Guard, Held, Locker, lease::Lease, nesting::Scope};
use crate::{LockError, backend::Shape};

tokio::task_local! {
    static CURRENT: Arc<Retained>;
}

/// The guards of one lease.
pub(super) struct Guards {
    count: u32,
    /// The latest that any of them has asked for.
    keep_until: Option<Instant>,
    /// Told when one goes, since the transaction may then reuse the lease.
    retainer: Option<Arc<Notify>>,
}

impl Guards {
    pub(super) fn one() -> Self {
        Self { count: 1, keep_until: None, retainer: None }
    }
}

impl Lease {
    /// Counts a guard out. If it was the last, says until when the lock is to stay taken.
    pub(super) fn lose_guard(&self, keep_until: Option<Instant>) -> Option<Option<Instant>> {
        let mut guards = self.guards.lock();
        guards.count = guards.count.checked_sub(1)?;
        guards.keep_until = guards.keep_until.max(keep_until);
        if let Some(retainer) = &guards.retainer {
            retainer.notify_waiters();
        }
        (guards.count == 0).then_some(guards.keep_until)
    }

    /// Counts every guard out, and says until when the lock is to stay taken.
    pub(super) fn lose_all_guards(&self, keep_until: Option<Instant>) -> Option<Instant> {
        let mut guards = self.guards.lock();
        guards.count = 0;
        guards.keep_until.max(keep_until)
    }

    pub(super) fn drop_guard(&self, keep_until: Option<Instant>) {
        if let Some(keep_until) = self.lose_guard(keep_until) {
            drop(self.end(keep_until));
        }
    }
}

/// The locks of one transaction.
#[derive(Default)]
pub(crate) struct Retained {
    state: Mutex<State>,
    guard_gone: Arc<Notify>,
}

#[derive(Default)]
struct State {
    /// What the transaction's work has been granted since it last used the transaction.
    granted: Vec<Weak<Lease>>,
    /// By name. One has several guards only if it was taken on several `Locker`s, or shared.
    guards: HashMap<String, Vec<Guard>>,
    /// The connection is lent, so no fence could come ahead of the next statement.
    is_lent: bool,
    has_ended: bool,
}

impl Retained {
    /// Runs `work`, and learns of the locks that it takes.
    pub(crate) fn watch<F: Future>(self: &Arc<Self>, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), work)
    }

    /// Keeps `held`, and gives those of its leases that are still to be fenced.
    pub(crate) fn keep(&self, held: &Held) -> Vec<Arc<Lease>> {
        let mut state = self.state.lock();
        held.leases.iter().filter(|lease| self.keep_one(&mut state, lease).unwrap_or(true)).cloned().collect()
    }

    /// Keeps every lock that the caller is under, and gives the leases that are still to be fenced.
    ///
    /// A lock that the work has taken and let go is over. One that the caller is inside is given even if it
    /// has ended, so that its fence fails.
    pub(crate) fn keep_current(&self) -> Vec<Arc<Lease>> {
        let (scope, mut state) = (Scope::current(), self.state.lock());
        let granted = mem::take(&mut state.granted);
        let granted = granted.iter().filter_map(Weak::upgrade).map(|lease| (lease, false));
        let around = scope.iter().flat_map(|scope| scope.leases()).map(|lease| (lease.clone(), true));
        let unfenced = granted
            .chain(around)
            .filter(|(lease, is_around)| self.keep_one(&mut state, lease).unwrap_or(*is_around));
        unfenced.map(|(lease, _)| lease).collect()
    }

    /// Whether the lease is still to be fenced, or `None` if it has ended.
    fn keep_one(&self, state: &mut State, lease: &Arc<Lease>) -> Option<bool> {
        let key = &lease.request.key;
        let kept = || state.guards.get(key).into_iter().flatten().map(|guard| &guard.leases[0]);
        if state.has_ended || kept().any(|kept| Arc::ptr_eq(kept, lease)) {
            return Some(false);
        }
        let is_fenced = kept().any(|kept| kept.request.shape == Shape::Exclusive);
        let mut guards = lease.guards.lock();
        if guards.count == 0 {
            return None;
        }
        guards.count += 1;
        guards.retainer = Some(self.guard_gone.clone());
        state.guards.entry(key.clone()).or_default().push(Guard::new(Arc::new([lease.clone()])));
        Some(!is_fenced)
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.state.lock().guards.contains_key(key)
    }

    pub(crate) fn set_lent(&self, is_lent: bool) {
        self.state.lock().is_lent = is_lent;
    }

    pub(crate) fn is_lent(&self) -> bool {
        self.state.lock().is_lent
    }

    /// After a rollback, `keep_for` would keep a retry from doing what has just been undone.
    pub(crate) fn forget_holds(&self) {
        for guard in self.state.lock().guards.values().flatten() {
            guard.leases[0].guards.lock().keep_until = None;
        }
    }

    /// [`LockError::Lost`] if any of them can no longer be trusted.
    pub(crate) fn check(&self) -> Result<(), LockError> {
        self.state.lock().guards.values().flatten().try_for_each(|guard| guard.check())
    }

    /// Hands over the guards, and takes no more.
    pub(crate) fn end(&self) -> impl Iterator<Item = Guard> + use<> {
        let state = mem::replace(&mut *self.state.lock(), State { has_ended: true, ..State::default() });
        state.guards.into_values().flatten()
    }

    /// The caller's transaction, if it is in one.
    pub(super) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    /// Awaits `grant`, unless the lock is, or comes to be, held by this transaction alone.
    pub(super) async fn reuse_or(
        &self,
        (locker, key, shape): (&Locker, String, Shape),
        grant: impl Future<Output = Result<Arc<Lease>, LockError>>,
    ) -> Result<Arc<Lease>, LockError> {
        if self.is_lent() && !self.has(&key) {
            return Err(LockError::config(format!(
                "the lock {key:?} could not fence its transaction; take it before `tx.connection()`"
            )));
        }
        let reused = async {
            loop {
                let guard_gone = self.guard_gone.notified();
                if let Some(reused) = self.reuse(locker, &key, shape) {
                    return reused;
                }
                guard_gone.await;
            }
        };
        let lease = tokio::select! {
            biased;
            reused = reused => return reused,
            granted = grant => granted?,
        };
        let granted = &mut self.state.lock().granted;
        if granted.len() == granted.capacity() {
            granted.retain(|lease| lease.strong_count() > 0);
        }
        granted.push(Arc::downgrade(&lease));
        Ok(lease)
    }

    fn reuse(&self, locker: &Locker, key: &str, shape: Shape) -> Option<Result<Arc<Lease>, LockError>> {
        self.state.lock().guards.get(key)?.iter().find_map(|guard| {
            let lease = &guard.leases[0];
            if !lease.locker.is(locker) || lease.is_lost() {
                return None;
            }
            let mut guards = lease.guards.lock();
            // `keep_for` keeps out its own transaction too.
            if guards.count != 1 || guards.keep_until.is_some_and(|until| until > Instant::now()) {
                return None;
            }
            if ![shape, Shape::Exclusive].contains(&lease.request.shape) {
                return Some(Err(LockError::Reentrant { key: key.into() }));
            }
            guards.count += 1;
            Some(Ok(lease.clone()))
        })
    }
}
