//! Transfers in opposite directions neither deadlock nor lose money.

use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use dlock_core::{LockError, Locker, distributed_lock};
use tokio::{task::JoinSet, time::sleep};

/// Stands in for a database. A real one would also check `lock.token_of(key)` for each account.
type Balances = Arc<[AtomicU64; 2]>;

/// Says whether the money moved.
#[distributed_lock(keys = ["account:{from}", "account:{to}"])]
async fn transfer(balances: Balances, from: usize, to: usize, amount: u64) -> Result<bool, LockError> {
    let (source, target) = (balances[from].load(SeqCst), balances[to].load(SeqCst));
    if from == to || source < amount {
        return Ok(false);
    }
    sleep(Duration::from_millis(1)).await; // Without the locks, other transfers would slip in here.
    balances[from].store(source - amount, SeqCst);
    balances[to].store(target + amount, SeqCst);
    Ok(true)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let locker = Locker::connect(std::env::args().nth(1).unwrap_or("memory://".into())).await?;
    Locker::set_default(locker.clone())?;

    let balances = Arc::new([500, 500].map(AtomicU64::new));
    let mut transfers = JoinSet::new();
    for _ in 0..20 {
        transfers.spawn(transfer(balances.clone(), 0, 1, 7));
        transfers.spawn(transfer(balances.clone(), 1, 0, 3));
    }
    for outcome in transfers.join_all().await {
        outcome?;
    }
    println!("balances: {balances:?}");
    locker.shutdown().await;
    Ok(())
}
