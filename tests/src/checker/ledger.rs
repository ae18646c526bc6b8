//! The data that the locks protect, on a Redis that no fault touches.

use std::sync::LazyLock;

use dlock_core::Held;
use redis::{AsyncConnectionConfig, Script, aio::MultiplexedConnection};

use crate::redis::Redis;

static ACCESS: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("ledger.lua")));

#[derive(Clone)]
pub(super) struct Ledger(MultiplexedConnection);

impl Ledger {
    pub(super) async fn connect(url: &str) -> Self {
        // A frozen worker must not time out when it wakes.
        let config = AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
        let client = redis::Client::open(url).unwrap();
        Self(client.get_multiplexed_async_connection_with_config(&config).await.unwrap())
    }

    /// Reads the rows, or with `values` writes them. `None` if a token is stale.
    pub(super) async fn access(&self, held: &Held, rows: &[String], values: &[i64]) -> Option<Vec<i64>> {
        let tokens: Vec<_> = rows.iter().map(|row| held.token_of(row).unwrap()).collect();
        ACCESS.key(rows).arg(tokens).arg(values).invoke_async(&mut self.0.clone()).await.unwrap()
    }
}

/// The count of transfers, and whatever does not add up.
pub(super) async fn audit(ledger: &Redis) -> (usize, Vec<String>) {
    let (mut violations, mut total, mut account_writes) = (Vec::new(), 0, 0);
    for row in ledger.keys().await {
        let (value, writes): (Option<i64>, Option<i64>) =
            ledger.run(&format!("HMGET {row} value writes")).await;
        let (value, writes) = (value.unwrap_or(0), writes.unwrap_or(0));
        if row.starts_with("account") {
            (total, account_writes) = (total + value, account_writes + writes);
        } else if value != writes {
            violations.push(format!("lost update: {row} is {value} after {writes} increments"));
        }
    }
    violations.extend((total != 0).then(|| format!("lost update: the accounts are off by {total}")));
    (account_writes as usize / 2, violations)
}
