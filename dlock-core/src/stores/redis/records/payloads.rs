//! Stored replies that travel apart from locks, claims and renewals.

use std::time::Duration;

use redis::Value;
use tokio::time::timeout;

use super::{
    super::client::{Client, Reply},
    batch::RecordBatches,
};
use crate::{
    LockError,
    backend::{
        Digest, Window,
        batch::{Batcher, Grouping},
    },
};

pub(super) struct Payloads {
    client: Client,
    /// Core bounds these.
    pub(super) writes: Batcher<RecordBatches>,
    reads: Window,
}

impl Payloads {
    pub(super) fn start(client: &Client, grouping: Grouping) -> Self {
        let client = client.for_payloads();
        Self {
            writes: Batcher::start(RecordBatches(client.clone()), grouping),
            client,
            reads: Window::default(),
        }
    }

    /// Reads a finished record of this length, as the script would have given it.
    pub(super) async fn read(&self, key: &Digest, bytes: usize) -> Result<Reply, LockError> {
        let overloaded =
            |_| LockError::Overloaded("large replies are asked for faster than Redis sends them".into());
        let room = timeout(self.client.timeout() / 2, self.reads.enter(bytes)).await.map_err(overloaded)?;
        let (client, key) = (self.client.clone(), self.client.keys().record(key));
        // A task, so that the room stays taken until the bytes have come, even if the caller leaves.
        let read = self.client.config().runtime.spawn(async move {
            let _room = room;
            client.ask(&key, redis::cmd("GET").arg(&key)).await
        });
        let reply = read.await.map_err(LockError::task_failed)??;
        match &reply.value {
            Value::BulkString(value) if value.get(1) == Some(&b'D') => {
                Ok(Reply { value: Value::Array(vec![reply.value, Value::Int(0)]), ..reply })
            }
            _ => Err(LockError::paused("a record ran out while it was read", Duration::ZERO)),
        }
    }
}
