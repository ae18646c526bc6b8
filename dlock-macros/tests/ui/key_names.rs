use dlock_core::{LockError, distributed_lock};

#[distributed_lock(key = "order:{order_id}")]
async fn misspelt(_id: u32, (_user, _): (u32, u32)) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "order:{self.id}")]
async fn no_parameters() -> Result<(), LockError> {
    Ok(())
}

struct Order {
    id: u32,
}

#[distributed_lock(key = "order:{order.number}")]
async fn no_such_field(order: Order) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "order:{order}")]
async fn not_display(order: Order) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
