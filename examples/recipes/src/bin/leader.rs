//! One candidate leads. When its lock is lost it steps down, before the next can take over.

use std::time::Duration;

use dlock_core::{LockError, Locker, distributed_lock};
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

/// Returns only with an error: losing the lock stops the loop at its next await.
#[distributed_lock(key = "leader", locker = locker, wait = "forever", label = name, guard = lock)]
async fn lead(locker: &Locker, name: &str) -> Result<(), LockError> {
    println!("{name} leads, with token {}", lock.token());
    loop {
        sleep(SECOND).await; // The leader's work. Pass the token along with every write.
    }
}

async fn stand(locker: &Locker, name: &str) {
    loop {
        match lead(locker, name).await {
            Err(LockError::Lost { .. }) | Ok(()) => println!("{name} steps down"),
            Err(error) => eprintln!("{name} cannot stand: {error}"),
        }
        sleep(SECOND).await;
    }
}

/// Plays an operator. A cut network or a long pause would do the same.
async fn depose(locker: &Locker) -> Result<(), LockError> {
    sleep(SECOND).await;
    locker.force_release("leader").await?;
    sleep(SECOND).await;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    let url = std::env::args().nth(1).unwrap_or("memory://".into());
    let locker = Locker::builder(url).lease(3 * SECOND).connect().await?;
    tokio::select! {
        () = stand(&locker, "alpha") => {}
        () = stand(&locker, "beta") => {}
        deposed = depose(&locker) => deposed?,
    }
    locker.shutdown().await;
    Ok(())
}
