//! `#[distributed_lock]` and `key!`. The compile errors are pinned in dlock-macros.

mod cancellation;
mod failures;
mod handlers;
mod keys;
mod lists;
mod options;
mod reexported;
mod replies;
mod signatures;

use std::time::Duration;

use dlock_core::Locker;

/// The default lease. These tests run on a paused clock, so it passes at once.
const LEASE: Duration = Duration::from_secs(10);
const SECOND: Duration = Duration::from_secs(1);

async fn is_held(locker: &Locker, key: &str) -> bool {
    locker.inspect(key).await.unwrap().is_some()
}
