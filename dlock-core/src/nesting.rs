//! Which locks the running code is already under, so that it never waits for itself.

use std::sync::Arc;

use crate::{Held, LockError, Locker};

struct Scope {
    held: Held,
    outer: Option<Arc<Scope>>,
}

tokio::task_local! {
    static SCOPE: Arc<Scope>;
}

/// The scope belongs to the future, not the task: two futures in one task still wait for each other.
pub(crate) fn inside<F: Future>(held: &Held, work: F) -> impl Future<Output = F::Output> + use<F> {
    SCOPE.scope(Arc::new(Scope { held: held.clone(), outer: SCOPE.try_with(Arc::clone).ok() }), work)
}

pub(crate) fn refuse_reentry(locker: &Locker, key: &str) -> Result<(), LockError> {
    let is_held = |scope: &Arc<Scope>| {
        std::iter::successors(Some(scope), |scope| scope.outer.as_ref())
            .flat_map(|scope| scope.held.holds.iter())
            .any(|hold| hold.request.key == key && hold.locker.is(locker))
    };
    match SCOPE.try_with(is_held) {
        Ok(true) => Err(LockError::Reentrant { key: key.to_owned() }),
        _ => Ok(()),
    }
}
