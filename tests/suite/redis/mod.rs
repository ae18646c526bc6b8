//! Redis, Redlock and Tair.

mod bad_input;
mod behaviour;
mod crowds;
mod elections;
mod eviction;
mod failover;
mod fast_path;
mod hosted;
mod idle;
mod interop;
mod kept;
mod late;
mod maintenance;
mod network;
mod pauses;
mod queue;
mod record_faults;
mod record_write_back;
mod records;
mod redlock;
mod release;
mod resharding;
mod restart;
mod scripts;
mod storage;
mod tair;
mod turns;

use std::time::Duration;

use dlock_core::{Guard, LockError, Locker};
use dlock_tests::eventually;

const LEASE: Duration = Duration::from_secs(2);
/// Longer than any test, so that expiry cannot do a test's work for it.
const LONG_LEASE: Duration = Duration::from_secs(600);

/// Makes one test for each strategy out of `async fn name(Deployment)`.
macro_rules! on_every_strategy {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            crate::redis::on_every_strategy!(@ $name: queue Queue, poll Poll, timestamp Timestamp, tair Tair, redlock Redlock);
        }
    )*};
    (@ $name:ident: $($test:ident $strategy:ident),*) => {$(
        #[tokio::test]
        async fn $test() {
            use dlock_tests::redis::deployment::{Deployment, Strategy};
            super::$name(Deployment::start(Strategy::$strategy).await).await;
        }
    )*};
}
use on_every_strategy;

#[track_caller]
fn assert_busy(outcome: Result<Guard, LockError>) {
    assert!(matches!(outcome, Err(LockError::Busy { .. })), "expected Busy, got {outcome:?}");
}

#[track_caller]
fn assert_unavailable(outcome: Result<Guard, LockError>) {
    assert!(matches!(outcome, Err(LockError::Unavailable { .. })), "expected Unavailable, got {outcome:?}");
}

/// Asks through any other outage.
async fn assert_paused(locker: &Locker, key: &str) {
    let is_paused =
        || async { locker.try_lock(key).await.unwrap_err().to_string().contains("restarted or took over") };
    eventually("the pause shows", is_paused).await;
}

async fn until_waiting(locker: &Locker, key: &str, count: usize) {
    let waiting =
        || async { locker.inspect(key).await.unwrap().and_then(|lock| lock.waiters) == Some(count) };
    eventually("the waiters are in line", waiting).await;
}

/// Asks until the lock is granted, through any outage.
async fn lock_at_last(locker: &Locker, key: &str) -> Guard {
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
