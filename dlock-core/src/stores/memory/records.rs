//! Idempotency records in memory: bounded, and none is forgotten before its time.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::ready;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    LockError,
    backend::{Answer, ClaimRequest, Digest, Ending, Owner, Record, RecordState, RecordStore},
};

/// What a record counts for beside its reply.
const OVERHEAD: usize = 256;

pub(super) struct MemoryRecords {
    capacity: usize,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    entries: HashMap<Digest, Entry>,
    expiries: BTreeSet<(Instant, Digest)>,
    used: usize,
}

struct Entry {
    fingerprint: Digest,
    expires: Instant,
    stage: Stage,
}

enum Stage {
    Started { owner: Owner, alive_until: Instant },
    Done(Bytes),
}

impl Entry {
    fn size(&self) -> usize {
        OVERHEAD + if let Stage::Done(reply) = &self.stage { reply.len() } else { 0 }
    }

    fn is_claimed_by(&self, claimant: Owner) -> bool {
        matches!(self.stage, Stage::Started { owner, .. } if owner == claimant)
    }

    fn to_record(&self) -> Record {
        let state = match &self.stage {
            Stage::Started { alive_until, .. } if Instant::now() < *alive_until => RecordState::Running,
            Stage::Started { owner, .. } => RecordState::Unknown(*owner),
            Stage::Done(reply) => RecordState::Done(reply.clone()),
        };
        Record { fingerprint: self.fingerprint, state }
    }
}

impl Table {
    fn remove(&mut self, key: &Digest) {
        if let Some(entry) = self.entries.remove(key) {
            self.expiries.remove(&(entry.expires, *key));
            self.used -= entry.size();
        }
    }

    fn put(&mut self, claim: &ClaimRequest, stage: Stage, keep: Duration) {
        self.remove(&claim.key);
        let entry = Entry { fingerprint: claim.fingerprint, expires: Instant::now() + keep, stage };
        self.expiries.insert((entry.expires, claim.key));
        self.used += entry.size();
        self.entries.insert(claim.key, entry);
    }

    fn start(&mut self, claim: &ClaimRequest, lease: Duration) {
        let stage = Stage::Started { owner: claim.owner, alive_until: Instant::now() + lease };
        self.put(claim, stage, claim.retention + lease);
    }
}

impl MemoryRecords {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, table: Mutex::default() }
    }

    fn with_table<T>(&self, change: impl FnOnce(&mut Table) -> Result<T, LockError>) -> Answer<'static, T>
    where
        T: Send + 'static,
    {
        let mut table = self.table.lock();
        let now = Instant::now();
        while let Some(&(expires, key)) = table.expiries.first()
            && expires <= now
        {
            table.remove(&key);
        }
        Box::pin(ready(change(&mut table)))
    }
}

impl RecordStore for MemoryRecords {
    fn claim<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, Option<Record>> {
        self.with_table(|table| {
            match table.entries.get(&claim.key) {
                Some(entry) if entry.is_claimed_by(claim.owner) => {}
                Some(entry) => {
                    let record = entry.to_record();
                    let crashed = matches!(record.state, RecordState::Unknown(_));
                    if !(claim.take_over && crashed && record.fingerprint == claim.fingerprint) {
                        return Ok(Some(record));
                    }
                }
                None if table.used + OVERHEAD > self.capacity => {
                    let reason =
                        format!("the memory store's {} bytes are full (`record_bytes`)", self.capacity);
                    return Err(LockError::Overloaded(reason));
                }
                None => {}
            }
            table.start(claim, claim.lease);
            Ok(None)
        })
    }

    fn renew<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, bool> {
        self.with_table(|table| {
            let ours = table.entries.get(&claim.key).is_some_and(|entry| entry.is_claimed_by(claim.owner));
            if ours {
                table.start(claim, claim.lease);
            }
            Ok(ours)
        })
    }

    fn end<'a>(&'a self, claim: &'a ClaimRequest, ending: &'a Ending) -> Answer<'a, bool> {
        self.with_table(|table| {
            let ours = table.entries.get(&claim.key).map(|entry| entry.is_claimed_by(claim.owner));
            match (ending, ours) {
                // A copy, so that the record does not pin a larger buffer than it is counted for.
                (Ending::Done(reply), None | Some(true)) => {
                    table.put(claim, Stage::Done(Bytes::copy_from_slice(reply)), claim.retention);
                }
                (Ending::Free, None | Some(true)) => table.remove(&claim.key),
                (Ending::Unknown, Some(true)) => table.start(claim, Duration::ZERO),
                _ => return Ok(false),
            }
            Ok(true)
        })
    }

    fn get<'a>(&'a self, key: &'a Digest) -> Answer<'a, Option<Record>> {
        self.with_table(|table| Ok(table.entries.get(key).map(Entry::to_record)))
    }
}
