//! PostgreSQL as the store of locks and records.

mod bad_input;
mod behaviour;
mod connecting;
mod failover;
mod network;
mod records;
mod storage;
mod waiting;

use std::time::Duration;

use dlock_core::Locker;
use dlock_tests::{PATIENCE, postgres::Postgres};

use crate::support::{LEASE, LONG_LEASE, assert_busy, assert_unavailable, lock_at_last, until_waiting};

/// The password `hunter2`, hashed with one round. An unoptimised client takes long over the usual 4,096.
const HUNTER2: &str = "SCRAM-SHA-256$1:c2FsdA==$\
    D6pBNk/fZ+AdWR2RVdRNcpUTyVhFR0RLzhP9kjnrl5I=:LJw6fc41zRzglYiL3NVxr6LMUEOxd9wV7M4i1MiCwpU=";

async fn locker(url: impl Into<String>, lease: Duration) -> Locker {
    Locker::builder(url).lease(lease).wait(PATIENCE).operation_timeout(PATIENCE / 6).connect().await.unwrap()
}

/// The rows of locks, holders and waiters.
async fn rows(server: &Postgres) -> i64 {
    let counts = ["locks", "holders", "waiters"].map(|table| format!("(SELECT count(*) FROM dlock_{table})"));
    server.value(&format!("SELECT {}", counts.join(" + "))).await
}

async fn connections(server: &Postgres) -> i64 {
    server.value("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'dlock'").await
}
