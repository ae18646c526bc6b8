use dlock_core::{LockError, distributed_lock};

#[distributed_lock(key = "a", keys = ["b"])]
async fn key_and_keys() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "a", shared, permits = 2)]
async fn shared_and_permits() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(keys = ["a", "b"], shared)]
async fn keys_and_shared() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(permits = 2, keys = ["a", "b"])]
async fn keys_and_permits() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "a", hold_at_least = "1m", wait = "1s")]
async fn job_that_waits() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "a", hold_at_least = "1m", shared)]
async fn shared_job() -> Result<(), LockError> {
    Ok(())
}

fn main() {}
