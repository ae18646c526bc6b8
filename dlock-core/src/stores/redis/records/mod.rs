//! Idempotency records on Redis and Tair.

mod batch;
mod envelope;
mod payloads;

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use redis::Value;

use self::{
    batch::{Ender, Operation, RecordBatches},
    payloads::Payloads,
};
use super::{
    client::{Client, Reply},
    scan::Scan,
};
use crate::{
    LockError,
    backend::{
        Answer, ClaimRequest, Digest, Ending, LARGE_REPLY, Progress, Record, RecordId, RecordInfo,
        RecordPage, RecordStore,
        batch::{Batcher, Grouping, MAX_BATCH},
    },
};

const ASK_ALONE: Value = Value::Int(-1);
const FULL: Value = Value::Int(-2);

/// How many records one page looks at for those of one state, at least.
const EXAMINED: usize = 1000;

pub(crate) struct RedisRecords {
    client: Client,
    batcher: Batcher<RecordBatches>,
    payloads: Payloads,
}

impl RedisRecords {
    pub(crate) fn start(client: &Client, grouping: Grouping) -> Arc<Self> {
        let batcher = Batcher::start(RecordBatches(client.clone()), grouping);
        Arc::new(Self { client: client.clone(), batcher, payloads: Payloads::start(client, grouping) })
    }

    async fn run(&self, operation: Operation) -> Result<Reply, LockError> {
        let mut reply = self.batcher.submit(operation.clone(), operation.places()).await?;
        if reply.value == ASK_ALONE {
            reply = self.batcher.submit(operation.clone(), MAX_BATCH).await?;
        }
        match reply.value {
            Value::Int(minus_length) if minus_length < -(LARGE_REPLY as i64) => {
                Box::pin(self.payloads.read(operation.key(), minus_length.unsigned_abs() as usize)).await
            }
            _ => Ok(reply),
        }
    }

    async fn read(&self, operation: Operation) -> Result<Option<Record>, LockError> {
        let reply = self.run(operation).await?;
        if let Value::Array(_) = reply.value {
            return envelope::decode(reply.value).map(Some);
        }
        reply.read::<bool>().map(|_| None)
    }

    /// Even a refusal waits for the replicas, since it may have barred an owner.
    async fn write(&self, operation: Operation) -> Result<bool, LockError> {
        let (places, bytes) = (operation.places(), operation.reply_bytes());
        // On the `Locker`'s runtime even small replies would queue ahead of renewals.
        let goes_apart = bytes > LARGE_REPLY || bytes > 0 && self.client.config().is_on_own_runtime();
        let batcher = if goes_apart { &self.payloads.writes } else { &self.batcher };
        let reply = batcher.submit(operation, places).await?;
        let changed = reply.read()?;
        reply.replicated().await.map(|()| changed)
    }

    /// What is not a record does not spoil the page.
    async fn describe(&self, id: RecordId) -> Result<Option<RecordInfo>, LockError> {
        match self.read(Operation::Peek(id.0)).await {
            Err(LockError::Store(_)) => Ok(None),
            found => Ok(found?.map(|record| RecordInfo::new(id, record.state.progress(), record.origin))),
        }
    }
}

impl RecordStore for RedisRecords {
    fn reach(&self, key: &Digest) -> Result<(), LockError> {
        self.client.session(|| self.client.keys().record(key)).map(drop)
    }

    fn claim<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, Option<Record>> {
        Box::pin(async move {
            let reply = self.run(Operation::Claim(claim.clone())).await?;
            match reply.value {
                Value::Array(_) => return envelope::decode(reply.value).map(Some),
                FULL => {
                    return Err(LockError::paused("its memory is full (OOM)", Duration::from_millis(200)));
                }
                _ => {}
            }
            let claimed: bool = reply.read()?;
            reply.session.may_grant()?;
            if !claimed {
                return Err(LockError::paused("it has only just come back", Duration::ZERO));
            }
            reply.replicated().await.map(|()| None)
        })
    }

    fn renew<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, bool> {
        Box::pin(self.write(Operation::Renew(claim.clone())))
    }

    fn end<'a>(&'a self, claim: &'a ClaimRequest, ending: &'a Ending) -> Answer<'a, bool> {
        Box::pin(self.write(Operation::End(claim.clone(), ending.clone(), Ender::Runner)))
    }

    fn withdraw<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, ()> {
        Box::pin(async { self.write(Operation::Withdraw(claim.clone())).await.map(drop) })
    }

    fn settle<'a>(&'a self, claim: &'a ClaimRequest, ending: &'a Ending) -> Answer<'a, bool> {
        Box::pin(self.write(Operation::End(claim.clone(), ending.clone(), Ender::Operator)))
    }

    fn restore<'a>(&'a self, claim: &'a ClaimRequest, ending: &'a Ending) -> Answer<'a, bool> {
        Box::pin(self.write(Operation::End(claim.clone(), ending.clone(), Ender::WriteBack)))
    }

    fn reclaim<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, bool> {
        Box::pin(self.write(Operation::Reclaim(claim.clone())))
    }

    fn get<'a>(&'a self, key: &'a Digest) -> Answer<'a, Option<Record>> {
        Box::pin(self.read(Operation::Get(*key)))
    }

    fn list<'a>(
        &'a self,
        wanted: Option<Progress>,
        cursor: Option<&'a str>,
        limit: usize,
    ) -> Answer<'a, RecordPage> {
        Box::pin(async move {
            let start = self.client.keys().helper(None, "record:", "");
            let scan = Scan { servers: self.client.primaries(), store_prefix: &start, skip_the_dead: false };
            let (mut page, mut examined) = (RecordPage::new(Vec::new(), cursor.map(Into::into)), 0);
            loop {
                let (names, next) = scan.names("", page.next.as_deref(), limit).await?;
                let ids = names.iter().filter_map(|(_, name)| name.parse().ok());
                for found in join_all(ids.map(|id| self.describe(id))).await {
                    page.records
                        .extend(found?.filter(|info| wanted.is_none_or(|wanted| wanted == info.progress)));
                }
                // A scan costs a round trip or two, however little it finds.
                (page.next, examined) = (next, examined + names.len().max(EXAMINED / 10));
                if page.next.is_none()
                    || page.records.len() >= limit
                    || examined >= EXAMINED
                    || names.is_empty()
                {
                    return Ok(page);
                }
            }
        })
    }
}
