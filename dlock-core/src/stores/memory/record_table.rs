//! The memory store's records, with their sizes and expiries.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use tokio::time::Instant;

use crate::backend::{BARRED_FOR, ClaimRequest, Digest, Origin, Owner, Record, RecordState};

/// What a record counts for beside its reply, its key and its route.
pub(super) const OVERHEAD: usize = 384;

#[derive(Default)]
pub(super) struct RecordTable {
    pub(super) entries: BTreeMap<Digest, Entry>,
    pub(super) used: usize,
    expiries: BTreeSet<(Instant, Digest)>,
    barred: HashSet<Owner>,
    barred_until: VecDeque<(Instant, Owner)>,
}

pub(super) struct Entry {
    pub(super) fingerprint: Digest,
    pub(super) owner: Owner,
    pub(super) stage: Stage,
    origin: Option<Arc<Origin>>,
    expires: Instant,
}

pub(super) enum Stage {
    Started { alive_until: Instant },
    GivenUp,
    Done(Bytes),
}

impl Entry {
    fn size(&self) -> usize {
        let origin = self.origin.as_ref().map_or(0, |origin| origin.key.len() + origin.route.len());
        OVERHEAD + origin + if let Stage::Done(reply) = &self.stage { reply.len() } else { 0 }
    }

    pub(super) fn may_be_renewed_by(&self, owner: Owner) -> bool {
        self.owner == owner && matches!(self.stage, Stage::Started { .. })
    }

    pub(super) fn state(&self) -> RecordState {
        match &self.stage {
            Stage::Started { alive_until } if Instant::now() < *alive_until => RecordState::Running,
            Stage::Started { .. } | Stage::GivenUp => RecordState::Unknown(self.owner),
            Stage::Done(reply) => RecordState::Done(reply.clone()),
        }
    }

    pub(super) fn to_record(&self) -> Record {
        Record::new(self.fingerprint, self.state(), self.origin.as_deref().cloned())
    }
}

impl RecordTable {
    pub(super) fn remove(&mut self, key: &Digest) {
        if let Some(entry) = self.entries.remove(key) {
            self.expiries.remove(&(entry.expires, *key));
            self.used -= entry.size();
        }
    }

    /// The retention starts once `alive_for` has passed.
    pub(super) fn put(&mut self, claim: &ClaimRequest, stage: Stage, alive_for: Duration) {
        self.remove(&claim.key);
        let ClaimRequest { key, fingerprint, owner, retention, ref origin, .. } = *claim;
        let expires = Instant::now() + alive_for + retention;
        let entry = Entry { fingerprint, owner, stage, origin: origin.clone(), expires };
        self.expiries.insert((expires, key));
        self.used += entry.size();
        self.entries.insert(key, entry);
    }

    pub(super) fn bar(&mut self, claim: &ClaimRequest) {
        if self.barred.insert(claim.owner) {
            self.barred_until.push_back((Instant::now() + BARRED_FOR, claim.owner));
        }
    }

    pub(super) fn is_barred(&self, claim: &ClaimRequest) -> bool {
        self.barred.contains(&claim.owner)
    }

    pub(super) fn drop_expired(&mut self) {
        let now = Instant::now();
        while let Some(&(expires, key)) = self.expiries.first()
            && expires <= now
        {
            self.remove(&key);
        }
        while let Some(&(until, owner)) = self.barred_until.front()
            && until <= now
        {
            self.barred_until.pop_front();
            self.barred.remove(&owner);
        }
    }
}
