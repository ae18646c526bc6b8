use dlock_core::{LockError, distributed_lock};

#[distributed_lock(key = "a", wait = "2")]
async fn no_unit() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "a", wait = 2)]
async fn number() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "a", wait = "soon")]
async fn words() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "a", wait = "-1s")]
async fn negative() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "a", wait = "99999999999999999999s")]
async fn overflow() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "a", hold_at_least = "2years")]
async fn too_long() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "a", max_hold = "0s")]
async fn zero() -> Result<(), LockError> {
    Ok(())
}

fn main() {}
