//! The moment by which a piece of work must end, with all that it does under locks.

use tokio::time::{Instant, timeout_at};

tokio::task_local! {
    static LIMIT: Instant;
}

/// Stops `work` at `limit`, and with it whatever it has detached under a lock.
pub(crate) async fn limited<F: Future>(limit: Instant, work: F) -> Option<F::Output> {
    let limit = current().map_or(limit, |outer| outer.min(limit));
    timeout_at(limit, LIMIT.scope(limit, work)).await.ok()
}

pub(super) fn current() -> Option<Instant> {
    LIMIT.try_get().ok()
}

/// When a call for a lock must stop waiting, and when it must have its answer. It is refused a little
/// before the work is stopped, so that the work can still say that it has done nothing.
pub(super) fn for_acquire(started: Instant) -> Option<(Instant, Instant)> {
    let limit = current()?;
    let margin = (limit - started) / 20;
    Some((limit - margin * 2, limit - margin))
}
