//! Idempotency records, as rows of `dlock_claims`.

mod batch;
mod row;

use std::{sync::Arc, time::Duration};

use futures_util::TryFutureExt;
use tokio::{sync::Mutex, time::timeout};

use self::{
    batch::{Action, Operation, RecordBatches},
    row::Outcome,
};
use super::{
    call::{Call, Hex},
    link::Link,
    server::Server,
};
use crate::{
    LockError,
    backend::{
        Answer, ClaimRequest, Digest, Ending, Progress, Record, RecordId, RecordPage, RecordStore,
        batch::{Batcher, Grouping},
    },
};

/// How many records one page looks at for those of one state.
const EXAMINED: usize = 1000;

pub(super) struct PostgresRecords {
    server: Arc<Server>,
    link: Link,
    /// These two take turns on the link, so a backlog of large replies does not stop other requests.
    small: Batcher<RecordBatches>,
    large: Batcher<RecordBatches>,
    renewals: Batcher<RecordBatches>,
    /// For the same reason, one read at a time stands in the link's queue.
    reading: Mutex<()>,
}

impl PostgresRecords {
    pub(super) fn start(server: &Arc<Server>, link: &Link, renewing: &Link) -> Arc<Self> {
        let [small, large, renewals] = [link, link, renewing].map(|link| {
            Batcher::start(RecordBatches { server: server.clone(), link: link.clone() }, Grouping::InTurn)
        });
        Arc::new(Self {
            server: server.clone(),
            link: link.clone(),
            small,
            large,
            renewals,
            reading: Mutex::new(()),
        })
    }

    async fn run(&self, action: Action, claim: &ClaimRequest) -> Result<Outcome, LockError> {
        let places = action.places();
        let batcher = match action {
            Action::Renew => &self.renewals,
            _ if action.is_large() => &self.large,
            _ => &self.small,
        };
        batcher.submit(Operation { action, claim: claim.clone() }, places).await
    }

    fn change<'a>(&'a self, action: Action, claim: &'a ClaimRequest) -> Answer<'a, bool> {
        Box::pin(self.run(action, claim).and_then(async |outcome| match outcome {
            Outcome::Paused => Err(LockError::paused("the record's row is locked", Duration::ZERO)),
            outcome => Ok(matches!(outcome, Outcome::Yes)),
        }))
    }

    fn read(&self, function: &'static str, id: impl AsRef<[u8]>) -> Call {
        Call::unfenced(function).value(self.server.key("")).value(Hex(id))
    }
}

impl RecordStore for PostgresRecords {
    fn reach(&self, _: &Digest) -> Result<(), LockError> {
        self.link.reach()
    }

    fn claim<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, Option<Record>> {
        Box::pin(async move {
            match self.run(Action::Claim, claim).await? {
                Outcome::Yes => Ok(None),
                Outcome::Found(record) => Ok(Some(record)),
                Outcome::Paused => Err(LockError::paused(
                    "PostgreSQL may have lost commits, so records are being written back",
                    Duration::from_millis(200),
                )),
                Outcome::No => Err(LockError::unavailable("the claim had been withdrawn")),
                Outcome::Large => match self.get(&claim.key).await? {
                    None => Err(LockError::paused("the record has just expired", Duration::ZERO)),
                    found => Ok(found),
                },
            }
        })
    }

    fn renew<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, bool> {
        self.change(Action::Renew, claim)
    }

    fn end<'a>(&'a self, claim: &'a ClaimRequest, ending: &'a Ending) -> Answer<'a, bool> {
        self.change(Action::End(ending.clone()), claim)
    }

    fn withdraw<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, ()> {
        Box::pin(self.run(Action::Withdraw, claim).map_ok(drop))
    }

    fn settle<'a>(&'a self, claim: &'a ClaimRequest, ending: &'a Ending) -> Answer<'a, bool> {
        self.change(Action::Settle(ending.clone()), claim)
    }

    fn restore<'a>(&'a self, claim: &'a ClaimRequest, ending: &'a Ending) -> Answer<'a, bool> {
        self.change(Action::Restore(ending.clone()), claim)
    }

    fn reclaim<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, bool> {
        self.change(Action::Reclaim, claim)
    }

    fn get<'a>(&'a self, key: &'a Digest) -> Answer<'a, Option<Record>> {
        Box::pin(async move {
            let overloaded = |_| {
                LockError::Overloaded("large replies are asked for faster than PostgreSQL sends them".into())
            };
            let _turn = timeout(self.server.timeout / 2, self.reading.lock()).await.map_err(overloaded)?;
            self.link.call(self.read("dlock_record_at", key)).await?.rows.first().map(row::record).transpose()
        })
    }

    fn list<'a>(
        &'a self,
        wanted: Option<Progress>,
        cursor: Option<&'a str>,
        limit: usize,
    ) -> Answer<'a, RecordPage> {
        Box::pin(async move {
            let after = cursor.map(str::parse::<RecordId>).transpose();
            let after = after.map_err(|_| LockError::config("the cursor is not from an earlier page"))?;
            let first = after.map(|id| [&id.0[..], b"\0"].concat()).unwrap_or_default();
            let most = if wanted.is_some() { EXAMINED } else { limit };
            let rows = self.link.call(self.read("dlock_records_from", first).value(most)).await?.rows;
            let mut records = Vec::new();
            for (row, examined) in rows.iter().zip(1..) {
                records.extend(row::info(row)?.filter(|info| wanted.is_none_or(|it| it == info.progress)));
                if records.len() == limit || examined == most {
                    return Ok(RecordPage::new(records, Some(row::id(row)?.to_string())));
                }
            }
            Ok(RecordPage::new(records, None))
        })
    }
}
