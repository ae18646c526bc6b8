//! Deleting expired records and idle fences.

use std::{sync::Weak, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    dialect::{Dialect, SWEEP_BATCH},
    store::Store,
};
use crate::LockError;

/// Sweeps every six leases, which is a minute by default, until the store is dropped or its pool closed.
pub(super) async fn keep_sweeping<DB: Dialect>(store: Weak<Store<DB>>, lease: Duration) {
    loop {
        // Instances that start together should not sweep together.
        sleep(rand::random_range(lease * 5..lease * 7)).await;
        let Some(store) = store.upgrade().filter(|store| !store.pool.is_closed()) else { return };
        if let Err(error) = sweep(&store).await {
            tracing::warn!(%error, "expired records and fences could not be swept");
        }
    }
}

pub(super) async fn sweep<DB: Dialect>(store: &Store<DB>) -> Result<u64, LockError> {
    let mut swept = 0;
    for statement in &store.statements.sweeps {
        loop {
            let began = Instant::now();
            let deleted = store.execute(statement, &[]).await?;
            swept += deleted;
            if deleted < SWEEP_BATCH {
                break;
            }
            // Half of the time is left to the application.
            sleep(began.elapsed()).await;
        }
    }
    Ok(swept)
}
