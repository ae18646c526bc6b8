//! Idempotency records on Redis and Tair. batch.lua has the format.

mod batch;

use std::sync::Arc;

use bytes::Bytes;
use redis::Value;

use self::batch::{Operation, RecordBatches};
use super::client::{Client, Reply};
use crate::{
    LockError,
    backend::{
        Answer, ClaimRequest, Digest, Ending, Owner, Record, RecordState, RecordStore,
        batch::{Batcher, Grouping, MAX_BATCH},
    },
};

const VERSION: u8 = b'1';
const RUNNING: u8 = b'R';
const DONE: u8 = b'D';
const ASK_ALONE: Value = Value::Int(-1);

pub(crate) struct RedisRecords {
    client: Client,
    batcher: Batcher<RecordBatches>,
}

impl RedisRecords {
    pub(crate) fn start(client: &Client, grouping: Grouping) -> Arc<Self> {
        let batcher = Batcher::start(RecordBatches(client.clone()), grouping);
        Arc::new(Self { client: client.clone(), batcher })
    }

    async fn run(&self, operation: Operation) -> Result<Reply, LockError> {
        let reply = self.batcher.submit(operation.clone(), operation.places()).await?;
        if reply.value == ASK_ALONE { self.batcher.submit(operation, MAX_BATCH).await } else { Ok(reply) }
    }
}

impl RecordStore for RedisRecords {
    fn reach(&self, key: &Digest) -> Result<(), LockError> {
        self.client.session(|| self.client.keys().record(key)).map(drop)
    }

    fn claim<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, Option<Record>> {
        Box::pin(async move {
            let reply = self.run(Operation::Claim(claim.clone())).await?;
            if let Value::Array(_) = reply.value {
                return decode(reply.value).map(Some);
            }
            let claimed: bool = reply.read()?;
            reply.session.may_grant()?;
            if !claimed {
                return Err(LockError::unavailable("it has only just come back"));
            }
            reply.session.replicated().await.map(|()| None)
        })
    }

    fn renew<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, bool> {
        Box::pin(async move {
            let reply = self.run(Operation::Renew(claim.clone())).await?;
            Ok(reply.renewal(claim.lease).await?.is_some())
        })
    }

    fn end<'a>(&'a self, claim: &'a ClaimRequest, ending: &'a Ending) -> Answer<'a, bool> {
        Box::pin(async move { self.run(Operation::End(claim.clone(), ending.clone())).await?.read() })
    }

    fn get<'a>(&'a self, key: &'a Digest) -> Answer<'a, Option<Record>> {
        Box::pin(async move {
            let reply = self.run(Operation::Get(*key)).await?;
            if let Value::Array(_) = reply.value {
                return decode(reply.value).map(Some);
            }
            reply.read::<bool>().map(|_| None)
        })
    }
}

fn decode(found: Value) -> Result<Record, LockError> {
    let corrupt = || LockError::store("an idempotency record is corrupt");
    let (value, ttl): (Vec<u8>, i64) = redis::from_redis_value(found).map_err(|_| corrupt())?;
    let value = Bytes::from(value);
    if value.first().is_some_and(|version| (VERSION + 1..=b'9').contains(version)) {
        return Err(LockError::store("an idempotency record is of a later format version"));
    }
    let parse = || {
        let (&[version, state], rest) = value.split_first_chunk()?;
        let (&fingerprint, rest) = rest.split_first_chunk()?;
        let state = match (version, state) {
            (VERSION, DONE) => RecordState::Done(value.slice_ref(rest)),
            (VERSION, RUNNING) => {
                let (owner, retention) = str::from_utf8(rest).ok()?.split_at_checked(32)?;
                let owner = Owner::parse(owner)?;
                if ttl > retention.parse().ok()? { RecordState::Running } else { RecordState::Unknown(owner) }
            }
            _ => return None,
        };
        Some(Record { fingerprint, state })
    };
    parse().ok_or_else(corrupt)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn any_bytes_are_a_record_or_an_error(start in "[012][RDx]", rest in vec(any::<u8>(), 0..80)) {
            let found = vec![Value::BulkString([start.as_bytes(), &rest].concat()), Value::Int(1000)];
            match decode(Value::Array(found)) {
                Ok(Record { fingerprint, state: RecordState::Done(reply) }) => {
                    prop_assert_eq!((start.as_str(), [&fingerprint, &reply[..]].concat()), ("1D", rest));
                }
                Ok(_) => prop_assert_eq!(start, "1R"),
                Err(error) => prop_assert!(error.code() == "store" && (start != "1D" || rest.len() < 32)),
            }
        }
    }
}
