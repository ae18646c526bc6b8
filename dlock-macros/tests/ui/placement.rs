use dlock_core::{LockError, distributed_lock};

#[distributed_lock(key = "a")]
fn not_async() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "a")]
struct NotAFunction;

trait Orders {
    #[distributed_lock(key = "a")]
    async fn no_body(&self) -> Result<(), LockError>;
}

fn main() {}
