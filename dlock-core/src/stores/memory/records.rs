//! Idempotency records in memory: bounded, and none is forgotten before its time.

use std::{ops::Bound, time::Duration};

use bytes::Bytes;
use futures_util::future::ready;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::record_table::{Entry, OVERHEAD, RecordTable, Stage};
use crate::{
    LockError,
    backend::{
        Answer, ClaimRequest, Digest, Ending, Progress, Record, RecordId, RecordInfo, RecordPage,
        RecordState, RecordStore,
    },
};

/// Bounds the time for which one page keeps the table from other callers.
const MAX_EXAMINED: usize = 10_000;

pub(super) struct MemoryRecords {
    capacity: usize,
    table: Mutex<RecordTable>,
}

impl MemoryRecords {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, table: Mutex::default() }
    }

    fn with_table<T>(
        &self,
        change: impl FnOnce(&mut RecordTable) -> Result<T, LockError>,
    ) -> Answer<'static, T>
    where
        T: Send + 'static,
    {
        let mut table = self.table.lock();
        table.drop_expired();
        Box::pin(ready(change(&mut table)))
    }
}

fn run(table: &mut RecordTable, claim: &ClaimRequest) {
    table.put(claim, Stage::Started { alive_until: Instant::now() + claim.lease }, claim.lease);
}

fn end(table: &mut RecordTable, claim: &ClaimRequest, ending: &Ending) -> bool {
    match (table.entries.get(&claim.key), ending) {
        (Some(Entry { stage: Stage::Done(stored), .. }), _) => {
            return matches!(ending, Ending::Done(reply) if reply == stored);
        }
        (Some(entry), _) if entry.owner != claim.owner => return false,
        (_, Ending::Unknown) if table.is_barred(claim) => return false,
        (_, Ending::Unknown) => table.put(claim, Stage::GivenUp, Duration::ZERO),
        // A copy, so that the record does not pin a larger buffer than it is counted for.
        (_, Ending::Done(reply)) => {
            table.put(claim, Stage::Done(Bytes::copy_from_slice(reply)), Duration::ZERO)
        }
        (_, Ending::Free) => table.remove(&claim.key),
    }
    true
}

impl RecordStore for MemoryRecords {
    fn claim<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, Option<Record>> {
        self.with_table(|table| {
            if table.is_barred(claim) {
                return Err(LockError::unavailable("the claim had been withdrawn"));
            }
            match table.entries.get(&claim.key) {
                Some(entry) if entry.may_be_renewed_by(claim.owner) => {}
                Some(entry) => {
                    let crashed =
                        matches!(entry.state(), RecordState::Unknown(owner) if owner != claim.owner);
                    if !(claim.take_over && crashed && entry.fingerprint == claim.fingerprint) {
                        return Ok(Some(entry.to_record()));
                    }
                }
                None if table.used + OVERHEAD > self.capacity => {
                    let reason =
                        format!("the memory store's {} bytes are full (`record_bytes`)", self.capacity);
                    return Err(LockError::Overloaded(reason));
                }
                None => {}
            }
            run(table, claim);
            Ok(None)
        })
    }

    fn renew<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, bool> {
        self.with_table(|table| {
            let entry = table.entries.get(&claim.key);
            let ours =
                entry.is_none_or(|entry| entry.may_be_renewed_by(claim.owner)) && !table.is_barred(claim);
            if ours {
                run(table, claim);
            }
            Ok(ours)
        })
    }

    fn end<'a>(&'a self, claim: &'a ClaimRequest, ending: &'a Ending) -> Answer<'a, bool> {
        self.with_table(|table| Ok(end(table, claim, ending)))
    }

    fn withdraw<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, ()> {
        self.with_table(|table| {
            end(table, claim, &Ending::Free);
            table.bar(claim);
            Ok(())
        })
    }

    fn settle<'a>(&'a self, claim: &'a ClaimRequest, ending: &'a Ending) -> Answer<'a, bool> {
        self.with_table(|table| {
            let settled = match table.entries.get(&claim.key).map(Entry::state) {
                Some(RecordState::Running) => false,
                None => *ending == Ending::Free,
                Some(_) => end(table, claim, ending),
            };
            if settled && *ending == Ending::Free {
                table.bar(claim);
            }
            Ok(settled)
        })
    }

    fn get<'a>(&'a self, key: &'a Digest) -> Answer<'a, Option<Record>> {
        self.with_table(|table| Ok(table.entries.get(key).map(Entry::to_record)))
    }

    fn list<'a>(
        &'a self,
        wanted: Option<Progress>,
        cursor: Option<&'a str>,
        limit: usize,
    ) -> Answer<'a, RecordPage> {
        self.with_table(|table| {
            let after = cursor.map(str::parse::<RecordId>).transpose();
            let after = after.map_err(|_| LockError::config("the cursor is not from an earlier page"))?;
            let rest = table
                .entries
                .range((after.map_or(Bound::Unbounded, |id| Bound::Excluded(id.0)), Bound::Unbounded));
            let mut records = Vec::new();
            for ((&id, entry), examined) in rest.zip(1..) {
                let progress = entry.state().progress();
                if wanted.is_none_or(|wanted| wanted == progress) {
                    records.push(RecordInfo::new(RecordId(id), progress, entry.to_record().origin));
                }
                if records.len() == limit || examined == MAX_EXAMINED {
                    return Ok(RecordPage::new(records, Some(RecordId(id).to_string())));
                }
            }
            Ok(RecordPage::new(records, None))
        })
    }
}
