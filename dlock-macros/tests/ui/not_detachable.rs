use dlock_core::{LockError, distributed_lock};

#[distributed_lock(key = "a")]
async fn not_send(_count: std::rc::Rc<u32>) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
