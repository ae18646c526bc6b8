use dlock_core::{LockError, distributed_lock};

#[distributed_lock(key = "a")]
async fn nothing() {}

#[distributed_lock(key = "a")]
async fn number() -> u32 {
    1
}

#[distributed_lock(key = "a")]
async fn foreign_error() -> Result<(), std::fmt::Error> {
    Ok(())
}

struct Report;

#[distributed_lock(key = "a", hold_at_least = "1m")]
async fn cannot_skip() -> Result<Report, LockError> {
    Ok(Report)
}

#[distributed_lock(key = "a")]
async fn mistake_in_the_body() -> Result<u32, LockError> {
    Ok("one")
}

fn main() {}
