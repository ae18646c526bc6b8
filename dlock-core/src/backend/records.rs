//! What a store of idempotency records implements.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::{Answer, Origin, Owner, Progress, RecordPage, Settings};
use crate::LockError;

/// A 256-bit cryptographic digest.
pub type Digest = [u8; 32];

/// How long a [withdrawn](RecordStore::withdraw) owner stays barred: longer than TCP keeps resending.
pub const BARRED_FOR: Duration = Duration::from_secs(3600);

pub(crate) const DEFAULT_RETENTION: Duration = Duration::from_secs(24 * 3600);

/// What is known of one idempotency key.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The digest of the request that first used the key.
    pub fingerprint: Digest,
    /// How far that request got.
    pub state: RecordState,
    /// `None` for a record of format version 1.
    pub origin: Option<Origin>,
}

impl Record {
    /// A record with these fields.
    pub fn new(fingerprint: Digest, state: RecordState, origin: Option<Origin>) -> Self {
        Self { fingerprint, state, origin }
    }
}

/// How far the first request with a key got. A store must handle every state, so this is exhaustive.
#[derive(Clone, PartialEq, Eq)]
pub enum RecordState {
    /// Its runner is alive.
    Running,
    /// Its runner, who had this id, crashed or went silent.
    Unknown(Owner),
    /// It ended with this encoded reply.
    Done(Bytes),
}

impl RecordState {
    /// The state without its details.
    pub fn progress(&self) -> Progress {
        match self {
            Self::Running => Progress::Running,
            Self::Unknown(_) => Progress::Unknown,
            Self::Done(_) => Progress::Done,
        }
    }
}

/// A reply may hold secrets.
impl std::fmt::Debug for RecordState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.progress().fmt(f)
    }
}

/// One attempt to be the only runner of a key.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ClaimRequest {
    /// The digest of the scope and the key.
    pub key: Digest,
    /// The digest of the request.
    pub fingerprint: Digest,
    /// Tells this attempt from every other.
    pub owner: Owner,
    /// How long the claim counts as running without a renewal.
    pub lease: Duration,
    /// How long the record is kept after its last change.
    pub retention: Duration,
    /// Whether to replace a claim with the same fingerprint whose outcome is unknown.
    pub take_over: bool,
    /// To be kept with the record in every state.
    pub origin: Option<Arc<Origin>>,
}

impl ClaimRequest {
    /// A new attempt with the default settings, for a store's own tests.
    pub fn new(key: Digest, fingerprint: Digest) -> Self {
        let (owner, lease, retention) = (Owner::random(), Settings::default().lease, DEFAULT_RETENTION);
        Self { key, fingerprint, owner, lease, retention, take_over: false, origin: None }
    }
}

/// How a claim ends. A store must handle every ending, so this is exhaustive.
#[derive(Clone, PartialEq, Eq)]
pub enum Ending {
    /// Store this reply.
    Done(Bytes),
    /// Nothing happened, so forget the key.
    Free,
    /// The runner stopped part-way.
    Unknown,
}

impl Ending {
    /// The length of the reply, or zero without one.
    pub fn reply_bytes(&self) -> usize {
        if let Self::Done(reply) = self { reply.len() } else { 0 }
    }
}

impl std::fmt::Debug for Ending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Done(_) => "Done",
            Self::Free => "Free",
            Self::Unknown => "Unknown",
        })
    }
}

/// Where idempotency records live.
///
/// Each call is atomic, and answers the same when it runs twice. A call that got no answer may arrive
/// after later ones, and must not undo them. A write is answered only once it would survive a failover.
pub trait RecordStore: Send + Sync + 'static {
    /// Fails if a claim could not even be sent now, which spares it the clean-up after an unknown outcome.
    fn reach(&self, _key: &Digest) -> Result<(), LockError> {
        Ok(())
    }

    /// Records the claim and answers `None`, or answers the record that is in its way.
    ///
    /// A claim that has ended does not run again. One whose owner is barred changes nothing.
    fn claim<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, Option<Record>>;

    /// Marks the claim as running for another lease, even if it had lapsed or the store had lost it.
    /// False if it has ended, its owner is barred, or the record is someone else's.
    fn renew<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, bool>;

    /// Ends the claim. False if the record is someone else's, or done with another reply.
    ///
    /// A key that has no record takes a reply, since its effect has happened. It takes an unknown
    /// outcome too, unless the owner is barred.
    fn end<'a>(&'a self, claim: &'a ClaimRequest, ending: &'a Ending) -> Answer<'a, bool>;

    /// Frees the key if it is the owner's, and bars that owner from it for [`BARRED_FOR`], whoever has
    /// the key meanwhile. Core calls this in place of [`Ending::Free`] if an earlier call may yet arrive.
    fn withdraw<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, ()>;

    /// An operator's ending, which applies only while the outcome of this owner's claim is unknown.
    /// Freeing bars the owner. False if that does not hold and the key is not already as asked.
    fn settle<'a>(&'a self, claim: &'a ClaimRequest, ending: &'a Ending) -> Answer<'a, bool>;

    /// The key's record, if it has one.
    fn get<'a>(&'a self, key: &'a Digest) -> Answer<'a, Option<Record>>;

    /// About `limit` of the records with this progress, or with any, from an earlier page's cursor.
    fn list<'a>(
        &'a self,
        _progress: Option<Progress>,
        _cursor: Option<&'a str>,
        _limit: usize,
    ) -> Answer<'a, RecordPage> {
        Box::pin(async { Err(LockError::Unsupported("this store cannot list its records".into())) })
    }

    /// Repeats an ending after a loss of data. Unlike [`end`](Self::end), a reply or an unknown outcome
    /// replaces another owner's claim, which the store may have read from an old snapshot.
    fn restore<'a>(&'a self, claim: &'a ClaimRequest, ending: &'a Ending) -> Answer<'a, bool> {
        self.end(claim, ending)
    }

    /// Renews a claim that was made before a loss of data. Unlike [`renew`](Self::renew), it replaces
    /// another owner's claim, for the same reason.
    fn reclaim<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, bool> {
        self.renew(claim)
    }
}
