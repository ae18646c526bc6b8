use dlock_core::{LockError, distributed_lock};

#[distributed_lock(wait = "1s")]
async fn no_key() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock("order")]
async fn bare_key() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "a", timeout = "1s")]
async fn unknown() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "a", key = "b")]
async fn twice() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "a", guard)]
async fn no_value() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "a", shared = true)]
async fn needless_value() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "a", permits = 0)]
async fn no_permits() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "a", on_cancel = "abort")]
async fn unknown_on_cancel() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "a", guard = _id)]
async fn guard_hides_parameter(_id: u32) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(keys = "a")]
async fn keys_not_a_list() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(keys = [])]
async fn no_keys() -> Result<(), LockError> {
    Ok(())
}

fn main() {}
