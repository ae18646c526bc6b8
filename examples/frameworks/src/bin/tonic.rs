//! A gRPC service in which a retried deposit is replayed, and deposits to one account take turns.
//!
//! ```sh
//! cargo run --manifest-path examples/frameworks/Cargo.toml --bin tonic
//! ```
//!
//! A client sends the metadata `x-user-id` and `idempotency-key` with each call of `bank.Accounts/Deposit`.

use std::{collections::HashMap, env, error::Error, time::Duration};

use accounts_server::{Accounts, AccountsServer};
use dlock_core::{LockError, Locker, Problem, distributed_lock};
use dlock_tower::{IdempotencyLayer, Scope};
use tokio::{signal::ctrl_c, sync::Mutex, time::sleep};
use tonic::{Code, Request, Response, Status, transport::Server};

include!(concat!(env!("OUT_DIR"), "/bank.Accounts.rs"));

#[derive(Clone, prost::Message)]
pub struct Deposit {
    #[prost(string, tag = "1")]
    account: String,
    #[prost(uint32, tag = "2")]
    amount: u32,
}

#[derive(Clone, prost::Message)]
pub struct Balance {
    #[prost(uint64, tag = "1")]
    total: u64,
}

struct Bank {
    locker: Locker,
    /// Stands in for a database that all instances share.
    balances: Mutex<HashMap<String, u64>>,
}

#[tonic::async_trait]
impl Accounts for Bank {
    async fn deposit(&self, request: Request<Deposit>) -> Result<Response<Balance>, Status> {
        self.credit(request.into_inner()).await.map(Response::new)
    }
}

impl Bank {
    // Nothing comes before this call, so `handler` may free the idempotency key if the lock is refused.
    #[distributed_lock(key = "account:{deposit.account}", locker = self.locker, on_error = refuse, handler)]
    async fn credit(&self, deposit: Deposit) -> Result<Balance, Status> {
        let before = self.balances.lock().await.get(&deposit.account).copied().unwrap_or(0);
        sleep(Duration::from_millis(20)).await; // Without the lock, other deposits would slip in here.
        let total = before + u64::from(deposit.amount);
        self.balances.lock().await.insert(deposit.account, total);
        Ok(Balance { total })
    }
}

/// The codes that the layer gives its own refusals. A `Problem` keeps lock names from the client.
fn refuse<T>(error: LockError) -> Result<T, Status> {
    let code = match error {
        LockError::Busy { .. } => Code::Aborted,
        LockError::Unavailable { .. } | LockError::Overloaded(_) => Code::Unavailable,
        LockError::InvalidKey(_) => Code::InvalidArgument,
        _ => Code::Internal,
    };
    Err(Status::new(code, Problem::from(&error).detail))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let locker = Locker::connect(env::args().nth(1).unwrap_or("memory://".into())).await?;
    let address = env::var("LISTEN").unwrap_or("127.0.0.1:50051".into()).parse()?;
    println!("listening on {address}");
    Server::builder()
        // Your gateway must set this header. The layer guards every method of the server.
        .layer(IdempotencyLayer::new(&locker, Scope::header("x-user-id"))?)
        .add_service(AccountsServer::new(Bank { locker: locker.clone(), balances: Mutex::default() }))
        .serve_with_shutdown(address, async { _ = ctrl_c().await })
        .await?;
    locker.shutdown().await;
    Ok(())
}
