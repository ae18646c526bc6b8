//! What the tests of several stores share.

use std::time::Duration;

use dlock_core::{Guard, LockError, Locker};
use dlock_tests::eventually;

pub(crate) const LEASE: Duration = Duration::from_secs(2);
/// Longer than any test, so that expiry cannot do a test's work for it.
pub(crate) const LONG_LEASE: Duration = Duration::from_secs(600);

#[track_caller]
pub(crate) fn assert_busy(outcome: Result<Guard, LockError>) {
    assert!(matches!(outcome, Err(LockError::Busy { .. })), "expected Busy, got {outcome:?}");
}

#[track_caller]
pub(crate) fn assert_unavailable(outcome: Result<Guard, LockError>) {
    assert!(matches!(outcome, Err(LockError::Unavailable { .. })), "expected Unavailable, got {outcome:?}");
}

pub(crate) async fn until_waiting(locker: &Locker, key: &str, count: usize) {
    let waiting =
        || async { locker.inspect(key).await.unwrap().and_then(|lock| lock.waiters) == Some(count) };
    eventually("the waiters are in line", waiting).await;
}

/// Asks until the lock is granted, through any outage.
pub(crate) async fn lock_at_last(locker: &Locker, key: &str) -> Guard {
    let ask = async {
        loop {
            match locker.lock(key).await {
                Err(LockError::Unavailable { .. }) => {}
                outcome => return outcome.unwrap(),
            }
        }
    };
    dlock_tests::soon("the lock is granted", ask).await
}
