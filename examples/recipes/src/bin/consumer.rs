//! A queue consumer that credits each message once, though the queue delivers at least once.
//!
//! ```sh
//! cargo run -p recipes --bin consumer
//! ```

use std::{collections::VecDeque, error::Error};

use dlock_core::{
    LockError, Locker, distributed_lock,
    records::sql::{SqlRecords, Tx},
};
use sqlx::{Sqlite, SqlitePool, query, query_scalar};

#[derive(Clone, Copy)]
struct Message {
    id: &'static str,
    account: &'static str,
    amount: i64,
}

/// Different messages for one account take turns. The lock fences `tx`, and lasts until its commit.
#[distributed_lock(key = "account:{message.account}")]
async fn credit(mut tx: Tx<Sqlite>, message: Message) -> Result<i64, LockError> {
    let read = query_scalar("SELECT balance FROM accounts WHERE name = $1").bind(message.account);
    let balance = read.fetch_optional(&mut tx).await?.unwrap_or(0) + message.amount;
    query("REPLACE INTO accounts VALUES ($1, $2)")
        .bind(message.account)
        .bind(balance)
        .execute(&mut tx)
        .await?;
    Ok(balance)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let locker = Locker::connect(std::env::args().nth(1).unwrap_or("memory://".into())).await?;
    Locker::set_default(locker.clone())?;
    let pool = SqlitePool::connect("sqlite::memory:").await?;
    query("CREATE TABLE accounts (name TEXT PRIMARY KEY, balance INTEGER)").execute(&pool).await?;
    // Set a `retention` that is longer than the queue keeps a message. It is a day by default.
    let records = SqlRecords::new(&locker, pool).await?;

    // Stands in for your queue.
    let mut queue = VecDeque::from(["m1", "m2", "m1"].map(|id| Message { id, account: "ann", amount: 10 }));
    while let Some(message) = queue.pop_front() {
        // Acknowledge a message after either `Ok`. A crash before that only makes it come again.
        match records.once("credits", message.id, |tx| credit(tx, message)).await {
            Ok(Some(balance)) => println!("{}: the balance is {balance}", message.id),
            Ok(None) => println!("{}: already credited", message.id),
            Err(LockError::Busy { .. } | LockError::Lost { .. } | LockError::Unavailable { .. }) => {
                queue.push_back(message)
            }
            Err(error) => return Err(error.into()),
        }
    }
    locker.shutdown().await;
    Ok(())
}
