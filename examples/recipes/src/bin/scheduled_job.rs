//! Every instance has the same timer, and only one of them runs the job each time.

use std::time::Duration;

use dlock_core::{LockError, Locker, distributed_lock};
use tokio::time::{interval, sleep};

// Longer than the instances' timers differ, and shorter than the period.
#[distributed_lock(key = "digest", locker = locker, hold_at_least = "1s")]
async fn send_digest(locker: Locker, instance: u32, round: u32) -> Result<(), LockError> {
    println!("round {round}: instance {instance} sends the digest");
    Ok(())
}

async fn run_instance(locker: &Locker, instance: u32) {
    sleep(instance * Duration::from_millis(50)).await; // No two clocks agree.
    let mut timer = interval(Duration::from_secs(2));
    for round in 1..=3 {
        timer.tick().await;
        // A taken lock is a skip, so an error here is a real one, such as an outage.
        if let Err(error) = send_digest(locker.clone(), instance, round).await {
            eprintln!("round {round}: {error}");
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    let locker = Locker::connect(std::env::args().nth(1).unwrap_or("memory://".into())).await?;
    tokio::join!(run_instance(&locker, 1), run_instance(&locker, 2), run_instance(&locker, 3));
    locker.shutdown().await;
    Ok(())
}
