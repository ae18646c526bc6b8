//! Which locks the running code is already under, so that it never waits for itself, and never
//! goes on once one of them is lost.

use std::{future::pending, sync::Arc};

use futures_util::future::{OptionFuture, select_all};
use tokio::time::Instant;

use super::{Held, Locker, lease::Lease, time_limit};
use crate::{LockError, backend::until, runtime::Detached};

pub(crate) struct Scope {
    held: Held,
    outer: Option<Arc<Scope>>,
    limit: Option<Instant>,
}

tokio::task_local! {
    static SCOPE: Arc<Scope>;
}

impl Scope {
    pub(crate) fn enter(held: &Held) -> Arc<Self> {
        let outer = Self::current();
        Arc::new(Self {
            held: held.clone(),
            limit: time_limit::current().or(outer.as_ref().and_then(|outer| outer.limit)),
            outer,
        })
    }

    pub(crate) fn current() -> Option<Arc<Self>> {
        SCOPE.try_with(Arc::clone).ok()
    }

    /// The scope belongs to the future, not the task: two futures in one task still wait for each other.
    pub(crate) fn run<F: Future>(self: &Arc<Self>, work: F) -> impl Future<Output = F::Output> + use<F> {
        SCOPE.scope(self.clone(), work)
    }

    pub(crate) fn check(&self) -> Result<(), LockError> {
        self.held.check()?;
        if self.limit.is_some_and(|limit| limit <= Instant::now()) {
            return Err(LockError::Lost { key: self.held.key().into() });
        }
        match self
            .outer_leases()
            .find(|lease| lease.covers_until().is_some_and(|until| until <= Instant::now()))
        {
            Some(lease) => Err(LockError::Lost { key: lease.request.key.clone() }),
            None => Ok(()),
        }
    }

    /// Resolves once `check` fails.
    pub(crate) async fn lost(&self) {
        if self.outer.is_none() && self.limit.is_none() {
            return self.held.lost().await;
        }
        // Boxed, to keep the future of the common case small.
        Box::pin(self.lost_here_or_outside()).await;
    }

    async fn lost_here_or_outside(&self) {
        tokio::select! {
            () = self.held.lost() => {}
            Some(()) = OptionFuture::from(self.outer.as_deref().map(Self::uncovered)) => {}
            _ = until(self.limit, pending::<()>()) => {}
        }
    }

    /// Resolves once work that has outlived its caller must stop.
    pub(crate) async fn uncovered(&self) {
        select_all(self.leases().map(|lease| Box::pin(lease.uncovered()))).await;
    }

    pub(super) fn leases(&self) -> impl Iterator<Item = &Arc<Lease>> {
        self.held.leases.iter().chain(self.outer_leases())
    }

    fn outer_leases(&self) -> impl Iterator<Item = &Arc<Lease>> {
        std::iter::successors(self.outer.as_ref(), |scope| scope.outer.as_ref())
            .flat_map(|scope| &*scope.held.leases)
    }
}

impl<T: Send + 'static> Detached<T> {
    /// Stops the work after all if a lock is lost whose [`protect`](Held::protect) the caller is in.
    pub fn unless_lock_is_lost(mut self) -> Self {
        let Some(scope) = Scope::current() else { return self };
        self.supervisor = Some(Box::new(|work| {
            Box::pin(async move {
                tokio::select! {
                    biased;
                    () = scope.uncovered() => {}
                    _ = scope.run(work) => {}
                }
            })
        }));
        self
    }
}

pub(crate) fn refuse_reentry(locker: &Locker, key: &str) -> Result<(), LockError> {
    let is_held = |scope: &Arc<Scope>| {
        scope.leases().any(|lease| lease.request.key == key && lease.locker.is(locker) && !lease.is_lost())
    };
    match SCOPE.try_with(is_held) {
        Ok(true) => Err(LockError::Reentrant { key: key.to_owned() }),
        _ => Ok(()),
    }
}
