//! Which locks the running code is already under, so that it never waits for itself, and never
//! goes on once one of them is lost.

use std::sync::Arc;

use futures_util::future::select_all;
use tokio::time::Instant;

use crate::{Held, LockError, Locker, hold::Hold};

pub(crate) struct Scope {
    held: Held,
    outer: Option<Arc<Scope>>,
}

tokio::task_local! {
    static SCOPE: Arc<Scope>;
}

impl Scope {
    pub(crate) fn enter(held: &Held) -> Arc<Self> {
        Arc::new(Self { held: held.clone(), outer: Self::current() })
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
        match self.outer_holds().find(|hold| hold.covers_until().is_some_and(|until| until <= Instant::now()))
        {
            Some(hold) => Err(LockError::Lost { key: hold.request.key.clone() }),
            None => Ok(()),
        }
    }

    /// Resolves once `check` fails.
    pub(crate) async fn lost(&self) {
        let Some(outer) = &self.outer else { return self.held.lost().await };
        tokio::select! {
            () = self.held.lost() => {}
            () = outer.uncovered() => {}
        }
    }

    /// Resolves once work that has outlived its caller must stop.
    pub(crate) async fn uncovered(&self) {
        select_all(self.holds().map(|hold| Box::pin(hold.uncovered()))).await;
    }

    fn holds(&self) -> impl Iterator<Item = &Arc<Hold>> {
        self.held.holds.iter().chain(self.outer_holds())
    }

    fn outer_holds(&self) -> impl Iterator<Item = &Arc<Hold>> {
        std::iter::successors(self.outer.as_ref(), |scope| scope.outer.as_ref())
            .flat_map(|scope| &*scope.held.holds)
    }
}

pub(crate) fn refuse_reentry(locker: &Locker, key: &str) -> Result<(), LockError> {
    let is_held = |scope: &Arc<Scope>| {
        scope.holds().any(|hold| hold.request.key == key && hold.locker.is(locker) && !hold.is_lost())
    };
    match SCOPE.try_with(is_held) {
        Ok(true) => Err(LockError::Reentrant { key: key.to_owned() }),
        _ => Ok(()),
    }
}
